"""Real AMX instructions against the interpreter. Without the unit, amx_trap.c executes them."""

import numpy as np
import pytest
from test_block_formats import make_products
from test_block_products import SHAPES, make_model

from harness import BIN, EMULATED, Program, assert_same_bits, call, interpreted, quantc, save_inputs
from onnx_text import normal
from qc_text import Function, extreme_integers

TRAPPED = ["env", f"LD_PRELOAD={BIN.parent / 'test/libamx-trap.so'}"]
# Without AMX, the code around the tile instructions uses this processor's vectors.
FOR_THE_TRAP = ["--emulate", "--keep-matrix-unit"]


def write_products(folder, rng):
    """One and two tiles of columns, with constant weights and with those packed at run time."""
    f, results = Function(), []
    for lhs, columns, depth in ("ui8", 16, 64), ("i8", 33, 130), ("ui8", 70, 5):
        operands = (
            f.input(lhs, "n", depth),
            f.constant(extreme_integers(rng, "i8", (columns, depth))),
        )
        results.append(f.op("dense", *operands, element="i32", shape=("n", columns)))
    operands = f.input("ui8", 2, "n", "n"), f.input("i8", 2, "n", "n")
    results.append(f.op("batch_matmul", *operands, element="i32"))
    operands = (
        f.input("ui8", 1, 4, "n", 48),
        f.constant(extreme_integers(rng, "i8", (20, 3, 1, 48))),
    )
    window = "steps = array<i64: 1, 1>, dilations = array<i64: 1, 1>"
    results.append(f.op("conv", *operands, element="i32", shape=(1, 2, "n", 20), attributes=window))
    # Few rows go to vectors, and the trap wants each run to use the unit.
    operands = f.input("ui8", 34, 64), f.constant(extreme_integers(rng, "i8", (16, 64)))
    results.append(f.op("dense", *operands, element="i32", shape=(34, 16)))
    return f.save(folder / "model.mlir", results), f.inputs


def make_inputs(rng, inputs, n):
    return [
        extreme_integers(rng, x.element, [n if s == "n" else s for s in x.shape]) for x in inputs
    ]


on_the_unit = pytest.mark.parametrize("unit", ["trapped" if "x86-amx" in EMULATED else "hardware"])


def compile_for(unit, model):
    """Returns the program in checked mode, and on threads."""
    library = model.with_suffix(".so")
    flags, prefix = (FOR_THE_TRAP, TRAPPED) if unit == "trapped" else ([], [])
    quantc("compile", model, "--target", "x86-amx", *flags, "-o", library)
    checked = Program([*prefix, BIN / "quantc-run-guarded", library])
    threaded = Program([*prefix, BIN / "quantc-run", library, "--threads", 3])
    return checked, threaded


@on_the_unit
def test_products_in_real_instructions(tmp_path, unit):
    rng = np.random.default_rng(0)
    model, inputs = write_products(tmp_path, rng)
    programs = compile_for(unit, model)
    for rows in 1, 3, 4, 16, 17, 32, 33, 150:
        arrays = make_inputs(rng, inputs, rows)
        expected = interpreted(model)(*arrays)
        for program in programs:
            assert_same_bits(program(*arrays), expected, f"with {rows} rows")


@on_the_unit
def test_packed_weights_in_real_instructions(tmp_path, unit):
    model = make_model(tmp_path, SHAPES, levels=[4])
    programs = compile_for(unit, model)
    for x in normal(8, 500), normal(37, 500):
        for program in programs:
            assert_same_bits(program(x), interpreted(model)(x), f"with {len(x)} rows")


@on_the_unit
def test_split_codes_and_offsets_in_real_instructions(tmp_path, unit):
    model, (inputs, _) = make_products(tmp_path, ["Q6_K", "all at once"])
    for program in compile_for(unit, model):
        assert_same_bits(program(*inputs), interpreted(model)(*inputs))


def test_the_trap_fails_a_program_without_amx_instructions(tmp_path):
    rng, library = np.random.default_rng(0), tmp_path / "model.so"
    f = Function()
    weights = f.constant(extreme_integers(rng, "i8", (16, 64)))
    y = f.op("dense", f.input("ui8", 1, 64), weights, element="i32", shape=(1, 16))
    model = f.save(tmp_path / "model.mlir", [y])
    quantc("compile", model, "--target", "x86-amx", "--emulate", "-o", library)
    flags = save_inputs(tmp_path, make_inputs(rng, f.inputs, 1))
    done = call(*TRAPPED, BIN / "quantc-run", library, *flags, status=1)
    assert "multiplies on the unit" in done.stderr
