"""`quantize` writes a good model or none, whatever the samples."""

import re

import numpy as np
import pytest

import float_models as m
from harness import quantc

INT4 = ["--weights", "int4"]
MODES = [[], ["--dynamic"], INT4]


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


def refuse(model, samples, *flags):
    return m.refusal(model, m.save_samples(model.with_name("samples"), samples), *flags)


@pytest.mark.parametrize("flags", [[], INT4])
def test_samples_that_can_calibrate_nothing(tmp_path, rng, flags):
    model, row = network(tmp_path, rng), rng.standard_normal((1, m.WIDTH))
    for value in 0, 3, np.inf:
        samples = batches(np.full((64, m.WIDTH), value), 8)
        assert "every sample is constant" in refuse(model, samples, *flags)
    for samples in batches(row, 1), batches(row, 1) * 24, batches(row.repeat(64, 0), 8):
        assert "only one different input" in refuse(model, samples, *flags)


def test_samples_without_a_finite_result(tmp_path, rng):
    nodes = "logarithm = Log(x) out = MatMul(logarithm, w)"
    model = m.save(tmp_path / "float.onnx", "float[n, 32] x", nodes, {"w": m.matrix(rng)})
    assert "no finite value" in refuse(model, batches(rng.standard_normal((64, m.WIDTH)), 8))


def test_constant_samples_are_left_out(tmp_path, rng):
    model, values = network(tmp_path, rng), rng.standard_normal((24, m.WIDTH))
    values[[7, 9]] = 0
    m.quantize(model, batches(values, 24), warning="7.npz': the sample is constant.* 1 more")
    assert "not compared" in m.quantize(model, batches(values * 0, 24), "--dynamic")[1]


@pytest.mark.parametrize("kind", ["few", "nearly equal", "one is zero"])
def test_samples_that_show_no_range_fix_none(tmp_path, rng, kind):
    nodes = "first = MatMul(x, w) second = MatMul(y, w) out = Add(first, second)"
    inputs = "float[n, 32] x, float[n, 32] y"
    model = m.save(tmp_path / "float.onnx", inputs, nodes, {"w": m.matrix(rng)})
    x, y, *later = np.float32(rng.standard_normal((4, 1024, m.WIDTH)))
    if kind == "few":
        x, y = np.tile(x[:4], (256, 1)), np.tile(y[:4], (256, 1))
    elif kind == "nearly equal":
        x, y = x[0] + x / 1e4, y[0] + y / 1e4
    else:
        y *= 0
    samples = [{"x": x[at::16], "y": y[at::16]} for at in range(16)]
    quantized, _ = m.quantize(model, samples, warning="too few" if kind == "few" else None)
    assert m.error(quantized, model, [{"x": later[0], "y": 3 * later[1]}]) < 0.03


@pytest.mark.parametrize(
    ("loud", "factor"), [([1, 9], 6), ([4], 6), ([4], 1e3), ([0, 2, 5], 1e3), ([3, 6], 1e-3)]
)
def test_loud_and_quiet_samples_both_come_out_right(tmp_path, rng, loud, factor):
    model, values = network(tmp_path, rng), rng.standard_normal((16, 64, m.WIDTH))
    values[loud] *= factor
    samples = batches(values.reshape(-1, m.WIDTH), 16)
    assert quantize_and_measure(model, samples, values[3])[0] < 0.03
    assert m.error(model.with_name("q.mlirbc"), model, [samples[loud[0]]]) < 0.03
    assert m.inspect(model.with_name("q.mlirbc"))["int8_share"] == 1


@pytest.mark.parametrize("flags", [[], INT4])
def test_an_outlier_in_every_sample_does_not_crowd_out_the_other_rows(tmp_path, rng, flags):
    model, values = network(tmp_path, rng), rng.standard_normal((1024, m.WIDTH))
    values[::64, 0] = 1e6
    quantized, _ = m.quantize(model, batches(values, 16), *flags)
    assert m.error(quantized, model, batches(values[1:64], 1)) < (0.16 if flags else 0.02)


