"""Kernels that run as a chain, on a block of rows at a time."""

import resource

import numpy as np
import pytest

from harness import assert_same_bits, call, compiled, interpreted, save_inputs
from qc_text import Function, axis, extreme_integers

HEADS, WIDTH = 2, 20
# Around the blocks of all targets, which have 24 to 96 rows.
SIZES = [(1, 1), (23, 70), (25, 3), (41, 64), (49, 17), (97, 130), (0, 5), (5, 0)]
CHAINED = ["plain", "scores read again", "transposed bias"]


def attention(path, element, variant="plain"):
    f, is_float = Function(), element == "f32"
    q, k = f.input(element, HEADS, "m", WIDTH), f.input(element, HEADS, WIDTH, "n")
    v, mask = f.input(element, HEADS, "n", WIDTH), f.input("f32", "n")
    zero, scale = f.constant(np.uint8(121)), f.constant(np.float32(1e-4))
    square = (HEADS, "m", "n")

    def multiply(a, b, sums, shape):
        if is_float:
            return f.op("batch_matmul", a, b, shape=shape)
        product = f.op("batch_matmul", a, b, zero, zero, element=sums, shape=shape)
        return f.op("requantize", product, scale, element="f32")

    scores = f.op("add", multiply(q, k, "i32", square), mask)
    flip, flipped = "perm = array<i64: 0, 2, 1>", (HEADS, "n", "m")
    if variant == "transposed bias":
        # The reshapes make the sum a stage of its own.
        bias = f.op("transpose", f.input("f32", *flipped), shape=square, attributes=flip)
        wider = [f.op("reshape", each, shape=(1, *square)) for each in (scores, bias)]
        scores = f.op("reshape", f.op("add", *wider), shape=square)
    if variant == "by columns":
        columns = f.op("softmax", f.op("transpose", scores, shape=flipped, attributes=flip))
        weights = f.op("transpose", columns, shape=square, attributes=flip)
    else:
        weights = f.op("softmax", scores)
    if variant == "scores read again":
        weights = f.op("mul", weights, scores)
    kept = [f.op("neg", weights)] if variant == "weights returned" else []
    if not is_float:
        weights = f.op("quantize", weights, f.constant(np.float32(0.004)), zero, element=element)
    return f, f.save(path / "model.mlir", [multiply(weights, v, "i64", q.shape), *kept])


def make_inputs(f, m, n):
    rng, sizes = np.random.default_rng(m), {"m": m, "n": n}
    shapes = [[sizes.get(size, size) for size in x.shape] for x in f.inputs]
    return [
        rng.standard_normal(shape, np.float32)
        if x.element == "f32"
        else extreme_integers(rng, x.element, shape)
        for x, shape in zip(f.inputs, shapes, strict=True)
    ]


def kernel_kinds(program, folder, inputs):
    rows = call(*program.command, *save_inputs(folder, inputs), "--profile").stdout.splitlines()
    return {word for row in rows[2:] for word in row.split() if word.endswith(":")}


@pytest.mark.parametrize("element", ["f32", "ui8"])
def test_blocks_give_the_bits_of_the_whole(tmp_path, product_target, element):
    f, model = attention(tmp_path, element)
    program, oracle = compiled(model, product_target), interpreted(model)
    for size in SIZES:
        inputs = make_inputs(f, *size)
        assert_same_bits(program(*inputs, flags=["--threads", 3]), oracle(*inputs), str(size))


@pytest.mark.parametrize("variant", [*CHAINED, "by columns", "weights returned"])
def test_only_what_passes_row_by_row_is_chained(tmp_path, variant):
    f, model = attention(tmp_path, "ui8", variant)
    program, inputs = compiled(model), make_inputs(f, 60, 60)
    is_chained = "chain:" in kernel_kinds(program, tmp_path, inputs)
    assert is_chained == (variant in CHAINED)
    assert_same_bits(program(*inputs), interpreted(model)(*inputs))


