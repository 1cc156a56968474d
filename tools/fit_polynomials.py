"""Prints the constants of Functions.h and Sine.h in include/quantc/Interpreter."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

erf = np.vectorize(math.erf)
erfc = np.vectorize(math.erfc)


def fit(name: str, x: Array, y: Array, weight: Array, degree: int) -> None:
    """Minimizes the largest weighted error by Lawson's reweighting."""
    basis = np.vander(x, degree + 1) * weight[:, None]
    emphasis = np.ones_like(x)
    for _ in range(300):
        root = np.sqrt(emphasis)
        coefficients = np.linalg.lstsq(basis * root[:, None], y * weight * root, rcond=None)[0]
        error = np.abs(basis @ coefficients - y * weight)
        emphasis *= error / (emphasis @ error)
    literals = ", ".join(f"{np.float32(c):.9g}F" for c in coefficients)
    print(f"{name} (error {error.max():.1e}): {{{literals}}}")


def grid(low: float, high: float) -> Array:
    return np.linspace(low, high, 4000)


def fit_odd(name: str, function: Callable[[Array], Array], limit: float, degree: int) -> None:
    """Fits p in function(x) = x + x * p(x * x)."""
    x = grid(1e-4, limit)
    fit(name, x * x, function(x) / x - 1, x / function(x), degree)


def compute_pi() -> Fraction:
    """Machin's formula, to more than 1,400 bits."""

    def arctangent(inverse: int) -> Fraction:
        terms = (Fraction((-1) ** k, (2 * k + 1) * inverse ** (2 * k + 1)) for k in range(310))
        return sum(terms, Fraction())

    return 16 * arctangent(5) - 4 * arctangent(239)


def split(name: str, value: Fraction, count: int, rounded: Callable[[float], float]) -> None:
    """Prints numbers of one type whose sum is close to the value."""
    pieces = []
    for _ in range(count):
        pieces.append(rounded(float(value)))
        value -= Fraction(pieces[-1])
    print(f"{name}: {{{', '.join(piece.hex() for piece in pieces)}}}")


def main() -> None:
    pi = compute_pi()
    split("pi / 2 in floats", pi / 2, 3, lambda x: float(np.float32(x)))
    split("2 / pi in floats", 2**81 / pi, 7, lambda x: float(np.float32(x)))
    split("pi / 2 in doubles", pi / 2, 3, float)
    split("2 / pi in doubles", 2**201 / pi, 21, float)
    x = grid(-math.log(2) / 2, math.log(2) / 2)
    fit("exp", x, np.expm1(x) / x, np.abs(x) / np.exp(x), 5)
    x = grid(-0.5, 0.5)
    fit("exp2", x, (np.exp2(x) - 1) / x, np.abs(x) / np.exp2(x), 4)
    x = grid(0, 6)
    tail = erfc(x / math.sqrt(2)) / 2
    fit("gelu", x, np.log2(tail), tail * np.maximum(x, 1), 7)
    fit_odd("erf near zero", erf, 1, 6)
    x = grid(1, 4)
    fit("erf far", x, np.log2(erfc(x)), erfc(x), 6)
    x = grid(1e-3, 0.625)
    fit("tanh near zero", x * x, (np.tanh(x) / x - 1) / (x * x), x**3 / np.tanh(x), 4)


if __name__ == "__main__":
    main()