def test_the_printed_distance_is_that_of_the_held_out_samples(tmp_path, rng):
    model, samples = network(tmp_path, rng), batches(rng.standard_normal((512, m.WIDTH)), 16)
    quantized, printed = m.quantize(model, samples)
    (figure,) = re.findall(r"^output +out: (.*) from float, on 2 held-out samples$", printed, re.M)
    assert float(figure) == pytest.approx(m.error(quantized, model, samples[1::8]), abs=1e-4)


def cancelling(path, rng, before="first = Identity(x)", after="out = Identity(difference)"):
    """The layer `halves` makes two nearly equal ones, whose difference is the result."""
    half = m.matrix(rng)
    nodes = f"""{before}
        halves = MatMul(first, w)
        left, right = Split<axis=1, num_outputs=2>(halves)
        difference = Sub(left, right)
        {after}"""
    weights = {"w": np.hstack([half, half + m.matrix(rng) / 1000]), "other": m.matrix(rng)}
    return m.save(path / "float.onnx", "float[n, 32] x", nodes, weights | {"offset": 0.05})


@pytest.mark.parametrize("flags", MODES)
@pytest.mark.parametrize(
    "after",
    [
        "out = Identity(difference)",
        "out = ArgMax<axis=1>(difference)",
        "out = Cast<to=10>(difference)",
    ],
)
def test_a_ruined_model_is_not_written(tmp_path, rng, flags, after):
    samples = batches(rng.standard_normal((512, m.WIDTH)), 8)
    assert "'out' is far from float" in refuse(
        cancelling(tmp_path, rng, after=after), samples, *flags
    )


def test_an_offset_hides_no_ruin(tmp_path, rng):
    model = cancelling(tmp_path, rng, after="out = Add(difference, offset)")
    assert "far from float" in refuse(model, batches(rng.standard_normal((512, m.WIDTH)), 8))


@pytest.mark.parametrize("flags", MODES)
def test_the_layer_that_ruins_a_model_stays_wider(tmp_path, rng, flags):
    model = cancelling(tmp_path, rng, before="first = MatMul(x, other)")
    samples = batches(rng.standard_normal((640, m.WIDTH)), 10)
    quantized, printed = m.quantize(model, samples[:8], *flags)
    # In int16 the layer would cause most of the error that is left, except beside 4-bit weights.
    precision = "int16" if flags == INT4 else "float"
    assert f"{precision}    MatMul 'halves': the outputs would be far from float" in printed
    assert m.error(quantized, model, samples[8:]) < (0.12 if flags == INT4 else 0.02)


@pytest.mark.parametrize("flags", MODES)
def test_an_output_in_float16_is_measured_by_its_values(tmp_path, rng, flags):
    nodes = "wide = MatMul(x, w) out = Cast<to=10>(wide)"
    model = m.save(tmp_path / "float.onnx", "float[n, 32] x", nodes, {"w": m.matrix(rng)})
    samples = batches(rng.standard_normal((512, m.WIDTH)), 8)
    quantized, printed = m.quantize(model, samples, *flags)
    (figure,) = re.findall(r"out: (.*) from float", printed)
    assert float(figure) == pytest.approx(m.error(quantized, model, samples[1:2]), abs=1e-3)


def test_random_operators_are_no_error(tmp_path, rng):
    nodes = "noise = RandomNormalLike(x) noisy = Add(x, noise) out = MatMul(noisy, w)"
    model = m.save(tmp_path / "float.onnx", "float[n, 32] x", nodes, {"w": m.matrix(rng)})
    printed = m.quantize(model, batches(rng.standard_normal((512, m.WIDTH)), 8))[1]
    assert "1 of 1 layers" in printed
    assert float(*re.findall(r"out: (.*) from float", printed)) < 0.02


@pytest.mark.parametrize("flags", MODES[1:])
@pytest.mark.parametrize("unit", [1e-3, 3e3])
def test_features_in_other_units_need_no_samples(tmp_path, rng, flags, unit):
    units = np.where(np.arange(m.WIDTH) == 0, unit, 1)
    model, later = network(tmp_path, rng, units), rng.standard_normal((200, m.WIDTH)) * units
    quantized, printed = m.quantize(model, [], *flags)
    assert "2 of 2 layers" in printed
    assert m.error(quantized, model, batches(later, 1)) < (0.16 if flags == INT4 else 0.02)
