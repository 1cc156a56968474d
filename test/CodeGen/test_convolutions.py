"""Each target's convolutions against the interpreter, bit for bit."""

import numpy as np
import pytest

from harness import assert_same_bits, compiled, interpreted, on_each_target, optimized, quantc
from qc_text import Function, axis, extreme_integers, random_values, rarely_saturating

WITHOUT_VNNI = ["x86-avx512", "x86-avx2"]
PLAIN = "steps = array<i64: 1, 1>, dilations = array<i64: 1, 1>"

# Channels, outputs, groups, and for each axis the window's size, step and dilation.
LAYERS = [
    (3, 20, 1, [(7, 2, 1), (7, 2, 1)]),  # Runs of an odd length.
    (16, 49, 1, [(3, 1, 1), (3, 1, 1)]),
    (32, 16, 1, [(1, 2, 1), (1, 2, 1)]),
    (40, 5, 1, [(2, 1, 3), (3, 2, 2)]),
    (1, 33, 1, [(10, 5, 1)]),
    (2, 4, 1, [(2, 1, 1), (2, 3, 2)]),  # Runs too short to read in place.
    (96, 36, 2, [(4, 1, 1)]),
    (6, 12, 6, [(3, 2, 1), (2, 1, 1)]),
    (19, 19, 19, [(3, 2, 1), (3, 1, 2)]),
    (4, 4, 4, [(10, 1, 1), (9, 1, 1)]),  # Depthwise, with few channels and too many taps to unroll.
    (3, 3, 3, [(2, 1, 1), (3, 2, 1)]),  # Depthwise, with too few channels for its kernel.
    (144, 144, 144, [(5, 2, 1)]),  # Depthwise, in two tasks' channels.
    (40, 40, 40, [(7, 1, 1), (7, 1, 1)]),  # Depthwise, in wide tiles and two groups of lines.
    (7, 3, 1, [(3, 1, 1), (3, 2, 1)]),  # Floats have the lanes along its rows.
    (24, 24, 24, [(5, 2, 1), (5, 2, 1)]),  # Its last group lacks a line.
    # Narrow groups: integers join them, and floats take the depthwise kernel if they are square.
    (10, 10, 5, [(3, 1, 1), (2, 1, 2)]),
    (148, 148, 37, [(3, 2, 1), (3, 2, 1)]),
    (48, 48, 6, [(3, 1, 1), (3, 1, 1)]),
    (12, 12, 3, [(5, 1, 1)]),
    (24, 40, 8, [(3, 1, 1), (3, 1, 1)]),
]
# Those that take Winograd's algorithm without VNNI, and the last few that come near.
SQUARE = [(3, 1, 1), (3, 1, 1)]
SQUARE_LAYERS = [
    (16, 16, 1, SQUARE),
    (20, 49, 1, SQUARE),
    (132, 130, 1, SQUARE),
    (48, 40, 2, SQUARE),
    (18, 16, 1, SQUARE),
    (16, 16, 1, [(3, 1, 1), (3, 1, 2)]),
]


