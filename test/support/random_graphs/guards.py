"""Steps with a region that is valid only for the sizes that its guard lets in.

The region makes a tensor whose length is a difference of sizes, so in there the difference cannot
be negative. The step also uses it outside, where it can be, and the compiler must not assume more.
"""

from onnx import TensorProto, helper

from .builder import ANY, BOOL, I64, resized
from .graph import Value, is_fixed
from .sizes import HAS_AXES, size_of


def measure_margin(b, margin):
    """The margin again, as the length of a tensor. It fails for a negative one."""
    return b.node("Shape", b.node("ConstantOfShape", margin))


def in_branch(b, holds, margin, zero):
    then = b.subgraph(lambda: [measure_margin(b, margin)])
    otherwise = b.subgraph(lambda: [b.node("Identity", zero)])
    if b.chance(0.5):
        holds, then, otherwise = b.node("Not", holds), otherwise, then
    return b.node("If", holds, dtype=I64, then_branch=then, else_branch=otherwise)


def in_loop(b, holds, margin, zero):
    """The loop takes one step or none."""
    ports = [(TensorProto.INT64, []), (TensorProto.BOOL, []), (TensorProto.INT64, [1])]
    inputs = [helper.make_tensor_value_info(f"v{next(b.numbers)}", *port) for port in ports]
    condition = Value(inputs[1].name, BOOL, ())
    body = b.subgraph(lambda: [b.node("Identity", condition), measure_margin(b, margin)], inputs)
    steps = b.node("Squeeze", b.node("Cast", holds, to=TensorProto.INT64))
    return b.node("Loop", steps, None, zero, dtype=I64, body=body)


def guarded_margin(b):
    """Returns a tensor, one of its open axes, and the margin between that size and a bound.

    The margin comes in three forms: as a number, as a tensor, and as the guarded region's result,
    which is zero where the margin is negative.
    """
    x = b.pick(ANY, HAS_AXES, lambda value: not is_fixed(*value.shape))
    axis = b.choose(*(at for at, size in enumerate(x.shape) if not is_fixed(size)))
    bound, is_upper = max(x.shape[axis] + b.between(-3, 3), 0), b.chance(0.5)
    sides = [b.integers([bound]), size_of(b, x, axis)][:: 1 if is_upper else -1]
    margin = b.node("Sub", *sides, dtype=I64, shape=(1,))
    zero = b.node("Identity", b.integers([0]))
    holds = b.node("GreaterOrEqual", margin, zero, dtype=BOOL)
    inside = b.choose(in_branch, in_branch, in_loop)(b, holds, margin, zero)
    return x, axis, (bound - x.shape[axis]) * (1 if is_upper else -1), margin, inside


def cut_after_a_guard(b):
    """A negative bound counts from the end."""
    x, axis, difference, margin, inside = guarded_margin(b)
    size, along = x.shape[axis], b.integers([axis])
    head = b.node("Slice", x, b.integers([0]), margin, along)
    tail = b.node("Slice", x, inside, b.integers([2**62]), along)
    count = len(range(size)[:difference]) + len(range(size)[max(difference, 0) :])
    shape = resized(x.shape, axis, b.open(count, is_late=True))
    b.finish(b.node("Concat", head, tail, axis=axis, shape=shape))


def repeat_after_a_guard(b):
    _, _, difference, margin, inside = guarded_margin(b)
    kind = b.choose("Abs", "Max")
    length = b.node(kind, margin, *[b.integers([0])] * (kind == "Max"))
    count = abs(difference) if kind == "Abs" else max(difference, 0)
    total = b.node("Add", length, b.integers([2]))
    b.finish(b.node("Expand", inside, total, shape=(b.open(count + 2),)))


STEPS = {cut_after_a_guard: 1, repeat_after_a_guard: 0.7}
