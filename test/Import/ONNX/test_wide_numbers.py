"""Numbers that a narrower type or a clamp would spoil."""

import numpy as np
import onnx
import pytest

from harness import TARGETS, compiled, interpreted
from onnx_text import build, check_on

NOW = 1_700_000_000_000


def test_float64_inside_a_model_keeps_its_digits(tmp_path):
    nodes = "wide = Cast<to=11>(seconds) since = Sub(wide, origin) out = Cast<to=1>(since)"
    model = build(tmp_path, "int64[n] seconds", "double origin = {1700000000.0}", nodes)
    check_on(model, [1_700_000_000 + np.array([1, 30, 100])], tolerance=0)


def test_float64_has_the_same_bits_on_each_target(tmp_path):
    nodes = """out1 = Exp(x) out2 = Log(x) out3 = Sin(x) out4 = Tanh(x) out5 = Softmax(x)
        out6 = Cast<to=13>(big) t = Transpose(x) out7 = MatMul(x, t) out8, out9 = TopK(t, k)
        out10 = Pow(x, x) big = Mul(x, huge) out11 = Cos(big) out12 = Cast<to=2>(big)"""
    model = build(tmp_path, "double[n,37] x", "int64[1] k = {3}, double huge = {1e11}", nodes)
    x = np.random.default_rng(0).uniform(0, 40, (19, 37))
    check_on(model, [x], tolerance=1e-5, targets=TARGETS)


def test_a_size_computed_in_float64_stays_a_formula(tmp_path):
    nodes = """n = Shape(x) real = Cast<to=11>(n) third = Div(real, three) up = Ceil(third)
        count = Cast<to=7>(up) out = ConstantOfShape(count)"""
    model = build(tmp_path, "float[n] x", "double three = {3}", nodes)
    check_on(model, *([np.zeros(n, "f4")] for n in (1, 6, 7)))
    assert "bind_size" not in model.with_suffix(".mlirbc").read_text("latin-1")


def test_bfloat16_is_rounded_at_each_cast(tmp_path):
    bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    model = build(tmp_path, "float[n] x", "", "narrow = Cast<to=16>(x) out = Cast<to=1>(narrow)")
    bits = np.random.default_rng(0).integers(0, 2**32, 4000, np.uint32)
    x = np.concatenate([bits, bits & 0xFFFF8000]).view(np.float32)
    x = np.concatenate([x, np.float32([np.inf, 3.4e38, 1e-40, -0.0])])
    with np.errstate(invalid="ignore"):
        expected = x.astype(bfloat16).astype(np.float32)
    for program in interpreted(model), compiled(model):
        np.testing.assert_array_equal(program(x)[0], expected)


@pytest.mark.parametrize("step", [1, -1, 1000, 2**61])
def test_a_range_may_start_anywhere(tmp_path, step):
    constants = f"int64 span = {{{3 * step}}}, int64 step = {{{step}}}"
    model = build(
        tmp_path, "int64 start", constants, "end = Add(start, span) out = Range(start, end, step)"
    )
    for program in interpreted(model), compiled(model):
        for start in NOW, -NOW, 2**63 - 1 - max(3 * step, 0), 4 - 2**63:
            assert program(np.int64(start))[0].tolist() == [start + step * n for n in range(3)]


def test_bounds_may_be_differences_and_hashes_of_large_integers(tmp_path):
    nodes = """since = Sub(now, first) out1 = Slice(x, since, end) out2 = Slice(x, zero, now)
        mixed = Mul(now, factor) bucket = Mod(mixed, seven) out3 = Slice(x, bucket, end)
        narrow = Cast<to=6>(now) low = Cast<to=7>(narrow) out4 = Slice(x, low, end)
        is_early = Less(now, limit) out5 = Where(is_early, now, first)"""
    constants = {"zero": 0, "end": 9, "seven": 7, "factor": 6364136223846793005, "limit": 2**41}
    constants = ", ".join(f"int64[1] {name} = {{{value}}}" for name, value in constants.items())
    model = build(tmp_path, "float[n] x, int64[1] now, int64[1] first", constants, nodes)
    x, pairs = np.arange(9, dtype="f4"), [(NOW + 3, NOW), (2**50 + 2, 2**50 + 5), (2**63 - 1, 5)]
    check_on(model, *([x, np.int64([now]), np.int64([first])] for now, first in pairs))


def test_a_sum_over_several_axes_saturates_only_at_its_end(tmp_path):
    model = build(tmp_path, "int32[2,n,2] x", "int64[2] axes = {0, 2}", "out = ReduceSum(x, axes)")
    top = 2**31 - 1
    check_on(model, [np.int32([[[top, top], [top, 1]], [[-top, -5 - 2**30], [0, 0]]])])


def test_the_mean_of_nothing_is_zero(tmp_path):
    model = build(tmp_path, "float[2,n] x", "int64[1] axes = {1}", "out = ReduceMean(x, axes)")
    check_on(model, [np.zeros((2, 0), "f4")], [np.ones((2, 3), "f4")])


@pytest.mark.parametrize(("name", "dtype"), [("float", "f4"), ("double", "f8")])
def test_a_power_that_the_type_holds_is_exact(tmp_path, name, dtype):
    most = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [(b, e, b**e) for b in range(-40, 41) for e in range(64) if abs(b**e) <= most]
    cases += [(b**4, e / 4, b**e) for b in range(1, 40) for e in range(9) if b**e <= most]
    cases += [(2, e, 2.0**e) for e in range(-149, 128)] + [(0.25, -2.5, 32)]
    bases, exponents, powers = np.array(cases, dtype).T.copy()
    model = build(tmp_path, f"{name}[n] x, {name}[n] y", "", "out = Pow(x, y)")
    for program in interpreted(model), compiled(model):
        np.testing.assert_array_equal(program(bases, exponents)[0], powers)


@pytest.mark.parametrize("exponent", [0.5, -0.5, 4, -2, -3, 17])
def test_constant_exponents_round_as_the_others_do(tmp_path, exponent):
    model = build(tmp_path, "float[n] x", f"float y = {{{exponent}}}", "out = Pow(x, y)")
    check_on(
        model, [np.float32([-np.inf, -0.0, 0, 1e-30, 0.25, 1, 4, 16, 100, np.inf])], tolerance=0
    )


@pytest.mark.parametrize("operator", ["Div", "Mod"])
@pytest.mark.parametrize("divisor", ["y", "length"])
def test_an_integer_divided_by_zero_fails_the_run(tmp_path, operator, divisor):
    nodes = f"length = Shape(z) out = {operator}(x, {divisor})"
    model = build(tmp_path, "int64[2] x, int64[2] y, float[n] z", "", nodes)
    x = np.int64([7, 8])
    check_on(model, [x, x, np.zeros(3, "f4")])
    for program in interpreted(model), compiled(model):
        assert "divided by zero" in program.refusal(x, np.int64([1, 0]), np.zeros(0, "f4"))
