"""Steps that combine the elements along an axis."""

import numpy as np

from .builder import BYTES, FLOAT, I32, I64, largest, resized
from .graph import is_fixed
from .movements import HAS_AXES, is_nonempty


def reduced(b, kind, x):
    axis, written = b.axis(x)
    keeps = b.between(0, 1)
    shape = resized(x.shape, axis, *[1] * keeps)
    return b.node(kind, x, b.integers([written]), shape=shape, keepdims=keeps), x.shape[axis]


def total(b):
    x = b.pick(ranks=HAS_AXES)
    y, count = reduced(b, b.choose("ReduceSum", "ReduceMean", "ReduceL2"), x)
    b.finish(y, lambda arrays: largest(arrays[x.name]) * count, is_rewritten=True)


def product_of_signs(b):
    b.finish(reduced(b, "ReduceProd", b.node("Sign", b.pick((FLOAT, I32, I64), HAS_AXES)))[0])


def extreme(b):
    x = b.pick((FLOAT, I32, *BYTES), HAS_AXES)
    b.finish(reduced(b, b.choose("ReduceMin", "ReduceMax"), x)[0])


def running_sum(b):
    x = b.pick((FLOAT, I32, I64), HAS_AXES)
    flags = {"exclusive": b.between(0, 1), "reverse": b.between(0, 1)}
    b.finish(b.node("CumSum", x, b.integers(b.axis(x)[1]), **flags))


def position_of_extreme(b):
    x = b.pick((FLOAT, I32, *BYTES), HAS_AXES, is_nonempty)
    axis, written = b.axis(x)
    form = {"dtype": I64, "shape": resized(x.shape, axis, 1), "select_last_index": b.between(0, 1)}
    b.finish(b.node(b.choose("ArgMax", "ArgMin"), x, axis=written, **form))


def top(b):
    x = b.pick((FLOAT, I32, I64), HAS_AXES, is_nonempty)
    axis, written = b.axis(x)
    count = b.between(1, min(x.shape[axis], 4))
    form = {"shape": resized(x.shape, axis, count), "largest": b.between(0, 1)}
    values, positions = b.node("TopK", x, b.integers([count]), axis=written, outputs=2, **form)
    b.finish(values if b.chance(0.5) else b.node("Identity", positions, dtype=I64))


def softmax(b, x=None):
    x = x or b.pick(ranks=HAS_AXES)
    y = b.node("Softmax", x, spread=0.1, axis=-1 if b.chance(0.7) else b.axis(x)[1])
    return b.finish(y, lambda arrays: 1, is_rewritten=True)


def layer_norm(b):
    x = b.pick(ranks=HAS_AXES, fits=lambda value: is_fixed(value.shape[-1]) and value.shape[-1])
    gain, shift = (b.constant(b.array(FLOAT, x.shape[-1:])) for _ in range(2))
    epsilon = b.choose(1e-5, 1e-12)
    if b.chance(0.5):
        y = b.node("LayerNormalization", x, gain, shift, spread=1, epsilon=epsilon)
    else:
        last = b.integers([-1])
        centered = b.node("Sub", x, b.node("ReduceMean", x, last))
        variance = b.node("ReduceMean", b.node("Pow", centered, b.constant(2, FLOAT)), last)
        deviation = b.node("Sqrt", b.node("Add", variance, b.constant(epsilon, FLOAT)))
        y = b.node("Add", b.node("Mul", b.node("Div", centered, deviation), gain), shift, spread=1)

    def magnitude(arrays):
        rows = arrays[x.name].astype(np.float64)
        gained = np.abs(rows).max(-1, keepdims=True) / np.sqrt(
            rows.var(-1, keepdims=True) + epsilon
        )
        return 4 + 4 * gained

    def corrected(arrays):
        """Uses float64 where ONNX Runtime's variance cancels, on rows of nearly equal floats."""
        rows, gains, shifts = (arrays[each.name].astype(np.float64) for each in (x, gain, shift))
        normal = (rows - rows.mean(-1, keepdims=True)) / np.sqrt(
            rows.var(-1, keepdims=True) + epsilon
        )
        furthest = np.abs(gains) * np.sqrt(rows.shape[-1])
        is_impossible = np.abs(arrays[y.name] - shifts) > 2 * furthest + 1
        return np.where(is_impossible, (normal * gains + shifts).astype(np.float32), arrays[y.name])

    b.finish(y, magnitude, is_rewritten=True, corrected=corrected)


STEPS = {
    total: 2,
    product_of_signs: 0.3,
    extreme: 1.5,
    running_sum: 0.5,
    position_of_extreme: 0.5,
    top: 0.5,
    softmax: 2,
    layer_norm: 2,
}
