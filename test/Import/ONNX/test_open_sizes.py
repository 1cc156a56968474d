"""Names of open sizes, formulas on them, and open sizes of 1, against ONNX Runtime."""

import json
import re

import numpy as np
import onnx
import pytest

from harness import BIN, assert_same_bits, call, compiled, interpreted, quantc
from onnx_text import build, run_reference


def draw(path, shapes):
    rng, ports = np.random.default_rng(0), onnx.load(path).graph.input
    types = [
        onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type) for port in ports
    ]
    # Small whole numbers keep sums and products exact.
    return [
        rng.integers(0 if dtype.kind != "f" else -3, 4, shape).astype(dtype)
        for dtype, shape in zip(types, shapes, strict=True)
    ]


def check(path, *runs, flags=()):
    """Each run is a shape for each input."""
    programs = interpreted(path, *flags), compiled(path, "native", *flags)
    before_hoisting = interpreted(path, "--imported", *flags)
    for shapes in runs:
        inputs = draw(path, shapes)
        expected = run_reference(path, *inputs)
        for program in (before_hoisting, *programs):
            for got, want in zip(program(*inputs), expected, strict=True):
                np.testing.assert_allclose(got, want, 2e-5, 2e-5, True, str(shapes), strict=True)
    return programs


def refusals(programs, path, *shapes):
    return [program.refusal(*draw(path, shapes)) for program in programs]


def input_shapes(path, *flags):
    summary = json.loads(quantc("inspect", path, "--json", *flags).stdout)
    return [port["shape"] for port in summary["inputs"]]


@pytest.mark.parametrize("name", ["?", "None", "-1", "*", "unk", "", "side", "side#2"])
def test_sizes_with_one_name_may_differ(tmp_path, name):
    path = build(
        tmp_path,
        "float[1,1,h,w] x, float[n] y",
        "float[1,1,2,2] k = {1,2,3,4}",
        "out = Conv(x, k) out2 = Neg(y)",
    )
    model = onnx.load(path)
    for port in model.graph.input:
        for dim in port.type.tensor_type.shape.dim:
            if dim.dim_param:
                dim.dim_param = name
    onnx.save(model, path)
    check(path, [(1, 1, 3, 5), (7,)])
    if name:
        library = tmp_path / "model-native.so"
        assert input_shapes(library) == [["1", "1", name, name], [name]]
        assert input_shapes(path, f"--dim={name}=4") == [["1", "1", "4", "4"], ["4"]]
        call(BIN / "quantc-run", library, "--bench", 1, "--dim", f"{name}=4")


def test_a_range_bounds_each_axis_with_the_name(tmp_path):
    path = build(tmp_path, "float[n] x, float[n] y", "", "out = Neg(x) out2 = Neg(y)")
    programs = check(path, [(2,), (4,)], flags=["--dim", "n=2..4"])
    for shapes in ([(5,), (2,)], [(2,), (5,)]):
        assert all("n must be in 2..4" in line for line in refusals(programs, path, *shapes))


def test_input_shape_replaces_names_axis_by_axis(tmp_path):
    path = build(tmp_path, "float[n,n] x, float[n] y", "", "out = Neg(x) out2 = Neg(y)")
    flags = ["--input-shape", "x=f32:h,w"]
    assert input_shapes(path, *flags) == [["h", "w"], ["n"]]
    check(path, [(2, 3), (4,)], flags=flags)
    assert input_shapes(path, "--input-shape", "f32:2,3", "--input-shape", "f32:5") == [
        ["2", "3"],
        ["5"],
    ]
    check(path, [(2, 3), (4,)], flags=["--input-shape", "y=f32:h", *flags])


def test_input_shape_says_when_the_model_ties_two_sizes(tmp_path):
    path = build(tmp_path, "float[n,n] x", "", "out = MatMul(x, x)")
    quantc("compile", path, "--emit", "qc", "-o", saved := tmp_path / "saved.mlir")
    done = quantc("inspect", saved, "--input-shape", "f32:h,w")
    assert "the model makes that the same size as h" in done.stderr


