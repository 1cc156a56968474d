"""The operators that ONNX Runtime's quantizer and optimizer write, against ONNX Runtime."""

import numpy as np
import pytest

from harness import compiled, interpreted
from onnx_text import build, check, random_inputs, run_reference

# Weights are unsigned, or small, so that ONNX Runtime is exact on every processor.
Q = "float s = {0.02}, uint8 z = {121}, float t = {0.3}, uint8 u = {100}, float unit = {0.00390625}"
COLUMNS = "float[3] s3 = {0.01, 0.02, 0.04}, uint8[3] z3 = {128, 90, 200}, int32[3] b = {900,-5,0}"
MS = "com.microsoft"

CASES = {
    "linear_products": (
        "uint8[2,n,4] a, uint8[4,3] w, uint8[n,4] rows, uint8[3,4] turned, uint8[2,4,n] other",
        f"{Q}, {COLUMNS}",
        f"""out1 = QLinearMatMul(a,s,z,w,s3,z3,t,u) out2 = QLinearMatMul(a,s,z,other,s,u,t,u)
            out3 = {MS}.QGemm(rows,s,z,w,s3,z3,b,t,u)
            out4 = {MS}.QGemm<transB=1,alpha=0.5>(rows,s,z,turned,s,u,b)""",
    ),
    "linear_convolutions": (
        "uint8[n,6,5,4] x, uint8[3,6,3,2] w, uint8[3,2,2,2] grouped",
        f"{Q}, {COLUMNS}, uint8[3] even = {{7,7,7}}",
        """out1 = QLinearConv<pads=[1,0,1,2],strides=[2,1]>(x,s,z,w,s3,even,t,u,b)
           out2 = QLinearConv<group=3>(x,s,z,grouped,s,u,t,u)
           out3 = ConvInteger<pads=[1,1,1,1]>(x,w,z,u) out4 = ConvInteger<group=3>(x,grouped)""",
    ),
    "linear_pointwise": (
        "uint8[n,3,4] a, uint8[3,1] b",
        f"{Q}, uint8 zero = {{0}}",
        f"""out1 = {MS}.QLinearAdd(a,s,z,b,t,u,t,z) out2 = {MS}.QLinearMul(a,s,z,b,s,zero,s,z)
            out3 = {MS}.QLinearSigmoid(a,s,z,unit,zero) out4 = {MS}.QLinearLeakyRelu(a,s,z,s,u)
            out5 = {MS}.QLinearSoftmax<opset=13,axis=1>(a,s,z,unit,zero)
            out6 = {MS}.QLinearConcat<axis=0>(t,u,a,s,z,a,t,u) less = Less(a,b)
            out7 = {MS}.QLinearWhere(less,a,s,z,b,t,u,t,z) real = {MS}.DequantizeLinear(a,s,z)
            out8 = {MS}.QuantizeLinear(real,t,u)""",
    ),
    "linear_softmax": (
        "uint8[n,3,4] a",
        f"{Q}, uint8 zero = {{0}}",
        f"""out1 = {MS}.QLinearSoftmax<opset=11>(a,s,z,unit,zero)
            out2 = {MS}.QLinearSoftmax<opset=11,axis=1>(a,s,z,unit,zero)
            out3 = {MS}.QLinearSoftmax<opset=13>(a,s,z,unit,zero)""",
    ),
    "linear_pools": (
        "uint8[n,3,5,4] x",
        Q,
        f"""out1 = {MS}.QLinearAveragePool<kernel_shape=[3,2],pads=[1,0,1,0]>(x,s,z,s,u)
            out2 = {MS}.QLinearGlobalAveragePool(x,s,z,s,u)
            out3 = {MS}.QLinearGlobalAveragePool<channels_last=1>(x,s,z,s,u)
            out4 = MaxPool<kernel_shape=[2,2],pads=[1,1,0,0]>(x)""",
    ),
    "fused_products": (
        "float[2,n,4] x, uint8[2,n,4] a, uint8[4,3] w, float[3] c, float[n,2,4] y",
        f"{Q}, {COLUMNS}",
        f"""out1 = {MS}.DynamicQuantizeMatMul(x,w,s3,z3,c)
            out2 = {MS}.MatMulIntegerToFloat(a,w,s,s3,z,z3,c)
            out3 = {MS}.FusedMatMul<transB=1,alpha=0.5>(x,x)
            out4 = {MS}.FusedMatMul<transA=1,transBatchB=1>(x,y)""",
    ),
    "fused_functions": (
        "float[2,n,8] x, float[2,n,8] skip, float[8] g, float[8] b",
        "",
        f"""out1 = {MS}.Gelu(x) out2 = {MS}.BiasGelu(x,b) out3 = {MS}.FastGelu(x,b)
            out4 = {MS}.QuickGelu(x) out5,,,out6 = {MS}.SkipLayerNormalization(x,skip,g,b,b)""",
    ),
    "embeddings": (
        "int32[2,n] ids_below_5, int32[2,n] kinds_below_2, float[5,8] words, float[19,8] places,"
        "float[2,8] kinds, float[8] g, uint8[5,8] qw, uint8[19,8] qp, uint8[2,8] qk, uint8[8] qg",
        Q,
        f"""out1, out2 = {MS}.EmbedLayerNormalization(
                ids_below_5,kinds_below_2,words,places,kinds,g,g,kinds_below_2)
            out3, out4 = {MS}.QEmbedLayerNormalization(
                ids_below_5,kinds_below_2,qw,qp,qk,qg,qg,kinds_below_2,s,s,t,s,s,z,u,z,u,z)""",
    ),
    "attention": (
        "float[2,n,4] x, float[4,12] w, float[12] b, int32[2,n] mask_below_2, uint8[2,n,4] q,"
        "uint8[4,12] qw, float[2,2,2,3,2] past, float[2,2,n,n] bias",
        f"{Q}, int32[2] ends = {{1,1}}, int32[4] spans = {{1,1,0,0}},"
        "int32 one = {1}, float fine = {0.004}",
        f"""keep = Max(mask_below_2,one)
            out1 = {MS}.Attention<num_heads=2,mask_filter_value=-3.0>(x,w,b,mask_below_2,,bias)
            out2 = {MS}.Attention<num_heads=2,scale=0.3>(x,w,b,ends)
            out3 = {MS}.Attention<num_heads=1>(x,w,b,spans)
            out4, out5 = {MS}.Attention<num_heads=2,unidirectional=1>(x,w,b,,past)
            out6 = {MS}.QAttention<num_heads=2>(q,qw,b,s,fine,keep,z,u)""",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(tmp_path, name):
    check(build(tmp_path, *CASES[name]), sizes=(1, 2, 19), steps=1)


def test_parameters_for_each_row(tmp_path):
    """ONNX Runtime does not take these."""
    nodes = """out1 = MatMulInteger(a,w,z3) x = DequantizeLinear<axis=0>(a,s3,z3)
               y = DequantizeLinear(w,s) out2 = MatMul(x,y)"""
    path = build(tmp_path, "uint8[3,4] a, int8[4,n] w", f"{Q}, {COLUMNS}", nodes)
    a, w = random_inputs(path, 5)
    sums = (a.astype(np.int32) - [[128], [90], [200]]) @ w
    for program in interpreted(path), compiled(path):
        exact, scaled = program(a, w)
        np.testing.assert_array_equal(exact, sums)
        np.testing.assert_allclose(scaled, sums * [[0.01], [0.02], [0.04]] * 0.02, 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("inputs", "operator", "scales"),
    [
        ("uint8[2,4] a, uint8[4,3] w", "MatMulIntegerToFloat(a,w,rows,s3,z,z3", [[0.5], [3]]),
        ("uint8[2,4] a, uint8[2,4,3] w", "MatMulIntegerToFloat(a,w,s,s3,z,z", [0.01, 0.02, 0.04]),
        ("float[2,4] a, uint8[2,4,3] w", "DynamicQuantizeMatMul(a,w,s3,z", [0.01, 0.02, 0.04]),
    ],
)
def test_no_scale_applies_to_the_bias(tmp_path, inputs, operator, scales):
    """ONNX Runtime applies these, as docs/onnx.md says."""
    constants = f"{Q}, {COLUMNS}, float[2,1] rows = {{0.5, 3}}, float[3] c = {{10, -20, 30}}"
    path = build(tmp_path, inputs, constants, f"out1 = {MS}.{operator},c) out2 = {MS}.{operator})")
    arrays, bias = random_inputs(path, 1), np.float32([10, -20, 30])
    theirs, product = run_reference(path, *arrays)
    np.testing.assert_allclose(theirs, product + bias * scales, 1e-5, 1e-4)
    for program in interpreted(path), compiled(path):
        np.testing.assert_allclose(program(*arrays), [product + bias, product], 1e-5, 1e-4)


def test_a_softmax_whose_scale_has_no_whole_reciprocal(tmp_path):
    """ONNX Runtime rounds the reciprocal down, as docs/onnx.md says."""
    nodes = f"out = {MS}.QLinearSoftmax<opset=13>(a,s,z,coarse,z)"
    path = build(tmp_path, "uint8[1] a", f"{Q}, float coarse = {{0.101}}", nodes)
    a = np.uint8([0])
    assert interpreted(path)(a)[0] == run_reference(path, a)[0] == 121 + 9


def test_lanes_past_the_end_do_not_widen_a_dynamic_range(tmp_path):
    """They hold zeros, of which this sum makes its largest values."""
    nodes = "moved = Add(x,c) out1, out2, out3 = DynamicQuantizeLinear(moved)"
    path = build(tmp_path, "float[n] x", "float c = {1000}", nodes)
    _, scale, _ = compiled(path)(np.float32([-1000, -745, -900]))
    assert scale == 1
