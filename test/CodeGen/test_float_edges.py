"""The shortcuts for comparing and rounding floats, on the values where they could go wrong."""

import numpy as np
import pytest

from harness import assert_same_bits, compiled, interpreted, quantc
from qc_text import DTYPES, Function, axis

EDGES = [0, 0.5, 1.5, 2.5, 6, 126.5, 127.5, 128.5, 254.5, 255.5, 32767.5, 65541, 2**31, 1e30]
VALUES = np.array([*EDGES, 1e-45, np.inf, np.nan], np.float32)
# Each ends in another kind of vector: one to four registers of each target, and a masked one.
WIDTHS = [16, 32, 48, 64, 103]


def check(tmp_path, target, f, results):
    """Each value comes to each lane."""
    model, values = f.save(tmp_path / "model.mlir", results), np.concatenate([VALUES, -VALUES])
    program, oracle = compiled(model, target), interpreted(model)
    inputs = [values[np.add.outer(*map(np.arange, x.shape)) % len(values)] for x in f.inputs]
    assert_same_bits(program(*inputs), oracle(*inputs))


def add_rows(f, width):
    """The factors keep the rows from merging into one."""
    return f.op("mul", f.input("f32", 2 * len(VALUES), width), f.constant(np.ones(width, "f4")))


@pytest.mark.parametrize("element", ["ui8", "i8"])
def test_rounding_to_bytes(tmp_path, target, element):
    f, limits = Function(), np.iinfo(DTYPES[element])
    results = [
        f.op(
            "quantize",
            x,
            f.constant(np.float32(1)),
            f.constant(DTYPES[element](zero)),
            element=element,
        )
        for x in [add_rows(f, width) for width in WIDTHS]
        for zero in (limits.min, 3, limits.max)
    ]
    check(tmp_path, target, f, results)


def around_ties(scales):
    """For each scale, the floats nearest to each step between two bytes, and extreme ones."""
    with np.errstate(all="ignore"):
        ties = np.outer(scales, np.arange(-256, 256, dtype="f4") + 0.5)
    near = ties.view("i4")[..., None] + np.arange(-2, 3, dtype="i4")
    signalling = np.array([0x7F800001], "i4").view("f4")
    extremes = np.tile(np.concatenate([VALUES, -VALUES, signalling]), (len(scales), 1))
    return np.concatenate([near.view("f4").reshape(len(scales), -1), extremes], axis=1)


UNUSUAL_SCALES = [0, -0.3, 1e-42, 1e-30, 1e37, np.inf, np.nan]


def test_a_constant_scale_rounds_as_a_division_does(tmp_path, target):
    scales = np.array([*np.random.default_rng(0).lognormal(-3, 3, 24), 0.25, *UNUSUAL_SCALES], "f4")
    f, rows = Function(), around_ties(scales)
    results = [
        f.op(
            "quantize",
            f.input("f32", rows.shape[1]),
            f.constant(scale),
            f.constant(np.uint8(index % 2 * 255)),
            element="ui8",
        )
        for index, scale in enumerate(scales)
    ]
    model = f.save(tmp_path / "model.mlir", results)
    assert_same_bits(compiled(model, target)(*rows), interpreted(model)(*rows))


def test_a_scale_from_the_run_rounds_as_a_division_does(tmp_path, target):
    scales = np.array([*np.random.default_rng(0).lognormal(-3, 9, 200), *UNUSUAL_SCALES], "f4")
    f, rows = Function(), around_ties(scales)
    zero_points = (np.arange(len(scales)) % 3 * 127).astype("u1")
    operands = f.input("f32", *rows.shape), f.input("f32", len(scales)), f.constant(zero_points)
    result = f.op("quantize", *operands, element="ui8", attributes=axis(0))
    model = f.save(tmp_path / "model.mlir", [result])
    assert_same_bits(compiled(model, target)(rows, scales), interpreted(model)(rows, scales))