def add_layer(f, rng, elements, layer, index, divisor, is_computed=False):
    channels, outputs, groups, windows = layer
    lhs, rhs = elements
    sizes = ["h", "w"][-len(windows) :]
    shape = (outputs, *(size for size, _, _ in windows), channels // groups)
    if rhs == "f32":
        weights = rng.standard_normal(shape, "f4")
    elif divisor is None:
        weights = rarely_saturating(rng, shape)
    else:
        weights = extreme_integers(rng, rhs, shape) // divisor
    operands = [f.input(lhs, "batch", *sizes, channels), f.constant(weights)]
    if is_computed:
        operands[0] = f.op("neg", operands[0])
    if lhs != "f32" and index % 3:
        per_channel = () if index % 3 == 1 else (outputs,)
        operands += [
            f.constant(extreme_integers(rng, each, s))
            for each, s in ((lhs, ()), (rhs, per_channel))
        ]
    counts = [
        f"floordiv({name} - {(size - 1) * dilation + 1}, {step}) + 1"
        for name, (size, step, dilation) in zip(sizes, windows, strict=True)
    ]
    steps, dilations = (", ".join(str(window[part]) for window in windows) for part in (1, 2))
    return f.op(
        "conv",
        *operands,
        element="f32" if lhs == "f32" else "i32",
        shape=("batch", *counts, outputs),
        attributes=f"steps = array<i64: {steps}>, dilations = array<i64: {dilations}>",
    )


def check(f, model, target, pictures):
    rng = np.random.default_rng(1)
    program, oracle = compiled(model, target, checked=True), interpreted(optimized(model))
    for picture in pictures:
        sizes = dict(zip(["batch", "h", "w"], picture, strict=True))
        inputs = [
            random_values(rng, x.element, [sizes.get(size, size) for size in x.shape])
            for x in f.inputs
        ]
        assert_same_bits(program(*inputs, flags=["--threads", 2]), oracle(*inputs), str(sizes))


def count_in_plan(text, model, target):
    plan = quantc("compile", model, "--target", target, "--emit", "kernels", "-o", "-").stdout
    return plan.count(text)


@pytest.mark.parametrize(
    ("target", "lhs", "rhs", "divisor"),
    on_each_target(
        [("ui8", "i8", 1), ("ui8", "i8", 2), ("ui8", "i8", 6), ("i8", "ui8", 1), ("f32", "f32", 1)]
    ),
)
def test_layers(tmp_path, target, lhs, rhs, divisor):
    rng, f = np.random.default_rng(0), Function()
    results = [
        add_layer(f, rng, (lhs, rhs), layer, index, divisor) for index, layer in enumerate(LAYERS)
    ]
    check(f, f.save(tmp_path / "model.mlir", results), target, [(1, 10, 10), (2, 29, 23)])


def test_depthwise_windows_that_slide(tmp_path, target):
    """Vectors of one to four registers and a tail, with sums that start from zero or a bias."""
    windows = [
        (144, [(3, 1, 1), (3, 1, 1)]),
        (48, [(3, 2, 1), (3, 2, 1)]),
        (101, [(5, 1, 1), (5, 1, 1)]),
        (32, [(2, 1, 1), (4, 3, 1)]),
        (64, [(4, 1, 2), (3, 2, 2)]),
        (16, [(3, 1, 1), (2, 3, 1)]),
    ]
    rng, f, results = np.random.default_rng(0), Function(), []
    for index, (c, each) in enumerate(windows):
        y = add_layer(f, rng, ("ui8", "i8"), (c, c, c, each), index, 1, is_computed=index < 3)
        bias = f.constant(rng.integers(-999, 999, c, np.int32))
        results.append(f.op("add", y, bias) if index % 2 == 0 else y)
    check(f, f.save(tmp_path / "model.mlir", results), target, [(1, 7, 5), (2, 8, 119)])


@pytest.mark.parametrize("target", WITHOUT_VNNI)
def test_words_that_saturate_are_repaired(tmp_path, target):
    rng, f = np.random.default_rng(0), Function()
    windows = [(5, 1, 1), (5, 2, 1)]
    layers = [(c, outputs, 1, windows) for c in (7, 40) for outputs in (20, 100, 130)]
    results = [add_layer(f, rng, ("ui8", "i8"), each, at, None) for at, each in enumerate(layers)]
    model = f.save(tmp_path / "model.mlir", results)
    assert count_in_plan('"repairs"]', model, target) == len(layers)
    check(f, model, target, [(1, 10, 10), (2, 29, 23)])


@pytest.mark.parametrize("target", WITHOUT_VNNI)
@pytest.mark.parametrize(
    ("lhs", "rhs", "divisor"), [("ui8", "i8", 1), ("i8", "ui8", 1), ("ui8", "i8", 2)]
)
def test_winograd(tmp_path, target, lhs, rhs, divisor):
    rng, f = np.random.default_rng(0), Function()
    results = [
        add_layer(f, rng, (lhs, rhs), layer, index, divisor, is_computed=True)
        for index, layer in enumerate(SQUARE_LAYERS)
    ]
    model = f.save(tmp_path / "model.mlir", results)
    assert count_in_plan("= plan.winograd", model, target) == 4
    # One result; odd and even sides; several blocks down; several blocks across.
    check(f, model, target, [(1, 3, 5), (2, 9, 12), (1, 26, 27), (1, 4, 245), (0, 5, 5)])


@pytest.mark.parametrize("target", WITHOUT_VNNI)
@pytest.mark.parametrize(("channels", "kernels"), [(1824, 1), (1828, 0)])
def test_winograd_up_to_where_four_times_a_sum_fits(tmp_path, target, channels, kernels):
    f, weights = Function(), np.full((16, 3, 3, channels), -128, np.int8)
    x = f.op("neg", f.input("ui8", 1, 10, 10, channels))
    y = f.op("conv", x, f.constant(weights), element="i32", shape=(1, 8, 8, 16), attributes=PLAIN)
    model = f.save(tmp_path / "model.mlir", [y])
    assert count_in_plan("= plan.winograd", model, target) == kernels
    (sums,) = compiled(model, target)(np.ones(x.shape, np.uint8))
    assert set(sums.flat) == {-128 * 255 * 9 * channels}


def test_filters_of_few_planes(tmp_path, target):
    layers = [(1, 1, 1, [(11, 1, 1)] * 2), (3, 6, 3, SQUARE), (1, 2, 1, [(2, 1, 3), (3, 2, 1)])]
    rng, f = np.random.default_rng(0), Function()
    results = [add_layer(f, rng, ("f32", "f32"), layer, 0, 1) for layer in layers]
    model = f.save(tmp_path / "model.mlir", results)
    program, plain = compiled(model, target, checked=True), interpreted(model)
    assert count_in_plan("plan.tiled_product", model, target) == 0
    assert count_in_plan("plan.depthwise", model, target) == 0
    for picture in [(1, 11, 11), (2, 13, 95)]:
        inputs = [rng.standard_normal((*picture, x.shape[-1]), "f4") for x in f.inputs]
        assert_same_bits(program(*inputs), plain(*inputs))


def test_deep_layers_of_floats(tmp_path, target):
    """Their segments are whole lines of the window, parts of a line, and parts of a pixel."""
    strided = [(3, 2, 1), (3, 1, 1)]
    layers = [(120, 20, 1, strided), (256, 33, 1, strided), (1040, 8, 2, [(2, 1, 2)])]
    rng, f = np.random.default_rng(0), Function()
    results = [add_layer(f, rng, ("f32", "f32"), layer, 0, 1) for layer in layers]
    check(f, f.save(tmp_path / "model.mlir", results), target, [(1, 3, 3), (2, 6, 9)])


@pytest.mark.parametrize(
    ("target", "lhs", "rhs"), on_each_target([("ui8", "i8"), ("i8", "ui8"), ("f32", "f32")])
)
def test_large_depthwise_windows_are_not_copied(tmp_path, target, lhs, rhs):
    """Their lines are loops, with and without a rest, or their sums outgrow a float."""
    windows = [(123, 1, 1)], [(96, 2, 1)], [(2, 1, 1), (131, 1, 2)], [(17, 1, 1), (17, 3, 1)]
    layers = [(c, c, c, each) for c, each in zip((2, 19, 3, 5), windows, strict=True)]
    rng, f = np.random.default_rng(0), Function()
    results = [add_layer(f, rng, (lhs, rhs), layer, at, 1) for at, layer in enumerate(layers)]
    model = f.save(tmp_path / "model.mlir", results)
    assert count_in_plan("= plan.depthwise", model, target) == len(layers)
    check(f, model, target, [(1, 17, 261), (2, 19, 290)])


@pytest.mark.parametrize("taps", [(6, 43), (7, 37), (9, 31), (2, 300)])
def test_depthwise_sums_around_the_last_exact_float(tmp_path, target, taps):
    """258 taps of 255 * 255 stay below 2^24. More reach odd sums that no float holds."""
    f, weights = Function(), np.full((8, *taps, 1), 255, np.uint8)
    x, shape = f.input("ui8", 1, taps[0], taps[1] + 8, 8), (1, 1, 9, 8)
    y = f.op("conv", x, f.constant(weights), element="i32", shape=shape, attributes=PLAIN)
    program = compiled(f.save(tmp_path / "model.mlir", [y]), target)
    assert set(program(np.full(x.shape, 255, np.uint8))[0].flat) == {taps[0] * taps[1] * 255 * 255}


@pytest.mark.parametrize(
    ("outputs", "channels", "is_computed"), [(1, 3, False), (16, 7, False), (16, 7, True)]
)
def test_a_saturating_pair_that_only_an_odd_run_brings_together(
    tmp_path, target, outputs, channels, is_computed
):
    """An odd run is read in place from the arena, and copied from an input."""
    f, weights = Function(), np.zeros((outputs, 2, 3, channels), np.int8)
    weights[:, 1, 0, :2] = 127
    x = f.input("ui8", 1, 3, 6, channels)
    if is_computed:
        x = f.op("or", x, f.constant(np.array(1, np.uint8)))
    shape = (1, 2, 4, outputs)
    y = f.op("conv", x, f.constant(weights), element="i32", shape=shape, attributes=PLAIN)
    program = compiled(f.save(tmp_path / "model.mlir", [y]), target)
    assert set(program(np.full((1, 3, 6, channels), 255, np.uint8))[0].flat) == {2 * 127 * 255}


def test_pointwise_ops_behind_a_view(tmp_path, target):
    """They follow a grouped convolution, an upsampling, and a move from depth to space."""
    rng, f = np.random.default_rng(0), Function()
    grouped = add_layer(f, rng, ("f32", "f32"), (64, 40, 2, SQUARE), 0, 1)
    small = f.input("f32", "batch", "h", 1, "w", 1, 24)
    repeated = f.op("broadcast", small, shape=("batch", "h", 2, "w", 2, 24))
    deep, swap = f.input("f32", "batch", "h", "w", 2, 48), "perm = array<i64: 0, 1, 3, 2, 4>"
    moved = f.op("transpose", deep, shape=("batch", "h", 2, "w", 48), attributes=swap)
    large = ("batch", "2 * h", "2 * w", 24)
    results = [
        f.op("add", y, f.constant(rng.standard_normal(y.shape[-1], "f4")))
        for y in [grouped, *(f.op("reshape", each, shape=large) for each in (repeated, moved))]
    ]
    model = f.save(tmp_path / "model.mlir", results)
    assert count_in_plan("plan.dispatch", model, target) == 3
    check(f, model, target, [(1, 3, 3), (2, 5, 31)])


def test_layers_that_go_line_by_line(tmp_path, target):
    """A depthwise layer, two of 1 x 1 with a residual, and a sum of each line form one chain."""
    rng, f = np.random.default_rng(0), Function()

    def mix(x, width):
        weights = f.constant(rng.standard_normal((width, x.shape[-1]), "f4"))
        return f.op("dense", x, weights, shape=(*x.shape[:-1], width))

    x = add_layer(f, rng, ("f32", "f32"), (48, 48, 48, SQUARE), 0, 1)
    y = f.op("add", mix(f.op("abs", mix(x, 70)), 48), x)
    sums = f.op("sum", y, shape=(*y.shape[:2], 1, 48), attributes=axis(2))
    model = f.save(tmp_path / "model.mlir", [y, sums])
    assert count_in_plan("plan.dispatch", model, target) == 1
    assert count_in_plan("plan.line_buffer", model, target) == 2
    check(f, model, target, [(1, 3, 3), (3, 21, 40), (0, 5, 5)])
