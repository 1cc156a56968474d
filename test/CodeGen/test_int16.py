"""--precision int16: the same bits everywhere, near float32, and with rows that stay apart."""

import json

import numpy as np
import pytest

from harness import assert_same_bits, compiled, distance, interpreted, quantc
from onnx_text import build, normal, run_reference, with_weights

INT16 = ("--precision", "int16")
ATTENTION = """
    keys = Transpose<perm = [0, 2, 1]>(k)
    raw = MatMul(q, keys)
    scores = Add(raw, mask)
    weights = Softmax(scores)
    out = MatMul(weights, v)
"""
HEADS = "float[2, m, 40] q, float[2, n, 40] k, float[2, n, 40] v, float[m, n] mask"


def dense(folder, weights):
    inputs = f"float[rows, {len(weights)}] x"
    return with_weights(build(folder, inputs, "", "out = MatMul(x, w)"), w=weights)


def inspect(model):
    return json.loads(quantc("inspect", model, *INT16, "--json").stdout)


def check(model, cases, target="native", tolerance=1e-3):
    """All products must be in int16, near ONNX Runtime, and give the interpreter's bits."""
    assert inspect(model)["int16_share"] == 1
    program, oracle = compiled(model, target, *INT16, checked=True), interpreted(model, *INT16)
    for inputs in cases:
        expected = oracle(*inputs)
        assert 0 < distance(expected[0], run_reference(model, *inputs)[0]) < tolerance
        assert_same_bits(program(*inputs, flags=["--threads", 3]), expected)


def test_layers(tmp_path, product_target):
    nodes = "a = MatMul(x, up) b = Relu(a) c = MatMul(b, down) d = Add(c, x) out = MatMul(d, wide)"
    weights = {"up": normal(37, 50), "down": normal(50, 37), "wide": normal(37, 2500)}
    model = with_weights(build(tmp_path, "float[2, rows, 37] x", "", nodes), **weights)
    check(model, [[normal(2, rows, 37)] for rows in (1, 8, 21)], product_target)


def test_attention(tmp_path, target):
    sizes = [(1, 1), (23, 70), (50, 17), (3, 250)]
    cases = [
        [normal(2, m, 40) / 4, normal(2, n, 40), normal(2, n, 41)[..., 1:], normal(m, n)]
        for m, n in sizes
    ]
    check(build(tmp_path, HEADS, "", ATTENTION), cases, target, tolerance=2e-3)


@pytest.mark.parametrize(
    ("attributes", "channels", "weights"),
    [
        ("pads = [0, 0, 0, 0]", 40, (24, 40, 1, 1)),
        ("pads = [1, 1, 1, 1], strides = [2, 2]", 19, (49, 19, 3, 3)),
        ("pads = [3, 3, 3, 3], strides = [2, 2]", 3, (48, 3, 7, 7)),
        ("dilations = [2, 2]", 2, (48, 2, 4, 4)),
        ("group = 2, pads = [0, 2, 0, 0]", 24, (96, 12, 1, 3)),
    ],
)
def test_convolutions(tmp_path, target, attributes, channels, weights):
    model = build(tmp_path, f"float[2, {channels}, h, w] x", "", f"out = Conv<{attributes}>(x, k)")
    cases = [[normal(2, channels, *size)] for size in [(7, 7), (9, 40)]]
    check(with_weights(model, k=normal(*weights)), cases, target)


def test_recurrent_layer(tmp_path):
    model = build(tmp_path, "float[steps, 2, 30] x", "", "out = LSTM<hidden_size = 32>(x, w, r)")
    check(
        with_weights(model, w=normal(1, 128, 30) / 5, r=normal(1, 128, 32) / 5),
        [[normal(9, 2, 30)]],
    )


@pytest.mark.parametrize("depth", [24, 4096, 60_000])
def test_parallel_operands_do_not_overflow(tmp_path, depth):
    """A row that equals a column gives the largest sum that the norms allow."""
    columns = np.ones((depth, 24), np.float32)
    columns[1:, 1], columns[2:, 2], columns[::2, 3] = 0, 0, -1
    rows = np.concatenate([columns.T[:4], -columns.T[:4]])
    (got,) = compiled(dense(tmp_path, columns), "native", *INT16)(rows)
    np.testing.assert_allclose(got, rows @ columns, rtol=0.01, atol=0.01)


