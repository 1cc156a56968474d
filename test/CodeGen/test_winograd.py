"""Winograd's algorithm for floats, against the plain sum and against the interpreter."""

import numpy as np
import pytest

from harness import (
    assert_same_bits,
    compiled,
    distance,
    interpreted,
    on_each_target,
    optimized,
    quantc,
)
from qc_text import Function

PLAIN = "steps = array<i64: 1, 1>, dilations = array<i64: 1, 1>"
INT16 = ("--precision", "int16")
in_each_precision = pytest.mark.parametrize("flags", [(), INT16], ids=["float", "int16"])


def convolve(f, x, weights):
    batch, *sides, _ = x.shape
    sides = [f"{side} - 2" if isinstance(side, str) else side - 2 for side in sides]
    shape = (batch, *sides, len(weights))
    return f.op("conv", x, f.constant(weights), shape=shape, attributes=PLAIN)


def save_layers(path, picture, layers):
    """Each layer is its channels and its results, and ends in a bias."""
    rng, f = np.random.default_rng(0), Function()
    results = []
    for channels, columns in layers:
        weights = rng.standard_normal((columns, 3, 3, channels), "f4")
        y = convolve(f, f.input("f32", *picture, channels), weights)
        results.append(f.op("add", y, f.constant(rng.standard_normal(columns, "f4"))))
    return f.save(path, results)


def make_inputs(picture, layers):
    rng = np.random.default_rng(1)
    return [rng.standard_normal((*picture, channels), "f4") for channels, _ in layers]


def count_kernels(model, flags):
    """Those of the precision that the flags ask for."""
    plan = quantc("compile", model, *flags, "--emit", "kernels", "-o", "-").stdout
    lines = [line for line in plan.splitlines() if "= plan.winograd" in line]
    return sum(("scales(" in line) == (flags == INT16) for line in lines)


@pytest.mark.parametrize(("target", "flags"), on_each_target([(INT16,), ((),)]))
def test_open_sizes(tmp_path, target, flags):
    """The last layer's weights are too large for the cache."""
    layers = [(32, 16), (19, 49), (132, 130)]
    model = save_layers(tmp_path / "model.mlir", ("batch", "h", "w"), layers)
    assert count_kernels(model, flags) == len(layers)
    program = compiled(model, target, *flags, checked=True)
    oracle = interpreted(optimized(model, *flags))
    # One result; odd and even sides; blocks across pictures; lines of several runs; no picture.
    for picture in [(1, 3, 3), (2, 9, 12), (5, 13, 9), (1, 4, 75), (0, 5, 5)]:
        inputs = make_inputs(picture, layers)
        assert_same_bits(program(*inputs, flags=["--threads", 2]), oracle(*inputs), str(picture))


@pytest.mark.parametrize(("flags", "error"), [((), 1e-6), (INT16, 3e-4)])
@pytest.mark.parametrize("picture", [(1, 9, 9), (3, 12, 15)])
def test_fixed_sizes(tmp_path, picture, flags, error):
    layers = [(32, 17), (17, 64)]
    model = save_layers(tmp_path / "model.mlir", picture, layers)
    assert count_kernels(model, flags) == len(layers)
    inputs = make_inputs(picture, layers)
    results = compiled(model, "native", *flags, checked=True)(*inputs)
    assert_same_bits(results, interpreted(optimized(model, *flags))(*inputs))
    for result, plain in zip(results, interpreted(model)(*inputs), strict=True):
        assert 0 < distance(result, plain) < error


def test_int16_follows_the_magnitude_of_each_window(tmp_path):
    """The squares of the first picture underflow, and those of the last overflow."""
    f, rng = Function(), np.random.default_rng(0)
    y = convolve(f, f.input("f32", 4, 10, 10, 40), rng.standard_normal((32, 3, 3, 40), "f4"))
    model = f.save(tmp_path / "model.mlir", [y])
    x = rng.standard_normal((4, 10, 10, 40), "f4")
    x *= np.float32([1e-30, 0, 1, 1e30]).reshape(4, 1, 1, 1)
    results = compiled(model, "native", *INT16)(x)
    assert_same_bits(results, interpreted(optimized(model, *INT16))(x))
    assert not results[0][1].any()
    (plain,) = interpreted(model)(x)
    for picture in 0, 2, 3:
        assert distance(results[0][picture], plain[picture].astype("f8")) < 3e-4


def test_a_narrow_layer_stays_in_float(tmp_path):
    model = save_layers(tmp_path / "model.mlir", (1, 10, 10), [(16, 16), (128, 8)])
    assert count_kernels(optimized(model, *INT16), ()) == 2


@in_each_precision
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_result_depends_only_on_its_window(tmp_path, poison, flags):
    """Each picture has the poison at another pixel."""
    layers, side = [(64, 64)], 5
    model = save_layers(tmp_path / "model.mlir", ("batch", "h", "w"), layers)
    (x,) = make_inputs((side * side, side, side), layers)
    program = compiled(model, "native", *flags)
    (clean,) = program(x)
    expected = np.zeros(clean.shape, bool)
    for picture, (line, pixel) in enumerate(np.ndindex(side, side)):
        x[picture, line, pixel, picture] = poison
        expected[picture, max(line - 2, 0) : line + 1, max(pixel - 2, 0) : pixel + 1] = True
    (y,) = program(x)
    np.testing.assert_array_equal(~np.isfinite(y), expected)
    np.testing.assert_array_equal(y[~expected], clean[~expected])


@in_each_precision
def test_a_picture_keeps_its_bits_in_a_batch_and_when_cut_short(tmp_path, flags):
    layers = [(64, 64)]
    model = save_layers(tmp_path / "model.mlir", ("batch", "h", "w"), layers)
    program = compiled(model, "native", *flags)
    (x,) = make_inputs((3, 10, 12), layers)
    assert_same_bits(program(x[1:2, :7, :9].copy()), [program(x)[0][1:2, :5, :7].copy()])
