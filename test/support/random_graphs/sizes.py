"""Steps whose shapes are computed from open sizes, or that broadcast an open size of 1."""

from .builder import ANY, FLOAT, I32, I64, MAX_RANK, resized
from .graph import Late, is_fixed

HAS_AXES = range(1, MAX_RANK + 1)


def size_of(b, x, axis):
    return b.node("Shape", x, start=axis, end=axis + 1)


def broadcast_open_one(b):
    """The new input has sizes of its own, each of which is 1 or the other operand's."""
    x = b.pick((FLOAT, I32, I64), HAS_AXES, lambda value: all(value.shape))
    kept = x.shape[b.between(0, x.rank - 1) :]
    # A size of 1 does not broadcast to one that is computed from a late size; see docs/limits.md.
    choices = [(b.choose(1, int(size)), size) for size in kept]
    shape = [b.open(int(size) if isinstance(size, Late) else one) for one, size in choices]
    other = b.input(b.array(x.dtype, shape, x.spread), shape)
    # Other steps could make one of its sizes a constant, or a formula.
    b.values.remove(other)
    axis, _ = b.axis(other)
    if b.chance(0.3):
        other = b.node("ReduceMax", other, b.integers([axis]))
    elif b.chance(0.3):
        ends = (b.integers([number]) for number in (-1, -(2**62), axis, -1))
        other = b.node("Slice", other, *ends)
    # Where the other operand's size is the constant 1, the result's is open.
    result = [*x.shape[: x.rank - len(kept)]]
    result += [b.open(1) if size == 1 else size for size in kept]
    operands = (x, other) if b.chance(0.5) else (other, x)
    b.finish(b.node(b.choose("Min", "Max"), *operands, shape=result))


def pad_to_a_multiple(b):
    x = b.pick((FLOAT, I32, I64), HAS_AXES)
    axis, _ = b.axis(x)
    size, unit = size_of(b, x, axis), b.between(2, 7)
    if b.chance(0.5):
        missing = b.node("Mod", b.node("Neg", size), b.integers([unit]))
    else:
        real = b.constant(unit, FLOAT)
        count = b.node("Ceil", b.node("Div", b.node("Cast", size, to=1), real))
        missing = b.node("Sub", b.node("Cast", b.node("Mul", count, real), to=7), size)
    pads = b.node("Concat", b.integers([0]), missing, axis=0)
    padded = b.derive(x.shape[axis] + -x.shape[axis] % unit, x.shape[axis])
    shape = resized(x.shape, axis, padded)
    b.finish(b.node("Pad", x, pads, None, b.integers([axis]), shape=shape))


def cut_by_a_size(b):
    """The bound is a number minus a size, so its sign is known only in a run."""
    # The bound may be a constant 1 or -1, and then an open axis may not be empty.
    x = b.pick(ANY, HAS_AXES, lambda value: all(size or is_fixed(size) for size in value.shape))
    (axis, _), (source, _) = b.axis(x), b.axis(x)
    offset = b.between(0, 4)
    bound, index = (
        b.node("Sub", b.integers([offset]), size_of(b, x, source)),
        offset - x.shape[source],
    )
    is_start = b.chance(0.5)
    ends = (bound, b.integers([2**62])) if is_start else (b.integers([0]), bound)
    count = len(range(x.shape[axis])[slice(index, None) if is_start else slice(index)])
    shape = resized(x.shape, axis, b.derive(count, x.shape[axis], x.shape[source]))
    b.finish(b.node("Slice", x, *ends, b.integers([axis]), shape=shape))


STEPS = {broadcast_open_one: 2, pad_to_a_multiple: 0.7, cut_by_a_size: 0.7}
