"""Each width of load and store with each length of tail, in checked mode.

A tail is what remains of a row after its whole vectors. The exhaustive tests look for faults in
LLVM's choice of instructions, which --emulate would hide.
"""

import itertools
import re

import numpy as np
import pytest

from harness import EMULATED, assert_same_bits, call, compiled, interpreted, loaded, quantc
from onnx_text import build
from qc_text import DTYPES, Function, axis, extreme_integers

# The other targets have the loads, stores and conversions of one of these.
VECTOR_TARGETS = ["x86-avx512", "x86-avx2", "aarch64-neon"]
# A tail alone, a vector of 16 with each tail, and the widest vector, of 64, with what can follow.
FIXED_LENGTHS = [1, *range(16, 32), 81]
OPEN_LENGTHS = [*range(18), 81]

ELEMENTS = ["i1", "i8", "i16", "i32", "i64", "f32"]
UNSIGNED_WIDENINGS = list(itertools.combinations(["ui8", "ui16", "ui32", "ui64"], 2))
CASTS = [*itertools.permutations(ELEMENTS, 2), *UNSIGNED_WIDENINGS]
# A boolean is stored as a byte, so this would share the kernel of its opposite.
CASTS.remove(("i1", "i8"))
OPERAND_SIZES = ["byte", "word", "dword", "qword", "xmmword", "ymmword", "zmmword"]
OPERAND_BYTES = {name: 2**power for power, name in enumerate(OPERAND_SIZES)}


def add_conversions(f, length):
    """Each is one kernel, which reads one vector and writes another."""
    x = {element: f.input(element, length) for element in dict(CASTS)}
    results = [f.op("cast", x[source], element=to) for source, to in CASTS]
    results += [f.op("neg", x[element]) for element in ELEMENTS[1:]]
    for to in "i8", "i16":
        grid = f.constant(np.float32(0.25)), f.constant(DTYPES[to](3))
        # Dividing would take a branch, whose two sides each have a store.
        attributes = "reciprocal" * (to == "i16")
        results.append(f.op("quantize", x["f32"], *grid, element=to, attributes=attributes))
    return results


def add_rows(f, length):
    """Kernels that narrow what they gather or multiply. Each row ends where the next begins."""
    results, swap = [], "perm = array<i64: 1, 0>"
    for element in "i8", "i16", "i32", "i64":
        x = f.input(element, length, 2)
        results.append(f.op("transpose", x, shape=(2, length), attributes=swap))
    at = f.input("i32", length)
    for element in "i8", "i16":
        # Unlike an input, a table may be read past its end, so its elements are loaded as 32 bits.
        table = f.constant(np.arange(2 * 128).reshape(2, 128).astype(DTYPES[element]))
        results.append(f.op("gather", table, at, shape=(2, length), attributes=axis(1)))
    operands = f.input("ui8", 2, 4), f.input("i8", 4, length)
    for element in "i8", "i16":
        sums = f.op("batch_matmul", *operands, element="i32", shape=(2, length))
        results.append(f.op("cast", sums, element=element))
        operands = f.input("ui8", 2, 4), operands[1]
    return results


def write_model(folder, add, lengths):
    f = Function()
    results = [result for length in lengths for result in add(f, length)]
    return f.save(folder / "model.mlir", results), f.inputs, results


def make_inputs(inputs, n=None):
    """Integers of 32 bits stay small enough to be indices, and both signs fill their high bytes."""
    rng, arrays = np.random.default_rng(0), []
    for x in inputs:
        shape = [n if size == "n" else size for size in x.shape]
        if x.element == "f32":
            arrays.append(rng.normal(0, 100, shape).astype(np.float32))
        elif x.element in ("i1", "i32"):
            low, high = (0, 2) if x.element == "i1" else (-128, 128)
            arrays.append(rng.integers(low, high, shape).astype(DTYPES[x.element]))
        else:
            arrays.append(extreme_integers(rng, x.element, shape))
    return arrays


def compile_for_real(model, target):
    library = model.with_suffix(".so")
    quantc("compile", model, "--target", target, "-o", library)
    return library


def skip_unless_runnable(target, done="nothing was checked"):
    if target in EMULATED:
        pytest.skip(f"this processor cannot run {target}, so {done}")


def check(model, target, library, cases):
    program, oracle = loaded(library, target, checked=True), interpreted(model)
    for arrays in cases:
        assert_same_bits(program(*arrays), oracle(*arrays), f"with {arrays[0].shape}")


def count_stored_bytes(code, element_bytes):
    """For an AVX-512 kernel without loops or variable masks, in Intel's syntax."""
    total, constant, masks = 0, None, {}
    for name, operands in re.findall(r":\s+(\w+)\t(.*)", code):
        if name == "mov" and (match := re.fullmatch(r"\w+, (-?0x\w+)", operands)):
            constant = int(match[1], 16) % 2**16
        elif name.startswith("kmov") and operands.startswith("k"):
            masks[operands[:2]] = constant
        elif name.startswith("kxnor"):
            masks[operands[:2]] = 2 ** {"b": 8, "w": 16}[name[-1]] - 1
        elif name.startswith("kshiftr"):
            to, source, count = operands.split(", ")
            masks[to] = masks.get(source, 0) >> int(count, 16)
        elif re.match("v?p?(mov|extr)|set", name) and (
            match := re.match(r"(\w+) ptr \[(?!rsp).*?\](?: \{(k\d)\})?", operands)
        ):
            width, mask = match.groups()
            total += masks[mask].bit_count() * element_bytes if mask else OPERAND_BYTES[width]
    return total