def test_each_magnitude_is_as_precise(tmp_path, target):
    weights, factors = normal(64, 32), np.float32(10.0 ** np.arange(-30, 37, 3))[:, None]
    rows = normal(len(factors), 64) * factors
    model = dense(tmp_path, weights)
    (got,) = results = compiled(model, target, *INT16)(rows)
    assert_same_bits(results, interpreted(model, *INT16)(rows))
    for row, expected in zip(got, rows.astype(np.float64) @ weights, strict=True):
        assert distance(row, expected) < 3e-4


def test_a_row_affects_only_its_own_results(tmp_path, target):
    program, rows = compiled(dense(tmp_path, normal(64, 32)), target, *INT16), normal(20, 64)
    (plain,) = program(rows)
    rows[1, 5], rows[2, 63], rows[3, 0], rows[4] = np.nan, np.inf, -np.inf, 0
    plain[1:4], plain[4] = np.nan, 0
    assert_same_bits(program(rows), [plain])
    assert_same_bits(program(rows[7:8]), [plain[7:8]])


def test_hidden_tokens_change_nothing(tmp_path):
    program = compiled(build(tmp_path, HEADS, "", ATTENTION), "native", *INT16)
    q, k, v = normal(3, 2, 30, 40)
    k[:, 19:], v[:, 19:] = k[:, 19:] * 100, v[:, 19:] * 1e4
    mask = np.triu(np.full((30, 30), -np.inf, np.float32), 1)
    (whole,) = program(q, k, v, mask)
    assert_same_bits(program(q[:, :19], k[:, :19], v[:, :19], mask[:19, :19]), [whole[:, :19]])


@pytest.mark.parametrize(
    ("keys", "share"), [(2048, 0.9), (8192, 0.9), (100_000, 0.5), (2**18, 0.001)]
)
def test_many_small_probabilities_keep_their_weight(tmp_path, keys, share):
    """One key takes a large share, as an attention sink does. The others round to zero or one."""
    program = compiled(build(tmp_path, HEADS, "", ATTENTION), "native", *INT16)
    mask, ones = np.zeros((1, keys), np.float32), np.ones((2, keys, 40), np.float32)
    mask[0, 0] = np.log(share / (1 - share) * (keys - 1))
    (means,) = program(ones[:, :1] * 0, ones, ones, mask)
    np.testing.assert_allclose(means, 1, atol=2e-3)


@pytest.mark.parametrize(
    ("inputs", "nodes", "reason"),
    [
        ("float[n, 32] y", "a = Mul(y, y) b = MatMul(a, w) out = Log(b)", "a logarithm"),
        ("float[n, 32] y", "a = MatMul(y, w) b = Sub(x, a) out = Sqrt(b)", "a square root"),
        ("int64[n, 32] y", "a = Cast<to = 1>(y) out = MatMul(a, w)", "a mask or an index"),
        ("float[32, 4] y", "out = MatMul(w, y)", "too narrow"),
        (
            "float[past, 32] y",
            "a = Concat<axis = 0>(y, x) b = Transpose(a) out = MatMul(x, b)",
            "a cache",
        ),
    ],
)
def test_what_stays_in_float(tmp_path, inputs, nodes, reason):
    model = build(tmp_path, f"float[n, 32] x, {inputs}", "", f"{nodes} out2 = MatMul(x, w)")
    summary = inspect(with_weights(model, w=normal(32, 32)))
    assert 0 < summary["int16_share"] < 1
    (product,) = summary["float_products"]
    assert reason in product["reason"]


def test_a_sum_that_is_too_long_is_refused(tmp_path):
    model = build(tmp_path, "float[1, k] x, float[k, n] y", "", "out = MatMul(x, y)")
    ones = np.ones(2**18 + 1, np.float32)
    line = compiled(model, "native", *INT16).refusal(ones[None], ones[:, None])
    assert "a sum in int16 can have at most 262144 terms" in line


def test_a_saved_model_keeps_its_precision(tmp_path):
    model, rows = dense(tmp_path, normal(64, 32)), normal(5, 64)
    quantc("compile", model, *INT16, "--emit", "qc", "-o", saved := tmp_path / "saved.mlirbc")
    assert_same_bits(compiled(saved)(rows), compiled(model, "native", *INT16)(rows))
