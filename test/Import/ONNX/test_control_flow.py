"""If, Loop and Scan, decided as the model runs."""

import re

import numpy as np
import onnx
import pytest

import quantc as package
from harness import TARGETS, compiled, interpreted, quantc
from onnx_text import build, check, check_on, normal

YES, NO = np.array(True), np.array(False)


def branches(then, otherwise, condition="c", results="out"):
    """Each branch defines `a`."""
    return f"""{results} = If<then_branch = yes () => (a) {{ {then} }},
        else_branch = no () => (a) {{ {otherwise} }}>({condition})"""


def test_branches_of_different_shapes_meet(tmp_path):
    nodes = branches("a = Concat<axis=0>(x, y)", "a = Neg(y)", results="z")
    nodes += " out1 = Softmax<axis=0>(z) out2 = ReduceSum<keepdims=0>(z)"
    path = build(tmp_path, "bool c, float[n,3] x, float[m,3] y", "", nodes)
    check_on(path, *([c, normal(40, 3), normal(2, 3)] for c in (YES, NO)), targets=TARGETS)


def test_a_late_output_has_one_kind_of_nan(tmp_path):
    nodes = branches("a = Div(x, x)", "a = Concat<axis=0>(x, x)")
    (out,) = compiled(build(tmp_path, "bool c, float[n] x", "", nodes))(YES, np.float32([0, 2]))
    assert out.view(np.uint32).tolist() == [0x7FC00000, 0x3F800000]


def test_nested_branches_read_outer_values(tmp_path):
    inner = branches("a = Add(t, u)", "a = Identity(x)", "d", "b").replace("(a)", "(e)")
    inner = inner.replace("a = ", "e = ")
    nodes = "t = Transpose(w) " + branches(f"u = Exp(x) {inner} a = Abs(b)", "a = MatMul(x, t)")
    path = build(tmp_path, "bool c, bool[1] d, float[4,4] x, float[4,4] w", "", nodes)
    flags = [(c, d.reshape(1)) for c in (YES, NO) for d in (YES, NO)]
    check_on(path, *([*each, normal(4, 4), normal(4, 4) * 2] for each in flags))


def test_only_the_branch_that_is_taken_can_fail(tmp_path):
    nodes = branches("g = Gather(x, i) a = Add(g, y)", "a = Neg(y)")
    path = build(tmp_path, "bool c, float[5] x, int64[n] i, float[m] y", "", nodes)
    x, y = normal(5), normal(3)
    for program in interpreted(path), compiled(path):
        np.testing.assert_array_equal(program(NO, x, np.int64([9, 9]), y)[0], -y)
        assert "must equal" in program.refusal(YES, x, np.int64([0, 0]), y)
        assert "outside the table" in program.refusal(YES, x, np.int64([0, 9, 0]), y)


def test_a_squeeze_that_depends_on_a_size(tmp_path):
    nodes = "s = Shape<start=1>(x) c = Equal(s, one) "
    nodes += branches("a = Squeeze(x, one)", "a = Identity(x)")
    path = build(tmp_path, "float[n,m] x", "int64[1] one = {1}", nodes)
    check_on(path, [normal(3, 1)])
    assert "more axes" in compiled(path).refusal(normal(3, 2))


def test_a_product_of_late_sizes_may_have_to_equal_another_size(tmp_path):
    nodes = branches("a = Identity(x)", "a = Concat<axis=0>(y, y)", results="z")
    nodes += " flat = Reshape(z, all) out = MatMul(flat, w)"
    inputs = "bool c, float[2,3] x, float[m,2] y, float[6] w"
    path = build(tmp_path, inputs, "int64[1] all = {-1}", nodes)
    check_on(path, [YES, normal(2, 3), normal(1, 2), normal(6)])
    assert "must equal" in compiled(path).refusal(NO, normal(2, 3), normal(1, 2), normal(6))


def test_branches_of_different_ranks_are_refused(tmp_path):
    nodes = branches("a = ReduceSum<keepdims=0>(x)", "a = Identity(x)")
    path = build(tmp_path, "bool c, float[2] x", "", nodes)
    assert "the rank must be the same" in quantc("inspect", path, status=1).stderr


