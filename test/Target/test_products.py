"""Each target's products against the interpreter, bit for bit."""

import itertools

import numpy as np
import pytest

from harness import (
    ALL_TARGETS,
    BIN,
    EMULATED,
    Program,
    assert_same_bits,
    compiled,
    interpreted,
    on_each_target,
    quantc,
)
from qc_text import DTYPES, Function, axis, extreme_integers, random_values, rarely_saturating

# Around the tiles of all targets: 4, 5, 6, 8, 16 and 32 rows, in blocks of 380 or 384; 16, 32, 48
# and 64 columns; steps of 1, 2, 4, 16 and 64 along the depth.
ROWS = [*range(10), 12, 15, 16, 17, 31, 32, 33, 379, 380, 381, 383, 384, 385]
COLUMNS = [1, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65, 96, 127, 128, 129]
DEPTHS = [1, 2, 3, 4, 5, 15, 16, 17, 31, 32, 33, 63, 64, 65, 130]
SIGNS = list(itertools.product(["ui8", "i8"], repeat=2))


def check(model, program, cases):
    oracle = interpreted(model)
    for inputs in cases:
        shapes = str([array.shape for array in inputs])
        assert_same_bits(program(*inputs, flags=["--threads", 2]), oracle(*inputs), shapes)


def dense_layers(path, rng, lhs, rhs, make_weights=random_values):
    """One layer for each number of columns, going through the depths and kinds of zero point."""
    f, results = Function(), []
    for index, (columns, depth) in enumerate(zip(COLUMNS, itertools.cycle(DEPTHS))):
        operands = [
            f.input(lhs, "rows", depth),
            f.constant(make_weights(rng, rhs, (columns, depth))),
        ]
        if lhs != "f32" and index % 3:
            operands += [
                f.constant(extreme_integers(rng, lhs, ())),
                f.constant(extreme_integers(rng, rhs, () if index % 3 == 1 else (columns,))),
            ]
        element = "f32" if lhs == "f32" else "i32"
        results.append(f.op("dense", *operands, element=element, shape=("rows", columns)))
    cases = [[random_values(rng, lhs, (rows, x.shape[1])) for x in f.inputs] for rows in ROWS]
    return f.save(path / "model.mlir", results), cases


@pytest.mark.parametrize(("target", "lhs", "rhs"), on_each_target([*SIGNS, ("f32", "f32")]))
def test_packed_weights(tmp_path, target, lhs, rhs):
    model, cases = dense_layers(tmp_path, np.random.default_rng(1), lhs, rhs)
    check(model, compiled(model, target), cases)


@pytest.mark.parametrize(
    "layers",
    [
        pytest.param([(5, 1536), (150, 1026), (17, 1031)], id="blocked, except a prime depth"),
        pytest.param([(1, 16), (2, 16), (3, 8), (3, 47), (4, 40), (4, 7)], id="few columns"),
    ],
)
def test_floats_keep_the_order_of_their_sums(tmp_path, target, layers):
    rng, f = np.random.default_rng(1), Function()
    results = [
        f.op(
            "dense",
            f.input("f32", "rows", depth),
            f.constant(random_values(rng, "f32", (columns, depth))),
            shape=("rows", columns),
        )
        for columns, depth in layers
    ]
    model = f.save(tmp_path / "model.mlir", results)
    cases = [[random_values(rng, "f32", (n, x.shape[1])) for x in f.inputs] for n in (0, 7, 197)]
    check(model, compiled(model, target, checked=True), cases)


@pytest.mark.parametrize("pair", [(64, 64), (-64, -64), (127, -128), (64, 65), (-64, -65)])
def test_weights_at_the_limit_of_16_bit_pairs(tmp_path, target, pair):
    f = Function()
    weights = np.tile(np.array(pair, np.int8), (20, 8))
    y = f.op("dense", f.input("ui8", 3, 16), f.constant(weights), element="i32", shape=(3, 20))
    x = np.array([[255, 255] * 8, [255, 0] * 8, [0, 255] * 8], np.uint8)
    (result,) = compiled(f.save(tmp_path / "model.mlir", [y]), target)(x)
    np.testing.assert_array_equal(result, x.astype(np.int64) @ weights.T)


