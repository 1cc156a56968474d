"""Steps that work element by element."""

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from .builder import ANY, BOOL, FLOAT, I8, I32, I64, NUMBERS, U8


def exact_function(b):
    kind = b.choose("Neg", "Abs", "Relu", "Floor", "Ceil", "Round", "Sign", "Sqrt", "LeakyRelu")
    x = b.pick((FLOAT, I8, I32, I64) if kind in ("Neg", "Abs", "Sign") else (FLOAT,))
    b.finish(b.node(kind, b.node("Abs", x) if kind == "Sqrt" else x))


def approximated_function(b):
    x = b.pick()
    kind = b.choose(
        "Tanh", "Erf", "Sigmoid", "Exp", "Log", "Sin", "Cos", "Gelu", "HardSwish", "Elu"
    )
    spread = x.spread if kind in ("Gelu", "HardSwish", "Elu") else 1
    y = b.node(kind, b.node("Abs", x) if kind == "Log" and b.chance(0.9) else x, spread=spread)

    def magnitude(arrays):
        return 1 + np.abs(arrays[y.name]) + np.abs(arrays[x.name]) * (kind == "Gelu")

    b.finish(y, magnitude)


def spelled_gelu(b):
    x = b.pick()
    erf = b.node("Erf", b.node("Div", x, b.constant(np.sqrt(2), FLOAT)))
    product = b.node("Mul", x, b.node("Add", erf, b.constant(1, FLOAT)))
    y = b.node("Mul", product, b.constant(0.5, FLOAT))
    b.finish(y, lambda arrays: np.abs(arrays[x.name]), is_rewritten=True)


def arithmetic(b):
    kind = b.choose("Add", "Add", "Sub", "Mul", "Min", "Max")
    x = b.pick((FLOAT, I8, U8, I32, I64) if kind in ("Min", "Max") else NUMBERS)
    other = b.operand_for(x)
    spread = x.spread * other.spread if kind == "Mul" else max(x.spread, other.spread)
    operands = (x, other) if b.chance(0.7) else (other, x)
    b.finish(b.node(kind, *operands, shape=x.shape, spread=spread))


def division(b):
    x = b.pick((FLOAT, I32, I64))
    if x.dtype == FLOAT:
        other = b.operand_for(x)
        b.finish(b.node("Div", x, other, spread=x.spread / other.spread))
    else:
        b.finish(b.node(b.choose("Div", "Mod"), x, b.constant(b.choose(1, 2, 7, -3, 64), x.dtype)))


def clip(b):
    x = b.pick((FLOAT, I8, U8))
    bounds = np.sort(b.array(x.dtype, (2,), x.spread))
    low = 0 if bounds[1] >= 0 and b.chance(0.5) else bounds[0]
    b.finish(b.node("Clip", x, b.constant(low, x.dtype), b.constant(bounds[1])))


def comparison(b):
    x = b.pick((FLOAT, I32, I64))
    kind = b.choose("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
    b.finish(b.node(kind, x, b.operand_for(x), dtype=BOOL))


def logic(b):
    x = b.pick((BOOL,))
    kind = b.choose("And", "Or", "Xor", "Not")
    b.finish(b.node(kind, x, *[] if kind == "Not" else [b.operand_for(x)]))


def where(b):
    x = b.pick((FLOAT, U8, I32, I64))
    operands = b.operand_for(x, dtype=BOOL), x, b.operand_for(x)
    b.finish(b.node("Where", *operands, dtype=x.dtype, shape=x.shape, spread=x.spread))


def cast(b):
    x, to = b.pick(ANY), b.choose(FLOAT, *ANY)
    b.finish(b.node("Cast", x, dtype=to, to=np_dtype_to_tensor_dtype(to)))


STEPS = {
    exact_function: 3,
    approximated_function: 3,
    spelled_gelu: 1,
    arithmetic: 8,
    division: 2,
    clip: 1,
    comparison: 1,
    logic: 0.5,
    where: 2,
    cast: 2,
}