def test_a_number_may_have_an_axis_in_only_one_branch(tmp_path):
    nodes = branches("a = ReduceSum<keepdims=0>(x)", "a = ReduceMax(x)")
    path, x = build(tmp_path, "bool c, float[2] x", "", nodes), np.float32([3, 4])
    for program in interpreted(path), compiled(path):
        assert [program(choice, x)[0].tolist() for choice in (YES, NO)] == [[7], [4]]


BODY = """body = step (int64 i, bool go, float[n,3] x, int64 count) =>
    (bool more, float[n,3] next, int64 counted, float[n,3] seen) <int64 two = {2}> {
        real = Cast<to=1>(i) scaled = Mul(x, outer) next = Add(scaled, real) seen = Neg(next)
        counted = Add(count, two) more = CONDITION }"""


def loop(folder, trips, condition):
    constants = """int64 zero = {0}, int64 five = {5}, int64 huge = {9223372036854775807},
        bool yes = {1}, float outer = {0.5}"""
    body = BODY.replace("CONDITION", condition)
    nodes = f"x, out1, out2 = Loop<{body}>({trips}, yes, start, zero) out3 = Abs(x)"
    return build(folder, "float[n,3] start, int64 given", constants, nodes)


@pytest.mark.parametrize(
    ("trips", "condition"),
    [
        ("five", "Identity(go)"),
        ("given", "Identity(go)"),
        ("five", "Less(i, given)"),
        ("huge", "Less(counted, given)"),
        ('""', "Less(i, given)"),
    ],
)
def test_loop(tmp_path, trips, condition):
    path = loop(tmp_path, trips, condition)
    check_on(path, *([normal(2, 3), np.array(given)] for given in (1, 3, 70)))


@pytest.mark.parametrize("given", [0, -4])
def test_a_loop_of_no_steps_gives_its_first_states(tmp_path, given):
    path, start = loop(tmp_path, "given", "Identity(go)"), normal(2, 3)
    for program in interpreted(path), compiled(path, checked=True):
        count, seen, last = program(start, np.array(given))
        assert (count, seen.shape) == (0, (0, 2, 3))
        np.testing.assert_array_equal(last, abs(start))


def test_too_many_steps_for_memory(tmp_path):
    path = loop(tmp_path, "given", "Identity(go)")
    program = compiled(path)
    for steps, problem in (2**50, "cannot allocate"), (2**62, "does not fit 64 bits"):
        refusal = program.refusal(normal(200, 3), np.array(steps))
        assert "Loop" in refusal and problem in refusal


def test_states_that_grow_and_change_places(tmp_path):
    nodes = """out1, out2 = Loop<body = step (int64 i, bool go, a, b) => (bool more, c, d)
        { more = Identity(go) c = Identity(b) e = Neg(a) d = Concat<axis=0>(e, b) }>(n, "", x, y)"""
    path = build(tmp_path, "int64 n, float[2,3] x, float[m,3] y", "", nodes)
    check_on(path, *([np.array(n), normal(2, 3), normal(1, 3)] for n in (1, 2, 9)))


def test_states_that_gain_axes(tmp_path):
    """One is a counter, and the other a placeholder that no step reads."""
    nodes = """out1, out2 = Loop<body = step (int64 i, bool go, a, unread) => (bool more, b, c)
        { more = Identity(go) b = Add(a, one) c = Mul(x, b) }>(n, "", zero, zero)"""
    path = build(tmp_path, "int64 n, float[m,3] x", "float zero = {0}, float[1] one = {1}", nodes)
    check_on(path, *([np.array(n), normal(2, 3)] for n in (1, 4)))


def test_weights_that_pass_from_step_to_step_stay_constant(tmp_path):
    nodes = """out1, out2 = Loop<body = step (int64 i, bool go, v, a) => (bool more, same, b)
        { more = Identity(go) same = Identity(v) b = MatMul(a, v) }>(n, "", w, x)"""
    path = build(tmp_path, "int64 n, float[m,2] x", "float[2,2] w = {0.5, 1, -1, 0.25}", nodes)
    check_on(path, *([np.array(n), normal(3, 2)] for n in (0, 1, 4)))
    plan = quantc("compile", path, "--emit=kernels", "-o", "-").stdout
    assert '"product: ' in plan and '"pack: ' not in plan


