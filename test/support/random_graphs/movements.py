"""Steps that move elements."""

import numpy as np

from .builder import ANY, BYTES, FLOAT, I32, I64, MAX_RANK, resized
from .graph import is_fixed

HAS_AXES = range(1, MAX_RANK + 1)
BELOW_MAX_RANK = range(MAX_RANK)


def permuted(b, x, order=None):
    order = order or b.random.sample(range(x.rank), x.rank)
    return b.node("Transpose", x, shape=[x.shape[axis] for axis in order], perm=order)


def reshaped(b, x, shape):
    """An open size is computed from the input's, as exporters do."""
    sizes = []
    for size in shape:
        axes = [axis for axis, own in enumerate(x.shape) if own is size and not is_fixed(own)]
        sizes.append(
            b.node("Shape", x, start=axes[0], end=axes[0] + 1) if axes else b.integers([size])
        )
    return b.node("Reshape", x, b.node("Concat", *sizes, axis=0), shape=shape, allowzero=1)


def transpose(b):
    b.finish(permuted(b, b.pick(ANY, HAS_AXES)))


def merge_axes(b):
    x = b.pick(ANY, range(2, MAX_RANK + 1))
    axis = b.between(0, x.rank - 2)
    pair = x.shape[axis : axis + 2]
    shape = (*x.shape[:axis], b.derive(pair[0] * pair[1], *pair), *x.shape[axis + 2 :])
    merged = b.node("Mul", *(b.node("Shape", x, start=at, end=at + 1) for at in (axis, axis + 1)))
    sizes = b.node("Shape", x, end=axis), merged, b.node("Shape", x, start=axis + 2)
    b.finish(b.node("Reshape", x, b.node("Concat", *sizes, axis=0), shape=shape, allowzero=1))


def split_axis(b):
    x = b.pick(ANY, range(1, MAX_RANK))
    axis, _ = b.axis(x)
    size = x.shape[axis]
    factor = b.choose(1, *(n for n in range(2, size) if size % n == 0 and is_fixed(size)))
    parts = (factor, size // factor) if factor > 1 else b.choose((1, size), (size, 1))
    b.finish(reshaped(b, x, resized(x.shape, axis, *parts)))


def expand(b):
    x = b.pick(ANY, BELOW_MAX_RANK)
    shape = (b.size(4), *(b.size(9) if is_fixed(n) and n == 1 else n for n in x.shape))
    sizes = b.integers([size if is_fixed(size) else 1 for size in shape])
    b.finish(b.node("Expand", x, sizes, shape=shape))


def tile(b):
    x = b.pick(ANY, HAS_AXES)
    axis, _ = b.axis(x)
    shape = resized(x.shape, axis, b.derive(2 * x.shape[axis], x.shape[axis]))
    b.finish(b.node("Tile", x, b.integers(resized((1,) * x.rank, axis, 2)), shape=shape))


def cut(b):
    # An open axis that is cut by one element, or backwards, may not be empty.
    x = b.pick(ANY, HAS_AXES, lambda value: all(size or is_fixed(size) for size in value.shape))
    axis, written = b.axis(x)
    size, step = x.shape[axis], b.choose(1, 1, 1, 2, 3, -1, -2)
    near, far = b.between(0, size // 2), b.choose(-1, -2, size, size - size // 3, 2**62)
    start, end = (near, far) if step > 0 else (-1 - near, b.choose(0, -(2**62)))
    # With a negative step, ONNX clamps a start that is before the first element to that element.
    count = len(range(size)[max(start, -size) : end : step])
    operands = (b.integers([number]) for number in (start, end, written, step))
    b.finish(b.node("Slice", x, *operands, shape=resized(x.shape, axis, b.derive(count, size))))


def concat(b):
    x = b.pick(ANY, HAS_AXES)
    axis, written = b.axis(x)
    parts = [x]
    for _ in range(b.between(1, 2)):
        shape = resized(x.shape, axis, b.choose(x.shape[axis], b.size(9)))
        parts.insert(b.between(0, 1), b.operand_for(x, shape, broadcasts=False))
    sizes = [part.shape[axis] for part in parts]
    shape = resized(x.shape, axis, b.derive(sum(sizes), *sizes))
    b.finish(b.node("Concat", *parts, shape=shape, axis=written))


def pad(b):
    x = b.pick((FLOAT, I32, I64, *BYTES), HAS_AXES)
    mode = b.choose("constant", "constant", "edge", "reflect") if all(x.shape) else "constant"
    most = [min(size - 1, 2) if mode == "reflect" else 3 for size in x.shape]
    before, after = ([b.between(0, n) * b.chance(0.4) for n in most] for _ in range(2))
    shape = [
        b.derive(size + low + high, size) if low + high else size
        for size, low, high in zip(x.shape, before, after, strict=True)
    ]
    fill = [b.constant(b.array(x.dtype, (), x.spread))] * (mode == "constant" and b.chance(0.4))
    b.finish(b.node("Pad", x, b.integers(before + after), *fill, shape=shape, mode=mode))


def indices(b, size, shape):
    """Adds indices that other steps cannot pick, since arithmetic would take them out of range."""
    value = b.source(np.asarray(b.rng.integers(-size, size, shape), b.choose(I32, I64)), shape)
    b.values = [other for other in b.values if other is not value]
    return value


def is_nonempty(value):
    return all(value.shape)


def gather(b):
    x = b.pick(ANY, HAS_AXES, is_nonempty)
    axis, written = b.axis(x)
    at = indices(
        b, x.shape[axis], b.shape(b.between(0, min(2, MAX_RANK + 1 - x.rank)), max_elements=17)
    )
    b.finish(b.node("Gather", x, at, shape=resized(x.shape, axis, *at.shape), axis=written))


def gather_elements(b):
    x = b.pick(ANY, HAS_AXES, is_nonempty)
    axis, written = b.axis(x)
    at = indices(b, x.shape[axis], resized(x.shape, axis, b.size(9)))
    b.finish(b.node("GatherElements", x, at, shape=at.shape, axis=written))


def scatter(b):
    x = b.pick((FLOAT, I32, I64), HAS_AXES, is_nonempty)
    axis, written = b.axis(x)
    reduction = b.choose("none", "add", "mul", "min", "max")
    at = indices(b, x.shape[axis], resized(x.shape, axis, 1 if reduction == "none" else b.size(5)))
    updates = b.operand_for(x, at.shape, broadcasts=False)
    b.finish(b.node("ScatterElements", x, at, updates, axis=written, reduction=reduction))


def triangle(b):
    x = b.pick((FLOAT, I64), range(2, MAX_RANK + 1))
    b.finish(b.node("Trilu", x, b.integers(b.between(-2, 2)), upper=b.between(0, 1)))


STEPS = {
    transpose: 5,
    merge_axes: 3,
    split_axis: 3,
    expand: 1.5,
    tile: 0.5,
    cut: 3,
    concat: 3,
    pad: 2,
    gather: 2,
    gather_elements: 0.7,
    scatter: 0.7,
    triangle: 0.3,
}
