"""quantc.load, and the model that it returns."""

import multiprocessing
import os
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import harness
import quantc
from onnx_text import save

GRAPH = """(float[n,3] x, int64[n] ids) => (float[n,3] y, int64[n] same)
    <float[2,3] table = {0,0,0,1,2,3}>
    { rows = Gather(table, ids) y = Add(x, rows) same = Identity(ids) }"""
X, IDS = np.arange(6, dtype=np.float32).reshape(2, 3), np.array([1, 0])
Y = [[1, 3, 5], [3, 4, 5]]


def compile_graph(folder, graph=GRAPH, *flags):
    harness.quantc("compile", save(folder, graph), *flags, "-o", folder / "model.so")
    return folder / "model.so"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_graph(tmp_path_factory.mktemp("model"))


class Foreign:
    """Another framework's tensor, which offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_the_ports(library):
    model = quantc.load(library)
    assert model.inputs == [
        quantc.Port("x", X.dtype, ("n", 3)),
        quantc.Port("ids", IDS.dtype, ("n",)),
    ]
    assert model.output_names == ["y", "same"]
    assert [model.target] == model.summary["targets"]


@pytest.mark.parametrize(
    "x",
    [
        *[X, np.asfortranarray(X), X.repeat(2, 1)[:, ::2], X.astype(">f4"), X.tolist(), Foreign(X)],
        np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape),
    ],
    ids=["plain", "fortran", "strided", "big-endian", "list", "dlpack", "read-only"],
)
def test_forms_of_an_input(library, x):
    model = quantc.load(library)
    for y, _ in model(x, IDS), model(ids=[1, 0], x=x), model.run({"ids": IDS, "x": x}):
        np.testing.assert_array_equal(y, Y)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_inputs_are_not_copied(tmp_path, wrap):
    model = quantc.load(
        compile_graph(tmp_path, "(float[n] x) => (float[1] y) { y = ReduceMax(x) }")
    )
    x = np.arange(1 << 20, dtype=np.float32)
    tracemalloc.start()
    y = model(wrap(x))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert y == x[-1]
    assert peak < x.nbytes / 10


@pytest.mark.parametrize(
    ("inputs", "named", "message"),
    [
        ((X,), {}, "input 'ids' is missing"),
        ((X,), {"idz": IDS}, "no input named 'idz'; did you mean 'ids'"),
        ((X,), {"q": IDS}, "no input named 'q'; it has 'x', 'ids'"),
        ((X, IDS), {"x": X}, "input 'x' is given twice"),
        ((X, IDS, IDS), {}, "3 inputs were given for x, ids"),
        ((X.astype(int), IDS), {}, "input 'x' has type int64, expected float32"),
        ((X, np.array([0, 2**63], np.uint64)), {}, "input 'ids' holds 9223372036854775808"),
        ((np.full(X.shape, 1e39), IDS), {}, r"input 'x' holds 1e\+39, which is no float32"),
        (([[1e300]], IDS), {}, r"input 'x' holds 1e\+300, which is no float32"),
        ((X, [0.5, 1]), {}, "input 'ids' has type float64, expected int64"),
        ((X, None), {}, "input 'ids' has type object"),
        (([[1], [2, 3]], IDS), {}, "input 'x' is no array of float32"),
        ((X[0], IDS), {}, "input 'x' has rank 1, expected 2"),
        ((X, IDS[[0, 1, 1]]), {}, "input 'ids' has size 3 on axis 0, expected 2"),
        ((X, IDS + 5), {}, "an index from input 'ids' is outside"),
    ],
)
def test_refused_inputs(library, inputs, named, message):
    model = quantc.load(library)
    model(X, IDS)
    with pytest.raises(quantc.RunError, match=message):
        model(*inputs, **named)
    np.testing.assert_array_equal(model(X, IDS)[0], Y)


def test_refused_files(library, tmp_path):
    content, path = library.read_bytes(), tmp_path / "other.so"
    for other, message in [
        (b"", "is not a compiled model"),
        (library.with_suffix(".onnx").read_bytes(), "is not a compiled model"),
        ((harness.BIN / "quantc-run").read_bytes(), "was not compiled by quantc"),
        (content[: len(content) // 2], "is truncated"),
        (content.replace(b"quantc\0\0\1", b"quantc\0\0\7"), "a later quantc, with format 7"),
        (compile_graph(tmp_path, GRAPH, "--target=aarch64-neon").read_bytes(), "for aarch64"),
    ]:
        path.write_bytes(other)
        with pytest.raises(quantc.RunError, match=message):
            quantc.load(path)


def test_many_threads_and_a_forked_child(library):
    model = quantc.load(library, threads=2)

    def is_right(rows):
        y, _ = model(np.full((rows, 3), rows, np.float32), np.ones(rows, np.int64))
        return np.array_equal(y, np.tile(np.arange(1, 4) + rows, (rows, 1)))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(0, 60000, 300)))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(not is_right(50000))
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_other_threads_run_during_a_call(tmp_path):
    """With no switch forced, the other thread can run only if the call lets go of the GIL."""
    graph = "(float[n,n] x) => (float[n,n] y) { y = MatMul(x, x) }"
    model, x = quantc.load(compile_graph(tmp_path, graph), threads=1), np.ones((999, 999), "f4")
    model(x)
    start, ran, interval = threading.Event(), [], sys.getswitchinterval()
    other = threading.Thread(target=lambda: ran.append(start.wait()))
    sys.setswitchinterval(1000)
    try:
        other.start()
        start.set()
        assert any(model(x) is not None and ran for _ in range(100))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_dropped_model_leaves_nothing_behind(tmp_path):
    library = compile_graph(tmp_path)
    kept, dropped = quantc.load(library), quantc.load(library)
    del dropped
    np.testing.assert_array_equal(kept(X, IDS)[0], Y)
    assert str(library) in Path("/proc/self/maps").read_text()
    del kept
    assert str(library) not in Path("/proc/self/maps").read_text()


def test_importing_needs_neither_torch_nor_ray():
    code = "import sys, quantc; print({'torch', 'ray'} & set(sys.modules))"
    assert (
        harness.call(sys.executable, "-c", code, cwd=harness.ROOT / "tools/python").stdout
        == "set()\n"
    )
