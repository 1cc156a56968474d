"""Each standard operator, in each type that ONNX gives it, on values at the ends of that type.

The reference is ONNX Runtime. Where it has no kernel for a type, it is ONNX's own evaluator. Where
those drop digits or wrap, it is a formula here.
"""

import math
import re
from functools import cache

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from harness import ROOT, assert_same_bits, compiled, interpreted, quantc
from onnx_text import parse, run_reference

OPSET = 24
TYPES = {
    "float": "f4", "double": "f8", "float16": "f2", "bool": "?",
    "int8": "i1", "int16": "i2", "int32": "i4", "int64": "i8",
    "uint8": "u1", "uint16": "u2", "uint32": "u4", "uint64": "u8",
}  # fmt: skip
CASTS = [f"Cast<to={getattr(onnx.TensorProto, name.upper())}>(ends)" for name in TYPES]


def each(names, operands):
    return [f"{name}{operands}" for name in names.split()]


# The operands are those of `make_operands`, and the integers of `CONSTANTS`.
NODES = [
    *CASTS,
    *each("Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Dropout", "(ends)"),
    *each("Elu Erf Exp Floor HardSigmoid Identity IsInf IsNaN LeakyRelu Log Neg NonZero", "(ends)"),
    *each("Not Reciprocal Relu Round Selu Shape Sigmoid Sign Sin Sinh Size Softplus", "(ends)"),
    *each("Sqrt Tan Tanh ThresholdedRelu", "(ends)"),
    *each("Gelu HardSwish Mish Softsign Swish Unique", "(finite)"),
    *each("Add And BitwiseAnd BitwiseOr BitwiseXor CastLike Equal Greater", "(left, right)"),
    *each("GreaterOrEqual Less LessOrEqual Max Mean Min Mul Or PRelu Sub Sum Xor", "(left, right)"),
    *each("Div Mod<fmod=1>", "(left, divisor)"),
    "Pow(base, exponent)",
    *each('BitShift<direction="LEFT"> BitShift<direction="RIGHT">', "(left, shift)"),
    "Clip(ends, small)",
    "Clip(ends, , small)",
    "Shrink<bias=0.0, lambd=2.0>(ends)",
    "Where(flags, left, right)",
    *each("ReduceMax ReduceMin", "(triples, one)"),
    *each("ReduceL1 ReduceL2 ReduceMean ReduceProd ReduceSum ReduceSumSquare", "(pairs, one)"),
    *each("ReduceLogSum ReduceLogSumExp", "(positive, one)"),
    *each("ArgMax<axis=1> ArgMin<axis=1> Hardmax", "(triples)"),
    "CumSum(pairs, one_number)",
    "TopK(triples, two)",
    "TopK<largest=0>(triples, two)",
    *each("Flatten Transpose Trilu EyeLike", "(triples)"),
    "CenterCropPad(ends, two)",
    "Compress(left, flags)",
    "Concat<axis=0>(ends, finite)",
    "Expand(highest, two)",
    "Gather(ends, picks)",
    "GatherElements(ends, picks)",
    "GatherND(ends, one)",
    "Pad(ends, picks, highest)",
    "Reshape(triples, all)",
    "ReverseSequence<batch_axis=1, time_axis=0>(triples, lengths)",
    'ScatterElements<reduction="max">(finite, picks, last_two)',
    "ScatterND(ends, one, highest)",
    "Slice(ends, one, all)",
    "Split<num_outputs=1>(ends)",
    "Squeeze(column, one)",
    "Tile(ends, two)",
    "Unsqueeze(ends, one)",
    "OneHot(picks, two_number, last_two)",
    "TensorScatter(corners, corners)",
    *each("DepthToSpace<blocksize=2> SpaceToDepth<blocksize=2>", "(corners)"),
    *each("GlobalMaxPool MaxPool<kernel_shape=[2,2]>", "(corners)"),
    "Resize(corners, , doubled)",
    # These add many terms, which each engine lets overflow in an order of its own.
    *each("Gemm MatMul", "(matrix, matrix)"),
    'Einsum<equation="ij,kj->ik">(matrix, matrix)',
    *each("LogSoftmax Softmax LpNormalization", "(matrix)"),
    *each("LayerNormalization RMSNormalization", "(matrix, gains)"),
    "BatchNormalization(picture, gains, gains, gains, gains)",
    *each("GroupNormalization<num_groups=2> InstanceNormalization", "(picture, gains, gains)"),
    *each("GlobalAveragePool GlobalLpPool LRN<size=3> MeanVarianceNormalization", "(picture)"),
    *each("AveragePool LpPool", "<kernel_shape=[2,2]>(picture)"),
    *each("Conv ConvTranspose", "<pads=[1,0,0,1], strides=[2,1]>(picture, weights)"),
    'Resize<mode="linear">(picture, , doubled)',
    "GridSample(picture, grid)",
    "AffineGrid(theta, picture_shape)",
    "Col2Im(columns, twos, twos)",
    "MaxUnpool<kernel_shape=[1,1]>(corners, places)",
    "RoiAlign<sampling_ratio=2>(picture, box, zero)",
    "DFT(signal)",
    "STFT(signal, one_number, gains)",
    "Attention(mild, mild, mild)",
    "RotaryEmbedding(picture, cosines, cosines)",
    "RNN<hidden_size=4>(steps, cell1, cell1)",
    "GRU<hidden_size=4>(steps, cell3, cell3)",
    "LSTM<hidden_size=4>(steps, cell4, cell4)",
    "Range(near_highest, highest, small)",
]
CONSTANTS = {
    "zero": [0], "one": [1], "two": [2], "all": [-1], "one_number": 1, "two_number": 2,
    "picks": [1, 0], "twos": [2, 2], "lengths": [3, 1, 2], "picture_shape": [1, 4, 4, 4],
    "places": np.arange(64).reshape(1, 4, 4, 4), "doubled": np.float32([1, 1, 2, 2]),
}  # fmt: skip
# Their types are fixed or are those of their graphs, or they make no use of values.
TESTED_ELSEWHERE = """Bernoulli BlackmanWindow Constant ConstantOfShape ConvInteger
    DequantizeLinear DynamicQuantizeLinear HammingWindow HannWindow If Loop MatMulInteger
    MelWeightMatrix Multinomial NonMaxSuppression QLinearConv QLinearMatMul QuantizeLinear
    RandomNormal RandomNormalLike RandomUniform RandomUniformLike Scan"""