@pytest.mark.parametrize("element", ["f32", "ui8"])
def test_memory_is_not_quadratic(tmp_path, element):
    length, limit = 12000, 200 << 20
    assert HEADS * length**2 > limit
    f, model = attention(tmp_path, element)
    inputs = save_inputs(tmp_path, make_inputs(f, length, length))
    call(
        *[*compiled(model).command, *inputs, "--threads", 1, "--output-dir", tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)),
    )
    assert np.isfinite(np.load(tmp_path / "output_0.npy")).all()


def test_rows_in_groups_give_the_bits_of_single_rows(tmp_path, target):
    f = Function()
    x, small = f.input("f32", 2, "m", "n"), f.input("i8", 2, "m", "n")
    results = [f.op("softmax", x), f.op("layer_norm", x, attributes="epsilon = 1.0e-5 : f32")]
    for source in (small, f.op("cast", small, element="ui8")):
        for element in ("i32", "i64"):
            terms = f.op("cast", source, element=element)
            results.append(f.op("sum", terms, shape=(2, "m", 1), attributes=axis(2)))
    model = f.save(tmp_path / "model.mlir", results)
    program, oracle = compiled(model, target), interpreted(model)
    for size in [(1, 5), (16, 64), (39, 83), (11, 500), (3, 1100)]:
        floats, integers = make_inputs(f, *size)
        # The first rows reach all powers of two, and the last has a NaN whose low bits are set.
        floats[0] *= 25
        floats[1, -1, 2] = np.uint32(0x7FC001FF).view(np.float32)
        floats[1, 0, 1] = -np.inf
        assert_same_bits(program(floats, integers), oracle(floats, integers), str(size))


@pytest.mark.parametrize("element", ["f32", "ui8"])
def test_lookups_of_nearby_indices(tmp_path, target, element):
    f = Function()
    table, indices = f.input(element, "m"), f.input("i64", "n")
    found = f.op("gather", table, indices, shape=("n",), attributes=axis(0))
    program = compiled(f.save(tmp_path / "model.mlir", [found]), target)
    ramp = np.arange(150)
    for size in (15, 16, 150):
        values = make_inputs(f, size, 0)[0]
        rising = ramp * size // len(ramp)
        for each in (rising, rising[::-1], rising - size // 2, np.where(ramp == 5, size - 1, 0)):
            assert np.array_equal(program(values, each.copy())[0], values[each])
        assert "outside the table" in program.refusal(values, np.maximum(size - ramp, 0))


@pytest.mark.parametrize("rows", [1, 2])
def test_few_rows_for_each_matrix(tmp_path, product_target, rows):
    f = Function()
    x, keys = f.input("f32", "m", 3, 5, rows, WIDTH), f.input("f32", 1, 1, 5, WIDTH, "n")
    repeated = f.op("broadcast", keys, shape=("m", 3, 5, WIDTH, "n"))
    product = f.op("batch_matmul", x, repeated, shape=("m", 3, 5, rows, "n"))
    model = f.save(tmp_path / "model.mlir", [product])
    inputs = make_inputs(f, 5, 70)
    assert_same_bits(compiled(model, product_target)(*inputs), interpreted(model)(*inputs))


def test_rotary_embedding(tmp_path, target):
    f = Function()
    x, sines = f.input("f32", HEADS, "m", 32), f.input("f32", "m", 32)
    first, second = (
        f.op("slice", x, shape=(HEADS, "m", 16), attributes=f"{axis(2)}, {start}, step = 1 : si64")
        for start in ("start = #qc.dim<0>", "start = #qc.dim<16>")
    )
    rotated = f.op("concat", f.op("neg", second), first, shape=x.shape, attributes=axis(2))
    model = f.save(tmp_path / "model.mlir", [f.op("add", x, f.op("mul", rotated, sines))])
    inputs = make_inputs(f, 7, 0)
    assert_same_bits(compiled(model, target)(*inputs), interpreted(model)(*inputs))
