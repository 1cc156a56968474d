"""What a branch or a loop shows about a size holds only inside it, and formulas stay short."""

import numpy as np
import pytest

from harness import compiled, interpreted, quantc
from onnx_text import build, check_on, normal

NUMBERS = "int64[1] zero = {0}, int64[1] eight = {8}, float one = {1}"


def test_pad_if_short_and_trim_if_long(tmp_path):
    nodes = """n = Shape(x) short = Less(n, eight) long = Greater(n, eight)
        padded = If(short) <
            then_branch = a () => (float[?] p) { lack = Sub(eight, n) z = ConstantOfShape(lack)
                s = Shape(z) ones = Expand(one, s) p = Concat<axis=0>(x, ones) },
            else_branch = b () => (float[?] q) { q = Identity(x) }>
        out = If(long) <
            then_branch = c () => (float[?] r) { r = Slice(padded, zero, eight) },
            else_branch = d () => (float[?] t) { t = Identity(padded) }>
        out2 = Slice(x, zero, eight)"""
    check_on(build(tmp_path, "float[n] x", NUMBERS, nodes), *([normal(n)] for n in (3, 8, 11)))


def test_a_check_that_a_branch_made_is_made_again_after_it(tmp_path):
    """From 2^24 on, a float lacks the digits that a formula has."""
    nodes = """n = Shape<end=1>(x) real = Cast<to=1>(n) next = Add(real, one) m = Cast<to=7>(next)
        shape = Concat<axis=0>(m, zero)
        out1 = If(c) <then_branch = a () => (float[?,?] p) { p = ConstantOfShape(shape) },
                      else_branch = b () => (float[?,?] q) { q = Identity(x) }>
        out2 = ConstantOfShape(shape)"""
    model = build(tmp_path, "float[n,0] x, bool c", NUMBERS, nodes)
    for program in interpreted(model), compiled(model):
        assert program(np.zeros((5, 0), "f4"), np.array(False))[1].shape == (6, 0)
        assert "is exact" in program.refusal(np.zeros((2**24, 0), "f4"), np.array(False))


def test_sizes_of_one_name_may_differ_where_a_branch_tests_them(tmp_path):
    nodes = """m = Shape(x) n = Shape(y) same = Equal(m, n)
        out = If(same) <then_branch = a () => (float[?] p) { p = Add(x, y) },
                        else_branch = b () => (float[?] q) { q = Concat<axis=0>(x, y) }>"""
    model = build(tmp_path, "float[n] x, float[n] y", "", nodes)
    check_on(model, [normal(3), normal(3)], [normal(3), normal(5)])


def test_a_branch_that_is_not_taken_lets_a_size_broadcast(tmp_path):
    nodes = """sum = Add(x, y)
        out = If(c) <then_branch = a () => (float[?,?] p) { p = Concat<axis=1>(sum, x) },
                     else_branch = b () => (float[?,?] q) { q = Identity(sum) }>"""
    model = build(tmp_path, "float[m,2] x, float[n,2] y, bool c", "", nodes)
    check_on(
        model,
        [normal(3, 2), normal(3, 2), np.array(True)],
        [normal(1, 2), normal(3, 2), np.array(False)],
    )


END = 2**63 - 1


def test_a_branch_keeps_out_an_integer_that_is_too_large_for_a_size(tmp_path):
    nodes = """fits = LessOrEqual(k, eight)
        out1 = If(fits) <then_branch = a () => (float[?] p) { p, at = TopK(x, k) },
                         else_branch = b () => (float[?] q) { q = Identity(x) }>
        out2 = Slice(x, zero, k)"""
    model = build(tmp_path, "float[9] x, int64[1] k", NUMBERS, nodes)
    check_on(model, *([normal(9), np.int64([k])] for k in (3, END)))


@pytest.mark.parametrize(
    ("start", "end", "step", "is_late"),
    [
        (2, -2, 1, False),
        (2, END, 1, False),
        (0, -2, 1, False),
        (2, 150, 1, False),
        (-150, -2, 1, False),
        (-150, END, 1, False),
        (2, -2, 2, False),
        (-150, 160, 1, False),
        (-3, 1, -1, True),
    ],
)
def test_crops_of_crops_on_two_axes(tmp_path, start, end, step, is_late):
    count = 30 if abs(step) == 1 else 6
    bounds = {"start": start, "end": end, "step": step}
    constants = [f"int64[2] {name} = {{{value}, {value}}}" for name, value in bounds.items()]
    nodes = [f"x{n + 1} = Slice(x{n}, start, end, , step)" for n in range(count)]
    nodes.append(f"out = Neg(x{count})")
    model = build(tmp_path, "float[m,n] x0", ", ".join(constants), " ".join(nodes))
    check_on(model, [normal(131, 200)], [normal(3 if step > 0 else 122, 125)])
    quantc("compile", model, "--emit", "qc", "-o", text := tmp_path / "model.mlir")
    assert ("qc.bind_size" in text.read_text()) == is_late
