"""Every other op on each target against the interpreter, bit for bit."""

import numpy as np
import pytest

from harness import assert_same_bits, compiled, interpreted, quantc
from qc_text import DTYPES, Function, axis, extreme_integers

SPECIAL_FLOATS = [0, -0.0, 0.5, 1.5, -2.5, 1e-42, 88.8, -87.4, 3e9, -1e19, 3e38, np.inf, -np.inf]
# The first that the integer types cannot hold.
SPECIAL_FLOATS += [2.0**bits for bits in (7, 8, 16, 31, 32, 63)]
LENGTHS = [0, 1, 15, 16, 17, 100]
# The size and the step of a window on each of two axes.
POOLS = [((3, 1), (3, 2)), ((2, 2), (4, 1)), ((4, 1), (5, 3)), ((1, 1), (1, 2))]


def awkward(rng, element, shape):
    if element == "i1":
        return rng.random(shape) < 0.5
    if element in ("f32", "f64"):
        values = rng.standard_normal(shape) * 10 ** rng.uniform(-2, 2, shape)
        special = rng.choice([*SPECIAL_FLOATS, np.nan, -np.nan], shape)
        return np.where(rng.random(shape) < 0.3, special, values).astype(DTYPES[element])
    small = rng.integers(-2, 3, shape).astype(DTYPES[element])
    return np.where(rng.random(shape) < 0.4, small, extreme_integers(rng, element, shape))


def ordinary(rng, element, shape):
    if element == "f32":
        return rng.standard_normal(shape, np.float32) * 3
    return awkward(rng, element, shape)


def check(f, results, tmp_path, target, lengths=LENGTHS, makers=(awkward,), reorders=False):
    """Runs with each length as the size `n`. With `reorders`, the oracle runs after the passes."""
    model, rng = f.save(tmp_path / "model.mlir", results), np.random.default_rng(7)
    program = compiled(model, target)
    if reorders:
        quantc("compile", model, "--emit", "qc", "-o", model.with_name("optimized.mlir"))
    oracle = interpreted(model.with_name("optimized.mlir") if reorders else model)
    for make in makers:
        for n in lengths:
            inputs = [
                make(rng, x.element, [n if s == "n" else s for s in x.shape]) for x in f.inputs
            ]
            assert_same_bits(program(*inputs, flags=["--threads", 2]), oracle(*inputs), f"n={n}")


@pytest.mark.parametrize("element", DTYPES)
def test_elementwise(tmp_path, target, element):
    f = Function()
    a, b = f.input(element, "n"), f.input(element, "n")
    unary, binary = ["neg", "abs"], ["add", "sub", "mul", "div", "min", "max"]
    if element == "i1":
        unary, binary = [], []
    if element in ("f32", "f64"):
        binary += ["pow"] * (element == "f64")
        unary += ["sqrt", "round", "exp", "erf", "tanh", "gelu", "floor", "log", "sin", "cos"]
    else:
        binary += ["and", "or", "xor"]
    results = [f.op(name, a) for name in unary] + [f.op(name, a, b) for name in binary]
    results += [f.op("mul_add", a, b, a)] if element != "i1" else []
    for flags in "", "wrapping":
        results += [f.op("cast", a, element=to, attributes=flags) for to in DTYPES]
    for predicate in range(4):
        attribute = f"predicate = {predicate} : i32"
        results.append(f.op("compare", a, b, element="i1", attributes=attribute))
    results.append(f.op("select", results[-1], a, b, element=element))
    check(f, results, tmp_path, target, lengths=[1, 5000])


@pytest.mark.parametrize("element", ["i8", "ui8", "i16", "ui16"])
def test_quantization(tmp_path, target, element):
    f, results = Function(), []
    x, q = f.input("f32", 3, "n"), f.input(element, 3, "n")
    for shape, attribute in [((), ""), ((3,), axis(0)), (("n",), axis(1))]:
        parameters = f.input("f32", *shape), f.input(element, *shape)
        results.append(f.op("dequantize", q, *parameters, element="f32", attributes=attribute))
        for flags in (attribute, ", ".join(filter(None, [attribute, "reciprocal"]))):
            results.append(f.op("quantize", x, *parameters, element=element, attributes=flags))
    check(f, results, tmp_path, target, makers=(awkward, ordinary))