def check_stored_bytes(library, results):
    """Each result has its own kernel, which must store as many bytes as the result has."""
    listing = call("llvm-objdump-22", "-d", "-M", "intel", "--no-show-raw-insn", library).stdout
    kernels = re.findall(r"<x86-\S+>:\n(.*?)\n\n", listing, re.DOTALL)
    wrong = []
    for code, result in zip(kernels, results, strict=True):
        element_bytes = np.dtype(DTYPES[result.element]).itemsize
        stored = count_stored_bytes(code, element_bytes)
        if stored != result.shape[0] * element_bytes:
            wrong.append(f"{stored} bytes for {result.name}, a {result.type}")
    assert not wrong


@pytest.mark.parametrize("target", VECTOR_TARGETS)
def test_conversions_at_fixed_lengths(tmp_path, target):
    model, inputs, results = write_model(tmp_path, add_conversions, FIXED_LENGTHS)
    library = compile_for_real(model, target)
    if target == "x86-avx512":
        check_stored_bytes(library, results)
    skip_unless_runnable(target, "only the stores in its assembly were checked")
    check(model, target, library, [make_inputs(inputs)])


@pytest.mark.parametrize("target", VECTOR_TARGETS)
def test_rows_at_fixed_lengths(tmp_path, target):
    skip_unless_runnable(target)
    model, inputs, _ = write_model(tmp_path, add_rows, FIXED_LENGTHS)
    check(model, target, compile_for_real(model, target), [make_inputs(inputs)])


@pytest.mark.parametrize("target", VECTOR_TARGETS)
def test_open_lengths(tmp_path, target):
    skip_unless_runnable(target)
    model, inputs, _ = write_model(
        tmp_path, lambda f, n: add_conversions(f, n) + add_rows(f, n), ["n"]
    )
    cases = [make_inputs(inputs, n) for n in OPEN_LENGTHS]
    check(model, target, compile_for_real(model, target), cases)


# Graphs in which one wide store at the end of a row gave a wrong answer or a race.
GRID = "float scale = {0.05}, uint8 zero = {128}"
SEVENTEEN = {
    "row_of_seventeen_bytes": (
        "float[17,n] x, float[n,16] z",
        """b = QuantizeLinear(z,scale,zero) a = QuantizeLinear(x,scale,zero) t = Transpose(a)
        out = Concat<axis=1>(t,b)""",
        [(17, 40), (40, 16)],
    ),
    "seventeen_input_channels": (
        "float[1,17,12,12] x, float[8,17,3,3] w",
        """q = QuantizeLinear(x,scale,zero) d = DequantizeLinear(q,scale,zero)
        wq = QuantizeLinear(w,scale,zero) wd = DequantizeLinear(wq,scale,zero)
        y = Conv<pads=[1,1,1,1]>(d,wd) out = QuantizeLinear(y,scale,zero)""",
        [(1, 17, 12, 12), (8, 17, 3, 3)],
    ),
    "257_frequency_bins": (
        "float[257,frames] x, float[257,32] w",
        """q = QuantizeLinear(x,scale,zero) t = Transpose(q) d = DequantizeLinear(t,scale,zero)
        wq = QuantizeLinear(w,scale,zero) wd = DequantizeLinear(wq,scale,zero)
        out = MatMul(d,wd)""",
        [(257, 50), (257, 32)],
    ),
}


@pytest.mark.parametrize("case", SEVENTEEN)
def test_layers_with_a_tail_of_one_byte(tmp_path, product_target, case):
    inputs, nodes, shapes = SEVENTEEN[case]
    model, rng = build(tmp_path, inputs, GRID, nodes), np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    optimized = tmp_path / "optimized.mlirbc"
    quantc("compile", model, "--emit", "qc", "-o", optimized)
    program = compiled(optimized, product_target, checked=True)
    assert_same_bits(program(*arrays), interpreted(optimized)(*arrays))


def test_a_row_of_seventeen_bytes_leaves_its_neighbour_alone(tmp_path):
    inputs, nodes, shapes = SEVENTEEN["row_of_seventeen_bytes"]
    model = build(tmp_path, inputs, "float scale = {1}, uint8 zero = {128}", nodes)
    x, z = (np.random.default_rng(0).integers(-99, 99, shape).astype("f4") for shape in shapes)
    expected = (np.concatenate([x.T, z], 1) + 128).astype(np.uint8)
    for program in interpreted(model), compiled(model):
        assert_same_bits(program(x, z), [expected])
