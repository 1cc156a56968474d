"""quantc-run-guarded must find each fault that planted_faults.c gives a kernel."""

import numpy as np
import pytest

from harness import BIN, ROOT, assert_same_bits, call, compiled, interpreted, quantc, save_inputs
from onnx_text import save

FAULTY = 3
OUTSIDE = "reached outside its buffers"
FAULTS = {
    "write into the next row": "two tasks that change byte 68 of output 0",
    "write poison into the next row": "two tasks that change byte 476 of output 0",
    "write into the row before": "two tasks that change byte 67 of output 0",
    "write into one far row": "two tasks that change byte 475 of output 0",
    "count in the slot": "two tasks that change byte 0 of arena slot 0",
    "read the row before": "depends on how its tasks are run, for byte 68 of output 0",
    "read the scratch": "output 0 depends on memory that nothing wrote",
    "skip a row": "output 0 depends on memory that nothing wrote",
    "write past the output": "out of bounds, at byte 544 of output 0",
    "write before the output": OUTSIDE,
    "write past the slot": "out of bounds, at byte 544 of arena slot 0",
    "write past the scratch": "out of bounds, at byte 0 of scratch",
    "write the input": "wrote to an input",
    "read past the input": OUTSIDE,
    "read before the input": OUTSIDE,
    "read past the slot's margin": OUTSIDE,
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A library whose last kernel has a task for each row.

    The bias keeps the rows apart, and their open length keeps short ones from sharing a task.
    """
    folder = tmp_path_factory.mktemp("planted")
    graph = """(float[n,m] x, float[m] bias) => (float[n,m] y) <int64 first = {0}> {
        sums = CumSum(x,first) products = Mul(x,sums) y = Add(products,bias) }"""
    archive, library = folder / "model.a", folder / "model.so"
    quantc("compile", save(folder, graph), "--emit", "static", "-o", archive)
    call("llvm-objcopy-22", "--redefine-sym", "model_get=sound_model_get", archive)
    source = ROOT / "test/Runtime/planted_faults.c"
    headers = ROOT / "python-free-runtime/include"
    # The runner expects the model's note to come first.
    flags = "-shared", "-fPIC", "-Wl,--build-id=none", "-I", headers
    call("clang-22", *flags, source, archive, "-o", library)
    return library


def run_planted(library, folder, fault, rows, status):
    x = np.random.default_rng(0).standard_normal((rows, 17), np.float32)
    command = BIN / "quantc-run-guarded", library, *save_inputs(folder, [x, x[0]])
    return call(*command, env={"FAULT": fault}, status=status).stderr


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(planted, tmp_path, fault):
    assert FAULTS[fault] in run_planted(planted, tmp_path, fault, rows=8, status=FAULTY)


@pytest.mark.parametrize("fault", ["none", "read the slot's margin"])
def test_what_the_abi_allows_is_no_fault(planted, tmp_path, fault):
    assert not run_planted(planted, tmp_path, fault, rows=8, status=0)


@pytest.mark.parametrize("fault", ["write into the next row", "write into one far row"])
def test_a_fault_is_found_among_too_many_tasks_to_watch_each(planted, tmp_path, fault):
    assert "two tasks" in run_planted(planted, tmp_path, fault, rows=50_000, status=FAULTY)


def test_tasks_may_share_a_range(tmp_path):
    """Each task widens it, since the numbers grow."""
    graph = """(float[n] x) => (uint8[n] y, float scale, uint8 zero) {
        squares = Mul(x,x) y, scale, zero = DynamicQuantizeLinear(squares) }"""
    model, x = save(tmp_path, graph), np.arange(20_000, dtype=np.float32)
    assert_same_bits(compiled(model, checked=True)(x), interpreted(model)(x))


def test_a_bad_index_is_refused_as_usual(tmp_path):
    graph = "(float[4] x, int64[2] at) => (float[2] y) { y = Gather(x,at) }"
    program = compiled(save(tmp_path, graph), checked=True)
    assert "outside the table" in program.refusal(np.ones(4, np.float32), np.array([1, 4]))
