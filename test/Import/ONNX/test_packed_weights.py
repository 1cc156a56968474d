"""GPTQ's activation order, bitsandbytes' tables, and the types of scales."""

import ml_dtypes
import numpy as np
import pytest

from block_weights import pack
from harness import assert_same_bits, compiled, distance, interpreted, quantc
from onnx_text import build, check_on, normal, run_reference, with_weights


def emit(path):
    return quantc("compile", path, "--emit", "qc", "-o", "-").stdout


def make_grouped(folder, groups, bits=4, level=0):
    """Returns a MatMulNBits and its weights. ONNX Runtime ignores zero points beside `g_idx`."""
    rng = np.random.default_rng(0)
    codes, zeros = rng.integers(0, 2**bits, (20, 96)), rng.integers(0, 2**bits, (20, 3))
    scales = normal(20, 3)
    node = f"""out = com.microsoft.MatMulNBits<K=90, N=20, bits={bits}, block_size=32,
        accuracy_level={level}>(x, w, s, z, g)"""
    arrays = {"w": pack(codes, bits), "s": scales, "z": pack(zeros, bits), "g": np.int32(groups)}
    path = with_weights(build(folder, "float[n,90] x", "", node), **arrays)
    known = np.resize(groups, 90) % 3
    return path, np.float32(codes[:, :90] - zeros[:, known]) * scales[:, known]


SHUFFLED = np.random.default_rng(0).permutation(90)
GROUPS = {
    "in order": np.arange(90) // 32,
    "shuffled": SHUFFLED // 32,
    "unequal": np.where(SHUFFLED < 70, 0, 2),
}


@pytest.mark.parametrize(("order", "bits"), [("in order", 4), ("shuffled", 2), ("unequal", 8)])
def test_groups_in_any_order_stay_packed(tmp_path, order, bits):
    path, weights = make_grouped(tmp_path, GROUPS[order], bits)
    np.testing.assert_array_equal(compiled(path)(np.eye(90, dtype=np.float32))[0], weights.T)
    text = emit(path)
    assert "qc.block_dense" in text and ("qc.gather" in text) == (order != "in order")


def test_shuffled_groups_run_in_integers(tmp_path):
    (path, weights), x = make_grouped(tmp_path, GROUPS["shuffled"], level=4), normal(19, 90)
    results = compiled(path, checked=True)(x)
    assert_same_bits(results, interpreted(path)(x))
    assert 1e-4 < distance(results[0], x @ weights.T) < 0.015


@pytest.mark.parametrize("groups", [[0] * 89, [3] * 90, [-1] * 90])
def test_groups_that_do_not_fit_are_refused(tmp_path, groups):
    path, _ = make_grouped(tmp_path, groups)
    assert "one of the 3 blocks for each of 90 rows" in quantc("inspect", path, status=1).stderr


def make_bnb4(folder, kind, depth, columns=21):
    node = f"""out = com.microsoft.MatMulBnb4<K={depth}, N={columns}, block_size=64,
        quant_type={kind}>(x, w, s)"""
    codes = np.random.default_rng(0).integers(0, 256, -(-21 * depth // 2), np.uint8)
    path = build(folder, f"float[n,{depth}] x", "", node)
    return with_weights(path, w=codes, s=normal(-(-21 * depth // 64)))


# At depths of 80 and 37, blocks go on in the next row.
@pytest.mark.parametrize(("kind", "depth"), [(0, 128), (1, 80), (1, 37)])
def test_bnb4_has_the_weights_of_onnx_runtime(tmp_path, kind, depth):
    path, units = make_bnb4(tmp_path, kind, depth), np.eye(depth, dtype=np.float32)
    np.testing.assert_array_equal(compiled(path)(units), run_reference(path, units))
    assert ("qc.block_dense" in emit(path)) == (depth % 16 == 0)


@pytest.mark.parametrize(
    ("kind", "columns", "message"), [(2, 21, "expected FP4 or NF4"), (1, 22, "do not fit")]
)
def test_bnb4_that_is_malformed_is_refused(tmp_path, kind, columns, message):
    assert message in quantc("inspect", make_bnb4(tmp_path, kind, 64, columns), status=1).stderr


@pytest.mark.parametrize(
    ("dtype", "name"), [(np.float16, "f16"), (ml_dtypes.bfloat16, "bf16"), (np.float32, "f32")]
)
def test_scales_keep_their_precision_and_no_more(tmp_path, dtype, name):
    codes = np.random.default_rng(0).integers(0, 256, (40, 2, 16), np.uint8)
    scales = np.float32((normal(40, 2) / 1e5).astype(dtype))
    nodes = """table = Reshape(w, rows)
        out1 = com.microsoft.GatherBlockQuantized<block_size=32, bits=4>(table, ids, s)
        out2 = com.microsoft.MatMulNBits<K=64, N=40, bits=4, block_size=32>(out1, w, s)"""
    path = build(tmp_path, "int64[n] ids", "int64[2] rows = {40, 32}", nodes)
    path, ids = with_weights(path, w=codes, s=scales), np.int64([0, 17, 39])
    check_on(path, [ids])
    np.testing.assert_array_equal(compiled(path)(ids)[0], run_reference(path, ids)[0])
    assert f"tensor<3x2x16x{name}>" in emit(path)
