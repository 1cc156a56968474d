"""Steps between floats and scaled integers."""

from dataclasses import dataclass, replace

import numpy as np

from .builder import BYTES, FLOAT, I16, U8, U16
from .graph import Value, is_fixed


@dataclass(frozen=True)
class Grid:
    scale: Value
    zero: Value
    axis: int = 0

    def quantize(self, b, x):
        form = {"dtype": self.zero.dtype, "spread": 50, "axis": self.axis}
        return b.node("QuantizeLinear", x, self.scale, self.zero, **form)

    def dequantize(self, b, q):
        spread = self.scale.spread * 50 ** min(q.dtype.itemsize, 2)
        form = {"dtype": FLOAT, "spread": spread, "axis": self.axis}
        return b.node("DequantizeLinear", q, self.scale, self.zero, **form)

    def rounding(self, x):
        def rounds(arrays):
            scale = arrays[self.scale.name]
            return arrays[x.name], scale.reshape(scale.shape + (1,) * (x.rank - 1 - self.axis))

        return rounds


def grid_for(b, x, dtype=None, axis=None):
    """Its range mostly suits the value, but may also clip all of it, or round all of it to zero."""
    dtype = dtype or b.choose(*BYTES * 5, I16, U16)
    is_per_axis = axis is not None and is_fixed(x.shape[axis]) and x.shape[axis] > 0
    shape = (x.shape[axis],) if is_per_axis else ()
    scale = x.spread / 50**dtype.itemsize * 2 ** b.rng.uniform(-1, 1, shape)
    if b.chance(0.05):
        scale = scale * 10 ** b.random.uniform(-9, 9)
    if b.chance(0.2):
        scale = 2 ** np.round(np.log2(scale))
    limits = np.iinfo(dtype)
    middle = np.full(shape, (limits.min + limits.max + 1) // 2)
    zero = b.choose(middle, middle, np.zeros(shape), b.array(dtype, shape))
    return Grid(b.constant(scale, FLOAT), b.constant(zero, dtype), axis if is_per_axis else 0)


def some_axis(b, x):
    return b.axis(x)[0] if x.rank and b.chance(0.25) else None


def finish_quantized(b, x, grid, magnitude=None):
    magnitude = magnitude or (lambda arrays: np.abs(arrays[x.name]))
    return b.finish(grid.quantize(b, x), magnitude, grid.rounding(x), is_rewritten=True)


def round_trip(b, x=None, dtype=None):
    """Returns the dequantized value."""
    x = x or b.pick()
    grid = grid_for(b, x, dtype, some_axis(b, x))
    y = b.finish(grid.dequantize(b, finish_quantized(b, x, grid)))
    b.grid = grid if not grid.scale.rank else b.grid
    return y


def quantize_again(b):
    """Quantizes with the most recent scale and zero point, as quantizers do after each view."""
    x = b.pick()
    grid = b.grid or grid_for(b, x)
    b.finish(grid.dequantize(b, finish_quantized(b, x, grid)))


def dequantize(b):
    q = b.pick((*BYTES, I16, U16))
    b.finish(grid_for(b, replace(q, spread=1), q.dtype, some_axis(b, q)).dequantize(b, q))


def quantize_dynamically(b, x=None):
    """Returns the bytes and their grid, which are steps of their own."""
    x = x or b.pick()
    parts = []
    for index, (dtype, shape) in enumerate([(U8, x.shape), (FLOAT, ()), (U8, ())]):
        spread = x.spread / 50 if dtype == FLOAT else 50
        outputs = b.node("DynamicQuantizeLinear", x, outputs=3)
        parts.append(b.finish(replace(outputs[index], dtype=dtype, shape=shape, spread=spread)))
    b.values.append(parts[0])
    return parts[0], Grid(*parts[1:])


STEPS = {round_trip: 6, quantize_again: 3, dequantize: 2, quantize_dynamically: 0.3}
