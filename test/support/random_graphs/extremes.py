"""Steps on new inputs that span the whole range of their type, and steps in float64."""

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from .builder import ANY, DOUBLE, FLOAT, I32, I64, NUMBERS, largest
from .movements import HAS_AXES
from .reductions import reduced


def extreme_input(b, *dtypes, ranks=range(4)):
    """Adds an input that other steps cannot pick, since their results would overflow."""
    shape = b.shape(b.choose(*ranks))
    x = b.input(b.extreme_array(b.choose(*dtypes), shape), shape)
    b.values.remove(x)
    return x


def extreme_cast(b):
    x, to = extreme_input(b, DOUBLE, *NUMBERS), b.choose(*(x for x in ANY if x.kind != "f"))
    b.finish(b.node("Cast", x, dtype=to, to=np_dtype_to_tensor_dtype(to), spread=100))


def extreme_sine(b):
    y = b.node(b.choose("Sin", "Cos"), extreme_input(b, FLOAT, DOUBLE), spread=1)
    b.finish(y, lambda arrays: 0.1 if y.dtype == FLOAT else 1e-9)


def extreme_integer_arithmetic(b):
    x = extreme_input(b, I32, I64)
    other = b.input(b.extreme_array(x.dtype, x.shape[1:]), x.shape[1:])
    b.finish(b.node(b.choose("Add", "Sub", "Mul", "Min"), x, other))


def extreme_integer_sum(b):
    """ONNX Runtime sums in float64, which is exact for int32 only."""
    x = extreme_input(b, I32, ranks=HAS_AXES)
    b.finish(reduced(b, b.choose("ReduceSum", "ReduceMean", "ReduceL1", "ReduceSumSquare"), x)[0])


def range_from_data(b):
    start, step = b.extreme_array(I64, ()) // 2, b.choose(1, -1, 3, 2**40)
    count, first = b.between(1, 9), b.input(np.asarray(start), ())
    b.values.remove(first)
    limit = b.node("Add", first, b.integers(count * step))
    values = b.node("Range", first, limit, b.integers(step))
    # The number of values is late, so the step keeps only the first and the last.
    b.finish(b.node("Gather", values, b.integers([0, count - 1]), shape=(2,)))


def power(b):
    x = b.pick((FLOAT, DOUBLE))
    exponent = b.source(np.asarray(b.choose(2, 5, -3, 0.5, 1.7), x.dtype), ())
    y = b.node("Pow", b.node("Abs", x), exponent)
    b.finish(y, lambda arrays: np.abs(arrays[y.name]) * (0.1 if y.dtype == FLOAT else 1e-9))


def double_function(b):
    x = b.pick((DOUBLE,))
    kind = b.choose("Exp", "Log", "Tanh", "Sigmoid", "Sqrt", "Round", "Reciprocal")
    y = b.node(kind, b.node("Abs", x) if kind in ("Log", "Sqrt") else x)
    b.finish(y, lambda arrays: 1e-9 * (1 + np.abs(arrays[y.name])))


def double_arithmetic(b):
    x = b.pick((DOUBLE,))
    b.finish(b.node(b.choose("Add", "Sub", "Mul", "Div", "Max"), x, b.operand_for(x)))


def double_sum(b):
    x = b.pick((DOUBLE,), HAS_AXES)
    y, count = reduced(b, b.choose("ReduceSum", "ReduceMean", "ReduceMax"), x)
    b.finish(y, lambda arrays: 1e-9 * largest(arrays[x.name]) * count, is_rewritten=True)


STEPS = {
    extreme_cast: 1,
    extreme_sine: 0.5,
    extreme_integer_arithmetic: 0.7,
    extreme_integer_sum: 0.7,
    range_from_data: 0.4,
    power: 0.5,
    double_function: 0.7,
    double_arithmetic: 0.7,
    double_sum: 0.5,
}
