"""Products in which an index chooses each row's matrix, against NumPy and the interpreter."""

import numpy as np
import pytest

from harness import TARGETS, assert_same_bits, compiled, interpreted, quantc
from onnx_text import build, check_on, normal, with_weights
from qc_text import Function, axis

MATRICES = 5


def choose_rows(rng):
    """No rows, one, a few with indices to clamp, and more for one matrix than a row block has."""
    yield from (np.int32([]), np.int32([3]), np.int32([4, -7, 0, 9, 4, 2, 4]))
    yield np.where(rng.random(500) < 0.9, 1, rng.integers(MATRICES, size=500)).astype(np.int32)


@pytest.mark.parametrize("target", TARGETS[1:])
def test_floats_with_an_epilogue(tmp_path, target):
    rng, f = np.random.default_rng(0), Function()
    x, ids, residual = f.input("f32", "n", 19), f.input("i32", "n"), f.input("f32", "n", 70)
    weights, changing = normal(MATRICES, 70, 19), f.input("f32", MATRICES, 3, 19)
    sums = f.op("indexed_dense", x, f.constant(weights), ids, shape=("n", 70))
    results = f.op("add", sums, residual), f.op("indexed_dense", x, changing, ids, shape=("n", 3))
    model = f.save(tmp_path / "model.mlir", results)
    program = compiled(model, target, checked=True)
    for chosen in choose_rows(rng):
        inputs = normal(len(chosen), 19), chosen, normal(len(chosen), 70), normal(MATRICES, 3, 19)
        exact = interpreted(model)(*inputs)
        assert_same_bits(program(*inputs), exact)
        expected = np.einsum("rk,rnk->rn", inputs[0], weights[chosen.clip(0, MATRICES - 1)])
        np.testing.assert_allclose(exact[0], expected + inputs[2], atol=1e-4)


def test_rows_on_several_axes_with_strides(tmp_path):
    f = Function()
    x, ids = f.input("f32", 8, "n"), f.input("i64", "n", 3)
    rows = f.op("transpose", x, shape=("n", 8), attributes="perm = array<i64: 1, 0>")
    rows = f.op("broadcast", f.op("reshape", rows, shape=("n", 1, 8)), shape=("n", 3, 8))
    sums = f.op("indexed_dense", rows, f.constant(normal(MATRICES, 16, 8)), ids, shape=("n", 3, 16))
    biases = f.constant(normal(MATRICES, 16))
    biases = f.op("gather", biases, ids, shape=sums.shape, attributes=axis(0))
    model = f.save(tmp_path / "model.mlir", [f.op("add", sums, biases)])
    inputs = normal(8, 40), np.random.default_rng(0).integers(MATRICES, size=(40, 3))
    assert_same_bits(compiled(model)(*inputs, flags=["--threads", 3]), interpreted(model)(*inputs))


@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        ("float[n,2,8] x", "out = MatMul(x, chosen)"),
        ("float[n,2,6] x", "turned = Transpose<perm=[0,2,1]>(chosen) out = MatMul(x, turned)"),
        ("float[n,6,1] x", "out = MatMul(chosen, x)"),
    ],
)
def test_a_gather_before_a_product_copies_no_weights(tmp_path, shape, nodes):
    path = build(tmp_path, f"{shape}, int64[n] ids", "", f"chosen = Gather(stack, ids) {nodes}")
    with_weights(path, stack=normal(MATRICES, 8, 6))
    text = quantc("compile", path, "--emit", "qc", "-o", "-").stdout
    assert "qc.indexed_dense" in text
    assert "qc.batch_matmul" not in text
    x = normal(3, *map(int, shape[8:11].split(",")))
    check_on(path, [x, np.int64([4, -2, 4])])
    assert "ids" in compiled(path).refusal(x, np.int64([0, MATRICES, 0]))