def list_ends(dtype):
    if dtype.kind == "b":
        return np.array([False, True, True])
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        values = [limits.min, limits.min + 1, 0, 1, 3, limits.max // 2 + 1, limits.max - 1]
        return np.array([*values, *[-1, -7] * (dtype.kind == "i"), limits.max], dtype)
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1 - limits.epsneg, 1, 2.5, 300]
    sizes += [2 / limits.eps - 1, np.sqrt(limits.max), limits.max, np.inf]
    return np.array([np.nan, *(-np.array(sizes, dtype)), *sizes], dtype)


@cache
def make_operands(name):
    dtype, rng = np.dtype(TYPES[name]), np.random.default_rng(0)
    is_float, ends = dtype.kind == "f", list_ends(dtype)
    finite = ends[np.isfinite(ends)]
    left, right = (x.ravel() for x in np.meshgrid(ends, ends))
    numbers = ends[ends == ends]
    highest = finite[-1]
    # The squares of these still fit, and float64 has digits that float32 would drop.
    scale = float(highest) ** 0.4
    wide = lambda *shape, scale=scale: (rng.random(shape) * scale).astype(dtype)  # noqa: E731
    mild = lambda *shape: wide(*shape, scale=1)  # noqa: E731
    # ONNX Runtime takes integer powers in float64, and crashes on the lowest integer over -1.
    powers = (left, right) if is_float else np.array([[2, 3, 10, 1, 0], [6, 4, 2, 99, 0]], dtype)
    is_divisor = is_float | ((right != 0) & (right + np.ones_like(right) != 0))
    step = dtype.type(float(highest) / 64 if is_float else 3)
    return {
        "ends": ends, "finite": finite, "left": left, "right": right, "column": ends[:, None],
        "divisor": np.where(is_divisor, right, highest), "base": powers[0], "exponent": powers[1],
        "shift": (np.arange(left.size) % (8 * dtype.itemsize)).astype(dtype),
        "flags": np.arange(left.size) % 2 == 0, "last_two": finite[-2:], "small": np.array(step),
        "highest": np.array(highest),
        "near_highest": np.array(highest * 0.9 if is_float else int(highest) - 10).astype(dtype),
        "triples": rng.choice(numbers, (40, 3)), "corners": rng.choice(finite, (1, 4, 4, 4)),
        "pairs": np.stack([x.ravel() for x in np.meshgrid(finite, finite)], 1),
        "positive": rng.choice(finite[finite > 0], (20, 2)),
        "matrix": wide(4, 4), "picture": wide(1, 4, 4, 4),
        "weights": wide(4, 4, 2, 2), "signal": wide(1, 6, 1), "columns": wide(1, 4, 1),
        "theta": wide(1, 2, 3), "gains": mild(4), "grid": mild(1, 2, 2, 2),
        "mild": mild(1, 2, 3, 4),
        "box": np.array([[0.3, 0.2, 2.9, 3.1]]).astype(dtype), "cosines": mild(1, 4, 2),
        "steps": mild(3, 2, 4), **{f"cell{n}": mild(1, 4 * n, 4) - 0.5 for n in (1, 3, 4)},
    }  # fmt: skip


