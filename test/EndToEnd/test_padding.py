"""`--padded-by`."""

import numpy as np
import pytest

from harness import assert_same_bits, compiled, interpreted, quantc
from onnx_text import build, normal, with_weights

FLAG = "--padded-by", "mask"


@pytest.fixture
def model(tmp_path):
    """Its dynamic quantization lets a row change the others, and its pool ignores the mask."""
    nodes = """x = Gather(table, ids) q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z)
        f = Cast<to=1>(p) h = Mul(f, s) t = Transpose<perm=[0, 2, 1]>(h) dots = MatMul(h, t)
        m = Cast<to=1>(mask) u = Unsqueeze(m, one) masked = Mul(dots, u) out1 = Softmax(masked)
        out2 = MatMul(out1, h) out3 = ReduceMean<keepdims=0>(out2, one)"""
    path = build(tmp_path, "int64[b,n] ids, int64[b,n] mask", "int64[1] one = {1}", nodes)
    return with_weights(path, table=normal(50, 8) / 20, w=np.int8(normal(8, 20) * 9))


def make_inputs(lengths, width):
    mask = np.int64(np.arange(width) < np.array(lengths)[:, None])
    return np.random.default_rng(0).integers(50, size=mask.shape), mask


def test_each_row_has_the_bits_that_it_has_alone(model):
    lengths = [19, 1, 0, 33, 7]
    ids, mask = make_inputs(lengths, 33)
    results = compiled(model, "native", *FLAG, checked=True)(ids, mask)
    plain = compiled(model)
    for row, n in enumerate(lengths):
        expected = [np.zeros_like(each[row]) for each in results]
        if n:
            weights, states, mean = plain(ids[row : row + 1, :n], mask[row : row + 1, :n])
            expected[0][:n, :n], expected[1][:n], expected[2][:] = weights[0], states[0], mean[0]
        assert_same_bits([each[row] for each in results], expected, f"of row {row}")


@pytest.mark.parametrize("row", [[0, 1, 1], [1, 0, 1], [1, 2, 0]])
def test_another_mask_is_refused_with_its_row(model, row):
    ids, mask = make_inputs([3, 2, 1], 3)
    mask[2] = row
    for program in interpreted(model, *FLAG), compiled(model, "native", *FLAG):
        refusal = program.refusal(ids, mask)
        assert "ones followed by zeros" in refusal and "the row is 2" in refusal


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--padded-by=masks"], "did you mean 'mask'"), ([*FLAG, "--dim=n=8"], "an open length")],
)
def test_a_model_that_it_does_not_apply_to(model, flags, words):
    message = quantc("compile", model, *flags, "-o", model.with_suffix(".so"), status=1).stderr
    assert "--padded-by does not apply to this model" in message and words in message
