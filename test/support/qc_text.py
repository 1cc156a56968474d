"""Writes small qc functions."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

DTYPES = {
    "f32": np.float32,
    "f64": np.float64,
    "i1": np.bool_,
    **{f"i{bits}": np.dtype(f"int{bits}").type for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}").type for bits in (8, 16, 32, 64)},
}
HALVES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}
ELEMENTS = {np.dtype(dtype): name for name, dtype in (DTYPES | HALVES).items()}


@dataclass(frozen=True)
class Value:
    name: str
    element: str
    shape: tuple

    @property
    def type(self):
        sizes = "".join("?x" if isinstance(size, str) else f"{size}x" for size in self.shape)
        symbols = ", ".join(size for size in self.shape if isinstance(size, str))
        return f"tensor<{sizes}{self.element}{f', #qc.dims<{symbols}>' if symbols else ''}>"


def join_types(values):
    return ", ".join(value.type for value in values)


class Function:
    def __init__(self):
        self.inputs = []
        self.lines = []

    def input(self, element, *shape):
        self.inputs.append(Value(f"%input{len(self.inputs)}", element, shape))
        return self.inputs[-1]

    def _define(self, element, shape, text):
        value = Value(f"%v{len(self.lines)}", element, tuple(shape))
        self.lines.append(f"{value.name} = {text.replace('RESULT', value.type)}")
        return value

    def constant(self, array):
        array = np.asarray(array)
        data = f'"0x{array.tobytes().hex()}"' if array.size else ""
        return self._define(
            ELEMENTS[array.dtype], array.shape, f"qc.constant dense<{data}> : RESULT"
        )

    def op(self, name, *operands, element=None, shape=None, attributes=""):
        """The result is like the first operand unless said otherwise."""
        names = ", ".join(operand.name for operand in operands)
        return self._define(
            element or operands[0].element,
            operands[0].shape if shape is None else shape,
            f'"qc.{name}"({names}) {{{attributes}}} : ({join_types(operands)}) -> RESULT',
        )

    def save(self, path, results):
        arguments = ", ".join(f"{value.name}: {value.type}" for value in self.inputs)
        returned = f"return {', '.join(value.name for value in results)} : {join_types(results)}"
        body = "\n  ".join([*self.lines, returned])
        path.write_text(f"func.func @main({arguments}) -> ({join_types(results)}) {{\n  {body}\n}}")
        return path


def axis(number):
    return f"axis = {number} : si64"


def extreme_integers(rng, element, shape):
    """Random values, of which about half are at the type's limits."""
    limits = np.iinfo(DTYPES[element])
    values = rng.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)
    ends = rng.choice(np.array([limits.min, limits.max], limits.dtype), shape)
    return np.where(rng.random(shape) < 0.5, ends, values)


def rarely_saturating(rng, shape):
    """Small weights, with a few extreme neighbours whose sum of products overflows 16 bits."""
    weights = rng.integers(-64, 65, shape, np.int8)
    flat = weights.reshape(-1)
    for at in [0, flat.size - 2, *rng.integers(0, flat.size - 2, flat.size // 2000)]:
        flat[at : at + 3] = rng.choice([127, -128])
    return weights


def random_values(rng, element, shape):
    if element == "f32":
        return rng.standard_normal(shape, np.float32)
    return extreme_integers(rng, element, shape)
