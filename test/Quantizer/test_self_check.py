"""What `quantize` says of its samples and of its own result."""

import re

import numpy as np
import pytest

import float_models as m
from harness import quantc


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def network(path, rng, units=1.0):
    """`units` are those of each feature, which the first weights undo."""
    weights = {"w1": m.matrix(rng) / np.reshape(units, (-1, 1)), "w2": m.matrix(rng, m.WIDTH, 8)}
    nodes = "first = MatMul(x, w1) active = Relu(first) out = MatMul(active, w2)"
    return m.save(path / "float.onnx", "float[n, 32] x", nodes, weights)


def batches(values, count):
    return [{"x": part} for part in np.split(np.float32(values), count)]


def quantize_and_measure(model, samples, clean):
    folder, output = (
        m.save_samples(model.with_name("samples"), samples),
        model.with_name("q.mlirbc"),
    )
    done = quantc("quantize", model, "--calibration", folder, "-o", output)
    return m.error(output, model, batches(clean, 1)), done.stderr


@pytest.mark.parametrize("rows", [24, 480])
def test_no_range_follows_one_outlier(tmp_path, rng, rows):
    model = network(tmp_path, rng)
    values, clean = rng.standard_normal((rows, m.WIDTH)), rng.standard_normal((200, m.WIDTH))
    usual, warnings = quantize_and_measure(model, batches(values, 24), clean)
    assert warnings == ""
    for outlier in (6, -9, 25, -9999, 1e30, np.inf):
        values[rows // 2, 3] = outlier
        error, warnings = quantize_and_measure(model, batches(values, 24), clean)
        assert error < 2 * usual
        assert ("12.npz': input 'x'" in warnings) == (abs(outlier) > 100)
        assert len(warnings.splitlines()) == (abs(outlier) > 100)


@pytest.mark.parametrize(
    ("files", "name"), [(1, "0.npz', row 13"), (3, "1.npz', row 5"), (24, "13.npz'")]
)
def test_an_outlier_is_named_however_the_rows_are_batched(tmp_path, rng, files, name):
    values, clean = rng.standard_normal((24, m.WIDTH)), rng.standard_normal((200, m.WIDTH))
    values[13, 0] = -9999
    error, warnings = quantize_and_measure(network(tmp_path, rng), batches(values, files), clean)
    assert error < 0.02
    assert f"{name}: input 'x' spreads" in warnings


def test_an_outlier_beside_far_larger_features(tmp_path, rng):
    units = np.where(np.arange(m.WIDTH) == 0, 1000, 1)
    model = network(tmp_path, rng, units)
    values, clean = (rng.standard_normal((rows, m.WIDTH)) * units for rows in (480, 200))
    usual, _ = quantize_and_measure(model, batches(values, 24), clean)
    values[0, 5] = -999
    error, warnings = quantize_and_measure(model, batches(values, 24), clean)
    assert error < 2 * usual
    assert "0.npz': the input of MatMul 'first' spreads" in warnings


def test_two_outliers_do_not_hide_each_other(tmp_path, rng):
    values, clean = rng.standard_normal((24, m.WIDTH)), rng.standard_normal((200, m.WIDTH))
    values[[4, 20], 0] = -9999
    _, warnings = quantize_and_measure(network(tmp_path, rng), batches(values, 24), clean)
    assert sorted(re.findall(r"(\d+)\.npz", warnings)) == ["20", "4"]


def test_constant_and_repeated_samples(tmp_path, rng):
    model, values = network(tmp_path, rng), rng.standard_normal((24, m.WIDTH))
    m.quantize(model, batches(values[:1], 1) * 24, warning="they hold 1 different input;")
    values[[7, 9]] = 0
    m.quantize(model, batches(values, 24), warning="7.npz': the sample is constant.* 1 more")


def test_the_printed_distance_is_that_of_the_held_out_samples(tmp_path, rng):
    model, samples = network(tmp_path, rng), batches(rng.standard_normal((512, m.WIDTH)), 16)
    quantized, printed = m.quantize(model, samples)
    (figure,) = re.findall(r"^output +out: (.*) from float, on 2 held-out samples$", printed, re.M)
    assert float(figure) == pytest.approx(m.error(quantized, model, samples[1::8]), abs=1e-4)


def test_ranges_that_miss_the_held_out_samples(tmp_path, rng):
    values = rng.standard_normal((16, 64, m.WIDTH))
    values[1::8] *= 6
    samples = batches(values.reshape(-1, m.WIDTH), 16)
    m.quantize(network(tmp_path, rng), samples, warning="'out' is far from float.*more samples")


def test_a_model_that_eight_bits_cannot_hold(tmp_path, rng):
    half = m.matrix(rng)
    nodes = """halves = MatMul(x, w)
        left, right = Split<axis=1, num_outputs=2>(halves)
        out = Sub(left, right)"""
    weights = {"w": np.hstack([half, half + m.matrix(rng) / 100])}
    model = m.save(tmp_path / "float.onnx", "float[n, 32] x", nodes, weights)
    samples = batches(rng.standard_normal((512, m.WIDTH)), 8)
    m.quantize(model, samples, warning="'out' is far from float.*--max-error")
    m.quantize(model, samples, "--dynamic", warning="leave out --dynamic")
