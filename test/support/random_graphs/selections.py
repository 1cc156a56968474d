"""Steps in which a size depends on values. Each sums over it, so that its own shape is known."""

import numpy as np

from .builder import BOOL, FLOAT, I32, I64, resized
from .movements import HAS_AXES, is_nonempty


def sum_of_coordinates(b):
    x = b.pick((FLOAT, I32, BOOL), HAS_AXES)
    found = b.node("NonZero", x, dtype=I64)
    b.finish(b.node("ReduceSum", found, b.integers([1]), shape=(x.rank, 1)))


def broadcast_selections(b):
    """Combines two selections. The second has as many elements as the first, or only one."""
    x = b.pick((I32,), HAS_AXES, is_nonempty)
    axis, written = b.axis(x)
    length = int(x.shape[axis])
    first = b.array(BOOL, [length]) | (np.arange(length) == 0)
    second = np.roll(first, 1) if b.chance(0.5) else np.arange(length) == length // 2
    parts = [
        b.node("Compress", x, b.input(each, [length]), axis=written) for each in (first, second)
    ]
    signs = b.node("Sign", b.node("Min", *parts))
    b.finish(b.node("ReduceSum", signs, b.integers([axis]), shape=resized(x.shape, axis, 1)))


def suppression(b):
    images, labels, count = b.between(1, 2), b.between(1, 3), max(b.size(), 1)
    boxes = np.float32(b.rng.integers(0, 12, (images, count, 4)))
    shapes = boxes.shape, (images, labels, count)
    scores = b.input(b.array(FLOAT, shapes[1]), shapes[1])
    # No overlap of such boxes lies within rounding of these limits.
    limits = b.integers([b.choose(1, 7, 16, 999)]), b.constant([b.choose(0.1003, 0.4003)], FLOAT)
    least = [b.constant([0.1], FLOAT)] * b.between(0, 1)
    kept = b.node(
        "NonMaxSuppression", b.source(boxes, shapes[0]), scores, *limits, *least, dtype=I64
    )
    b.finish(b.node("ReduceSum", kept, b.integers([0]), shape=(1, 3)))


STEPS = {sum_of_coordinates: 0.3, broadcast_selections: 0.4, suppression: 0.2}