NUMBERS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] minus = {-1}, int64[1] two = {2},
    int64[1] five = {5}, int64[1] seven = {7}, int64[1] less = {-7}, int64[1] end = {9999999999},
    int64[1] start = {-9999999999}, uint8 byte = {0},
    float f0 = {0}, float f1 = {1}, float f2 = {2}, float f3 = {3},
    float f7 = {7}, float half = {0.5}, float most = {0.7}, float tenth = {0.1},
    float down = {-1.5}"""


def test_slice_bounds_may_have_either_sign(tmp_path):
    nodes = """n = Shape(y) back = Neg(n) any = Sub(n, five)
        out0 = Slice(x, back, end) out1 = Slice(x, zero, back) out2 = Slice(x, any, end)
        out3 = Slice(x, one, any) out4 = Slice(x, any, start, zero, minus)
        out5 = Slice(x, end, any, zero, minus) out6 = Slice(x, back, any, zero, two)"""
    path = build(tmp_path, "float[m] x, float[n] y", NUMBERS, nodes)
    check(path, *([(m,), (n,)] for m in (1, 4) for n in (0, 1, 3, 5, 6, 11)))


# Each computes `size` from the integer `n`, or from the same as the float `real`.
FORMULAS = {
    "mod": "size = Mod(n, seven)",
    "padding": "over = Mod(n, seven) lack = Sub(seven, over) size = Mod(lack, seven)",
    "mod_of_either_sign": "a = Sub(five, n) size = Mod(a, seven)",
    "mod_by_negative": "a = Sub(five, n) size = Mod(a, less)",
    "fmod": "a = Sub(five, n) size = Mod<fmod=1>(a, less)",
    "mod_by_size": "a = Add(n, one) size = Mod(less, a)",
    "divide_by_negative": "a = Sub(five, n) size = Div(a, less)",
    "where": "few = Less(n, five) size = Where(few, n, two)",
    "floor": "a = Div(real, f7) b = Floor(a) size = Cast<to=7>(b)",
    "ceil": "a = Div(real, f7) b = Ceil(a) c = Mul(b, f7) size = Cast<to=7>(c)",
    "truncate": "a = Sub(f7, real) b = Div(a, f3) size = Cast<to=7>(b)",
    "windows": "a = Sub(real, f3) b = Div(a, f3) c = Add(b, f1) d = Floor(c) size = Cast<to=7>(d)",
    "scale": "a = Mul(real, most) b = Floor(a) size = Cast<to=7>(b)",
    "round": "a = Mul(real, half) b = Round(a) size = Cast<to=7>(b)",
    "quotient_of_sizes": "a = Add(real, f1) b = Div(f7, a) c = Ceil(b) size = Cast<to=7>(c)",
    "list": "a = Concat<axis=0>(real, real) b = Div(a, f2) c = Gather(b, one) size = Cast<to=7>(c)",
    "float_mod": "a = Mod<fmod=1>(real, f7) size = Cast<to=7>(a)",
}


@pytest.mark.parametrize("name", FORMULAS)
def test_formulas_decide_shapes(tmp_path, name):
    nodes = f"""n = Shape(x) real = Cast<to=1>(n) {FORMULAS[name]}
        length = Add(size, seven) out = ConstantOfShape(length)"""
    path = build(tmp_path, "float[n] x", NUMBERS, nodes)
    check(path, *([(n,)] for n in (0, 1, 3, 5, 7, 10, 13, 21)))


def test_float_range_over_a_size(tmp_path):
    nodes = """shape = Shape(x) n = Squeeze(shape) real = Cast<to=1>(n) part = Div(real, f3)
        out0 = Range(f0, real, f1) out1 = Range(half, real, f2) out2 = Range(real, f0, down)
        out3 = Range(f0, part, f1) out4 = Range(f0, real, tenth)"""
    check(build(tmp_path, "float[n] x", NUMBERS, nodes), *([(n,)] for n in (0, 1, 6, 7)))


def test_floats_whose_rounding_matters_are_left_to_the_run(tmp_path):
    """In floats, 21 * (1 / 7) is above 3."""
    nodes = """n = Shape(x) real = Cast<to=1>(n) seventh = Div(f1, f7) a = Mul(real, seventh)
        b = Ceil(a) size = Cast<to=7>(b) out = ConstantOfShape(size)"""
    path = build(tmp_path, "float[n] x", NUMBERS, nodes)
    assert [interpreted(path)(np.zeros(n, "f4"))[0].size for n in (20, 21)] == [3, 4]


def test_a_size_beyond_the_precision_of_floats_is_refused(tmp_path):
    nodes = (
        "n = Shape<end=1>(x) real = Cast<to=1>(n) size = Cast<to=7>(real) out = Expand(f1, size)"
    )
    path = build(tmp_path, "float[n,0] x", NUMBERS, nodes)
    assert "arithmetic on them is exact" in interpreted(path).refusal(
        np.zeros((2**24 + 1, 0), "f4")
    )


# The operands have the shapes [a, 2, c] and [b, 2, d].
BROADCASTS = {
    "elementwise": "out = Sub(x, y)",
    "where": "low = Less(x, f1) out = Where(low, y, f7)",
    "three_operands": "out = Sum(x, y, x) out2 = Max(y, x, f1)",
    "expand": "shape = Shape(y) out = Expand(x, shape)",
    "matmul": "t = Transpose<perm=[0,2,1]>(x) out = MatMul(t, y)",
    "einsum": 'out = Einsum<equation="bij,bkj->bik">(x, y)',
    "qlinear": """p = QuantizeLinear(x, half) q = QuantizeLinear(y, half)
        out = com.microsoft.QLinearAdd(p, half, byte, q, half, byte, half, byte)""",
    "dynamic_quantization": """q, scale, point = DynamicQuantizeLinear(x)
        r = DequantizeLinear(q, scale, point) out = Add(r, y)""",
    "operand_is_an_output": "out = Neg(y) out2 = Add(x, out)",
    "after_a_sum": "s = ReduceSum(y, zero) r = Add(y, s) out = Add(x, r)",
    "after_a_softmax": "s = Softmax(y) out = Mul(x, s)",
    "after_a_running_sum": "s = CumSum(y, zero) out = Add(s, x)",
    "after_flattening": """shape = Shape(y) flat = Reshape(y, minus) r = Relu(flat)
        back = Reshape<allowzero=1>(r, shape) out = Add(x, back)""",
    "size_is_read": """n = Size(y) real = Cast<to=1>(n) r = Mul(y, real) out = Add(x, r)
        out2 = Shape(x)""",
    "before_a_sum": "s = Add(x, y) out = ReduceSum(s, minus) out2 = ReduceSum(s, zero)",
    "before_a_concat": "s = Add(x, y) out = Concat<axis=0>(s, s)",
}


@pytest.mark.parametrize("name", BROADCASTS)
def test_an_open_size_of_one_broadcasts(tmp_path, name):
    path = build(tmp_path, "float[a,2,c] x, float[b,2,d] y", NUMBERS, BROADCASTS[name])
    sizes = (3, 3, 5, 5), (3, 1, 5, 5), (1, 3, 5, 1), (3, 1, 1, 19), (1, 1, 1, 1)
    programs = check(path, *([(a, 2, c), (b, 2, d)] for a, b, c, d in sizes))
    for line in refusals(programs, path, (3, 2, 5), (2, 2, 5)):
        assert "input 'y' has size 2 on axis 0, expected 3; input 'x' has size 3 on axis 0" in line


def test_broadcasts_to_constants_formulas_and_nothing(tmp_path):
    nodes = "out = Add(x, table) both = Concat<axis=0>(y, y) out2 = Add(both, z) out3 = Add(y, w)"
    inputs = "float[a] x, float[b] y, float[c] z, float[d] w"
    path = build(tmp_path, inputs, "float[3] table = {1,2,3}", nodes)
    check(path, [(3,), (2,), (4,), (2,)], [(1,), (2,), (1,), (1,)], [(1,), (0,), (1,), (1,)])
    assert input_shapes(path) == [["3"], ["b"], ["2 * b"], ["b"]]


def test_one_operand_broadcasts_to_two_sizes(tmp_path):
    nodes = "out = Add(x, mask) out2 = Add(y, mask)"
    path = build(tmp_path, "float[a] x, float[b] y, float[c] mask", "", nodes)
    programs = check(path, [(3,), (5,), (1,)], [(1,), (4,), (4,)], [(19,), (19,), (19,)])
    assert all("must be 1" in line for line in refusals(programs, path, (3,), (5,), (3,)))


def test_a_size_that_is_needed_whole_is_not_broadcast(tmp_path):
    nodes = "s = Add(x, y) out = Concat<axis=1>(s, x)"
    path = build(tmp_path, "float[a,2] x, float[b,2] y", "", nodes)
    programs = check(path, [(3, 2), (1, 2)])
    assert all("expected 1" in line for line in refusals(programs, path, (1, 2), (3, 2)))


def test_sizes_that_must_be_equal_broadcast_only_together(tmp_path):
    nodes = "both = Concat<axis=1>(y, z) s = ReduceSum(both, one) out = Add(x, s)"
    path = build(tmp_path, "float[a,2] x, float[b,2] y, float[c,2] z", NUMBERS, nodes)
    programs = check(path, [(3, 2), (1, 2), (1, 2)], [(1, 2), (3, 2), (3, 2)])
    for y, z in (1, 3), (3, 1):
        for line in refusals(programs, path, (3, 2), (y, 2), (z, 2)):
            assert f"input 'z' has size {z} on axis 0, expected {y}" in line


def test_a_size_broadcasts_to_a_longer_formula_of_itself(tmp_path):
    path = build(tmp_path, "float[a] x, float[b] y", "", "c = Concat<axis=0>(x, y) out = Add(c, x)")
    check(path, [(1,), (4,)], [(3,), (0,)])


ATTENTION = """shape = Shape(x) rows = Slice(shape, zero, one) length = Slice(shape, one, two)
    positions = Slice(table, zero, length) placed = Add(x, positions) q = MatMul(placed, weights)
    k = Transpose<perm=[0,2,1]>(q) scores = MatMul(q, k) kept = Unsqueeze(mask, one)
    penalty = Mul(kept, f7) masked = Add(scores, penalty) p = Softmax(masked) mixed = MatMul(p, q)
    out = MatMul(mixed, weights)"""
TABLES = (
    f"""{NUMBERS}, float[2,2] weights = {{1,0,-1,1}}, float[6,2] table = {{{"0,1,1," * 3}1,0,1}}"""
)


@pytest.mark.parametrize("names", ["batch,seq", "masks,keys", "?,?"])
def test_attention_keeps_its_ops_and_takes_a_mask_of_one_row(tmp_path, names):
    path = build(tmp_path, f"float[batch,seq,2] x, float[{names}] mask", TABLES, ATTENTION)
    x, mask = draw(path, [(3, 5, 2), (1, 5)])
    assert_same_bits(compiled(path)(x, mask), interpreted(path)(x, mask.repeat(3, 0)))
    assert input_shapes(path) == [["batch", "seq", "2"], ["batch", "seq"]]
    quantc("compile", path, "--emit", "qc", "-o", tmp_path / "optimized.mlir")
    ops = re.findall(r"= qc\.(\w+)(.*) loc", (tmp_path / "optimized.mlir").read_text())
    assert "broadcast" not in dict(ops)
    assert [name for name, _ in ops].count("slice") == 1
    sizes = {size for _, types in ops for size in re.findall(r"qc\.dims<(.*?)>", types)}
    assert sizes == {"seq", "batch, seq", "batch, seq, seq"}


def test_each_target_broadcasts_at_the_inputs_and_between_ops(tmp_path, target):
    nodes = "s = Softmax(y) out = Mul(x, s) out2 = Add(x, y)"
    path = build(tmp_path, "float[a,2,c] x, float[b,2,d] y", "", nodes)
    program = compiled(path, target)
    for shapes in ([(3, 2, 19), (1, 2, 1)], [(3, 2, 1), (3, 2, 19)], [(1, 2, 19), (3, 2, 19)]):
        inputs = draw(path, shapes)
        assert_same_bits(program(*inputs), interpreted(path)(*inputs))


def test_a_saved_model_still_broadcasts(tmp_path):
    path = build(tmp_path, "float[batch,2] x, float[masks,2] y", "", "out = Add(x, y)")
    x, y = draw(path, [(3, 2), (1, 2)])
    for saved in (tmp_path / "saved.mlir", tmp_path / "saved.mlirbc"):
        quantc("compile", path, "--emit", "qc", "-o", saved)
        assert_same_bits(compiled(saved)(x, y), [x + y])
        assert_same_bits(interpreted(saved, "--dim", "masks=1")(x, y), [x + y])
        assert input_shapes(saved, "--dim", "batch=3") == [["3", "2"], ["3", "2"]]
        assert input_shapes(saved, "--input-shape", "f32:rows,2") == [["rows", "2"], ["rows", "2"]]
    saved = tmp_path / "saved.mlir"
    saved.write_text(saved.read_text().replace("#qc.dims<masks, 2>", "#qc.dims<masks>"))
    assert "qc.given_sizes must have" in quantc("inspect", saved, status=1).stderr


def test_an_imported_file_is_hoisted_when_it_is_loaded(tmp_path):
    path = build(tmp_path, "float[batch,2] x, float[masks,2] y", "", "out = Add(x, y)")
    x, y = draw(path, [(3, 2), (1, 2)])
    quantc("compile", path, "--emit", "imported", "-o", saved := tmp_path / "saved.mlirbc")
    assert "qc.join_sizes" in call(BIN / "quant-opt", saved).stdout
    assert_same_bits(compiled(saved)(x, y), [x + y])
    for flags in ([], ["--dim=masks=1"], ["--dim=batch=3"], ["--input-shape=f32:rows,2"]):
        assert input_shapes(saved, *flags) == input_shapes(path, *flags)
        assert_same_bits(interpreted(saved, *flags)(x, y), [x + y])


def test_the_import_is_exact_where_hoisting_requires_equal_sizes(tmp_path):
    nodes = "s = Softmax<axis=0>(y) out = Add(x, s)"
    path = build(tmp_path, "float[n,2] x, float[n,2] y", "", nodes)
    x, y = draw(path, [(3, 2), (1, 2)])
    imported = interpreted(path, "--imported")
    assert_same_bits(imported(x, y), [x + 1])
    assert "size n must be 1, or equal" in imported.refusal(*draw(path, [(3, 2), (2, 2)]))
    assert "input 'x' has size 3 on axis 0, expected 1" in interpreted(path).refusal(x, y)
