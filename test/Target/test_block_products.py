"""Products with weights of 2, 4 and 8 bits, around each block and tile size."""

import re

import numpy as np
import onnx
import pytest

from block_weights import make_blocks, pack
from harness import assert_same_bits, compiled, interpreted, quantc
from onnx_text import build, check_on, normal, with_weights

# Bits, block size, depth, columns, and the kind of zero points.
SHAPES = [
    (4, 32, 64, 32, None),
    (4, 32, 65, 33, "packed"),
    (4, 16, 47, 15, "float"),
    (4, 256, 500, 49, "shared"),
    (2, 16, 48, 17, "packed"),
    (2, 128, 130, 31, None),
    (8, 16, 15, 1, "packed"),
    (8, 64, 128, 48, None),
]


def make_model(folder, shapes, levels=(0, 4)):
    """At level 0 a product is in float, and at level 4 in integers."""
    rng, nodes, arrays = np.random.default_rng(0), "", {}
    for at, (bits, block, depth, columns, zeros) in enumerate(shapes):
        arrays[f"w{at}"], scales = make_blocks(rng, columns, depth, bits, block)
        points = rng.integers(0, 2**bits, scales.shape) * (zeros != "shared")
        arrays |= {f"s{at}": scales, f"end{at}": np.int64([depth])}
        if zeros:
            arrays[f"z{at}"] = np.float32(points + 0.3) if zeros == "float" else pack(points, bits)
        nodes += f" x{at} = Slice(x, zero, end{at}, last)"
        for level in levels:
            nodes += f""" out{at}_{level} = com.microsoft.MatMulNBits<K={depth}, N={columns},
                bits={bits}, block_size={block}, accuracy_level={level}>
                (x{at}, w{at}, s{at}{f", z{at}" * bool(zeros)})"""
    path = build(folder, "float[n,500] x", "int64[1] zero = {0}, int64[1] last = {1}", nodes)
    return with_weights(path, **arrays)


def test_against_onnx_runtime(tmp_path):
    check_on(make_model(tmp_path, SHAPES, [0]), [normal(5, 500)], targets=())
    # It computes some of the other shapes in float, whatever their level.
    check_on(make_model(tmp_path, SHAPES[:2], [4]), [normal(5, 500)], targets=())


def test_kernels_match_the_interpreter(tmp_path, product_target):
    path = make_model(tmp_path, SHAPES)
    program = compiled(path, product_target, checked=True)
    x = normal(135, 500)
    # The largest sums, empty blocks, and values that are no numbers.
    x[0], x[1], x[2, :64], x[3, 5], x[4, 40], x[5] = 1, -1, 0, np.inf, np.nan, 1e-42
    # Low tiles have microkernels of their own, also after tiles that read a copy.
    for rows in (0, 1, 2, 7, 67, 135):
        assert_same_bits(program(x[:rows]), interpreted(path)(x[:rows]), f"at {rows} rows")


def test_one_row_alternates_between_the_halves(tmp_path):
    path = make_model(tmp_path, [(4, 32, 96, 90, "packed")], [4])
    code = quantc("compile", path, "--target", "x86-avx2", "--emit", "asm", "-o", "-").stdout
    assert "blocks_i8_4_1x16_fetching_2" in code
    program, x = compiled(path, checked=True), normal(5, 500)
    for rows in (1, 5):
        assert_same_bits(program(x[:rows]), interpreted(path)(x[:rows]), f"at {rows} rows")


def test_the_largest_codes_do_not_saturate(tmp_path, product_target):
    arrays = {"w": np.full((16, 1, 256), 255, np.uint8), "s": np.ones((16, 1), np.float32)}
    nodes = "".join(
        f""" out{bits} = com.microsoft.MatMulNBits<K={size}, N=16, bits={bits}, block_size={size},
            accuracy_level=4>({name}, w, s)"""
        for bits, size, name in [(4, 512, "x"), (8, 256, "y")]
    )
    path = with_weights(build(tmp_path, "float[1,512] x, float[1,256] y", "", nodes), **arrays)
    inputs = [np.full((1, size), -127, np.float32) for size in (512, 256)]
    narrow, wide = compiled(path, product_target)(*inputs)
    assert {*narrow.flat} == {-127 * 7 * 512} and {*wide.flat} == {-127 * 127 * 256}