@pytest.mark.parametrize("element", ["i8", "ui16"])
def test_round_trips_and_divisions_by_constants(tmp_path, target, element):
    f, results = Function(), []
    x, scale = f.input("f32", "n"), f.constant(np.float32(0.5))
    for there, back in (3, 3), (0, 0), (3, 4):
        zeros = [f.constant(DTYPES[element](zero)) for zero in (there, back)]
        q = f.op("quantize", x, scale, zeros[0], element=element)
        results.append(f.op("dequantize", q, f.input("f32"), zeros[1], element="f32"))
    results += [f.op("div", x, f.constant(np.float32(d))) for d in (8, 0.25, -2, 3, 2.0**-140)]
    check(f, results, tmp_path, target, makers=(awkward, ordinary))


def test_lookups_of_bytes_by_computed_indices(tmp_path, target):
    f = Function()
    table = f.constant(np.arange(-128, 128, dtype=np.int8)[::-1])
    indices = f.op("cast", f.op("neg", f.input("i8", 3, "n")), element="i32")
    found = f.op("gather", table, indices, shape=indices.shape, attributes=axis(0))
    check(f, [found], tmp_path, target)


@pytest.mark.parametrize(("source", "result"), [("ui8", "i8"), ("i8", "ui8")])
def test_functions_from_bytes_to_bytes(tmp_path, target, source, result):
    f = Function()
    scale, zero = f.constant(np.float32(0.04)), f.constant(DTYPES[source](100))
    x = f.op("dequantize", f.input(source, 3, "n"), scale, zero, element="f32")
    parameters = f.constant(np.float32(0.01)), f.constant(DTYPES[result](90))
    functions = f.op("sin", x), f.op("mul", x, f.op("tanh", x))
    results = [f.op("quantize", each, *parameters, element=result) for each in functions]

    def each_byte(rng, element, shape):
        return rng.permutation(np.prod(shape)).reshape(shape).astype(DTYPES[element])

    check(f, results, tmp_path, target, [*LENGTHS, 300], makers=(each_byte,))
    plan = quantc("compile", tmp_path / "model.mlir", "--emit=kernels", "-o", "-").stdout
    assert "plan.map_bytes" in plan


@pytest.mark.parametrize("element", ["f32", "ui8", "i16", "i64"])
def test_loads_of_spaced_lanes(tmp_path, target, element):
    f, results = Function(), []
    x = f.input(element, 2, "n")
    for step in (2, 3, 8, 9, -1, -2, -8):
        shape = (2, f"floordiv(n + {abs(step) - 1}, {abs(step)})")
        where = f"{axis(1)}, start = #qc.dim<{'n - 1' if step < 0 else 0}>, step = {step} : si64"
        results.append(f.op("slice", x, shape=shape, attributes=where))
    check(f, results, tmp_path, target, lengths=[1, 16, 31, 32, 121, 128, 600])


@pytest.mark.parametrize("element", ["f32", "ui8", "i16", "i1"])
def test_short_rows_that_are_stored_together(tmp_path, target, element):
    f, results = Function(), []
    for width in (2, 3, 4):
        x, turn = f.input(element, 2, width, "n"), "perm = array<i64: 0, 2, 1>"
        results.append(f.op("transpose", x, shape=(2, "n", width), attributes=turn))
        results.append(f.op("cast", results[-1], element="i8"))
    check(f, results, tmp_path, target, [*LENGTHS, 4200])


