"""The grid of `bench operators`: small graphs, each of which stands for a kind of work."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    """Nodes, in ONNX's text syntax, that compute `y` from a float input `x` of this shape."""

    shape: Shape
    nodes: str
    # A tuple stands for random floats of that shape, and a list for random int8 values.
    constants: Mapping[str, Any] = field(default_factory=dict)


Cases = Iterator[tuple[str, Case]]

MAPS = [(1, 3, 224, 224), (1, 32, 128, 128), (2, 200, 14, 14)]
ROWS = [(8, 128, 384), (4, 8400, 4), (2, 50000)]


def _ints(*values: int) -> Any:
    return np.array(values, np.int64)


def _indices(limit: int, *shape: int) -> Any:
    return np.random.default_rng(0).integers(0, limit, shape)


def _in_int8(case: Case) -> Case:
    """Quantizes the input, the weights `w` and the result, as a QDQ file does."""
    constants = {**case.constants, "s": np.float32(1 / 128), "z": np.uint8(128)}
    nodes = "xq = QuantizeLinear(x, s, z)  xf = DequantizeLinear(xq, s, z) "
    if "w" in constants:
        constants |= {"w": list(constants["w"]), "ws": np.float32(1 / 2048), "wz": np.int8(0)}
        nodes += "wf = DequantizeLinear(w, ws, wz) "
    nodes += case.nodes.replace("y =", "yf =").replace("(x", "(xf").replace(", w)", ", wf)")
    nodes += " yq = QuantizeLinear(yf, s, z)  y = DequantizeLinear(yq, s, z)"
    return Case(case.shape, nodes, constants)


def _with_channels_last(case: Case) -> Case:
    """Puts transposes around the nodes, as converters from TensorFlow do."""
    batch, channels, *positions = case.shape
    axes = list(range(1, len(positions) + 1))
    inner = case.nodes.replace("(x,", "(first,").replace("(x)", "(first)").replace("y =", "out =")
    before = f"first = Transpose<perm={[0, len(axes) + 1, *axes]}>(x)"
    after = f"y = Transpose<perm={[0, *(axis + 1 for axis in axes), 1]}>(out)"
    return replace(case, shape=(batch, *positions, channels), nodes=f"{before} {inner} {after}")


def _in_each_form(name: str, case: Case, int8: bool = False) -> Cases:
    for label, form in [(name, case), *[(f"{name}, int8", _in_int8(case))] * int8]:
        yield label, form
        yield f"{label}, channels last", _with_channels_last(form)


def pointwise() -> Cases:
    for name in "Relu", "Sigmoid", "Tanh", "Erf", "Exp", "Sin", "Softplus", "Mish", "HardSwish":
        yield name, Case(ROWS[0], f"y = {name}(x)")
    yield "Log", Case(ROWS[0], "a = Abs(x)  y = Log(a)")
    for power in 0.5, 2, 3, 1.7:
        yield f"Pow {power}", Case(ROWS[0], "a = Abs(x)  y = Pow(a, p)", {"p": np.float32(power)})
    yield "Sigmoid, int8", _in_int8(Case(ROWS[0], "y = Sigmoid(x)"))
    yield "DynamicQuantize", Case(ROWS[0], "q, s, z = DynamicQuantizeLinear(x)  y = Cast<to=1>(q)")
    for shape in ROWS:
        yield "Add a row", Case(shape, "y = Add(x, w)", {"w": shape[-1:]})
        yield "Mul by a column", Case(shape, "y = Mul(x, w)", {"w": (*shape[1:-1], 1)})
    for shape in MAPS:
        yield from _in_each_form("PRelu", Case(shape, "y = PRelu(x, w)", {"w": (shape[1], 1, 1)}))


