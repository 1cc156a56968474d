"""The errors that docs/numerics.md states, and the rounding rules."""

import math

import numpy as np
import pytest

from harness import interpreted
from qc_text import DTYPES, Function

EXACT = {
    "exp": np.exp,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "erf": np.vectorize(math.erf),
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
}


def evaluate(tmp_path, name, x, element="f32"):
    f = Function()
    model = f.save(tmp_path / "model.mlir", [f.op(name, f.input(element, "n"))])
    return interpreted(model)(np.asarray(x, DTYPES[element]))[0]


def samples():
    magnitudes = np.concatenate([np.geomspace(1e-30, 87, 200_000), np.linspace(0, 10, 400_000)])
    return np.concatenate([magnitudes, -magnitudes]).astype(np.float32)


@pytest.mark.parametrize(("name", "ulps"), [("exp", 1.1), ("erf", 1.5), ("tanh", 1.5)])
def test_relative_error(tmp_path, name, ulps):
    x = samples()
    exact = EXACT[name](x.astype(np.float64))
    error = np.abs(evaluate(tmp_path, name, x) - exact) / np.spacing(np.abs(exact).astype("f4"))
    assert error.max() <= ulps


def test_log_error(tmp_path):
    x = np.concatenate([np.geomspace(1e-45, 3e38, 400_000), np.linspace(0.5, 2, 200_000)]).astype(
        "f4"
    )
    exact = np.log(x.astype(np.float64))
    error = np.abs(evaluate(tmp_path, "log", x) - exact) / np.spacing(np.abs(exact).astype("f4"))
    assert error.max() <= 1.5


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_wave_error(tmp_path, name):
    x = np.concatenate([samples(), np.linspace(-(2**22) + 1, 2**22 - 1, 400_000, dtype="f4")])
    large = np.geomspace(2**21, 3.4e38, 200_000).astype("f4")
    x = np.concatenate([x, large, -large])
    assert np.abs(evaluate(tmp_path, name, x) - EXACT[name](x.astype(np.float64))).max() <= 2e-7
    assert np.isnan(evaluate(tmp_path, name, [np.inf, -np.inf, np.nan])).all()


@pytest.mark.parametrize(
    ("name", "ulps"), [("exp", 1), ("log", 1), ("sin", 2), ("cos", 2), ("tanh", 3), ("erf", 20)]
)
def test_error_in_float64(tmp_path, name, ulps):
    """The reference is the C library's function, so half a unit of the error may be its own."""
    sizes = np.concatenate([np.geomspace(5e-324, 1.7e308, 30_000), np.linspace(0, 8, 30_000)[1:]])
    sizes = np.concatenate([sizes, np.linspace(8, 760, 10_000)])
    x = sizes if name == "log" else np.concatenate([sizes, -sizes])
    x = x[x < 709.78] if name == "exp" else x
    exact = np.vectorize(getattr(math, name))(x)
    error = np.abs(evaluate(tmp_path, name, x, "f64") - exact) / np.spacing(np.abs(exact))
    assert error.max() <= ulps


def test_gelu_error(tmp_path):
    x = samples()
    error = np.abs(evaluate(tmp_path, "gelu", x) - EXACT["gelu"](x.astype(np.float64)))
    assert (error <= 2e-7 * np.abs(x)).all()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("exp", [0, 0, 1, np.inf, np.inf, np.nan]),
        ("log", [np.nan, np.nan, -np.inf, np.log(1000), np.inf, np.nan]),
        ("erf", [-1, -1, 0, 1, 1, np.nan]),
        ("tanh", [-1, -1, 0, 1, 1, np.nan]),
        ("gelu", [0, 0, 0, 1000, np.inf, np.nan]),
    ],
)
@pytest.mark.parametrize("element", ["f32", "f64"])
def test_limits(tmp_path, name, expected, element):
    result = evaluate(tmp_path, name, [-np.inf, -1000, 0, 1000, np.inf, np.nan], element)
    np.testing.assert_allclose(
        result, DTYPES[element](expected), rtol=0, atol=1e-15 if name == "gelu" else 0
    )


def test_quantize_rounds_to_even_before_adding_the_zero_point(tmp_path):
    f = Function()
    parameters = f.constant(np.float32(2)), f.constant(np.uint8(11))
    q = f.op("quantize", f.input("f32", "n"), *parameters, element="ui8")
    x = np.array([1, 3, 5, -1, -3, 1e30, -np.inf, np.nan], np.float32)
    (result,) = interpreted(f.save(tmp_path / "model.mlir", [q]))(x)
    assert result.tolist() == [11, 13, 13, 11, 9, 255, 0, 0]


def test_division_and_reciprocal_round_differently(tmp_path):
    f, scale = Function(), np.float32(0.3)
    operands = f.input("f32", "n"), f.constant(scale), f.constant(np.int8(0))
    results = [f.op("quantize", *operands, element="i8", attributes=a) for a in ("", "reciprocal")]
    x = ((np.arange(-120, 120) + 0.5) * scale).astype(np.float32)
    divided, multiplied = interpreted(f.save(tmp_path / "model.mlir", results))(x)
    np.testing.assert_array_equal(divided, np.rint(x / scale))
    np.testing.assert_array_equal(multiplied, np.rint(x * (1 / scale)))
    assert (divided != multiplied).any()
