"""The random choices that all kinds of step share."""

import math
import random
from dataclasses import replace
from itertools import count

import numpy as np
from onnx import ValueInfoProto, helper

from .graph import Graph, Late, Open, Step, Value, is_fixed

FLOAT, BOOL, I32, I64 = (np.dtype(name) for name in ("f4", "?", "i4", "i8"))
DOUBLE = np.dtype("f8")
I8, U8, I16, U16 = (np.dtype(name) for name in ("i1", "u1", "i2", "u2"))
BYTES = (I8, U8)
NUMBERS = (FLOAT, I8, U8, I16, U16, I32, I64)
ANY = (*NUMBERS, BOOL, DOUBLE)
MAX_RANK, MAX_ELEMENTS = 5, 6000
# The sizes of the kernels' tiles, vectors and dot products, around which code paths change.
TILE_SIZES = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)


class Builder:
    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.graph, self.step = Graph(), Step()
        self.values, self.numbers = [], count()
        # The most recent per-tensor quantization grid, which later steps may use again.
        self.grid = None

    def chance(self, probability):
        return self.random.random() < probability

    def choose(self, *options):
        return self.random.choice(options)

    def between(self, low, high):
        return self.random.randint(low, high)

    def size(self, most=257):
        """Draws a size: a small one, one near a tile's, or any up to 70, to cover every tail."""
        if self.chance(0.015):
            return 0
        near_tile = self.choose(*TILE_SIZES) + self.between(-1, 1)
        large = near_tile if self.chance(0.65) else self.between(1, 70)
        is_large = large <= most and self.chance(0.6)
        return large if is_large else self.between(1, max(1, min(most, 5)))

    def open(self, size, is_late=False):
        return (Late if is_late else Open)(size, f"n{next(self.numbers)}")

    def derive(self, size, *sources):
        """Returns `size`, marked as open or late if one of the sizes that it follows from is."""
        is_late = any(isinstance(each, Late) for each in sources)
        return int(size) if is_fixed(*sources) else self.open(size, is_late)

    def shape(self, rank, max_elements=MAX_ELEMENTS // 4):
        sizes = []
        for _ in range(rank):
            size = self.size(max_elements)
            max_elements //= max(size, 1)
            sizes.insert(0, self.open(size) if self.chance(0.35 if sizes else 0.15) else size)
        return tuple(sizes)

    def array(self, dtype, shape, spread=1.0):
        if dtype == BOOL:
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind == "f":
            values = self.rng.standard_normal(shape)
            # Multiples of a quarter often land on a tie when they are rounded.
            return np.asarray(
                (np.round(values * 4) / 4 if self.chance(0.2) else values) * spread, dtype
            )
        limits = np.iinfo(dtype if dtype.itemsize < 4 else I8)
        values = self.rng.integers(limits.min, limits.max, shape, endpoint=True)
        ends = self.rng.choice([limits.min, limits.max], shape)
        return np.asarray(
            np.where(self.rng.random(shape) < self.choose(0, 0.5), ends, values), dtype
        )

    def extreme_array(self, dtype, shape):
        """Magnitudes from all over the type's range, and its very ends."""
        if dtype.kind == "f":
            limits = np.finfo(dtype)
            ends = [limits.min, limits.max, limits.smallest_subnormal, -0.0, np.inf, np.nan]
            most = self.choose(40, limits.maxexp - 1)
            values = np.ldexp(self.rng.uniform(-1, 1, shape), self.rng.integers(-8, most, shape))
        else:
            limits = np.iinfo(dtype)
            ends = [limits.min, limits.max]
            values = self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
            values = values >> self.rng.integers(0, limits.bits, shape, dtype)
        is_end = self.rng.random(shape) < self.choose(0, 0.2)
        return np.asarray(
            np.where(is_end, self.rng.choice(np.array(ends, dtype), shape), values), dtype
        )

    def constant(self, array, dtype=None):
        array = np.asarray(array, dtype)
        value = Value(f"c{next(self.numbers)}", array.dtype, array.shape, typical_magnitude(array))
        self.graph.constants[value.name] = array
        return value

    def integers(self, numbers):
        return self.constant(numbers, I64)

    def input(self, array, shape):
        value = Value(f"x{next(self.numbers)}", array.dtype, tuple(shape), typical_magnitude(array))
        self.graph.inputs.append(value)
        self.graph.feeds[value.name] = array
        self.values.insert(0, value)
        return value

    def source(self, array, shape):
        """Adds the array as an input or, sometimes and if its shape is fixed, as a constant."""
        is_constant = is_fixed(*shape) and self.chance(0.6)
        return self.constant(array) if is_constant else self.input(array, shape)

    def pick(self, dtypes=(FLOAT,), ranks=range(MAX_RANK + 1), fits=lambda value: True):
        """Picks a value that fits, or adds an input. It prefers the latest, so that chains form."""
        known = [x for x in self.values if x.dtype in dtypes and x.rank in ranks and fits(x)]
        if known and self.chance(0.95):
            return known[-1] if self.chance(0.7) else self.choose(*known)
        while True:
            dtype, shape = self.choose(*dtypes), self.shape(self.choose(*ranks))
            if fits(Value("", dtype, shape)):
                return self.input(self.array(dtype, shape), shape)

    def operand_for(self, like, shape=None, dtype=None, broadcasts=True):
        """Finds or adds a second operand, whose shape is that of `like` or broadcasts to it."""
        shape, dtype = like.shape if shape is None else shape, dtype or like.dtype
        if broadcasts and self.chance(0.6):
            kept = shape[self.between(0, len(shape)) :]
            shape = tuple(size if self.chance(0.7) else 1 for size in kept)
        known = [
            x for x in self.values if x.dtype == dtype and size_names(x.shape) == size_names(shape)
        ]
        if known and self.chance(0.6):
            return self.choose(*known)
        return self.source(self.array(dtype, shape, like.spread), shape)

    def node(self, kind, *operands, dtype=None, shape=None, spread=None, outputs=1, **attributes):
        """The result is like the first operand, unless said otherwise."""
        names = [f"v{next(self.numbers)}" for _ in range(outputs)]
        inputs = [operand.name if operand else "" for operand in operands]
        self.step.nodes.append(helper.make_node(kind, inputs, names, names[0], **attributes))
        like = operands[0]
        shape = like.shape if shape is None else tuple(shape)
        spread = min(max(spread or like.spread, 1e-12), 1e12)
        result = Value(names[0], dtype or like.dtype, shape, spread)
        return result if outputs == 1 else [replace(result, name=name) for name in names]

    def subgraph(self, add_nodes, inputs=()):
        """`add_nodes` returns the outputs. Its nodes may read only what the step itself defines."""
        outer, self.step.nodes = self.step.nodes, []
        outputs = [ValueInfoProto(name=value.name) for value in add_nodes()]
        inner, self.step.nodes = self.step.nodes, outer
        return helper.make_graph(inner, f"g{next(self.numbers)}", inputs, outputs)

    def finish(self, result, magnitude=None, rounds=None, is_rewritten=False, corrected=None):
        step = Step(self.step.nodes, result, magnitude, rounds, is_rewritten, corrected)
        self.graph.steps.append(step)
        self.step = Step()
        if math.prod(max(size, 1) for size in result.shape) <= MAX_ELEMENTS:
            self.values.append(result)
        return result

    def axis(self, value):
        """Returns a random axis, and the same axis as a node writes it, which may be negative."""
        axis = self.between(0, value.rank - 1)
        return axis, axis - value.rank * self.chance(0.5)


def typical_magnitude(array):
    sizes = np.abs(array.astype(np.float64))
    usual = sizes[sizes < 1e30]
    return float(usual.mean() or 1) if usual.size else 1.0


def size_names(shape):
    return [getattr(size, "name", size) for size in shape]


def resized(shape, axis, *sizes):
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def largest(array):
    return np.abs(array.astype(np.float64)).max(initial=0)
