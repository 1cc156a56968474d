"""Sequences whose length is known when the model is compiled."""

import numpy as np
import pytest

from harness import compiled, quantc
from onnx_text import build, check_on, normal

INPUTS = "float[n,5] x, int64 at"
CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 last = {-1},
    int64[2] lengths = {1, 4}, bool yes = {1}"""
PARTS = "parts = SplitToSequence<axis=1>(x, two)"
JOIN = "out = ConcatFromSequence<axis=1>(result)"


def growing(count, condition="Identity(go)"):
    return f"""none = SequenceEmpty() result, out1, out2 = Loop<body = step (int64 i, bool go, s, a)
        => (bool more, t, b, row) {{ more = {condition} b = Add(a, a) row = Neg(a)
        t = SequenceInsert(s, b) }}>({count}, yes, none, x) {JOIN}"""


def branching(other):
    return f"""{PARTS} c = Less(at, one) result = If(c) <
        then_branch = a () => (p) {{ p = Identity(parts) }},
        else_branch = b () => (q) {{ q = SequenceConstruct({other}) }}> {JOIN}"""


CASES = {
    "unbind": """parts = SplitToSequence<axis=-1, keepdims=0>(x) a = SequenceAt(parts, one)
        b = SequenceAt(parts, last) out1 = Mul(a, b) out2 = SequenceLength(parts)
        out3 = ConcatFromSequence<axis=-2, new_axis=1>(parts)""",
    "unbind by one": "s = SplitToSequence<axis=1, keepdims=0>(x, one) out = SequenceAt(s, two)",
    "lengths": "s = SplitToSequence<axis=1, keepdims=0>(x, lengths) out = SequenceAt(s, one)",
    "edits": f"""{PARTS} a = SequenceInsert(parts, x, last) b = SequenceErase(a, zero)
        c = SequenceInsert(b, x) d = SequenceInsert(c, x, zero) result = SequenceErase(d) {JOIN}""",
    "late positions": f"""{PARTS} out1 = SequenceAt(parts, at) a = SequenceErase(parts, at)
        result = SequenceInsert(a, x, at) {JOIN}""",
    "map": f"""{PARTS} result = SequenceMap<body =
        each (float[] a, float[] b, int64 k) => (float[] c)
        {{ f = Cast<to=1>(k) p = Mul(a, b) c = Add(p, f) }}>(parts, parts, at) {JOIN}""",
    "branch": branching("x, x, x"),
    "constant count": growing("two"),
    "constant condition": growing('""', "Less(i, two)"),
    "loop over it": f"""{PARTS} count = SequenceLength(parts)
        out = Loop<body = step (int64 i, bool go) => (bool more, sum) {{ more = Identity(go)
        part = SequenceAt(parts, i) sum = ReduceSum(part) }}>(count, yes)""",
    "same length": f"""{PARTS} result = Loop<body = step (int64 i, bool go, s) => (bool more, u)
        {{ more = Identity(go) a = SequenceAt(s, zero) t = SequenceErase(s, zero)
        u = SequenceInsert(t, a) }}>(at, yes, parts) {JOIN}""",
}


@pytest.mark.parametrize("name", CASES)
def test_sequence(tmp_path, name):
    path = build(tmp_path, INPUTS, CONSTANTS, CASES[name])
    check_on(path, *([normal(n, 5), np.array(at)] for n, at in [(1, 0), (3, 2), (2, -2), (2, 1)]))


def test_a_run_checks_a_late_position(tmp_path):
    program = compiled(build(tmp_path, INPUTS, CONSTANTS, f"{PARTS} out = SequenceAt(parts, at)"))
    for at in 3, -4:
        assert "outside a sequence of length 3" in program.refusal(normal(1, 5), np.array(at))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("s = SplitToSequence(x) out = SequenceAt(s, zero)", "n is split into parts of 1"),
        (branching("x"), "the branches give different ones"),
        (growing("at"), "the number of steps is not constant"),
        (growing("two", "Less(i, at)"), "a condition that is not constant"),
        (growing('""', "Less(last, i)"), "at most 4096 steps"),
        ("out = SequenceConstruct(x)", "output must be a tensor"),
        (f"{PARTS} out = Neg(parts)", "input 0 is a sequence"),
        ("out = SequenceAt(x, zero)", "expected a sequence"),
        ("s = SequenceEmpty() out = SequenceAt(s, at)", "outside a sequence of length 0"),
    ],
)
def test_refusal(tmp_path, nodes, words):
    path = build(tmp_path, INPUTS, CONSTANTS, nodes)
    assert words in quantc("compile", path, "-o", tmp_path / "model.so", status=1).stderr