def get_operator(node):
    return re.match(r"\w+", node)[0]


def has_type(node, name):
    schema = onnx.defs.get_schema(get_operator(node), OPSET)
    if schema.name in ("Col2Im", "GridSample", "Resize") and "(corners" not in node:
        return name in ("float", "double", "float16")
    if 'reduction="max"' in node and name == "bool":
        return False
    data = {"Where": 1, "OneHot": 2}.get(schema.name, 0)
    return f"tensor({name})" in schema.inputs[data].types


def save_model(path, nodes, operands):
    """Returns the inputs, in order."""
    lines = [f"out{n}{f', more{n}' * node.startswith('TopK')} = {node}" for n, node in nodes]
    model = parse(f"() => () {{ {' '.join(lines)} }}", OPSET)
    used = {name for node in model.graph.node for name in node.input}
    feeds = {name: array for name, array in operands.items() if name in used}
    for name, array in feeds.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
    for name in used & CONSTANTS.keys():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.array(CONSTANTS[name]), name)
        )
    for n, node in nodes:
        output = model.graph.output.add(name=f"out{n}")
        if node.startswith("Cast<to=10>"):
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    onnx.save(model, path)
    return feeds


def reduce_exactly(formula):
    """In Python's integers. A signed result saturates, and an unsigned sum or product wraps."""

    def reduce(pairs):
        limits, results = np.iinfo(pairs.dtype), [formula(*pair) for pair in pairs.tolist()]
        if limits.min < 0:
            results = [min(max(result, limits.min), limits.max) for result in results]
        return np.array([[result % 2**64] for result in results], np.uint64).astype(pairs.dtype)

    return reduce


def through_doubles(formula):
    def reduce(pairs):
        results = formula(*pairs.astype("f8").T).tolist()
        highest = np.iinfo(pairs.dtype).max
        return np.array([[min(int(result), highest)] for result in results], pairs.dtype)

    return reduce


def normalize_groups(picture, gains):
    groups = picture.reshape(2, -1)
    normal = (groups - groups.mean(1, keepdims=True)) / groups.std(1, keepdims=True)
    return (normal.reshape(picture.shape) + 1) * gains[:, None, None]


def normalize_neighbours(picture):
    squares = np.pad(picture**2, [(0, 0), (1, 1), (0, 0), (0, 0)])
    means = (squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:]) / 3
    return picture / (1 + float(np.float32(1e-4)) * means) ** 0.75


def attend(x):
    weights = np.exp(x @ x.swapaxes(2, 3) / 2)
    return weights / weights.sum(3, keepdims=True) @ x


