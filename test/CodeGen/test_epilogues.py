"""What follows a product has the interpreter's bits, however it is shortened or scheduled."""

import numpy as np
import pytest

from harness import assert_same_bits, compiled, interpreted, optimized, quantc
from qc_text import DTYPES, Function, axis, extreme_integers


def make_grid(f, rng, scale, element="ui8"):
    zero_point = extreme_integers(rng, element, ()) // 2
    return f.constant(np.float32(scale * rng.uniform(0.7, 1.3))), f.constant(zero_point)


def make_row(f, rng, columns):
    return f.constant(rng.standard_normal(columns, np.float32))


def requantize(f, rng, sums):
    """Returns floats that lie on the grid of a byte. Some sums are beyond its range."""
    scales = f.constant(rng.uniform(1e-4, 1e-3, sums.shape[1]).astype("f4"))
    grid = make_grid(f, rng, 0.02)
    codes = f.op("requantize", sums, scales, grid[1], element="ui8", attributes=axis(1))
    return f.op("dequantize", codes, *grid, element="f32")


def quantize(f, rng, x, element="ui8"):
    return f.op("quantize", x, *make_grid(f, rng, 0.03, element), element=element)


def add_bias(f, rng, sums):
    return quantize(f, rng, f.op("add", requantize(f, rng, sums), make_row(f, rng, sums.shape[1])))


def add_table(f, rng, sums):
    x = f.op("dequantize", add_bias(f, rng, sums), *make_grid(f, rng, 0.03), element="f32")
    return quantize(f, rng, f.op("gelu", x))


def add_gelu(f, rng, sums):
    x = f.op("add", requantize(f, rng, sums), make_row(f, rng, sums.shape[1]))
    return quantize(f, rng, f.op("gelu", x))


def add_residual(f, rng, sums):
    other = f.op("dequantize", f.input("ui8", *sums.shape), *make_grid(f, rng, 0.02), element="f32")
    return quantize(f, rng, f.op("add", requantize(f, rng, sums), other))


def add_sine(f, rng, sums):
    """Its rare path is a branch with a loop in it."""
    return f.op("sin", f.op("requantize", sums, f.constant(np.float32(77)), element="f32"))


# The depths give whole and uneven runs of iterations. The columns give each tile, with a sweep of
# several strips, and a last strip that is partial.
LAYERS = [
    (add_bias, 16, 16),
    (add_table, 100, 32),
    (add_gelu, 128, 96),
    (add_residual, 40, 128),
    (add_sine, 64, 48),
    (add_table, 36, 135),
]


@pytest.mark.parametrize("target", ["x86-avx512vnni", "x86-avxvnni", "aarch64-i8mm"])
def test_tiles(tmp_path, target):
    rng, f, results = np.random.default_rng(0), Function(), []
    for finish, depth, columns in LAYERS:
        x, weights = f.input("ui8", "n", depth), extreme_integers(rng, "i8", (columns, depth))
        sums = f.op("dense", x, f.constant(weights), element="i32", shape=("n", columns))
        bias = f.constant(rng.integers(-9999, 9999, columns, np.int32))
        results.append(finish(f, rng, f.op("add", sums, bias)))
    model = f.save(tmp_path / "model.mlir", results)
    if target == "x86-avx512vnni":
        plan = quantc("compile", model, "--target", target, "--emit", "kernels", "-o", "-").stdout
        assert plan.count("interleaved = true") == len(LAYERS)
    program, expected = compiled(model, target, checked=True), interpreted(optimized(model))
    # One row, tiles lower than the highest, and whole tiles with and without a rest.
    for rows in 1, 13, 48, 67:
        inputs = [extreme_integers(rng, x.element, (rows, x.shape[1])) for x in f.inputs]
        assert_same_bits(program(*inputs), expected(*inputs), f"{rows} rows")


