"""Quantizing and comparing models with branches, loops and sizes that depend on values."""

import json

import numpy as np
import pytest

import float_models as m
from harness import quantc

FLAGS = [[], ["--dynamic"], ["--weights", "int4"]]


@pytest.fixture
def rng():
    return np.random.default_rng(4)


def compare(quantized, model):
    flags = "--reference", model, "--data", model.with_name("samples"), "--json"
    return json.loads(quantc("compare", quantized, *flags).stdout)


def branches(path, rng):
    nodes = """out = If(chosen) <
        then_branch = yes () => (float[n, 32] a) {
            [up] up = MatMul(x, w1) active = Sin(up) [down] a = MatMul(active, w2) },
        else_branch = no () => (float[n, 32] b) { [other] b = MatMul(x, w3) }>"""
    weights = {name: m.matrix(rng) for name in ("w1", "w2", "w3")}
    return m.save(path / "float.onnx", "float[n, 32] x, bool chosen", nodes, weights)


def draw(rng, choices):
    return [
        {"x": np.float32(rng.uniform(-1, 1, (128, m.WIDTH))), "chosen": np.array(bool(chosen))}
        for chosen in choices
    ]


@pytest.mark.parametrize("flags", FLAGS)
def test_both_branches_are_quantized_and_compared(tmp_path, rng, flags):
    model, limit = branches(tmp_path, rng), 0.16 if "int4" in flags else 0.025
    quantized, printed = m.quantize(model, draw(rng, [0, 1] * 5), *flags)
    assert ("scale their input" in printed) == ("--dynamic" in flags)
    assert m.inspect(quantized)["int8_share"] == 1
    assert m.error(quantized, model, draw(rng, [0, 1])) < limit
    errors = {layer["name"]: layer["own_error"] for layer in compare(quantized, model)["layers"]}
    assert all(1e-3 < errors[f"MatMul '{name}'"] < limit for name in ("up", "down", "other"))


def test_a_branch_that_no_sample_takes_is_scaled_as_it_runs(tmp_path, rng):
    model = branches(tmp_path, rng)
    quantized, printed = m.quantize(model, draw(rng, [0] * 8))
    assert "1 of them scale their input" in printed
    assert m.error(quantized, model, draw(rng, [1])) < 0.025
    assert "MatMul 'down'" not in [layer["name"] for layer in compare(quantized, model)["layers"]]


@pytest.mark.parametrize("flags", FLAGS)
def test_a_recurrent_layer_of_open_length(tmp_path, rng, flags):
    weights = {name: m.matrix(rng, m.WIDTH, 4 * m.WIDTH).T[None] for name in ("w", "r")}
    nodes = "out = LSTM<hidden_size=32>(x, w, r)"
    model = m.save(tmp_path / "float.onnx", "float[t, n, 32] x", nodes, weights)
    samples = [{"x": np.float32(rng.standard_normal((20 + t, 4, m.WIDTH)))} for t in range(10)]
    quantized, _ = m.quantize(model, samples[:8], *flags)
    limit = 0.16 if "int4" in flags else 0.025
    assert m.inspect(quantized)["int8_share"] == 1
    assert m.error(quantized, model, samples[8:]) < limit
    report = compare(quantized, model)
    assert report["unmatched"] == []
    assert sum(1e-3 < layer["own_error"] < limit for layer in report["layers"]) >= 2


def test_outputs_whose_sizes_differ_from_floats(tmp_path, rng):
    nodes = """scores = MatMul(x, w)
        zero = Constant<value_float=0.0>()
        kept = Greater(scores, zero)
        where = NonZero(kept)
        places = Transpose(where)
        out = GatherND(scores, places)
        out_scores = Identity(scores)"""
    model = m.save(tmp_path / "float.onnx", "float[n, 32] x", nodes, {"w": m.matrix(rng)})
    samples = [{"x": sample["x"]} for sample in draw(rng, [0] * 8)]
    quantized, _ = m.quantize(model, samples)
    assert compare(quantized, model)["diverged_samples"] > 0
