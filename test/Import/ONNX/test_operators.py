"""Each ONNX operator, interpreted and compiled, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

from harness import compiled, interpreted
from onnx_text import build, check

X = "float[n,3,4] x"
XY = "float[n,3,4] x, float[3,1] y"
Q = "float s = {0.02}, uint8 z = {121}, float[3] s3 = {0.01, 0.02, 0.04}, int8[3] z3 = {0, -9, 9}"

# Inputs, initializers, nodes and optionally an opset.
CASES = {
    "unary": (X, "", "a = Abs(x) out1 = Sqrt(a) out2 = Neg(x) out3 = Exp(x) out4 = Reciprocal(x)"),
    "activations": (
        X,
        "",
        """out1 = Erf(x) out2 = Tanh(x) out3 = Relu(x) out4 = Sigmoid(x) out5 = Gelu(x)
           out6 = Gelu<approximate="tanh">(x) out7 = Round(x) out8 = Identity(x)""",
    ),
    "more_activations": (
        XY,
        "",
        """out1 = Elu<alpha=2.0>(x) out2 = Selu(x) out3 = LeakyRelu(x) out4 = PRelu(x,y)
           out5 = HardSigmoid(x) out6 = HardSwish(x) out7 = Mish(x) out8 = Softplus(x)
           out9 = LogSoftmax<axis=1>(x)""",
    ),
    "roundings_and_waves": (
        XY,
        "",
        """out1 = Floor(x) out2 = Ceil(x) out3 = Sign(x) out4 = Sin(x) out5 = Cos(x) out6 = Log(x)
           out7 = Sum(x,y,x) out8 = Mean(x,x,x) big = Div(x,out1) out9 = IsInf(big)
           out10, out11 = Dropout(x)""",
    ),
    "remainders": (
        "float[n,3] x, int32[n,3] i",
        "float[3] y = {0.3, -1e-30, 1e-42}, int32[3] j = {7, -7, 1}, float huge = {1e30}",
        """out1 = Mod<fmod=1>(x,y) out2 = Mod(i,j) out3 = Mod<fmod=1>(i,j) far = Mul(x,huge)
           rest = Mod<fmod=1>(far,y) out4 = Div(rest,y)""",
    ),
    "general_powers": (
        "float[n,3] x, float[3] y, int64[n,3] i_below_9, int64[3] j_below_9",
        "float[3] whole = {-3, 0, 4}",
        "out1 = Pow(x,y) out2 = Pow(x,whole) out3 = Pow(i_below_9,j_below_9)",
    ),
    "old_attributes": (
        "float[n,2,3,4] x",
        "float[4] scales = {1,1,2,0.5}",
        """out1 = Clip<min=-0.5>(x) out2 = Pad<pads=[0,0,1,0,0,0,0,2],value=3.0>(x)
           out3 = Resize(x,scales) out4 = Resize<mode="linear">(x,scales)""",
        10,
    ),
    "opset_7": (
        "float[n,2,4,4] x, float[2,2,3,3] w, float[2] c",
        "float[2] v = {0.5,2}",
        """a = Conv<pads=[1,1,1,1]>(x,w,c) b = BatchNormalization<spatial=1>(a,c,c,c,v)
           out1 = LRN<size=3>(b) out2 = Dropout<ratio=0.5>(b) out3, out4 = TopK<k=2>(x)""",
        7,
    ),
    "borders": (
        X,
        "int64[6] pads = {0,2,1,0,1,3}, int64[3] repeats = {2,1,3}, int64 k = {-1}",
        """out1 = Pad<mode="edge">(x,pads) out2 = Pad<mode="reflect">(x,pads)
           out3 = Pad<mode="wrap">(x,pads) out4 = Tile(x,repeats) out5 = Trilu(x,k)
           out6 = Trilu<upper=0>(x)""",
    ),
    "short_borders_and_many_repeats": (
        "float[n,2,5,4,3,2] x",
        "int64[12] pads = {0,0,4,1,0,0,0,1,2,3,0,0}, int64[6] repeats = {2,2,1,3,2,2}",
        """out1 = Pad<mode="reflect">(x,pads) out2 = Pad<mode="wrap">(x,pads)
           out3 = Tile(x,repeats)""",
    ),
    "block_shuffles": (
        "float[n,8,2,4] x",
        "",
        """out1 = DepthToSpace<blocksize=2>(x) out2 = DepthToSpace<blocksize=2,mode="CRD">(x)
           out3 = SpaceToDepth<blocksize=2>(x)""",
    ),
    "scatters": (
        "float[n,3,4] x, float[n,3,2] u, int64[n,3,2] i_below_4, int64[n,2] j_below_3",
        "int64[2,2] nd = {0,2,-1,0}, float[2,4] rows = {1,2,3,4,5,6,7,8}, float[2] hot = {-1,2},"
        "int64 depth = {4}",
        """out1 = ScatterElements<axis=2,reduction="add">(x,i_below_4,u)
           out2 = ScatterND(x,nd,rows)
           out3 = ScatterND<reduction="max">(x,nd,rows)
           out4 = GatherND<batch_dims=1>(x,j_below_3)
           out5 = OneHot<axis=1>(i_below_4,depth,hot)""",
    ),
    "more_reductions": (
        "float[n,3,4] x, int32[n,20] ties_below_4",
        "int64[2] axes = {0,-1}, int64[1] k = {3}, int64 last = {-1}, int64 first = {0}",
        """out1 = ReduceMax(x,axes) out2 = ReduceMin(x,axes) out3 = ReduceProd(x,axes)
           out4 = ReduceL1(x,axes) out5 = ReduceL2(x) out6 = ReduceSumSquare(x,axes)
           out7 = ReduceLogSumExp(x,axes) out8 = ArgMax<axis=1>(ties_below_4)
           out9 = ArgMin<axis=1,select_last_index=1,keepdims=0>(ties_below_4)
           out10, out11 = TopK<largest=0>(ties_below_4,k) out12, out13 = TopK<axis=1>(x,k)
           out14 = CumSum(x,first) out15 = CumSum<exclusive=1,reverse=1>(ties_below_4,last)""",
    ),
    "norms": (
        "float[n,4,3,5] x, float[4] c, float[5] g",
        "",
        """out1 = InstanceNormalization(x,c,c) out2 = GroupNormalization<num_groups=2>(x,c,c)
           out3 = LpNormalization<axis=1,p=1>(x) out4 = LpNormalization(x)
           out5, out6, out7 = LayerNormalization(x,g) out8 = RMSNormalization(x,g)""",
        23,
    ),
    "einsums": (
        "float[n,3,4] x, float[n,4,4] y, int32[n,3] i",
        "",
        """out1 = Einsum<equation="bij,bjk->bik">(x,y) out2 = Einsum<equation="...ii->...i">(y)
           out3 = Einsum<equation="bij,bkj,bkl">(x,y,y) out4 = Einsum<equation="ab,ac->cb">(i,i)
           turned = Transpose(i) out5 = MatMul(turned,i)""",
    ),
    "convolutions": (
        "float[2,4,n,9] x, float[6,2,3,2] w, float[6] b, float[4,3,2,3] t, float[2,4,n] line,"
        "float[4,1,3] taps",
        "",
        """out1 = Conv<group=2,pads=[1,0,1,2],strides=[2,1],dilations=[1,3]>(x,w,b)
           out2 = Conv<group=2,auto_pad="SAME_LOWER",strides=[2,2]>(x,w)
           out3 = Conv<group=4,pads=[2,1]>(line,taps)
           out4 = ConvTranspose<group=2,strides=[2,3],pads=[1,0,0,1],
                                output_padding=[1,0]>(x,t,b)""",
    ),
    "pools": (
        "float[2,3,n,8] x",
        "",
        """out1 = MaxPool<kernel_shape=[3,2],pads=[1,0,1,1],strides=[2,3],ceil_mode=1>(x)
           out2 = MaxPool<kernel_shape=[1,2],pads=[0,1,0,1],dilations=[1,3]>(x)
           out3 = AveragePool<kernel_shape=[3,3],pads=[1,1,1,1],strides=[2,2]>(x)
           out4 = AveragePool<kernel_shape=[2,3],pads=[1,0,0,2],count_include_pad=1>(x)
           out5 = GlobalAveragePool(x) out6 = GlobalMaxPool(x)""",
    ),
    "resizes": (
        "float[1,2,n,5] x",
        "float[4] scales = {1,1,2,1.5}, int64[4] sizes = {1,2,7,3}",
        """out1 = Resize(x,,scales) out2 = Resize<mode="linear">(x,,,sizes)
           out3 = Resize<mode="cubic">(x,,scales)
           out4 = Resize<mode="linear",
                         coordinate_transformation_mode="align_corners">(x,,,sizes)""",
    ),
    "resizes_by_whole_factors": (
        "float[1,2,n,5] x",
        "float[4] scales = {1,1,3,2}",
        """out1 = Resize<mode="linear">(x,,scales) out2 = Resize<nearest_mode="floor">(x,,scales)
           out3 = Resize<coordinate_transformation_mode="asymmetric">(x,,scales)
           out4 = Resize<mode="linear",coordinate_transformation_mode="asymmetric">(x,,scales)""",
    ),
    "attention": (
        "float[2,n,16] q, float[2,n,8] k, float[2,2,3,4] past, float[n,n] mask, float[2,n,2] turn",
        "",
        """out1 = Attention<q_num_heads=4,kv_num_heads=2,softcap=2.0>(q,k,k,mask)
           out2, out3, out4 = Attention<q_num_heads=4,kv_num_heads=2,is_causal=1>(q,k,k,,past,past)
           out5 = RotaryEmbedding<num_heads=2,rotary_embedding_dim=4>(q,turn,turn)
           out6 = RotaryEmbedding<num_heads=4,interleaved=1>(q,turn,turn)""",
        23,
    ),
    "blocks_and_16_bits": (
        "float[n,6] x, int8[2,5] w",
        "float[2,3] s = {1,2,3,4,5,6}, int8[2,3] z = {1,0,-1,5,6,7}, float fine = {0.001},"
        "uint16 middle = {30000}",
        """out1 = DequantizeLinear<block_size=2>(w,s,z) out2 = QuantizeLinear(x,fine,middle)
           out3 = DequantizeLinear(out2,fine,middle)
           out4 = QuantizeLinear<block_size=2>(out1,s,z)""",
    ),
    "binary": (XY, "", "out1 = Add(x,y) out2 = Sub(y,x) out3 = Mul(x,y) out4 = Div(x,y)"),
    "extremes": (
        XY,
        "float low = {-0.5}, float high = {0.25}",
        "out1 = Min(x,y,high) out2 = Max(x) out3 = Clip(x,low,high) out4 = Clip(x,,high)",
    ),
    "powers": (
        X,
        "float h = {0.5}, float[1,1,1,1] two = {2}, int64 three = {3}",
        "a = Abs(x) out1 = Pow(a,h) out2 = Pow(x,two) out3 = Pow(x,three)",
    ),
    "logic": (
        XY,
        "",
        """a = Less(x,y) b = GreaterOrEqual(x,y) out1 = Greater(x,y) out2 = LessOrEqual(x,y)
           out3 = Equal(x,x) out4 = And(a,b) out5 = Or(a,b) out6 = Xor(a,out2) out7 = Not(a)
           out8 = Where(a,x,y) root = Sqrt(x) out9 = IsNaN(root)""",
    ),
    "casts": (X, "", "out1 = Cast<to=6>(x) out2 = Cast<to=9>(out1) out3 = CastLike(out2,x)"),
    "constants": (
        X,
        "",
        """out1 = Constant<value_int=3>() out2 = Constant<value_floats=[1.5,2.0]>()
           out3 = Constant<value_ints=[1,2]>() out4 = Constant<value_float=2.5>() s = Shape(x)
           out5 = ConstantOfShape(s) out6 = ConstantOfShape<value=int32[1]{7}>(s)""",
    ),
    "sizes": (
        X,
        "int64 zero = {0}, int64 two = {2}, int64 back = {-3}, int64 big = {9}",
        """out1 = Shape<start=-2>(x) out2 = Shape<end=1>(x) out3 = Size(x) n = Gather(out2,zero)
           out4 = Range(two,n,two) out5 = Range(out3,n,back)
           gap = Sub(n,big) out6 = Div(gap,two)""",
    ),
    "reshapes": (
        X,
        "int64[2] keep = {0,-1}, int64[2] rows = {-1,2}, int64[2] axes = {-1,1}",
        """out1 = Reshape(x,keep) out2 = Reshape(x,rows) out3 = Flatten<axis=-1>(x)
           out4 = Flatten<axis=3>(x) out5 = Unsqueeze(x,axes) out6 = Squeeze(out5,axes)
           out7 = Transpose(x) out8 = Transpose<perm=[1,0,2]>(x)""",
    ),
    "old_axes": (
        X,
        "",
        """a = Unsqueeze<axes=[0]>(x) out1 = Squeeze<axes=[0]>(a) out2 = Softmax<axis=1>(x)
           out3 = ReduceSum<axes=[1]>(x) out4 = Slice<starts=[1],ends=[-1],axes=[2]>(x)
           out5, out6 = Split<axis=2,split=[1,3]>(x)""",
        9,
    ),
    "joins": (
        XY,
        "int64[3] wide = {2,1,5}",
        "s = Shape(x) e = Expand(y,s) out1 = Concat<axis=0>(x,e,x) out2 = Expand(y,wide)",
    ),
    "pads": (
        X,
        "int64[6] all = {1,0,2,0,1,-1}, int64[2] one = {-1,3}, int64[1] axis = {-2}, float v = {7}",
        "out1 = Pad(x,all) out2 = Pad(x,one,v,axis)",
    ),
    "splits": (
        X,
        "int64[2] parts = {3,1}",
        "out1, out2 = Split<axis=-1>(x,parts) out3, out4 = Split<axis=1,num_outputs=2>(x)",
    ),
    "gathers": (
        X,
        """int32[2,2] i = {0,-1,2,1}, int64[1,2,2] e = {0,-1,3,1}, int64[2,2] nd = {0,2,-1,-3}""",
        "out1 = Gather<axis=1>(x,i) out2 = GatherElements<axis=2>(x,e) out3 = GatherND(x,nd)",
    ),
    "reductions": (
        X,
        "int64[2] axes = {0,-1}",
        """out1 = ReduceMean(x,axes) out2 = ReduceSum<keepdims=0>(x,axes) out3 = ReduceMean(x)
           out4 = ReduceSum<noop_with_empty_axes=1>(x)
           out5 = Softmax(x) out6 = Softmax<axis=0>(x)""",
    ),
    "layer_norms": (
        "float[n,3,4] x, float[4] g, float[3,4] g2",
        "",
        "out1 = LayerNormalization(x,g,g) out2 = LayerNormalization<axis=1,epsilon=0.1>(x,g2)",
    ),
    "matmuls": (
        "float[n,3,4] x, float[4] v, float[3] u, float[4,5] w, float[2,1,4,2] b",
        "",
        """out1 = MatMul(x,v) out2 = MatMul(u,x) out3 = MatMul(x,w) out4 = MatMul(x,b)
           out5 = MatMul(v,v) out6 = MatMul(v,w)""",
    ),
    "gemms": (
        "float[n,4] a, float[4,4] b, float[4] c, float[4,n] t",
        "",
        "out1 = Gemm(a,b,c) out2 = Gemm<transA=1,transB=1,alpha=0.5,beta=2.0>(t,b,a)",
    ),
    "quantization": (
        X,
        Q,
        """out1 = QuantizeLinear(x,s,z) out2 = DequantizeLinear(out1,s,z) out3 = QuantizeLinear(x,s)
           out4 = QuantizeLinear<axis=-2>(x,s3,z3) out5 = DequantizeLinear(out4,s3)
           out6 = QuantizeLinear<output_dtype=5>(x,s)""",
    ),
    "dynamic_quantization": (
        X,
        "",
        """out1, out2, out3 = DynamicQuantizeLinear(x) zeros = Sub(x,x)
           out4, out5, out6 = DynamicQuantizeLinear(zeros)""",
    ),
    "integer_products": (
        "uint8[n,4] a, uint8[4,3] b, uint8[2,4,3] batch, uint8[3] columns",
        "uint8[1] z = {200}",
        """out1 = MatMulInteger(a,b) out2 = MatMulInteger(a,b,z,columns)
           out3 = MatMulInteger(a,batch,,z)""",
    ),
    "quantized_products": (
        "float[n,3,4] x, int8[4,3] w, int32[3] b, int8[3,3] v",
        Q,
        """q = QuantizeLinear(x,s,z) d = DequantizeLinear(q,s,z) f = DequantizeLinear(w,s3,z3)
           p = MatMul(d,f) bias = DequantizeLinear<axis=0>(b,s3) out1 = Add(p,bias)
           t = Transpose<perm=[0,2,1]>(d) out2 = MatMul(d,t)
           along_sum = DequantizeLinear<axis=0>(v,s3,z3) out3 = MatMul(t,along_sum)""",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(tmp_path, name):
    check(build(tmp_path, *CASES[name]), sizes=(1, 2, 19))


@pytest.mark.parametrize("size", ["n", "5"])
@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_every_kind_of_slice_bound(tmp_path, step, size):
    bounds = [-(2**63), -7, -2, -1, 0, 1, 2, 7, 2**63 - 1]
    initializers = [f"int64[1] b{index} = {{{bound}}}" for index, bound in enumerate(bounds)]
    initializers.append(f"int64[1] step = {{{step}}}, int64[1] axis = {{0}}")
    pairs = list(itertools.product(range(len(bounds)), repeat=2))
    nodes = " ".join(f"out{a}_{b} = Slice(x, b{a}, b{b}, axis, step)" for a, b in pairs)
    path = build(tmp_path, f"float[{size}] x", ", ".join(initializers), nodes)

    for program in interpreted(path), compiled(path):
        for n in (1, 2, 3, 8) if size == "n" else (5,):
            x = np.arange(n, dtype=np.float32)
            for (a, b), got in zip(pairs, program(x), strict=True):
                # Going backward, ONNX clamps the start to the first element, and Python does not.
                start = max(bounds[a], -n)
                end = None if bounds[b] == 2**63 - 1 else bounds[b]
                assert got.tolist() == x[start:end:step].tolist(), (n, a, b)


def assert_results(path, inputs, *expected, rtol=0):
    for program in interpreted(path), compiled(path):
        for got, wanted in zip(program(*inputs), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol)


def test_log_softmax_keeps_a_probability_near_one(tmp_path):
    path = build(tmp_path, "float[n,3] x", "", "out = LogSoftmax(x)")
    x = np.float32([[0, -18, -18], [4, 4, -np.inf], [1, np.nan, 2]])
    rest = np.array([[2 * np.exp(-18)], [1], [np.nan]])
    assert_results(path, [x], x - [[0], [4], [0]] - np.log1p(rest), rtol=1e-6)


def test_a_cut_may_reach_into_the_padding(tmp_path):
    pads = "int64[2] late = {-4, 2}, int64[2] early = {3, -4}, int32 v = {9}"
    path = build(tmp_path, "int32[n] x", pads, "out1 = Pad(x,late,v) out2 = Pad(x,early,v)")
    assert_results(path, [np.int32([1, 2, 3])], [9], [9, 9])
    assert_results(path, [np.int32([1, 2, 3, 4, 5])], [5, 9, 9], [9, 9, 9, 1])


def test_scattered_means(tmp_path):
    nodes = """out1 = ScatterElements<reduction="mean">(x, at, updates)
        reals = Cast<to=1>(x) more = Cast<to=1>(updates) rows = Unsqueeze(at, last)
        out2 = ScatterND<reduction="mean">(reals, rows, more)"""
    inputs = "int8[3] x, int64[3] at, int8[3] updates"
    path = build(tmp_path, inputs, "int64[1] last = {1}", nodes, opset=29)
    arrays = np.int8([-2, 120, 9]), np.int64([0, 0, 1]), np.int8([-3, -3, 125])
    assert_results(path, arrays, [-3, 122, 9], [-8 / 3, 122.5, 9], rtol=1e-6)


def test_attention_zeroes_a_masked_row_and_keeps_nan(tmp_path):
    inputs = "float[1,1,3,1] q, float[1,1,2,1] k, bool[3,2] mask"
    path = build(tmp_path, inputs, "", "out = Attention(q,k,k,mask)", opset=23)
    q, k = (np.float32(each).reshape(1, 1, -1, 1) for each in ([1, np.nan, 1], [5, 7]))
    mask = np.array([[0, 0], [1, 0], [1, 0]], bool)
    assert_results(path, [q, k, mask], np.reshape([0, np.nan, 5], q.shape))


def test_powers_of_infinity_and_of_a_signed_zero(tmp_path):
    path = build(tmp_path, "float[n] x, float[n] y", "", "out = Pow(x,y)")
    x, y = np.float32([[-np.inf, -np.inf, -0.0, -0.0, -2], [0.3, 3, -1, -0.3, 0.3]])
    assert_results(path, [x, y], [np.inf, -np.inf, -np.inf, np.inf, np.nan])


@pytest.mark.parametrize("size", ["n", 10])
def test_resized_lengths(tmp_path, size):
    constants = (
        "float[2] less = {1, 0.7}, float[2] more = {1, 2}, float[4] roi = {0, 0.25, 1, 0.75}"
    )
    nodes = """out1 = Resize(x, "", less)
        out2 = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, roi, more)"""
    program = compiled(build(tmp_path, f"float[1,{size}] x", constants, nodes))
    assert [each.size for each in program(np.ones((1, 10), np.float32))] == [7, 20]


def test_arithmetic_on_sizes_wraps_and_divides_as_on_any_integers(tmp_path):
    nodes = """n = Shape(x) narrow = Cast<to=6>(n) large = Mul(narrow,factor)
        out1 = Div(large,two) out2 = Div(n,n)"""
    path = build(tmp_path, "float[n] x", "int32 factor = {1073741824}, int32 two = {2}", nodes)
    assert_results(path, [np.ones(3, np.float32)], [-(2**29)], [1])
    assert "divided by zero" in compiled(path).refusal(np.ones(0, np.float32))


def test_a_wrapping_cast_on_the_way_to_a_lookup(tmp_path):
    nodes = """real = Cast<to=1>(x) twice = Add(real,real) byte = Cast<to=2>(twice)
        index = Cast<to=7>(byte) out = Gather(table,index)"""
    path = build(tmp_path, "int16[3] x, int64[256] table", "", nodes)
    assert_results(path, [np.int16([-4, 10, 150]), np.arange(256)], [248, 20, 44])
