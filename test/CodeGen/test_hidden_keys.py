"""Attention skips the keys that a mask hides, and still gives the bits of the interpreter."""

import numpy as np
import pytest

from harness import TARGETS, assert_same_bits, compiled, interpreted, quantc
from qc_text import Function

HEADS, WIDTH, ROWS, KEYS = 2, 25, 50, 203
LOWEST = np.finfo(np.float32).min


def attention(path, form):
    f, square = Function(), (HEADS, "m", "n")
    q, k = f.input("f32", HEADS, "m", WIDTH), f.input("f32", HEADS, WIDTH, "n")
    v, mask = f.input("f32", HEADS, "n", WIDTH), f.input("f32", "m", "n")
    zero, hidden = f.constant(np.float32(0)), f.constant(np.float32(-np.inf))

    def compare(predicate, a, b):
        return f.op("compare", a, b, element="i1", attributes=f"predicate = {predicate} : i32")

    scores = f.op("mul", f.op("batch_matmul", q, k, shape=square), f.constant(np.float32(0.25)))
    if form == "capped":
        scores = f.op("mul", f.op("tanh", scores), f.constant(np.float32(30)))
    if form == "selected":
        is_seen = compare(0, mask, zero)
        scores = f.op("select", is_seen, scores, hidden, element="f32", shape=square)
    else:
        scores = f.op("add", scores, mask)
    weights = f.op("softmax", scores)
    if form in ("no hidden rows", "no NaN"):
        is_void = compare(1, weights, weights) if form == "no NaN" else compare(0, scores, hidden)
        weights = f.op("select", is_void, zero, weights, element="f32")
    model = f.save(path / "model.mlir", [f.op("batch_matmul", weights, v, shape=q.shape)])
    assert "plan.find_keys" in quantc("compile", model, "--emit", "kernels", "-o", "-").stdout
    return model


def make_inputs(hidden=LOWEST, window=40, rows=ROWS, keys=KEYS):
    """The first query stands at key 110, so each row block has hidden keys on both sides."""
    rng = np.random.default_rng(0)
    shapes = (HEADS, rows, WIDTH), (HEADS, WIDTH, keys), (HEADS, keys, WIDTH)
    age = np.arange(rows)[:, None] + 110 - np.arange(keys)
    mask = np.where((age >= 0) & (age < window), 0, hidden).astype(np.float32)
    return [*(rng.standard_normal(shape, np.float32) for shape in shapes), mask]


def changed(operand, place, value, **options):
    inputs = make_inputs(**options)
    inputs["qkvm".index(operand)][place] = value
    return inputs


def underflowing():
    """Each product with a seen value rounds to -0, and a hidden value then makes the sum +0."""
    inputs = changed("q", ..., 0)
    inputs[2][:, :, 0] = np.where(np.arange(KEYS) < 190, -1e-45, 1)
    return inputs


CASES = {
    "window": make_inputs(),
    "causal": make_inputs(-np.inf, window=KEYS),
    "finite": make_inputs(-1e4),
    "few keys": make_inputs(keys=9),
    "no keys": make_inputs(keys=0),
    "whole vectors": make_inputs(keys=192),
    "a seen key far away": changed("m", (3, -1), 0),
    "a hidden row": changed("m", 5, LOWEST),
    "a row of minus infinity": changed("m", 5, -np.inf),
    "NaN in the mask": changed("m", (30, 0), np.nan),
    "a large hidden key": changed("k", (1, 0, -1), 1e6, hidden=-1e4),
    "NaN in a hidden key": changed("k", (1, -1, -1), np.nan),
    "NaN in a query": changed("q", (0, 7, -1), np.nan),
    "overflow": changed("k", (..., 0), 3e38, hidden=-np.inf),
    "infinity in a hidden value": changed("v", (1, -1, -1), np.inf),
    "NaN in an early value": changed("v", (0, 0, 0), np.nan),
    "underflow": underflowing(),
}


@pytest.mark.parametrize("form", ["added", "selected", "capped", "no hidden rows", "no NaN"])
def test_skipping_changes_no_bit(tmp_path, form):
    model = attention(tmp_path, form)
    program, oracle = compiled(model), interpreted(model)
    for name, inputs in CASES.items():
        assert_same_bits(program(*inputs, flags=["--threads", 1]), oracle(*inputs), name)


@pytest.mark.parametrize("target", TARGETS)
def test_each_target_stays_within_its_buffers(tmp_path, target):
    model = attention(tmp_path, "added")
    program, oracle = compiled(model, target, checked=True), interpreted(model)
    for name in "window", "causal", "underflow":
        assert_same_bits(program(*CASES[name], flags=["--threads", 3]), oracle(*CASES[name]), name)


@pytest.mark.parametrize("target", ["native", "aarch64-dotprod"])
def test_int16_skips_too(tmp_path, target):
    stored = tmp_path / "stored.mlir"
    flags = "--precision", "int16", "--emit", "qc", "-o", stored
    quantc("compile", attention(tmp_path, "no NaN"), *flags)
    plan = quantc("compile", stored, "--target", target, "--emit", "kernels", "-o", "-").stdout
    assert "plan.find_keys" in plan and "plan.round_rows" in plan
    program, oracle = compiled(stored, target, checked=True), interpreted(stored)
    for name in CASES if target == "native" else ["window"]:
        assert_same_bits(program(*CASES[name], flags=["--threads", 2]), oracle(*CASES[name]), name)