@pytest.mark.parametrize("element", ["f32", "i8", "i32"])
def test_reductions_with_a_row_in_each_lane(tmp_path, target, element):
    f, results = Function(), []
    for width in (1, 3, 8, 9):
        x, turn = f.input(element, width, "n"), "perm = array<i64: 1, 0>"
        turned = f.op("transpose", x, shape=("n", width), attributes=turn)
        for rows in (f.input(element, "n", width), turned):
            results.append(f.op("top_k", rows, element="i64", shape=("n", 1)))
            for name in ("reduce_max", "reduce_mul", *["sum"] * (element != "i8")):
                results.append(f.op(name, rows, shape=("n", 1), attributes=axis(1)))
    check(f, results, tmp_path, target, [0, 1, 17, 1100], (awkward, ordinary), reorders=True)


@pytest.mark.parametrize("element", ["f32", "i8", "i64"])
def test_reductions_of_few_columns(tmp_path, target, element):
    f, results = Function(), []
    for width in (2, 3, 4):
        x = f.input(element, 2, "n", width)
        for other in (2, 1, width), (2, "n", 1), ():
            names = ["reduce_max", "reduce_mul", *["sum"] * (element != "i8")]
            for name in names if other == (2, 1, width) else names[-1:]:
                terms = f.op("sub", x, f.input(element, *other))
                results.append(f.op(name, terms, shape=(2, 1, width), attributes=axis(1)))
    check(f, results, tmp_path, target, [0, 1, 8, 37], makers=(awkward, ordinary))


def test_a_bad_index_that_is_broadcast_fails_only_if_it_is_used(tmp_path):
    f = Function()
    index, table = f.input("i64", 1), f.constant(np.arange(5, dtype=np.float32))
    indices = f.op("broadcast", index, shape=f.input("i8", "n").shape)
    found = f.op("gather", table, indices, shape=indices.shape, attributes=axis(0))
    program = compiled(f.save(tmp_path / "model.mlir", [found]))
    assert program(np.array([3]), np.zeros(2, np.int8))[0].tolist() == [3, 3]
    assert program(np.array([9]), np.zeros(0, np.int8))[0].size == 0
    assert "outside the table" in program.refusal(np.array([9]), np.zeros(2, np.int8))


def test_reductions(tmp_path, target):
    f = Function()
    x, integers = f.input("f32", 5, 3, "n"), f.input("i32", 5, 3, "n")
    results = [f.op("softmax", x), f.op("layer_norm", x, attributes="epsilon = 1.0e-5 : f32")]
    results += [f.op("value_range", source, shape=(2,)) for source in (x, f.op("exp", x))]
    for source in (x, integers):
        turned = f.op(
            "transpose", source, shape=("n", 3, 5), attributes="perm = array<i64: 2, 1, 0>"
        )
        backward = f"{axis(2)}, start = #qc.dim<n - 1>, step = -1 : si64"
        for value in (source, turned, f.op("slice", source, attributes=backward)):
            for number in range(3):
                shape = [1 if each == number else size for each, size in enumerate(value.shape)]
                results.append(f.op("sum", value, shape=shape, attributes=axis(number)))
    check(f, results, tmp_path, target, [*LENGTHS, 3000], makers=(awkward, ordinary), reorders=True)


@pytest.mark.parametrize("element", ["f32", "ui8", "i64"])
def test_ordered_reductions_and_scatters(tmp_path, target, element):
    f, results = Function(), []
    x, rows = f.input(element, 3, "n"), f.input(element, 4, "n")
    for number, shape in enumerate([(1, "n"), (3, 1)]):
        results.append(f.op("running_sum", x, attributes=axis(number)))
        for name in ("reduce_mul", "reduce_min", "reduce_max"):
            results.append(f.op(name, x, shape=shape, attributes=axis(number)))
    results.append(f.op("top_k", x, element="i64", shape=(3, "min(20, n)")))
    indices = f.constant(np.array([2, 0, -1, 2]))
    for combiner in range(5):
        results.append(f.op("scatter", x, indices, rows, attributes=f"combiner = {combiner} : i32"))
    check(f, results, tmp_path, target, makers=(awkward, ordinary))