def reductions() -> Cases:
    for shape, axes in [
        *((shape, [-1]) for shape in ROWS),
        (ROWS[0], [1]),
        (ROWS[1], [1]),
        (MAPS[0], [1]),
        (MAPS[1], [2, 3]),
        (MAPS[2], [2, 3]),
        (MAPS[1], [0, 1, 2, 3]),
    ]:
        for name in "ReduceSum", "ReduceMax", "ReduceL2":
            yield f"{name} {axes}", Case(shape, f"y = {name}(x, a)", {"a": _ints(*axes)})
        if len(axes) == 1:
            for name in "ArgMax", "Softmax", "LogSoftmax":
                yield f"{name} {axes}", Case(shape, f"y = {name}<axis={axes[0]}>(x)")
            yield f"CumSum {axes}", Case(shape, "y = CumSum(x, a)", {"a": np.int64(axes[0])})
    for shape, count in (ROWS[0], 5), (ROWS[1], 1), (ROWS[2], 50), (ROWS[2], 1000):
        yield f"TopK {count}", Case(shape, "y, at = TopK(x, k)", {"k": _ints(count)})


def norms() -> Cases:
    for shape in *ROWS, (4, 3136, 24):
        yield "LayerNorm", Case(shape, "y = LayerNormalization(x, w, w)", {"w": shape[-1:]})
        yield "LpNorm", Case(shape, "y = LpNormalization(x)")
    for shape in MAPS:
        factors = {"w": shape[1:2], "v": np.ones(shape[1], np.float32)}
        for name, call in {
            "InstanceNorm": "InstanceNormalization(x, w, v)",
            "BatchNorm": "BatchNormalization(x, w, w, w, v)",
            "GroupNorm": f"GroupNormalization<num_groups={max(shape[1] // 4, 1)}>(x, w, v)",
            "LRN": "LRN<size=5>(x)",
        }.items():
            yield from _in_each_form(name, Case(shape, f"y = {call}", factors))


