"""Tiny graphs on which int8 engines go wrong, with values that follow from the definitions."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from harness import compiled, interpreted
from onnx_text import save

FLT_MAX = float(np.finfo(np.float32).max)


@dataclass
class Edge:
    rule: str
    graph: str
    inputs: list
    outputs: list


EDGES = {
    "pair_sum_saturation": Edge(
        "Accumulation is exact on every processor: no 16-bit intermediate may saturate.",
        """(uint8[2,4] a) => (int32[2,2] y)
        <int8[4,2] w = {127,-128,127,-128,127,-128,127,-128}>
        { y = MatMulInteger(a, w) }""",
        [[255] * 8],
        [[129540, -130560] * 2],
    ),
    "bias_with_own_scale": Edge(
        "An int32 bias keeps its own scale, which need not be input scale x weight scale.",
        """(uint8[1,1,1,1] x) => (uint8[1,1,1,1] y)
        <int8[1,1,1,1] w = {4}, int32[1] b = {100}, float h = {0.5}, float q = {0.25},
         float one = {1}>
        { xf = DequantizeLinear(x, h)  wf = DequantizeLinear(w, q)  bf = DequantizeLinear(b, h)
          c = Conv(xf, wf, bf)  y = QuantizeLinear(c, one) }""",
        [[10]],
        [[55]],
    ),
    "bias_beyond_int32": Edge(
        "A float bias survives weight scales so small that it does not fit the accumulator.",
        """(uint8[1,1,1,1] x) => (uint8[1,2,1,1] y)
        <int8[2,1,1,1] w = {100,100}, float[2] b = {5,-4.5}, float h = {0.5},
         float tiny = {9.313225746154785e-10}, uint8 z = {128}>
        { xf = DequantizeLinear(x, h)  wf = DequantizeLinear(w, tiny)
          c = Conv(xf, wf, b)  y = QuantizeLinear(c, h, z) }""",
        [[10]],
        [[138, 119]],
    ),
    "scales_on_reduction_axis": Edge(
        "Per-axis weight scales are per output channel only if their axis says so.",
        """(uint8[1,2] x) => (uint8[1,2] y)
        <int8[2,2] w = {1,3,2,4}, float[2] s = {1,10}, float one = {1}>
        { xf = DequantizeLinear(x, one)  wf = DequantizeLinear<axis=0>(w, s)
          p = MatMul(xf, wf)  y = QuantizeLinear(p, one) }""",
        [[1, 1]],
        [[21, 43]],
    ),
    "square_rank3_dense": Edge(
        "Bias and scales follow the last axis even where every axis has the same size.",
        """(uint8[2,2,2] x) => (uint8[2,2,2] y)
        <int8[2,2] w = {1,0,0,1}, float[2] s = {1,10}, float[2] b = {100,3}, float one = {1}>
        { xf = DequantizeLinear(x, one)  wf = DequantizeLinear<axis=1>(w, s)
          p = MatMul(xf, wf)  a = Add(p, b)  y = QuantizeLinear(a, one) }""",
        [[1, 2, 3, 4, 5, 6, 7, 8]],
        [[101, 23, 103, 43, 105, 63, 107, 83]],
    ),
    "axis_across_transpose": Edge(
        "A per-axis boundary that crosses a transpose takes its axis along.",
        """(int8[2,2,2] x) => (float[2,2,2] y) <float[2] s = {1,10}>
        { t = Transpose<perm=[1,2,0]>(x)  d = DequantizeLinear<axis=0>(t, s)
          y = Transpose<perm=[2,0,1]>(d) }""",
        [[1] * 8],
        [[1, 1, 10, 10, 1, 1, 10, 10]],
    ),
    "relu_before_wide_range": Edge(
        "A ReLU may go only where the quantized range already excludes negatives.",
        """(float[3] x) => (uint8[3] y) <float one = {1}, uint8 z = {128}>
        { r = Relu(x)  y = QuantizeLinear(r, one, z) }""",
        [[-5, 0, 5]],
        [[128, 128, 133]],
    ),
    "ties_to_even": Edge(
        "Ties round to even, and the zero point is added after rounding.",
        """(float[4] x) => (uint8[4] y) <float h = {0.5}, uint8 z = {1}>
        { y = QuantizeLinear(x, h, z) }""",
        [[0.25, 0.75, 1.25, 1.75]],
        [[1, 3, 3, 5]],
    ),
    "all_zero_dynamic_input": Edge(
        "Dynamic quantization of all zeros gives zeros, not NaN.",
        """(float[1,2] x) => (float[1,2] y) <int8[2,2] w = {1,2,3,4}, float[2] b = {1,2}>
        { r = Relu(x)  q, s, z = DynamicQuantizeLinear(r)  p = MatMulInteger(q, w, z)
          f = Cast<to=1>(p)  m = Mul(f, s)  y = Add(m, b) }""",
        [[-1, -2]],
        [[1, 2]],
    ),
    "zero_weight_scale": Edge(
        "A channel whose weight scale is zero still gets its bias.",
        """(uint8[1,2] x) => (uint8[1,2] y)
        <int8[2,2] w = {0,0,3,4}, float[2] s = {0,1}, float[2] b = {7,1}, float one = {1}>
        { xf = DequantizeLinear(x, one)  wf = DequantizeLinear<axis=0>(w, s)
          g = Gemm<transB=1>(xf, wf, b)  y = QuantizeLinear(g, one) }""",
        [[2, 4]],
        [[7, 23]],
    ),
    "huge_values_clamp": Edge(
        "Values beyond int32, and infinities, clamp to the ends of the range.",
        """(float[4] x) => (uint8[4] y) <float h = {0.5}, uint8 z = {1}>
        { y = QuantizeLinear(x, h, z) }""",
        [[2.0**32, -(2.0**32), np.inf, -np.inf]],
        [[255, 0, 255, 0]],
    ),
    "quantized_attention_mask": Edge(
        "A mask of the lowest float, quantized, still masks and gives no NaN.",
        """(float[3] mask, float[3] scores) => (float[3] y)
        <float s = {1.3344405e36}, uint8 z = {255}>
        { q = QuantizeLinear(mask, s, z)  d = DequantizeLinear(q, s, z)
          a = Add(d, scores)  y = Softmax(a) }""",
        [[0, 0, -FLT_MAX], [1, 2, 3]],
        [[0.26894142, 0.73105858, 0]],
    ),
    "padding_is_real_zero": Edge(
        "A convolution pads with the zero point, not with the integer 0.",
        """(uint8[1,1,3,3] x) => (uint8[1,1,3,3] y)
        <int8[1,1,3,3] w = {1,1,1,1,1,1,1,1,1}, float one = {1}, uint8 xz = {128}, int8 wz = {0},
         uint8 yz = {0}>
        { y = QLinearConv<pads=[1,1,1,1]>(x, one, xz, w, one, wz, one, yz) }""",
        [[129] * 9],
        [[4, 6, 4, 6, 9, 6, 4, 6, 4]],
    ),
    "both_zero_points": Edge(
        "Zero points on both operands of a product are honoured.",
        """(uint8[1,2] a) => (int32[1,1] y) <uint8[2,1] w = {130,250}, uint8 az = {128},
         uint8 wz = {129}>
        { y = MatMulInteger(a, w, az, wz) }""",
        [[200, 10]],
        [[-14206]],
    ),
    "grouped_conv1d_signed": Edge(
        "ConvInteger takes signed weights, groups and one spatial axis.",
        """(uint8[1,2,3] x) => (int32[1,2,4] y) <int8[2,1,2] w = {1,-1,2,-2}, uint8 z = {1}>
        { y = ConvInteger<group=2, pads=[1,1]>(x, w, z) }""",
        [[1, 2, 3, 4, 5, 6]],
        [[0, -1, -1, 2, -6, -2, -2, 10]],
    ),
    "scales_on_convolution_input_channels": Edge(
        "Scales along a convolution's summed axis are not mistaken for its outputs'.",
        """(uint8[1,2,1] x) => (float[1,2,1] y)
        <int8[2,2,1] w = {1,2,3,4}, float[2] s = {1,10}, float one = {1}>
        { xf = DequantizeLinear(x, one)  wf = DequantizeLinear<axis=1>(w, s)  y = Conv(xf, wf) }""",
        [[1, 1]],
        [[21, 43]],
    ),
    "square_convolution": Edge(
        "Bias and scales follow the channels even where every axis has the same size.",
        """(uint8[1,2,2] x) => (float[1,2,2] y)
        <int8[2,2,1] w = {1,0,0,1}, float[2] s = {1,10}, float[2] b = {100,3}, float one = {1}>
        { xf = DequantizeLinear(x, one)  wf = DequantizeLinear<axis=0>(w, s)
          y = Conv(xf, wf, b) }""",
        [[1, 2, 3, 4]],
        [[101, 102, 33, 43]],
    ),
    "pool_padding_is_no_value": Edge(
        "A maximum ignores the padding, and an average takes it as real zero.",
        """(uint8[1,1,2] x) => (float[1,1,3] top, float[1,1,3] mean)
        <float one = {1}, uint8 z = {9}>
        { f = DequantizeLinear(x, one, z)  top = MaxPool<kernel_shape=[2], pads=[1,1]>(f)
          mean = AveragePool<kernel_shape=[2], pads=[1,1], count_include_pad=1>(f) }""",
        [[1, 5]],
        [[-8, -4, -4], [-4, -6, -2]],
    ),
    "transposed_convolution_gaps": Edge(
        "The gaps of a transposed convolution hold the zero point.",
        """(uint8[1,1,2] x) => (float[1,1,5] y)
        <int8[1,1,3] w = {1,2,3}, float one = {1}, uint8 z = {128}>
        { xf = DequantizeLinear(x, one, z)  wf = DequantizeLinear(w, one)
          y = ConvTranspose<strides=[2]>(xf, wf) }""",
        [[129, 138]],
        [[1, 2, 13, 20, 30]],
    ),
    "negative_scale_reverses_order": Edge(
        "A maximum stays on real values where the scale is negative.",
        """(int8[2] x) => (float[1] y) <float s = {-2}>
        { f = DequantizeLinear(x, s)  y = ReduceMax(f) }""",
        [[1, 5]],
        [[-2]],
    ),
    "two_roundings_stay_two": Edge(
        "Consecutive boundaries with different scales both round and both clamp.",
        """(float[3] x) => (float[3] y) <float one = {1}, float fine = {0.125}>
        { a = QuantizeLinear(x, one)  b = DequantizeLinear(a, one)
          c = QuantizeLinear(b, fine)  y = DequantizeLinear(c, fine) }""",
        [[0.4, 1.3, 100]],
        [[0, 1, 31.875]],
    ),
}


def to_arrays(ports, values):
    types = [port.type.tensor_type for port in ports]
    return [
        np.array(flat, onnx.helper.tensor_dtype_to_np_dtype(each.elem_type)).reshape(
            [dim.dim_value for dim in each.shape.dim]
        )
        for each, flat in zip(types, values, strict=True)
    ]


@pytest.mark.parametrize("name", EDGES)
def test_edge(tmp_path, name):
    edge = EDGES[name]
    path = save(tmp_path, edge.graph)
    graph = onnx.load(path).graph
    inputs, outputs = to_arrays(graph.input, edge.inputs), to_arrays(graph.output, edge.outputs)
    for program in interpreted(path), compiled(path), compiled(path, "aarch64-dotprod"):
        for got, want in zip(program(*inputs), outputs, strict=True):
            np.testing.assert_allclose(got, want, 1e-6, err_msg=edge.rule, strict=True)