@pytest.mark.parametrize(("declared", "good", "bad"), [("float", 1, 3), ("float[n]", 3, 1)])
def test_a_squeeze_without_axes_follows_the_declared_rank(tmp_path, declared, good, bad):
    graph = f"g (float[n,1] x) => ({declared} y) {{ s = Squeeze(x) y = Tanh(s) }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    onnx.save(model, path := tmp_path / "model.onnx")
    check_on(path, [normal(good, 1)])
    assert re.search("expected 1|squeezed", compiled(path).refusal(normal(bad, 1)))


@pytest.mark.parametrize(
    ("matrix", "is_packed_once"),
    [
        ("Identity(w)", True),
        ("Transpose(w)", True),
        ("Gather(stack, i)", False),
        ("Identity(state)", False),
    ],
)
def test_a_matrix_that_no_step_changes_is_packed_once(tmp_path, matrix, is_packed_once):
    nodes = f"""out1, out2 = Loop(steps, , x, w) <body = step (int64 i, bool c, float[2,n] h,
        float[n,n] state) => (bool d, float[2,n] y, float[n,n] next) {{
        d = Identity(c) m = {matrix} p = MatMul(h, m) y = Tanh(p) next = Neg(state) }}>"""
    inputs = "float[2,n] x, float[n,n] w, float[3,n,n] stack, int64 steps"
    path = build(tmp_path, inputs, "", nodes)
    arrays = normal(2, 19), normal(19, 19) / 4, normal(3, 19, 19) / 4
    check_on(path, *([*arrays, np.array(steps)] for steps in (0, 1, 3)))
    plan = quantc("compile", path, "--emit=kernels", "-o", "-").stdout.partition("plan.variant")[2]
    assert (plan.index("plan.dispatch @pack") < plan.index("plan.while")) == is_packed_once


def test_an_inner_loop_takes_as_many_steps_as_the_outer_has(tmp_path):
    inner = """c = Loop<body = inner (int64 j, bool on, b) => (bool still, d)
        { still = Identity(on) row = Gather(x, j) d = Add(b, row) }>(i, "", a)"""
    nodes = f"""out1, out2 = Loop<body = outer (int64 i, bool go, a) => (bool more, c, e)
        {{ more = Identity(go) {inner} e = Tanh(c) }}>(n, "", first)"""
    path = build(tmp_path, "int64 n, float[6,17] x, float[17] first", "", nodes)
    check_on(path, [np.array(7), normal(6, 17), normal(17)])


def test_rows_of_a_scan_output_must_agree(tmp_path):
    nodes = """out = Loop<body = step (int64 i, bool go) => (bool more, r)
        { more = Identity(go) r = Range(zero, i, one) }>(n, "")"""
    path = build(tmp_path, "int64 n", "int64 zero = {0}, int64 one = {1}", nodes)
    refusals = [program.refusal(np.array(3)) for program in (interpreted(path), compiled(path))]
    assert all("a row of another shape" in each for each in refusals)


def test_an_endless_loop_can_be_interrupted(tmp_path):
    nodes = """out = Loop<body = step (int64 i, bool go, a) => (bool more, b)
        { more = Less(a, x) b = Min(a, x) }>("", yes, low)"""
    path = build(tmp_path, "float x", "bool yes = {1}, float low = {0}", nodes)
    model = package.load(compiled(path).command[-1])

    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.run([np.float32(1)], on_pause=interrupt)
    assert model(np.float32(-1)) == -1


def test_each_step_draws_anew(tmp_path):
    nodes = """out = Loop<body = step (int64 i, bool go) => (bool more, float[1] drawn)
        { more = Identity(go) drawn = RandomUniform<shape=[1], seed=1.0>() }>(five, "")"""
    (drawn,) = interpreted(build(tmp_path, "float[1] x", "int64 five = {5}", nodes))(normal(1))
    assert len(set(drawn.flat)) == 5


def test_scan(tmp_path):
    nodes = """out1, out2, out3 = Scan<num_scan_inputs=2, scan_input_axes=[1, 0],
        scan_input_directions=[0, 1], scan_output_axes=[-1, 0], scan_output_directions=[1, 0],
        body = step (float[n] state, float[n] a, float[n] b) =>
            (float[n] next, float[n] p, float[n] q)
            { p = Mul(state, a) next = Add(p, b) q = Neg(next) }>(first, x, y)"""
    check(build(tmp_path, "float[n] first, float[n,t] x, float[t,n] y", "", nodes), [1, 3])