def pools() -> Cases:
    for name in "MaxPool", "AveragePool":
        for shape, size, step in [
            *((shape, 2, 2) for shape in MAPS),
            (MAPS[1], 3, 2),
            (MAPS[1], 3, 1),
            (MAPS[2], 5, 1),
            ((1, 64, 8000), 3, 3),
            ((1, 16, 16, 32, 32), 2, 2),
        ]:
            rank = len(shape) - 2
            window = f"kernel_shape={[size] * rank}, strides={[step] * rank}"
            pads = [size // 2 * (size > step)] * 2 * rank
            case = Case(shape, f"y = {name}<{window}, pads={pads}>(x)")
            yield from _in_each_form(f"{name} {size} by {step}", case, int8=shape == MAPS[1])
    for shape in MAPS:
        yield from _in_each_form("GlobalAveragePool", Case(shape, "y = GlobalAveragePool(x)"))


def resampling() -> Cases:
    for shape in MAPS:
        for mode, scale in ("nearest", 2), ("linear", 2), ("linear", 0.6), ("cubic", 1.5):
            scales = {"k": np.array([1, 1, scale, scale], np.float32)}
            case = Case(shape, f'y = Resize<mode="{mode}">(x, , k)', scales)
            yield from _in_each_form(f"Resize {mode} {scale}", case, int8=mode == "nearest")
        grid = np.random.default_rng(0).uniform(-1, 1, (shape[0], *shape[2:], 2)).astype(np.float32)
        yield "GridSample", Case(shape, "y = GridSample(x, g)", {"g": grid})
    corners = np.sort(_indices(128, 50, 2, 2), axis=1).reshape(50, 4).astype(np.float32)
    align = "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(x, r, b)"
    yield "RoiAlign", Case(MAPS[1], align, {"r": corners, "b": np.zeros(50, np.int64)})
    yield "STFT", Case((1, 48000, 1), "y = STFT(x, h, w)", {"h": np.int64(160), "w": (512,)})
    yield "DFT", Case((64, 1024, 1), "y = DFT<onesided=1>(x)")


def movements() -> Cases:
    for shape, order in [
        ((1, 1000, 1000), [0, 2, 1]),
        ((1, 1024, 512), [0, 2, 1]),
        ((8, 128, 12, 64), [0, 2, 1, 3]),
        ((8, 128, 12, 64), [0, 2, 3, 1]),
        ((1, 3, 640, 640), [0, 2, 3, 1]),
        ((1, 640, 640, 3), [0, 3, 1, 2]),
        ((1, 3, 85, 40, 40), [0, 1, 3, 4, 2]),
    ]:
        case = Case(shape, f"y = Transpose<perm={order}>(x)")
        yield f"Transpose {order}", case
        yield f"Transpose {order}, int8", _in_int8(case)
    for shape in MAPS:
        for mode in "constant", "reflect", "edge":
            case = Case(
                shape, f'y = Pad<mode="{mode}">(x, p)', {"p": _ints(0, 0, 2, 2, 0, 0, 2, 2)}
            )
            yield from _in_each_form(f"Pad {mode}", case)
        bounds = {"b": _ints(0, 1), "e": _ints(999, 999), "a": _ints(2, 3), "t": _ints(2, 2)}
        yield from _in_each_form("Slice by 2", Case(shape, "y = Slice(x, b, e, a, t)", bounds))
        yield from _in_each_form("SpaceToDepth", Case(shape, "y = SpaceToDepth<blocksize=2>(x)"))
    for shape in MAPS[1:]:
        for mode in "DCR", "CRD":
            case = Case(shape, f'y = DepthToSpace<blocksize=2, mode="{mode}">(x)')
            yield from _in_each_form(f"DepthToSpace {mode}", case)
    for shape in ROWS:
        yield "Concat", Case(shape, "y = Concat<axis=-1>(x, x, x)")
        yield "Tile", Case(shape, "y = Tile(x, t)", {"t": _ints(*[2] * len(shape))})
        backwards = {"b": _ints(-1), "e": _ints(-(2**62)), "a": _ints(-1), "t": _ints(-1)}
        yield "Reverse", Case(shape, "y = Slice(x, b, e, a, t)", backwards)
    yield "Trilu", Case((4, 256, 256), "y = Trilu(x)")


def indexing() -> Cases:
    for shape in ROWS[:2]:
        for axis in 1, 2:
            listed = {"i": _indices(shape[axis], shape[axis])}
            yield f"Gather {axis}", Case(shape, f"y = Gather<axis={axis}>(x, i)", listed)
            each = {"i": _indices(shape[axis], *shape)}
            yield (
                f"GatherElements {axis}",
                Case(shape, f"y = GatherElements<axis={axis}>(x, i)", each),
            )
            scatter = f'y = ScatterElements<axis={axis}, reduction="add">(x, i, x)'
            yield f"ScatterElements {axis}", Case(shape, scatter, each)
        rows = np.stack([_indices(shape[0], 100), np.arange(100)], axis=1)
        yield "GatherND", Case(shape, "y = GatherND(x, i)", {"i": rows})
        yield "ScatterND", Case(shape, "y = ScatterND(x, i, w)", {"i": rows, "w": (100, shape[2])})
    kept = "t = Constant<value_float=0.5>()  m = Greater(x, t) "
    yield "NonZero", Case(ROWS[0], kept + "y = NonZero(m)")
    yield "Compress", Case((100000,), kept + "y = Compress(x, m)")
    yield "Unique", Case((20000,), "y = Unique(x)")
    corners = _indices(600, 1, 2000, 2)
    boxes = np.concatenate([corners, corners + 60], axis=2).astype(np.float32)
    half = np.array([0.5], np.float32)
    limits = {"b": boxes, "n": _ints(100), "o": half, "t": half}
    yield "NonMaxSuppression", Case((1, 4, 2000), "y = NonMaxSuppression(b, x, n, o, t)", limits)


def products() -> Cases:
    for rows, depth, columns in [
        (1, 2048, 2048),
        (5, 768, 3072),
        (77, 512, 512),
        (256, 8192, 256),
        (4096, 16, 256),
        (4096, 256, 1),
        (20000, 4, 4),
    ]:
        case = Case((rows, depth), "y = MatMul(x, w)", {"w": (depth, columns)})
        yield f"MatMul to {columns}", case
        yield f"MatMul to {columns}, int8", _in_int8(case)
    for shape in (12, 197, 64), (192, 49, 32), (2000, 8, 8), (10000, 3, 3):
        yield "Scores", Case(shape, "t = Transpose<perm=[0,2,1]>(x)  y = MatMul(x, t)")
    yield "Einsum of rows", Case(ROWS[0], 'y = Einsum<equation="bij,bij->bi">(x, x)')


def convolutions() -> Cases:
    for shape, outputs, size, options in [
        (MAPS[0], 32, 3, "strides=[2,2]"),
        (MAPS[0], 96, 4, "strides=[4,4]"),
        ((1, 1, 256, 256), 16, 5, "group=1"),
        (MAPS[1], 32, 1, "group=1"),
        (MAPS[1], 32, 3, "group=1"),
        (MAPS[1], 3, 3, "group=1"),
        (MAPS[1], 1, 7, "group=1"),
        (MAPS[1], 32, 3, "dilations=[4,4]"),
        (MAPS[1], 32, 3, "group=8"),
        (MAPS[1], 32, 3, "group=32"),
        (MAPS[1], 64, 3, "group=32"),
        (MAPS[0], 3, 5, "group=3"),
        (MAPS[2], 200, 3, "group=1"),
        (MAPS[2], 200, 3, "group=25"),
        (MAPS[2], 200, 5, "group=200, strides=[2,2]"),
        ((1, 512, 4, 4), 512, 3, "group=1"),
        ((1, 1, 80000), 64, 10, "strides=[5]"),
        ((1, 64, 4000), 64, 7, "dilations=[3]"),
        ((1, 256, 500), 256, 15, "group=256"),
        ((1, 16, 16, 32, 32), 16, 3, "group=1"),
    ]:
        rank = len(shape) - 2
        groups = int(options.partition("group=")[2].partition(",")[0] or 1)
        weights = {"w": (outputs, shape[1] // groups, *[size] * rank)}
        case = Case(shape, f"y = Conv<{options}, pads={[size // 2] * 2 * rank}>(x, w)", weights)
        yield from _in_each_form(f"Conv {size} to {outputs}, {options}", case, int8=True)
    for shape, outputs, size, step, groups in [
        (MAPS[1], 16, 2, 2, 1),
        (MAPS[1], 1, 4, 2, 1),
        (MAPS[1], 32, 4, 2, 32),
        (MAPS[2], 64, 3, 2, 1),
        ((1, 128, 500), 64, 10, 5, 1),
    ]:
        rank = len(shape) - 2
        weights = {"w": (shape[1], outputs // groups, *[size] * rank)}
        case = Case(
            shape, f"y = ConvTranspose<strides={[step] * rank}, group={groups}>(x, w)", weights
        )
        yield from _in_each_form(f"ConvTranspose {size} to {outputs}, group={groups}", case)


def recurrences() -> Cases:
    for name, gates in ("LSTM", 4), ("GRU", 3):
        for shape, width in ((200, 1, 64), 32), ((100, 1, 256), 256), ((50, 16, 128), 128):
            weights = {"w": (1, gates * width, shape[2]), "r": (1, gates * width, width)}
            yield (
                f"{name} of {width}",
                Case(shape, f"y = {name}<hidden_size={width}>(x, w, r)", weights),
            )


FAMILIES = {
    family.__name__: family
    for family in (
        *(pointwise, reductions, norms, pools, resampling),
        *(movements, indexing, products, convolutions, recurrences),
    )
}