@pytest.mark.parametrize("element", ["f32", "i8", "ui16", "i32", "i64", "ui64"])
def test_top_k_from_one_place_to_a_full_sort(tmp_path, target, element):
    f = Function()
    x, counts = f.input(element, 3, "n"), ["min(1, n)", "min(2, n)", "min(3, n)", "min(64, n)", "n"]
    results = [f.op("top_k", x, element="i64", shape=(3, count)) for count in counts]
    check(f, results, tmp_path, target, lengths=[0, 1, 2, 17, 300])


@pytest.mark.parametrize("element", ["f32", "ui8", "i16", "i64", "i1"])
def test_transposes_in_squares_and_their_edges(tmp_path, target, element):
    f, results = Function(), []
    for shape, order in [((37, "n"), (1, 0)), (("n", 3, 16), (2, 1, 0)), ((9, 2, "n"), (1, 2, 0))]:
        turned = [shape[number] for number in order]
        perm = f"perm = array<i64: {', '.join(map(str, order))}>"
        results.append(f.op("transpose", f.input(element, *shape), shape=turned, attributes=perm))
        results.append(f.op("cast", results[-1], element="f32"))
    check(f, results, tmp_path, target, lengths=[0, 1, 7, 8, 16, 33, 150])


@pytest.mark.parametrize("element", ["f32", "ui8", "i64", "i1"])
def test_results_that_are_stored_transposed(tmp_path, target, element):
    f, results = Function(), []
    for rows, columns in ("n", 37), (16, "n"), ("n", 3):
        computed = f.op("cast", f.input("i8", 2, rows, columns), element=element)
        turn = "perm = array<i64: 0, 2, 1>"
        results.append(f.op("transpose", computed, shape=(2, columns, rows), attributes=turn))
    check(f, results, tmp_path, target, lengths=[0, 1, 15, 16, 33, 300])


@pytest.mark.parametrize(
    ("name", "element"), [("sum", "f32"), ("sum", "i32"), ("reduce_max", "f32")]
)
def test_unrolled_pools_keep_the_order_of_their_taps(tmp_path, target, name, element):
    def pool(x, number, size, step):
        shape = list(x.shape)
        shape[number : number + 1] = (shape[number] - size) // step + 1, size
        where = f"{axis(number)}, step = {step} : si64, dilation = 1 : si64"
        windows = f.op("window", x, shape=shape, attributes=where)
        shape[number + 1] = 1
        totals = f.op(name, windows, shape=shape, attributes=axis(number + 1))
        return f.op("reshape", totals, shape=shape[: number + 1] + shape[number + 2 :])

    def negative_zeros(_, element, shape):
        return np.full(shape, -0.0).astype(DTYPES[element])

    f = Function()
    x = f.input(element, 7, 11, "n")
    results = [pool(pool(x, 0, *first), 1, *second) for first, second in POOLS]
    results.append(pool(f.input(element, "n", 11), 1, 5, 2))
    check(f, results, tmp_path, target, [1, 20], (awkward, ordinary, negative_zeros))


def test_suppression(tmp_path, target):
    f = Function()
    edges, threshold = [f.input("f32", "n") for _ in range(4)], f.input("f32")
    edges[2:] = [f.op("add", low, f.op("abs", size)) for low, size in (edges[::2], edges[1::2])]
    threshold = f.op("mul", threshold, f.constant(np.float32(0.1)))
    results = [
        f.op("suppress", *edges, threshold, element="i1", attributes=f"limit = #qc.dim<{limit}>")
        for limit in (0, 1, 16, 21, "n", "n - 20")
    ]
    check(f, results, tmp_path, target, [*LENGTHS, 700], makers=(awkward, ordinary))