@pytest.mark.parametrize("target", ["x86-avx512vnni", "x86-avxvnni"])
def test_offsets_of_a_partial_sweep(tmp_path, target):
    """A zero point from the caller puts the offsets in a buffer, whose end a checked run guards."""
    rng, f = np.random.default_rng(0), Function()
    x, zero = f.input("ui8", 3, 8), f.input("i32")
    weights = f.constant(extreme_integers(rng, "i8", (259, 8)))
    offsets = f.op("mul", f.constant(np.arange(259, dtype=np.int32)), zero)
    sums = f.op("dense", x, weights, element="i32", shape=(3, 259))
    model = f.save(tmp_path / "model.mlir", [f.op("sub", sums, offsets)])
    inputs = extreme_integers(rng, "ui8", x.shape), np.int32(7)
    assert_same_bits(compiled(model, target, checked=True)(*inputs), interpreted(model)(*inputs))


def test_tiles_across_lines(tmp_path):
    """The slice keeps the lines apart. Each has two tiles of 7 rows."""
    rng, f = np.random.default_rng(0), Function()
    x = f.input("ui8", "n", 16, 20)
    where = f"{axis(1)}, start = #qc.dim<1>, step = 1 : si64"
    window = f.op("slice", x, shape=("n", 14, 20), attributes=where)
    weights = f.constant(extreme_integers(rng, "i8", (96, 20)))
    sums = f.op("dense", window, weights, element="i32", shape=("n", 14, 96))
    model = f.save(tmp_path / "model.mlir", [f.op("abs", sums)])
    plan = quantc("compile", model, "--target", "x86-avx512vnni", "--emit", "kernels", "-o", "-")
    assert "interleaved = true" in plan.stdout and "<n, 14, 96>" in plan.stdout
    program = compiled(model, "x86-avx512vnni", checked=True)
    for lines in 1, 2, 61:
        rows = extreme_integers(rng, "ui8", (lines, 16, 20))
        assert_same_bits(program(rows), interpreted(model)(rows))


def test_rows_in_multiples(tmp_path):
    """Multiples of 68 rows leave last tiles of 8 and 4 rows, or of 6, 4 and 2."""
    rng, f = np.random.default_rng(0), Function()
    x, results = f.input("ui8", "n", 68, 20), []
    for columns in 48, 64:
        weights = f.constant(extreme_integers(rng, "i8", (columns, 20)))
        results.append(
            f.op("abs", f.op("dense", x, weights, element="i32", shape=("n", 68, columns)))
        )
    model = f.save(tmp_path / "model.mlir", results)
    program = compiled(model, "x86-avx512vnni", checked=True)
    for count in 1, 2, 3:
        rows = extreme_integers(rng, "ui8", (count, 68, 20))
        assert_same_bits(program(rows), interpreted(model)(rows))


@pytest.mark.parametrize("element", ["ui8", "i8"])
def test_folded_rescaling_on_every_byte(tmp_path, element):
    """With this many channels and pairs, the nearest coefficients would miss some ties."""
    rng, f, results, channels = np.random.default_rng(1), Function(), [], 4096
    x, a, b = f.input(element, 256, channels), f.input(element, 65536), f.input(element, 65536)

    def dequantize(codes):
        return f.op("dequantize", codes, *make_grid(f, rng, 0.02, element), element="f32")

    shifted = f.op("sub", make_row(f, rng, channels), dequantize(x), shape=x.shape)
    results.append(quantize(f, rng, f.op("mul", shifted, make_row(f, rng, channels)), element))
    for _ in range(12):
        results.append(quantize(f, rng, f.op("add", dequantize(a), dequantize(b)), element))
    model = f.save(tmp_path / "model.mlir", results)
    plan = quantc("compile", model, "--emit", "kernels", "-o", "-").stdout
    assert "qc.sub" not in plan and "reciprocal" in plan

    every = np.arange(256).astype(DTYPES[element])
    inputs = np.repeat(every[:, None], channels, 1), np.repeat(every, 256), np.tile(every, 256)
    assert_same_bits(compiled(model)(*inputs), interpreted(optimized(model))(*inputs))
