"""Each op's AxisMap agrees with what the interpreter computes.

`qc-take-last-row` moves a slice above an op exactly if the map calls that axis independent. So the
pass shows which axes those are, and it must change no value.
"""

import re

import numpy as np
import pytest

from harness import BIN, assert_same_bits, call, interpreted
from qc_text import Function, Value, axis, random_values

X = "f32", 2, 3, 4
STEP = "step = 1 : si64"
# The op, its operands, its result, its attributes, and the independent axes of the result.
OPS = {
    "add": ("add", [X, ("f32", 3, 1)], X, "", [0, 1, 2]),
    "dequantize": ("dequantize", [("i8", 2, 3, 4), ("f32", 3), ("i8", 3)], X, axis(1), [0, 1, 2]),
    "merge": ("reshape", [X], ("f32", 6, 4), "", [1]),
    "split": ("reshape", [X], ("f32", 2, 3, 2, 2), "", [0, 1]),
    "same size elsewhere": ("reshape", [X], ("f32", 4, 3, 2), "", []),
    "broadcast": ("broadcast", [("f32", 3, 1)], X, "", [0, 1, 2]),
    "transpose": ("transpose", [("f32", 4, 2, 3)], X, "perm = array<i64: 1, 2, 0>", [0, 1, 2]),
    "slice": ("slice", [("f32", 2, 5, 4)], X, f"{axis(1)}, start = #qc.dim<1>, {STEP}", [0, 2]),
    "window": (
        "window",
        [X],
        ("f32", 2, 2, 2, 4),
        f"{axis(1)}, {STEP}, dilation = 1 : si64",
        [0, 3],
    ),
    "pad": ("pad", [("f32", 2, 2, 4), ("f32",)], X, "before = #qc.dims<0, 0, 0>", [0, 2]),
    "concat": ("concat", [X, X], ("f32", 2, 6, 4), axis(1), [0, 2]),
    "gather": ("gather", [X, ("i64", 5, 2)], ("f32", 2, 5, 2, 4), axis(1), [0, 1, 2, 3]),
    "dense": (
        "dense",
        [("ui8", 2, 3, 5), ("i8", 4, 5), ("ui8", 3, 1), ("i8", 4)],
        ("i32", 2, 3, 4),
        "",
        [0, 1, 2],
    ),
    "batch_matmul": ("batch_matmul", [("f32", 2, 3, 5), ("f32", 2, 5, 4)], X, "", [0, 1, 2]),
    "indexed_dense": (
        "indexed_dense",
        [("f32", 2, 3, 5), ("f32", 3, 4, 5), ("i64", 2, 3)],
        X,
        "",
        [0, 1, 2],
    ),
    "conv": (
        "conv",
        [("f32", 2, 4, 5), ("f32", 4, 2, 5)],
        X,
        "steps = array<i64: 1>, dilations = array<i64: 1>",
        [0],
    ),
    "pointwise conv": (
        "conv",
        [("f32", 2, 3, 5), ("f32", 4, 1, 5)],
        X,
        "steps = array<i64: 1>, dilations = array<i64: 1>",
        [0, 1],
    ),
    "sum": ("sum", [X], ("f32", 2, 1, 4), axis(1), [0, 2]),
    "running_sum": ("running_sum", [X], X, axis(1), [0, 2]),
    "top_k": ("top_k", [X], ("i64", 2, 3, 2), "", [0, 1]),
    "softmax": ("softmax", [X], X, "", [0, 1]),
    "layer_norm": ("layer_norm", [X], X, "epsilon = 1.0e-5 : f32", [0, 1]),
}


def take_last(function: Function, value: Value, along: int) -> Value:
    shape = [1 if index == along else size for index, size in enumerate(value.shape)]
    attributes = f"{axis(along)}, start = #qc.dim<{value.shape[along] - 1}>, {STEP}"
    return function.op("slice", value, shape=shape, attributes=attributes)


@pytest.mark.parametrize("case", OPS)
def test_a_slice_commutes_with_an_op_along_its_independent_axes(tmp_path, case):
    name, operands, (element, *shape), attributes, independent = OPS[case]
    function = Function()
    inputs = [function.input(*operand) for operand in operands]
    results = []
    for along in range(len(shape)):
        value = function.op(name, *inputs, element=element, shape=shape, attributes=attributes)
        results.append(take_last(function, value, along))
    before, after = function.save(tmp_path / "before.mlir", results), tmp_path / "after.mlir"
    call(BIN / "quant-opt", before, "--qc-take-last-row", "-o", after)

    # A slice that has not moved still reads the op's result, and not an argument.
    text = after.read_text()
    returned = re.findall(r"%\w+", text[text.index("return") :])
    moved = [
        along
        for along, result in enumerate(returned)
        if not re.search(rf"{result} = qc.slice %\d+ axis {along} ", text)
    ]
    assert moved == independent

    rng = np.random.default_rng(0)
    arrays = [
        rng.integers(3, size=each.shape)
        if each.element == "i64"
        else random_values(rng, each.element, each.shape)
        for each in inputs
    ]
    assert_same_bits(interpreted(after)(*arrays), interpreted(before)(*arrays))
