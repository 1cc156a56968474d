"""What a model holds between calls, and how a call is interrupted."""

import copy
import gc
import os
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import harness
import quantc
from onnx_text import save

RELEASE = harness.ROOT / "test/Compatibility/format-1"
X = np.load(RELEASE / "results.npz")["x"]


def load_graph(folder, graph):
    return quantc.load(harness.compiled(save(folder, graph)).command[1], threads=1)


@pytest.fixture(scope="module", params=["new", "released"])
def library(request, tmp_path_factory):
    if request.param == "released":
        return RELEASE / "stored.so"
    path = tmp_path_factory.mktemp("model") / "model.so"
    harness.quantc("compile", RELEASE / "source.mlir", "-o", path)
    return path


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
@pytest.mark.parametrize("load", [quantc.load, quantc.InferenceSession])
def test_a_copy_outlives_its_original(library, duplicate, load):
    original = load(library)
    copied = duplicate(original)
    del original
    gc.collect()
    outputs = copied.run([X]) if load is quantc.load else copied.run(None, {"x": X})
    harness.assert_same_bits(outputs, quantc.load(library).run([X]))


def list_threads():
    return {int(path.name) for path in Path("/proc/self/task").iterdir()}


@pytest.mark.parametrize(("processors", "workers"), [(4, 7), (8, 7), (24, 21)])
def test_many_callers_leave_only_the_workers_that_fit(library, monkeypatch, processors, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(processors)))
    before = list_threads()
    model, x = quantc.load(library, threads=8), X.repeat(16, 0)
    expected = model.run([x])
    barrier, run = threading.Barrier(32), quantc.runtime.contexts.Context.run

    def run_when_all_have_a_context(*arguments):
        barrier.wait(60)
        return run(*arguments)

    def call(_):
        harness.assert_same_bits(model.run([x]), expected)
        return threading.get_native_id()

    monkeypatch.setattr(quantc.runtime.contexts.Context, "run", run_when_all_have_a_context)
    with ThreadPoolExecutor(32) as pool:
        callers = set(pool.map(call, range(64)))
    assert len(list_threads() - before - callers) == workers


def test_the_memory_of_a_huge_request_is_given_back(tmp_path):
    model = load_graph(
        tmp_path,
        """(float[n,1] x) => (float[1,n] y) <int64[1] first = {0}> {
        t = Transpose(x) all = Mul(x,t) s = CumSum(all,first) y = ReduceMax(s,first) }""",
    )

    def measure_after(rows):
        assert (model(np.ones((rows, 1), np.float32)) == rows).all()
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    # The huge request needs 64 MB or more. Only a second one in a row keeps them.
    limit = measure_after(10) + 30e6
    are_kept = [measure_after(rows) > limit for rows in (4000, 10, 4000, 4000, 4000, 10)]
    assert are_kept == [False, False, False, True, True, False]


def test_a_signal_is_handled_between_two_kernels(tmp_path, monkeypatch):
    """Only the last kernel reads `late`, so the result shows whether the handler came before it."""
    monkeypatch.setattr(quantc.runtime.contexts, "MILLISECONDS_BETWEEN_PAUSES", 1)
    products = " ".join(f"x{i + 1} = MatMul(x{i},x0)" for i in range(30))
    graph = f"(float[n,n] x0, float[1] late) => (float[n,n] y) {{ {products} y = Add(x30,late) }}"
    model, x, late = load_graph(tmp_path, graph), np.eye(900, dtype="f4"), np.zeros(1, "f4")

    def call_with_a_signal(handler):
        earlier = signal.signal(signal.SIGVTALRM, handler)
        try:
            # This counts processor time, of which the run needs many times more.
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
            return model(x, late)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.signal(signal.SIGVTALRM, earlier)

    with pytest.raises(KeyboardInterrupt):
        call_with_a_signal(lambda *_: signal.default_int_handler(signal.SIGINT, None))
    # A handler may even call the model.
    y = call_with_a_signal(lambda *_: late.fill(model([[1]], [4]).item()))
    np.testing.assert_array_equal(y, x + 5)
