"""A compiled model in a process that is short of something, or that runs for long."""

import resource
import shutil
import sys
import textwrap

import numpy as np
import pytest

from harness import ROOT, call, compiled, save_inputs
from onnx_text import save

OUTER_PRODUCT = """(float[n,1] x) => (float[1,n] y) <int64[1] first = {0}> {
    t = Transpose(x) all = Mul(x,t) s = CumSum(all,first) y = ReduceMax(s,first) }"""


def capped(megabytes):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20,) * 2)


def run_python(code, *arguments):
    environment = {"PYTHONPATH": ROOT / "tools/python"}
    return call(sys.executable, "-c", textwrap.dedent(code), *arguments, env=environment).stdout


@pytest.mark.parametrize(
    ("rows", "threads", "message"),
    [(40000, 1, "cannot allocate"), (4, 1000, "out of memory or threads")],
)
def test_no_memory_for_the_arena_or_for_threads(tmp_path, rows, threads, message):
    program = compiled(save(tmp_path, OUTER_PRODUCT))
    flags = [*save_inputs(tmp_path, [np.ones((rows, 1), np.float32)]), "--threads", threads]
    output = ["--output-dir", tmp_path / "out"]
    done = call(*program.command, *flags, *output, status=1, preexec_fn=capped(300))
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_product_of_sizes_that_would_wrap_to_zero(tmp_path):
    graph = "(float[n,0] x) => (float[n,n] y) { t = Transpose(x) y = MatMul(x,t) }"
    program = compiled(save(tmp_path, graph))
    assert "does not fit 64 bits" in program.refusal(np.empty((2**32, 0), np.float32))


def test_a_caller_that_flushes_subnormals_to_zero(tmp_path):
    """The workers start in that mode too. Many runs give each a turn."""
    library = compiled(save(tmp_path, "(float[n] x) => (float[n] y) { y = Mul(x,x) }")).command[1]
    code = """
        import sys, numpy as np, quantc, torch
        x = np.full(1000000, 2.0**-70, np.float32)
        assert torch.set_flush_denormal(True)
        model = quantc.load(sys.argv[1], threads=4)
        print(*{bits for _ in range(50) for bits in np.unique(model(x).view("u4"))}, (x * x)[0])"""
    assert run_python(code, library).split() == [str(2 ** (149 - 140)), "0.0"]


def test_memory_stays_flat_and_results_the_same(tmp_path):
    """100,000 runs from eight threads, which share two workers.

    The first fifth lets every context grow to its full size.
    """
    shutil.copy(ROOT / "test/EndToEnd/models/bert-dynamo.onnx", tmp_path / "model.onnx")
    code = """
        import os, sys, numpy as np, quantc
        from concurrent.futures import ThreadPoolExecutor
        # With room for no more, every caller's context has the same two workers.
        os.sched_getaffinity = lambda _: {0}
        others = set(os.listdir("/proc/self/task"))
        serial, model = (quantc.load(sys.argv[1], threads=count) for count in (1, 3))
        worker, _ = set(os.listdir("/proc/self/task")) - others
        rng = np.random.default_rng(0)
        shapes = [(batch, tokens) for batch in (1, 2, 3) for tokens in range(1, 25)]
        # Only this one has steps that are worth handing to a worker.
        shapes.append((24, 24))
        feeds = [(rng.integers(0, 40, shape), np.ones(shape, np.int64)) for shape in shapes]
        expected = [serial.run(feed)[0].tobytes() for feed in feeds]

        def work(seed):
            picks = np.random.default_rng(seed).integers(0, len(feeds), 2500)
            return sum(model.run(feeds[at])[0].tobytes() == expected[at] for at in picks)

        with ThreadPoolExecutor(8) as pool:
            for first in range(0, 40, 8):
                same = sum(pool.map(work, range(first, first + 8)))
                ticks = open(f"/proc/self/task/{worker}/stat").read().split()[13]
                print(same, open("/proc/self/statm").read().split()[1], ticks)"""
    printed = run_python(code, compiled(tmp_path / "model.onnx").command[1])
    same, pages, ticks = np.array(printed.split(), int).reshape(5, 3).T
    assert same.sum() == 100000
    assert ticks[-1] > ticks[0], "the worker was never woken"
    # Less than a leak of the smallest allocation in each run.
    assert (pages[-1] - pages[0]) * resource.getpagesize() < 80000 * 16