@pytest.mark.parametrize("element", ["ui8", "i8"])
def test_rounding_of_sums_near_the_ends_of_16_bits(tmp_path, target, element):
    """A scale of a half makes ties, and only the smaller scales keep all results in 16 bits."""
    f, limits = Function(), np.iinfo(DTYPES[element])
    weights = f.constant(np.linspace(-128, 127, 32).astype("i1").reshape(32, 1))
    sums = f.op("dense", f.input("i8", 256, 1), weights, element="i32", shape=(256, 32))
    results = [
        f.op(
            "requantize",
            sums,
            f.constant(np.float32(scale)),
            f.constant(DTYPES[element](zero)),
            element=element,
            attributes=axis(1),
        )
        for scale in (0.5, 0.97, 2.5, np.inf)
        for zero in (limits.min, 3)
    ]
    model, x = f.save(tmp_path / "model.mlir", results), np.arange(256).astype("i1")[:, None]
    assert_same_bits(compiled(model, target)(x), interpreted(model)(x))


@pytest.mark.parametrize("zero_point", [0, 3])
def test_a_division_before_a_softmax_and_a_select_after_it(tmp_path, target, zero_point):
    """The rows have scores of each magnitude, and then each extreme one."""
    rng, f = np.random.default_rng(0), Function()
    scores = np.float32(rng.standard_normal((50, 37)) * np.logspace(-45, 4, 50)[:, None])
    extremes = np.concatenate([VALUES, -VALUES])
    scores[-len(extremes) :: 2, 0] = extremes[1::2]
    mask = np.where(rng.random(scores.shape) < 0.5, rng.permutation(scores), np.float32(0))
    x = f.op("div", f.input("f32", *scores.shape), f.constant(np.sqrt(np.float32(32))))
    y = f.op("softmax", f.op("add", x, f.input("f32", *scores.shape)))
    is_nan = f.op("compare", y, y, element="i1", attributes="predicate = 1 : i32")
    numbers = f.op("select", is_nan, f.constant(np.float32(0)), y, element="f32")
    rounding = f.constant(np.float32(1 / 250)), f.constant(np.uint8(zero_point))
    model = f.save(
        tmp_path / "model.mlir", [y, f.op("quantize", numbers, *rounding, element="ui8")]
    )
    assert_same_bits(compiled(model, target)(scores, mask), interpreted(model)(scores, mask))


def test_whole_bounds(tmp_path, target):
    f = Function()
    x = add_rows(f, 48)
    bounds = [f.constant(np.float32(bound)) for bound in (0.0, -0.0, 6, -np.inf, np.inf)]
    results = [
        f.op(name, *operands, shape=x.shape)
        for name in ("min", "max")
        for bound in bounds
        for operands in ((x, bound), (bound, x))
    ]
    check(tmp_path, target, f, results)


@pytest.mark.parametrize("name", ["reduce_max", "reduce_min"])
def test_extremes_of_each_pair(tmp_path, target, name):
    """Along the lanes, across them, and in rows that share a vector."""
    values, f = np.concatenate([VALUES, -VALUES]), Function()
    pairs = np.array([[a] * 18 + [b] * 2 for a in values for b in values])
    inputs = [pairs, pairs.T.copy(), pairs.reshape(-1, 2, 20).transpose(0, 2, 1).copy()]
    results = [
        f.op(
            name,
            f.input("f32", *x.shape),
            shape=(*x.shape[:at], 1, *x.shape[at + 1 :]),
            attributes=axis(at),
        )
        for x, at in zip(inputs, (1, 0, 1), strict=True)
    ]
    model = f.save(tmp_path / "model.mlir", results)
    assert_same_bits(compiled(model, target)(*inputs), interpreted(model)(*inputs))


def test_a_tile_of_48_columns_builds_no_vector_from_scalars(tmp_path):
    f = Function()
    y = f.op(
        "dense", f.input("f32", "rows", 8), f.constant(np.ones((96, 8), "f4")), shape=("rows", 96)
    )
    y = f.op("add", y, f.constant(np.arange(96, dtype="f4")))
    model = f.save(tmp_path / "model.mlir", [f.op("mul", y, f.input("f32"))])
    code = quantc("compile", model, "--target", "x86-avx512", "--emit", "asm", "-o", "-").stdout
    assert "x48" in code
    assert "vinsertps" not in code
