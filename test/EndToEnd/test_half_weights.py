"""Weights that float16 or bfloat16 holds exactly are stored so, and a tied table is stored once."""

import ml_dtypes
import numpy as np
import pytest

import float_models as m
from harness import TARGETS, assert_same_bits, call, compiled, interpreted, optimized

HALVES = np.float16, ml_dtypes.bfloat16


def draw(shape, dtype, seed=0):
    values = np.random.default_rng(seed).standard_normal(shape) / 8
    return values.astype(dtype).astype(np.float32)


def count_weight_bytes(model, *flags):
    library = compiled(model, "native", *flags).command[-1]
    section = call("size", "-A", library).stdout.split(".lrodata")[1]
    return int(section.split()[0])


@pytest.mark.parametrize(
    ("target", "dtype"), [(each, HALVES[index % 2]) for index, each in enumerate(TARGETS)]
)
def test_products_give_the_bits_of_floats(tmp_path, target, dtype):
    """The second layer is deep enough for K blocking, and the last has few columns."""
    weights = {"a": draw((70, 200), dtype), "b": draw((2400, 50), dtype)}
    weights["c"] = draw((2400, 3), dtype)
    nodes = "z = MatMul(x, a) out_a = Tanh(z) out_b = MatMul(y, b) out_c = MatMul(y, c)"
    model = m.save(tmp_path / "model.onnx", "float[n, 70] x, float[n, 2400] y", nodes, weights)
    program, oracle = compiled(model, target, checked=True), interpreted(optimized(model))
    # Few rows widen the weights in registers, and many in scratch memory.
    for rows in 1, 13, 211:
        inputs = draw((rows, 70), np.float32), draw((rows, 2400), np.float32)
        assert_same_bits(program(*inputs), oracle(*inputs), f"for {rows} rows")


@pytest.mark.parametrize("dtype", [*HALVES, np.float32])
@pytest.mark.parametrize("is_tied", [False, True])
def test_a_table_and_a_head(tmp_path, dtype, is_tied):
    words = draw((4099, 24), dtype)
    head = words if is_tied else draw(words.shape, dtype, seed=1)
    nodes = "out_rows = Gather(words, ids) out_scores = MatMul(out_rows, head)"
    weights = {"words": words, "head": head.T}
    model = m.save(tmp_path / "model.onnx", "int64[b, n] ids", nodes, weights)
    stored = words.size * np.dtype(dtype).itemsize * (1 if is_tied else 2)
    assert stored <= count_weight_bytes(model) < 1.05 * stored

    ids = np.array([[0, 17, 4098], [-1, -4099, 2047]])
    for target in TARGETS[::2]:
        program = compiled(model, target, checked=True)
        assert_same_bits(program(ids), interpreted(optimized(model))(ids), target)
    assert "index" in program.refusal(np.array([[4099]]))


@pytest.mark.parametrize(
    ("value", "width"),
    [(2.0**-24, 2), (-65504, 2), (-0.0, 2), (2.0**-25, 4), (65536, 4), (1 + 2.0**-11, 4)],
)
def test_one_weight_decides(tmp_path, value, width):
    weights = draw((64, 192), np.float16)
    weights[5, 7] = value
    model, x = m.dense(tmp_path / "model.onnx", weights), np.eye(64, dtype=np.float32)
    assert count_weight_bytes(model) // weights.size == width
    np.testing.assert_array_equal(compiled(model)(x)[0], weights)


def test_a_convolution(tmp_path):
    weights = {"w": draw((96, 40, 5), np.float16)}
    model = m.save(tmp_path / "model.onnx", "float[1, 40, n] x", "out = Conv(x, w)", weights)
    assert count_weight_bytes(model) < 2.1 * weights["w"].size
    x = draw((1, 40, 77), np.float32)
    assert_same_bits(compiled(model, checked=True)(x), interpreted(optimized(model))(x))