@pytest.mark.parametrize("target", ["x86-avx512", "x86-avx2"])
@pytest.mark.parametrize("columns", [2, 34])
def test_every_byte_against_extreme_weights_at_each_band(tmp_path, target, columns):
    f = Function()
    weights = np.repeat(np.array([[127], [-128]] * (columns // 2), np.int8), 70, axis=1)
    operands = f.input("ui8", 256, 70), f.constant(weights), f.input("ui8"), f.constant(np.int8(0))
    y = f.op("dense", *operands, element="i32", shape=(256, columns))
    program = compiled(f.save(tmp_path / "model.mlir", [y]), target)
    x = np.repeat(np.arange(256, dtype=np.uint8)[:, None], 70, axis=1)
    for zero_point in (0, 64, 65, 128, 191, 192, 255):
        (result,) = program(x, np.uint8(zero_point))
        np.testing.assert_array_equal(result, (x.astype(np.int64) - zero_point) @ weights.T)


@pytest.mark.parametrize("target", ["x86-avx512", "x86-avx2"])
@pytest.mark.parametrize("is_repaired", [False, True])
def test_row_blocks_with_little_and_much_excess(tmp_path, target, is_repaired):
    """Each block takes the band or the other way, whatever the block before it took."""
    rng, f, shape = np.random.default_rng(8), Function(), (300, 130)
    weights = rarely_saturating(rng, shape) if is_repaired else extreme_integers(rng, "i8", shape)
    y = f.op(
        "dense", f.input("ui8", "n", 130), f.constant(weights), element="i32", shape=("n", 300)
    )
    program = compiled(f.save(tmp_path / "model.mlir", [y]), target, checked=True)
    shares = np.repeat([0, 0.01, 1, 0.001, 0.02, 0.03, 0.05, 0], 301)[:, None]
    x = rng.integers(0, 129, (len(shares), 130), np.uint8)
    x[rng.random(x.shape) < shares] = 255
    for threads in (1, 3):
        (result,) = program(x, flags=["--threads", threads])
        np.testing.assert_array_equal(result, x.astype(np.int64) @ weights.T)


@pytest.mark.parametrize("target", ["x86-avx512", "x86-avx2"])
@pytest.mark.parametrize("element", ["i8", "ui8"])
def test_weights_at_the_limit_of_two_steps_in_16_bits(tmp_path, target, element):
    """In each layer, the weights of one word add up to about what a band or a byte allows."""
    f, layers = Function(), []
    x, zero = f.input("ui8", 3, 96), f.input("ui8")
    totals = [128, 129, 255, 256, 257]
    for step, total, sign, is_banded in itertools.product([15, 22], totals, [1, -1], [0, 1]):
        weights = np.zeros((17, 96), np.int64)
        weights[0, :2] = 127 * is_banded
        # An early step that pairs with none makes later pairs start at odd steps.
        weights[16, [0, 1, 4, 5]] = 64 * (step % 2)
        word = [4 * step + k for k in (2, 3, 6, 7)]
        weights[16, word] = sign * np.diff(np.linspace(0, total, 5).astype(int))
        layers.append(weights)
    shift = 128 * (element == "ui8")
    zeros = zero, f.constant(DTYPES[element](shift))
    constants = [f.constant((weights + shift).astype(DTYPES[element])) for weights in layers]
    results = [f.op("dense", x, w, *zeros, element="i32", shape=(3, 17)) for w in constants]
    program = compiled(f.save(tmp_path / "model.mlir", results), target)
    rows = np.array([[255] * 96, [128] * 96, [0] * 96], np.uint8)
    for zero_point in (0, 255):
        expected = [((rows.astype(int) - zero_point) @ w.T).astype(np.int32) for w in layers]
        assert_same_bits(program(rows, np.uint8(zero_point)), expected)


@pytest.mark.parametrize("target", ["x86-avx512", "x86-avx2"])
@pytest.mark.parametrize("spread", [4, 20, 40])
def test_bell_shaped_weights_whose_steps_pair_in_stretches(tmp_path, target, spread):
    """A stretch has at most 255 pairs, and the depth ends in a single step."""
    rng, f = np.random.default_rng(spread), Function()
    weights = rng.normal(0, spread, (70, 2 * 2048 + 3)).clip(-128, 127).astype(np.int8)
    x = f.input("ui8", 9, weights.shape[1])
    y = f.op("dense", x, f.constant(weights), element="i32", shape=(9, 70))
    rows = rng.integers(0, 256, (9, weights.shape[1]), np.uint8)
    rows[:2] = np.where(weights[:2] > 0, 255, 0)
    rows[2] = 255
    (result,) = compiled(f.save(tmp_path / "model.mlir", [y]), target)(rows)
    np.testing.assert_array_equal(result, rows.astype(np.int64) @ weights.T)


@pytest.mark.parametrize("element", ["ui8", "f32"])
def test_the_threads_cut_the_rows_but_keep_the_bits(tmp_path, target, element):
    rng, f = np.random.default_rng(9), Function()
    weights = f.constant(random_values(rng, "i8" if element == "ui8" else element, (70, 600)))
    sums = "i32" if element == "ui8" else element
    y = f.op("dense", f.input(element, "n", 600), weights, element=sums, shape=("n", 70))
    model, x = f.save(tmp_path / "model.mlir", [y]), random_values(rng, element, (131, 600))
    program, expected = compiled(model, target), interpreted(model)(x)
    for threads in (1, 2, 5, 16):
        assert_same_bits(program(x, flags=["--threads", threads]), expected, f"{threads} threads")


@pytest.mark.parametrize("element", ["ui8", "f32"])
@pytest.mark.parametrize(
    ("height", "widths"),
    [
        ("n", (40, 130, 33)),
        ("n", (64, 3, 100)),
        ("n", (33, 96, 2)),
        (12, (48, 96, 32)),
        (49, (40, 48, 64)),
        (25, (64, 64, 64)),
    ],
)
def test_chained_layers(tmp_path, target, element, height, widths):
    rng, f = np.random.default_rng(10), Function()
    y = f.input(element, height, widths[0])
    for depth, columns in itertools.pairwise(widths):
        weights = random_values(rng, "i8" if element == "ui8" else element, (columns, depth))
        sums = "i32" if element == "ui8" else element
        y = f.op("dense", y, f.constant(weights), element=sums, shape=(height, columns))
        if element == "ui8":
            y = f.op("cast", y, element=element)
    model = f.save(tmp_path / "model.mlir", [y])
    assert "plan.chain" in quantc("compile", model, "--emit=kernels", "-o", "-").stdout
    program, oracle = compiled(model, target), interpreted(model)
    for rows, threads in (0, 2), (1, 1), (19, 1), (19, 2), (131, 5), (600, 1), (600, 16):
        x = random_values(rng, element, (rows if height == "n" else height, widths[0]))
        assert_same_bits(program(x, flags=["--threads", threads]), oracle(x), f"{rows} rows")


def test_seven_bit_weights(tmp_path, target):
    def small(rng, element, shape):
        return extreme_integers(rng, element, shape) // 2

    model, cases = dense_layers(tmp_path, np.random.default_rng(2), "ui8", "i8", small)
    check(model, compiled(model, target), cases)


@pytest.mark.parametrize(("target", "lhs", "rhs"), on_each_target([*SIGNS, ("f32", "f32")]))
def test_operands_packed_at_run_time(tmp_path, target, lhs, rhs):
    f = Function()
    a, b = f.input(lhs, 2, "m", "k"), f.input(rhs, 2, "k", "n")
    stored = f.input(rhs, 2, "n", "k")
    transposed = f.op("transpose", stored, shape=b.shape, attributes="perm = array<i64: 0, 2, 1>")
    zeros = [] if lhs == "f32" else [f.input(lhs, 2, "m", 1), f.input(rhs, 2, 1, "n")]
    element = "f32" if lhs == "f32" else "i32"
    results = [
        f.op("batch_matmul", a, right, *zeros, element=element, shape=(2, "m", "n"))
        for right in (b, transposed)
    ]
    model = f.save(tmp_path / "model.mlir", results)

    rng = np.random.default_rng(3)
    cases = []
    for m, n, k in zip(ROWS, itertools.cycle([*COLUMNS, 0]), itertools.cycle([*DEPTHS, 0])):
        sizes = {"m": m or 7, "n": n, "k": k}
        shapes = [[sizes.get(size, size) for size in x.shape] for x in f.inputs]
        cases.append(
            [random_values(rng, x.element, s) for x, s in zip(f.inputs, shapes, strict=True)]
        )
    check(model, compiled(model, target), cases)


@pytest.mark.parametrize("element", ["ui8", "i8"])
def test_integer_and_float_biases(tmp_path, product_target, element):
    rng = np.random.default_rng(4)
    f, columns, shape = Function(), 49, (2, "rows", 49)
    weights = f.constant(extreme_integers(rng, "i8", (columns, 33)))
    scale = f.constant(rng.uniform(1e-4, 1e-3, columns).astype(np.float32))
    zero = f.constant(DTYPES[element](7))
    sums = [
        f.op("dense", f.input(element, 2, "rows", 33), weights, element="i32", shape=shape)
        for _ in range(2)
    ]
    integer_bias = f.constant(rng.integers(-(10**5), 10**5, columns, np.int32))
    biased = f.op("bias_add", sums[0], integer_bias, attributes=axis(2))
    first = f.op("requantize", biased, scale, zero, element=element, attributes=axis(2))
    real = f.op("requantize", sums[1], scale, element="f32", attributes=axis(2))
    float_bias = f.constant(rng.standard_normal(columns, np.float32) * 30)
    shifted = f.op("bias_add", real, float_bias, attributes=axis(2))
    second = f.op("quantize", shifted, f.constant(np.float32(0.7)), zero, element=element)
    model = f.save(tmp_path / "model.mlir", [first, second])
    cases = [[extreme_integers(rng, element, (2, rows, 33))] * 2 for rows in (1, 7, 16)]
    check(model, compiled(model, product_target), cases)


@pytest.mark.parametrize(("target", "lhs", "rhs"), on_each_target(SIGNS))
def test_sum_too_long_for_int32(tmp_path, target, lhs, rhs):
    depth, f = 140_001, Function()
    left, right = np.iinfo(DTYPES[lhs]), np.iinfo(DTYPES[rhs])
    x = np.array([[left.max], [left.min]], left.dtype).repeat(depth, 1)
    w = np.array([[right.max], [right.min], [1]], right.dtype).repeat(depth, 1)
    zeros = f.constant(left.dtype.type(left.min)), f.constant(right.dtype.type(right.max))
    operands = f.input(lhs, 2, depth), f.constant(w)
    results = [f.op("dense", *operands, *each, element="i64", shape=(2, 3)) for each in ((), zeros)]
    model = f.save(tmp_path / "model.mlir", results)

    x64, w64 = x.astype(np.int64), w.astype(np.int64)
    expected = [x64 @ w64.T, (x64 - left.min) @ (w64 - right.max).T]
    assert all(np.abs(sums).max() > 2**31 for sums in expected)
    assert_same_bits(interpreted(model)(x), expected)
    assert_same_bits(compiled(model, target)(x), expected)


@pytest.mark.parametrize("target", [each for each in ALL_TARGETS if each not in EMULATED])
def test_emulation_keeps_the_bits(tmp_path, target):
    model, cases = dense_layers(tmp_path, np.random.default_rng(5), "i8", "ui8")
    check(model, compiled(model, target, emulate=True), cases[7:10])


def test_the_aarch64_targets_share_their_weights(tmp_path):
    rng, f = np.random.default_rng(0), Function()
    layers = [("i8", "i32", 4001), ("f32", "f32", 1001)]
    weights = [random_values(rng, element, (256, depth)) for element, _, depth in layers]
    results = [
        f.op("dense", f.input(element, "n", depth), f.constant(w), element=sums, shape=("n", 256))
        for (element, sums, depth), w in zip(layers, weights, strict=True)
    ]
    model, library = f.save(tmp_path / "model.mlir", results), tmp_path / "model.so"
    quantc("compile", model, "--target", "aarch64", "-o", library)
    assert library.stat().st_size < 1.2 * sum(each.nbytes for each in weights)


def test_avx2_code_needs_no_avx512(tmp_path):
    model, cases = dense_layers(tmp_path, np.random.default_rng(6), "ui8", "i8")
    quantc("compile", model, "--target", "x86-avx2", "-o", tmp_path / "model.so")
    without_avx512 = Program(
        ["qemu-x86_64", "-cpu", "max", BIN / "quantc-run", tmp_path / "model.so"]
    )
    check(model, without_avx512, cases[7:10])
