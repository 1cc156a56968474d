"""Each ONNX operator, interpreted and compiled, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest

from harness import compiled, interpreted
from onnx_text import parse, run_reference

X = "float[n,3,4] x"
XY = "float[n,3,4] x, float[3,1] y"
Q = "float s = {0.02}, uint8 z = {121}, float[3] s3 = {0.01, 0.02, 0.04}, int8[3] z3 = {0, -9, 9}"

# Inputs, initializers, nodes and optionally an opset. Names that start with "out" are outputs.
CASES = {
    "unary": (X, "", "a = Abs(x) out1 = Sqrt(a) out2 = Neg(x) out3 = Exp(x) out4 = Reciprocal(x)"),
    "activations": (
        X,
        "",
        """out1 = Erf(x) out2 = Tanh(x) out3 = Relu(x) out4 = Sigmoid(x) out5 = Gelu(x)
           out6 = Gelu<approximate="tanh">(x) out7 = Round(x) out8 = Identity(x)""",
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


def build(folder, inputs, initializers, nodes, opset=21):
    model = parse(
        f"({inputs}) => () {f'<{initializers}>' if initializers else ''} {{{nodes}}}", opset
    )
    names = [name for node in model.graph.node for name in node.output if name.startswith("out")]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def random_inputs(path, n):
    rng, arrays = np.random.default_rng(n), []
    for port in onnx.load(path).graph.input:
        tensor = port.type.tensor_type
        shape = [dim.dim_value or n for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(-128, 128, shape)
        arrays.append(values.astype(dtype))
    return arrays


def check(path, sizes):
    programs = interpreted(path), compiled(path)
    for n in sizes:
        inputs = random_inputs(path, n)
        expected = run_reference(path, *inputs)
        for program in programs:
            for index, (got, want) in enumerate(zip(program(*inputs), expected, strict=True)):
                where = f"output {index} at n={n}"
                tolerance = 1e-5 if want.dtype.kind == "f" else 0
                np.testing.assert_allclose(
                    got, want, tolerance, tolerance, True, where, strict=True
                )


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
                assert got.tolist() == x[start : bounds[b] : step].tolist(), (n, a, b)
