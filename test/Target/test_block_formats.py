"""Each feature of the block form, in the combinations that published weights have."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

from block_weights import pack
from harness import assert_same_bits, compiled, distance, interpreted
from onnx_text import normal
from qc_text import Function

STEPS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
DOUBLED_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
# The depth ends inside a block and a super-block, and the columns inside a panel and a strip.
DEPTH, COLUMNS, PANELS = 300, 35, 3


@dataclass
class Format:
    bits: int
    block: int = 32
    super_block: int = 0
    # None gives each block its own.
    zero: int | None = 0
    offsets: bool = False
    table: tuple = ()
    scales: type = np.float16

    @property
    def can_be_integer(self):
        return all(isinstance(entry, int) for entry in self.table)


FORMATS = {
    "Q4_1": Format(4, offsets=True),
    "Q5_0": Format(5, zero=16),
    "Q8_0": Format(8, zero=128, scales=ml_dtypes.bfloat16),
    "Q5_K": Format(5, super_block=256, offsets=True),
    "Q6_K": Format(6, 16, super_block=256, zero=32),
    "IQ4_XS": Format(4, super_block=256, table=STEPS),
    "MXFP4": Format(4, table=DOUBLED_FP4, scales=np.uint8),
    "floats": Format(4, 64, table=tuple(normal(16).tolist()), scales=np.float32),
    "all at once": Format(3, 64, super_block=192, zero=None, offsets=True),
}


def pack_codes(codes, bits):
    """Packs each row as BlockFormat.h says."""
    low = 1 << bits.bit_length() - 1
    if low == bits:
        return pack(codes, bits)
    runs = codes.reshape(len(codes), -1, 32 // (bits - low))
    # The axes are the low tuple, its byte, and the field in that byte.
    high = (runs >> low).reshape(*runs.shape[:2], -1, 4, 8 // low).swapaxes(2, 3)
    parts = pack(runs % 2**low, low), pack(high.reshape(runs.shape), bits - low)
    return np.concatenate(parts, -1).reshape(len(codes), -1)


def in_panels(array, *width):
    return np.ascontiguousarray(array.reshape(len(array) // 16, 16, -1, *width).swapaxes(1, 2))


class Weights:
    """Seeded operands of qc.block_dense, and the floats that they stand for."""

    def __init__(self, f, form, matrices=1):
        self.f, self.form, self.rng = f, form, np.random.default_rng(form.bits)
        self.shape = matrices * PANELS * 16, -(-DEPTH // form.block)
        codes = self.rng.integers(0, 2**form.bits, (*self.shape, form.block))
        # The ends of the range would be the first to overflow a sum.
        codes[0], codes[1] = 0, 2**form.bits - 1
        zeros = self.rng.integers(0, 2**form.bits, self.shape, np.uint8)
        stored_zeros = in_panels(zeros) if form.zero is None else np.uint8(form.zero)
        centered = codes - (zeros[..., None] if form.zero is None else form.zero)
        values = np.float32(form.table)[codes] if form.table else np.float32(centered)

        scale, (scales, *more) = self.make_levels(form.scales)
        floats = values * scale
        if form.offsets:
            offset, levels = self.make_levels(np.float16)
            floats, more = floats + offset, more + levels
        self.floats = floats.reshape(matrices, PANELS * 16, -1)[:, :COLUMNS, :DEPTH]
        packed = in_panels(pack_codes(codes.reshape(len(codes), -1), form.bits), 4)
        self.operands = [f.constant(each) for each in (packed, scales, stored_zeros, *more)]

    def make_levels(self, dtype):
        """Returns each block's float, and the arrays that hold it."""
        (columns, blocks), ratio = self.shape, self.form.super_block // self.form.block or 1
        shape = columns, -(-blocks // ratio)
        if dtype is np.uint8:
            upper = self.rng.integers(120, 130, shape, np.uint8)
            upper[2], upper[3], upper[4] = 0, 1, 2
            wide = np.ldexp(np.float32(1), np.int32(upper) - 128)
        else:
            upper = self.rng.uniform(-0.01, 0.01, shape).astype(dtype)
            upper[2] = ml_dtypes.finfo(dtype).smallest_subnormal
            wide = np.float32(upper)
        if not self.form.super_block:
            return wide[..., None], [in_panels(upper)]
        lower = self.rng.integers(-128, 128, self.shape, np.int8)
        wide = wide.repeat(ratio, 1)[:, :blocks] * lower
        return wide[..., None], [in_panels(upper), in_panels(lower)]

    def multiply(self, x, *indices, integer=False):
        form = self.form
        optional = {
            f"super_block_size = {form.super_block} : si64": form.super_block,
            f"table = array<f32: {', '.join(f'{entry:.9e}' for entry in form.table)}>": form.table,
            "with_offsets": form.offsets,
            "indexed": indices,
            "integer": integer and form.can_be_integer,
        }
        attributes = [f"bits = {form.bits} : si64", f"block_size = {form.block} : si64"]
        attributes += [text for text, is_present in optional.items() if is_present]
        return self.f.op(
            "block_dense",
            *(x, *self.operands, *indices),
            shape=(x.shape[0], COLUMNS),
            attributes=", ".join(attributes),
        )


@pytest.mark.parametrize("name", FORMATS)
def test_the_interpreter_has_the_exact_weights(tmp_path, name):
    f = Function()
    weights, units, x = Weights(f, FORMATS[name]), np.eye(DEPTH, dtype=np.float32), normal(5, DEPTH)
    exact = weights.multiply(f.input("f32", DEPTH, DEPTH))
    rounded = weights.multiply(f.input("f32", 5, DEPTH), integer=True)
    exact, rounded = interpreted(f.save(tmp_path / "model.mlir", [exact, rounded]))(units, x)
    np.testing.assert_array_equal(exact, weights.floats[0].T)
    assert distance(rounded, x @ exact) < 0.015


def test_each_row_meets_the_matrix_of_its_index(tmp_path):
    f = Function()
    weights, x = Weights(f, FORMATS["Q5_K"], matrices=3), normal(4, DEPTH)
    result = weights.multiply(f.input("f32", 4, DEPTH), f.input("i64", 4))
    (got,) = interpreted(f.save(tmp_path / "model.mlir", [result]))(x, np.int64([1, -4, 7, 1]))
    assert distance(got, np.einsum("rk,rnk->rn", x, weights.floats[[1, 0, 2, 1]])) < 1e-5


def make_products(folder, names):
    """One row meets the stored codes, and many rows meet copies. Returns the inputs too."""
    f, results = Function(), []
    one, many = f.input("f32", 1, DEPTH), f.input("f32", 64, DEPTH)
    for name in names:
        weights = Weights(f, FORMATS[name])
        results += [weights.multiply(x, integer=True) for x in (one, many)]
        if weights.form.can_be_integer:
            results.append(weights.multiply(one))
    x = normal(64, DEPTH)
    x[0], x[1], x[2, :64], x[3, 5], x[4, 40], x[5] = 1, -1, 0, np.inf, np.nan, 1e-42
    return f.save(folder / "model.mlir", results), [(x[row, None], x) for row in (1, 6)]


def test_kernels_match_the_interpreter(tmp_path, product_target):
    # These targets unpack as another one does, and their emulations take long to compile.
    few = {"x86-avx512": ["Q6_K"], "x86-amx": ["Q5_K", "IQ4_XS"], "x86-avxvnni": ["Q5_K", "IQ4_XS"]}
    path, cases = make_products(tmp_path, few.get(product_target, FORMATS))
    program = compiled(path, product_target, checked=True)
    for inputs in cases:
        assert_same_bits(program(*inputs), interpreted(path)(*inputs))