@pytest.mark.parametrize("element", ["f32", "i8", "i64", "i1"])
def test_movement(tmp_path, target, element):
    f = Function()
    x, column = f.input(element, 2, 3, "n"), f.input(element, 2, 3, 1)

    def view(name, source, shape, attributes=""):
        return f.op(name, source, shape=shape, attributes=attributes)

    def sliced(number, start, step):
        return f"{axis(number)}, start = #qc.dim<{start}>, step = {step} : si64"

    def padded(source, shape, before):
        fill = f.input(source.element)
        return f.op("pad", source, fill, shape=shape, attributes=f"before = #qc.dims<{before}>")

    turned = view("transpose", x, ("n", 2, 3), "perm = array<i64: 2, 0, 1>")
    positions = f.constant(np.array([[2, -1], [0, -3]], np.int32))
    results = [
        x,
        turned,
        view("reshape", turned, ("n", 6)),
        view("reshape", turned, ("2 * n", 3)),
        view("reshape", view("broadcast", column, (2, 3, "n")), (3, "2 * n")),
        view("slice", x, (2, 3, "n"), sliced(2, "n - 1", -1)),
        view("slice", x, (2, 3, "floordiv(n + 1, 2)"), sliced(2, 0, 2)),
        view("slice", x, (2, 2, "n"), sliced(1, 1, 1)),
        f.op("concat", x, column, x, shape=(2, 3, "2 * n + 1"), attributes=axis(2)),
        f.op("concat", column, column, shape=(2, 3, 2), attributes=axis(2)),
        f.op("gather", x, positions, shape=(2, 2, 2, "n"), attributes=axis(1)),
        f.op("gather", turned, positions, shape=("n", 2, 2, 2), attributes=axis(2)),
        f.op("gather", x, f.op("iota", element="i64", shape=("n",)), attributes=axis(2)),
        view("window", x, (2, 1, 2, "n"), f"{axis(1)}, step = 2 : si64, dilation = 2 : si64"),
        padded(x, (3, 3, "2 * n + 1"), "1, 0, n"),
        padded(f.op("cast", turned, element="i8"), ("n", 4, 5), "0, 1, 1"),
        f.op(
            "concat",
            f.op("cast", x, element="i16"),
            f.op("cast", column, element="i16"),
            shape=(2, 3, "n + 1"),
            attributes=axis(2),
        ),
        f.op("sizes", element="i32", shape=(2,), attributes="values = #qc.dims<n, 7 - n * n>"),
    ]
    check(f, results, tmp_path, target)


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_fuse_without_changing_bits(tmp_path, target, seed):
    rng, f = np.random.default_rng(seed), Function()
    values = [f.input("f32", "n", 20), f.input("f32", "n", 20)]
    weights = f.constant(rng.standard_normal((20, 20), np.float32) / 4)
    bytes_ = f.constant(extreme_integers(rng, "i8", (20, 20)))
    scale, zero = f.input("f32"), f.constant(np.int8(-3))

    def through_integers(x):
        q = f.op("quantize", x, scale, zero, element="i8")
        sums = f.op("cast", f.op("dense", q, bytes_, element="i32"), element="f32")
        return f.op("sub", sums, f.op("dequantize", q, scale, zero, element="f32"))

    def pick():
        return values[-1 - min(int(rng.exponential(2)), len(values) - 1)]

    builders = [
        lambda: f.op(str(rng.choice(["tanh", "gelu", "softmax"])), pick()),
        lambda: f.op(str(rng.choice(["add", "sub", "max"])), pick(), pick()),
        lambda: f.op("sub", pick(), f.op("sum", pick(), shape=("n", 1), attributes=axis(1))),
        lambda: f.op("layer_norm", pick(), attributes="epsilon = 0.5 : f32"),
        lambda: f.op("dense", pick(), weights),
        lambda: through_integers(pick()),
    ]
    for _ in range(40):
        values.append(rng.choice(builders, p=[0.2, 0.4, 0.1, 0.1, 0.1, 0.1])())
    check(f, values[-1::-9], tmp_path, target, [1, 19], makers=(ordinary,))