erf = np.vectorize(math.erf)
WIDE_INTEGERS = ("int64", "uint32", "uint64")
# For an operator, the types that take the formula, and that formula of the node's inputs.
FORMULAS = {
    "ReduceSum": (WIDE_INTEGERS, reduce_exactly(lambda a, b: a + b)),
    "ReduceProd": (WIDE_INTEGERS, reduce_exactly(lambda a, b: a * b)),
    "ReduceL1": (WIDE_INTEGERS, reduce_exactly(lambda a, b: abs(a) + abs(b))),
    "ReduceSumSquare": (WIDE_INTEGERS, reduce_exactly(lambda a, b: a * a + b * b)),
    "ReduceMean": (WIDE_INTEGERS, reduce_exactly(lambda a, b: (a + b + (a + b < 0)) // 2)),
    "ReduceL2": (WIDE_INTEGERS[1:], through_doubles(lambda a, b: np.sqrt(a * a + b * b))),
    "ReduceLogSum": (WIDE_INTEGERS[1:], through_doubles(lambda a, b: np.log(a + b))),
    "ReduceLogSumExp": (WIDE_INTEGERS[1:], through_doubles(np.logaddexp)),
    "Resize": (("bool", "int64", "uint64"), lambda x: x.repeat(2, 2).repeat(2, 3)),
    "Shrink": (TYPES.keys() - {"float", "float16"}, lambda x: np.where(abs(x * 1.0) > 2, x, 0)),
    "PRelu": (("double",), lambda x, slope: np.where(x < 0, x * slope, x)),
    "Erf": (("double",), erf),
    "Gelu": (("double",), lambda x: x / 2 * (1 + erf(x / math.sqrt(2)))),
    "HardSwish": (("double",), lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "GroupNormalization": (("double",), normalize_groups),
    "LRN": (("double",), normalize_neighbours),
    "Attention": (("double",), attend),
}
# The references' errors are relative to one, or to the largest result, and not to each result.
NEAR_ONE = {"Celu", "Elu", "Gelu", "LogSoftmax", "Selu", "Sigmoid", "Swish", "Tanh", "RNN"}
NEAR_LARGEST = {"DFT", "STFT"}


def find_expected(path, node, name):
    operands = make_operands(name)
    if node == "Cast<to=12>(ends)":
        # ONNX Runtime's loop for single elements goes by way of int64. That for vectors differs.
        return find_expected(path, "Cast<to=7>(ends)", name).astype(np.uint32)
    # float16 is computed in float32.
    widened = {k: x.astype("f4") if x.dtype == "f2" else x for k, x in operands.items()}
    feeds = save_model(path, [(0, node)], widened)
    types, formula = FORMULAS.get(get_operator(node), ((), None))
    if name in types:
        names = re.findall(r"\w+", node.split("(")[1])
        return formula(*(feeds[each] for each in dict.fromkeys(names) if each in feeds))
    try:
        return run_reference(path, *feeds.values())[0]
    except (errors.NotImplemented, errors.RuntimeException):
        return ReferenceEvaluator(str(path)).run(None, feeds)[0]


def compare(node, got, want):
    if want.dtype.kind != "f":
        return np.testing.assert_array_equal(got, want, node, strict=True)
    tolerance = 1e-12 if want.dtype == "f8" else 2e-5
    operator = get_operator(node)
    floor = np.abs(want).max() if operator in NEAR_LARGEST else operator in NEAR_ONE
    np.testing.assert_allclose(got, want, tolerance, tolerance * floor, err_msg=node, strict=True)


@pytest.mark.parametrize("name", TYPES)
@np.errstate(all="ignore")
def test_operators_at_the_ends_of_a_type(tmp_path, name):
    operands = make_operands(name)
    nodes = [node for node in NODES if has_type(node, name)]
    feeds = save_model(model := tmp_path / "model.onnx", list(enumerate(nodes)), operands)
    quantc("compile", model, "--emit", "qc", "-o", optimized := tmp_path / "model.mlirbc")
    results = interpreted(optimized)(*feeds.values())
    for node, got in zip(nodes, results, strict=True):
        compare(node, got, find_expected(tmp_path / "node.onnx", node, name))
    assert_same_bits(compiled(optimized, checked=True)(*feeds.values()), results)


def test_no_operator_is_left_out():
    listed = re.findall(r"^\| `?(\w+)`? \|", (ROOT / "docs/operators.md").read_text(), re.MULTILINE)
    current = {name for name in listed if onnx.defs.has(name, OPSET)}
    current = {name for name in current if not onnx.defs.get_schema(name, OPSET).deprecated}
    current -= {name for name in current if "Sequence" in name and name != "ReverseSequence"}
    assert current - set(TESTED_ELSEWHERE.split()) == set(map(get_operator, NODES))