def test_microkernels_align_their_spills(tmp_path):
    path = make_model(tmp_path, SHAPES[:1], [4])
    code = quantc("compile", path, "--target", "x86-avx2", "--emit", "asm", "-o", "-").stdout
    prologue = re.split(r'blocks_i8_4_4x16\.\d+":\n', code)[1].splitlines()[:12]
    assert "\tandq\t$-64, %rsp" in prologue


def test_a_tied_table_is_stored_once(tmp_path):
    codes, scales = make_blocks(np.random.default_rng(0), 16000, 256)
    nodes = """table = Reshape(w, rows)
        x = com.microsoft.GatherBlockQuantized<block_size=32, bits=4>(table, ids, s)
        out1 = com.microsoft.MatMulNBits<K=256, N=16000, bits=4, block_size=32>(x, w, s)
        out2 = Identity(x)"""
    path = build(tmp_path, "int64[n] ids", "int64[2] rows = {16000, 128}", nodes)
    check_on(with_weights(path, w=codes, s=scales), [np.int64([0, 17, 15999, -2])])
    library = compiled(path, "native").command[-1]
    assert library.stat().st_size < 1.2 * (codes.nbytes + scales.nbytes)
    assert not compiled(path)(np.int64([16000]))[1].any()


@pytest.mark.parametrize("kind", ["INT4", "UINT4", "INT8"])
def test_blocked_dequantization_stays_packed(tmp_path, kind):
    rng = np.random.default_rng(0)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, kind))
    codes = rng.integers(0, 16, (73, 20)) - 8 * (kind != "UINT4")
    nodes = """w = DequantizeLinear<axis=0, block_size=32>(q, s, z) out1 = MatMul(x, w)
        t = DequantizeLinear<axis=1, block_size=32>(p, r) out2 = Gather(t, ids)
        out3 = Gemm<transB=1>(x, t)"""
    weights = {"q": codes.astype(dtype), "z": codes[:3].astype(dtype), "p": codes.T.astype(dtype)}
    path = build(tmp_path, "float[n,73] x, int64[2] ids", "", nodes)
    with_weights(path, **weights, s=normal(3, 20) / 9, r=normal(20, 3) / 9)
    check_on(path, [normal(3, 73), np.int64([19, 0])])
    assert quantc("compile", path, "--emit", "qc", "-o", "-").stdout.count("qc.block_dense") == 2
    assert "100.0%" in quantc("inspect", path, "--quantize-dynamically").stdout


def test_weights_that_do_not_fit_are_refused(tmp_path):
    codes, scales = make_blocks(np.random.default_rng(0), 8, 64)
    node = "out = com.microsoft.MatMulNBits<K=64, N=9, bits=4, block_size=32>(x, w, s)"
    path = with_weights(build(tmp_path, "float[1,64] x", "", node), w=codes, s=scales)
    assert "do not fit 9 columns" in quantc("inspect", path, status=1).stderr


@pytest.mark.parametrize(
    ("rows", "block", "limit", "bits"),
    [(1, 70, 128, 8), (1, 70, 8, 4), ("n", 32, 8, 4), ("n", 70, 128, None)],
)
def test_quantized_weights_of_a_float_product(tmp_path, rows, block, limit, bits):
    rng, depth = np.random.default_rng(0), -(-70 // block) * block
    count = 67 * depth // block
    arrays = {
        "codes": rng.integers(-limit, limit, (count, block), np.int8),
        "zeros": rng.integers(-limit, limit, count, np.int8),
        "scales": np.float32(rng.uniform(0.1, 1, count)),
    }
    nodes = """w = DequantizeLinear<axis=0>(codes, scales, zeros) v = Reshape(w, shape)
        out = Gemm<transB=1>(x, v)"""
    path = build(tmp_path, f"float[{rows},{depth}] x", f"int64[2] shape = {{67, {depth}}}", nodes)
    path = with_weights(path, **arrays)
    plan = quantc("compile", path, "--emit", "kernels", "-o", "-").stdout
    assert (f"packed <bits = {bits}" in plan) if bits else ("packed <" not in plan)
    x = normal(1, depth)
    assert_same_bits(compiled(path, checked=True)(x), interpreted(path)(x), "packed")
