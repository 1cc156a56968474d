"""What each of the quantizer's methods and flags is for."""

import json
import re

import numpy as np
import pytest

import float_models as m
from harness import BIN, TARGETS, assert_same_bits, call, compiled, distance, interpreted, quantc


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def rows(draw, count=8):
    return [{"x": draw().astype(np.float32)} for _ in range(count)]


def float_layers(printed, precision="float"):
    lines = re.findall(rf"^{precision} +(.*'): (.*)", printed, re.MULTILINE)
    return {name: reason for names, reason in lines for name in re.findall("'(.*?)'", names)}


def optimized_text(model):
    return quantc("compile", model, "--emit", "qc", "-o", "-").stdout


@pytest.mark.parametrize("flags", [[], ["--dynamic"]])
def test_an_encoder_is_near_float_with_the_same_bits_everywhere(tmp_path, flags):
    model = m.encoder(tmp_path / "float.onnx")
    quantized, printed = m.quantize(model, [] if flags else m.sentences(0), *flags)
    assert [*float_layers(printed, "int16")] == ["scores0", "mixed0", "scores1", "mixed1"] * len(
        flags
    )
    summary = m.inspect(quantized)
    assert (summary["int16_share"] > 0, summary["float_products"]) == (bool(flags), [])
    assert quantized.stat().st_size < 0.45 * model.stat().st_size

    # Longer than any sample.
    (held_out,) = m.sentences(1, [33])
    assert 1e-4 < m.error(quantized, model, [held_out]) < 0.02
    results = [compiled(quantized, target)(*held_out.values()) for target in TARGETS]
    for result in results:
        assert_same_bits(result, results[0])
    assert distance(interpreted(quantized)(*held_out.values())[0], results[0][0]) < 0.01


def test_quantizing_twice_gives_the_same_bytes(tmp_path):
    model = m.encoder(tmp_path / "float.onnx")
    first, second = (m.quantize(model, m.sentences(0))[0].read_bytes() for _ in range(2))
    assert first == second


def test_another_processor_gives_the_same_bytes(tmp_path, rng):
    model, mixing = m.dense(tmp_path / "float.onnx", m.matrix(rng, 96, 70)), m.matrix(rng, 96, 96)
    samples = rows(lambda: rng.standard_normal((64, 96)) @ mixing * np.geomspace(1, 9, 96))
    expected = m.quantize(model, samples)[0].read_bytes()
    command = [
        "quantize",
        model,
        "--calibration",
        tmp_path / "samples",
        "-o",
        tmp_path / "b.mlirbc",
    ]
    # This processor has neither AVX-512 nor VNNI, so the compiler's own loops differ too.
    call("qemu-x86_64", "-cpu", "Haswell", BIN / "quantc", *command)
    assert (tmp_path / "b.mlirbc").read_bytes() == expected


@pytest.mark.parametrize("flags", [[], ["--dynamic"]])
def test_convolutions_with_groups_padding_outliers_and_a_residual(tmp_path, rng, flags):
    nodes = """first = Conv<pads=[1, 1, 1, 1]>(x, w1, b)
        active = Relu(first)
        grouped = Conv<pads=[1, 1, 1, 1], group=2>(active, w2)
        out = Add(grouped, active)"""
    gains = np.where(np.arange(8) == 5, 1 if flags else 30, 1)[:, None, None, None]
    weights = {
        "w1": rng.standard_normal((8, 3, 3, 3)) * gains / 5,
        "w2": rng.standard_normal((8, 4, 3, 3)) / 6,
        "b": rng.standard_normal(8),
    }
    model = m.save(tmp_path / "float.onnx", "float[n, 3, h, 9] x", nodes, weights)
    samples = rows(lambda: rng.standard_normal((2, 3, 7, 9)) + 1, 10)
    quantized, _ = m.quantize(model, [] if flags else samples[:8], *flags)
    assert m.inspect(quantized)["int8_share"] == 1
    assert m.error(quantized, model, samples[8:]) < (0.02 if flags else 0.04)


def test_a_batch_that_is_padded_before_a_convolution(tmp_path, rng):
    nodes = """pads = Constant<value_ints=[1, 0, 1, 1, 0, 0, 1, 1]>()
        padded = Pad(x, pads) out = Conv(padded, w)"""
    weights = {"w": rng.standard_normal((4, 8, 3, 3))}
    model = m.save(tmp_path / "float.onnx", "float[2, 8, 5, 5] x", nodes, weights)
    quantized, _ = m.quantize(model, [], "--dynamic")
    assert m.error(quantized, model, rows(lambda: rng.standard_normal((2, 8, 5, 5)))) < 0.02


def test_a_sum_beside_a_convolution_that_is_no_residual_stays_exact(tmp_path, rng):
    nodes = "other = Add(x, b) features = Conv(x, w) out = Concat<axis=1>(other, features)"
    weights = {"w": rng.standard_normal((4, 16, 1)), "b": np.ones(1)}
    model = m.save(tmp_path / "float.onnx", "float[n, 16, 9] x", nodes, weights)
    samples = rows(lambda: rng.standard_normal((2, 16, 9)))
    (got,) = compiled(m.quantize(model, samples)[0])(samples[0]["x"])
    np.testing.assert_array_equal(got[:, :16], samples[0]["x"] + 1)


def test_outlier_channels_move_into_the_weights_by_way_of_the_norm(tmp_path, rng):
    gain, shift, weights = np.ones(m.WIDTH), np.zeros(m.WIDTH), m.matrix(rng)
    gain[3], shift[7] = 100, 80
    weights[[3, 7]] /= 100
    nodes = "n = LayerNormalization(x, gain, shift) out = MatMul(n, w)"
    constants = {"gain": gain, "shift": shift, "w": weights}
    model = m.save(tmp_path / "float.onnx", "float[n, 32] x", nodes, constants)
    samples = rows(lambda: rng.standard_normal((64, m.WIDTH)), 10)
    quantized, _ = m.quantize(model, samples[:8])
    assert m.error(quantized, model, samples[8:]) < 0.02
    ops = re.findall(r"= qc\.(?!constant)(\w+)", optimized_text(quantized))
    assert ops[:4] == ["layer_norm", "mul_add", "quantize", "dense"]
    # Without samples, the small weights betray those channels.
    assert m.error(m.quantize(model, [], "--dynamic")[0], model, samples[8:]) < 0.02


def test_outlier_tokens_get_scales_of_their_own(tmp_path, rng):
    model = m.dense(tmp_path / "float.onnx")
    sizes = np.where(np.arange(200) == 0, 100, 1)[:, None]
    quantized, printed = m.quantize(model, rows(lambda: rng.standard_normal((200, 32)) * sizes))
    assert "1 of them scale their input as they run" in printed
    assert m.inspect(quantized)["int8_share"] == 1
    ordinary = rows(lambda: rng.standard_normal((9, 32)) * (np.arange(9) > 0)[:, None], 1)
    assert m.error(quantized, model, ordinary) < 0.015


@pytest.mark.parametrize("distribution", ["normal", "laplace"])
def test_only_a_heavy_tail_gets_a_scale_for_each_token(tmp_path, rng, distribution):
    samples = rows(lambda: getattr(rng, distribution)(size=(512, m.WIDTH)))
    _, printed = m.quantize(m.dense(tmp_path / "float.onnx"), samples)
    assert ("scale their input as they run" in printed) == (distribution == "laplace")


def test_the_bias_restores_the_mean_that_rounding_the_weights_lost(tmp_path, rng):
    # Beside the first row, the others round to zero.
    weights = np.full((m.WIDTH, 4), 0.003)
    weights[0] = 1
    model = m.dense(tmp_path / "float.onnx", weights)
    samples = rows(lambda: rng.uniform(0, 1, (256, m.WIDTH)), 9)
    quantized, _ = m.quantize(model, samples[:8])
    (result,) = compiled(quantized)(samples[8]["x"])
    lost = 0.003 * 0.5 * (m.WIDTH - 1)
    assert abs(np.mean(result - samples[8]["x"] @ weights)) < 0.05 * lost


def test_each_rule_for_ranges(tmp_path, rng):
    model = m.dense(tmp_path / "float.onnx", np.eye(m.WIDTH))
    samples = rows(lambda: rng.standard_normal((4096, m.WIDTH)))
    values = np.concatenate([sample["x"] for sample in samples])

    def round_trip(*flags):
        return compiled(m.quantize(model, samples, *flags)[0])(values)[0]

    widest, best = round_trip("--ranges", "min-max"), round_trip()
    assert widest.max() == pytest.approx(values.max(), rel=0.01)
    assert distance(best, values) < 0.9 * distance(widest, values)
    clipped = round_trip("--percentile", 99)
    assert clipped.max() == pytest.approx(np.percentile(values, 99), rel=0.05)


def test_masks_and_indices_are_never_rounded(tmp_path, rng):
    nodes = """weights = Cast<to=1>(mask)
        out_pooled = MatMul(weights, x)
        out_filled = MatMul(fill, x)
        out_positions = Gather(positions, mask)"""
    inputs = "int64[2, 32] mask, float[32, 8] x, float[2, 32] fill"
    constants = {"positions": np.arange(1024.0 * 16).reshape(1024, 16)}
    model = m.save(tmp_path / "float.onnx", inputs, nodes, constants)
    mask, x = rng.integers(0, 2, (2, 32)), np.float32(rng.standard_normal((32, 8)))
    sample = {"mask": mask, "x": x, "fill": np.float32(mask * -1e30)}
    quantized, printed = m.quantize(model, [sample], warning="too few samples")
    assert [*float_layers(printed)] == ["out_pooled", "out_filled"]
    assert_same_bits(compiled(quantized)(*sample.values()), compiled(model)(*sample.values()))


@pytest.mark.parametrize("flags", [[], ["--dynamic"], ["--weights", "int4"]])
def test_layers_in_float64_stay_as_they_are(tmp_path, rng, flags):
    nodes = """wide = Cast<to=11>(w)
        out_exact = MatMul(x, wide)
        narrow = Cast<to=1>(out_exact)
        out = MatMul(narrow, w)"""
    model = m.save(tmp_path / "float.onnx", "double[n, 32] x", nodes, {"w": m.matrix(rng)})
    samples = [{"x": x} for x in rng.standard_normal((8, 64, m.WIDTH))]
    quantized, _ = m.quantize(model, samples, *flags)
    got, wanted = (compiled(each)(samples[0]["x"]) for each in (quantized, model))
    assert_same_bits(got[:1], wanted[:1])
    assert 1e-3 < distance(got[1], wanted[1]) < 0.12


def test_keep_float(tmp_path):
    model = m.encoder(tmp_path / "float.onnx")
    quantized, printed = m.quantize(model, m.sentences(0), "--keep-float=up*", "--keep-float=q1")
    assert float_layers(printed) == dict.fromkeys(["up0", "q1", "up1"], "--keep-float")
    assert "MatMul 'up0', MatMul 'q1', MatMul 'up1': --keep-float" in printed
    names = [each["name"] for each in m.inspect(quantized)["float_products"]]
    assert names == ["MatMul 'up0'", "MatMul 'q1'", "MatMul 'up1'"]


def test_max_error_keeps_only_the_sensitive_layer(tmp_path, rng):
    """One layer makes two nearly equal halves, whose difference is the result."""
    half = m.matrix(rng)
    weights = {
        "w1": m.matrix(rng),
        "w2": np.hstack([half, half + m.matrix(rng) / 20]),
        "w3": m.matrix(rng),
    }
    nodes = """first = MatMul(x, w1)
        halves = MatMul(first, w2)
        left, right = Split<axis=1, num_outputs=2>(halves)
        difference = Sub(left, right)
        out = MatMul(difference, w3)"""
    model = m.save(tmp_path / "float.onnx", "float[n, 32] x", nodes, weights)
    samples = rows(lambda: rng.standard_normal((64, m.WIDTH)), 10)

    def attempt(limit, precision="int16"):
        quantized, printed = m.quantize(model, samples[:8], "--max-error", limit)
        assert m.error(quantized, model, samples[8:]) <= limit + 1e-5
        return [*float_layers(printed, precision)], printed

    assert attempt(0.5)[0] == []
    kept, printed = attempt(0.04)
    assert kept == ["halves"]
    assert "at a cost of 50.0% of the multiply-adds" in printed
    assert attempt(0, "float")[0] == ["first", "halves", "out"]


def test_weights_are_rounded_for_the_least_error_of_the_results(tmp_path, rng):
    """Few directions hold the input, so errors of the weights can cancel along them."""
    weights, directions = m.matrix(rng, 96, 80), rng.standard_normal((4, 96))
    # One large weight makes each column's grid so coarse that only the weights' error counts.
    weights[0] = 8
    directions[:, 0] = 0
    model = m.dense(tmp_path / "float.onnx", weights)
    samples = rows(lambda: rng.standard_normal((256, 4)) @ directions, 10)
    x, step = samples[8]["x"], 8 / 127
    nearest = distance(x @ (np.round(weights / step) * step), x @ weights)
    assert m.error(m.quantize(model, samples[:8])[0], model, samples[8:]) < 0.4 * nearest


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (8, 2), (8, 8)])
def test_filters_are_rounded_for_smooth_pictures(tmp_path, rng, channels, groups):
    filters = rng.standard_normal((8, channels // groups, 5, 5)) / 50
    # These two cancel on a smooth picture, and leave the other taps a coarse grid.
    filters[:, 0, 2, 2], filters[:, 0, 3, 2] = 1, -1
    nodes = f"out = Conv<group={groups}>(x, w)"
    model = m.save(tmp_path / "float.onnx", f"float[n, {channels}, 9, 9] x", nodes, {"w": filters})
    samples = rows(lambda: np.tile(rng.uniform(-1, 1, (32, channels, 1, 1)), (9, 9)), 10)
    nearest = m.error(
        m.quantize(model, samples, "--dynamic", "--max-error=9")[0], model, samples[8:]
    )
    assert m.error(m.quantize(model, samples[:8])[0], model, samples[8:]) < 0.6 * nearest


@pytest.mark.parametrize("depth", [32, 33])
def test_feedback_keeps_neighbouring_weights_from_saturating(tmp_path, rng, depth):
    model = m.dense(tmp_path / "float.onnx", rng.uniform(0.99, 1, (depth, 1)))
    samples = rows(lambda: rng.standard_normal((512, 2)) @ rng.standard_normal((2, depth)))
    text = optimized_text(m.quantize(model, samples)[0])
    (literal,) = re.findall(rf"dense<(.*)> : tensor<1x{depth}xi8>", text)
    codes = np.array(json.loads(literal))
    assert (codes[:, :-1] + codes[:, 1:])[:, :: 2 - depth % 2].max() in (127, 128)


def test_a_depthwise_layer_has_a_scale_for_each_channel(tmp_path, rng):
    sizes = np.array([1, 1, 1, 1, 1, 60, 1, 1])[:, None, None]
    weights = {"w": rng.standard_normal((8, 1, 5, 5)) / sizes[:, None]}
    nodes = "out = Conv<group=8>(x, w)"
    model = m.save(tmp_path / "float.onnx", "float[n, 8, 12, 12] x", nodes, weights)
    samples = rows(lambda: rng.uniform(-1, 1, (2, 8, 12, 12)) * sizes, 10)
    quantized, _ = m.quantize(model, samples[:8])
    assert m.inspect(quantized)["int8_share"] == 1
    assert m.error(quantized, model, samples[8:]) < 0.02
    assert "needs samples" in float_layers(m.quantize(model, [], "--dynamic")[1])["out"]


def test_each_window_of_a_sound_has_its_own_scale(tmp_path, rng):
    weights = {"w": rng.standard_normal((128, 16, 3))}
    nodes = "out = Conv<strides=[2], pads=[1, 1]>(x, w)"
    model = m.save(tmp_path / "float.onnx", "float[n, 16, t] x", nodes, weights)
    loudness = np.where(np.arange(400) < 8, 100, 1)
    samples = rows(lambda: rng.standard_normal((1, 16, 400)) * loudness)
    quantized, _ = m.quantize(model, samples)
    assert m.inspect(quantized)["int8_share"] == 1
    mixed = np.float32(rng.standard_normal((2, 16, 41)) * loudness[:41])
    got, wanted = (compiled(each)(mixed)[0][..., 6:] for each in (quantized, model))
    assert distance(got, wanted) < 0.02
    data = model.with_name("samples")
    assert (
        "skipped" not in quantc("compare", quantized, "--reference", model, "--data", data).stdout
    )


@pytest.mark.parametrize(("width", "kept"), [(1024, ["halves"]), (32, [])])
def test_a_sensitive_layer_stays_wider_if_it_is_cheap(tmp_path, rng, width, kept):
    half = m.matrix(rng)
    weights = {
        "w1": m.matrix(rng, 32, width),
        "w2": m.matrix(rng, width, 32),
        "w3": np.hstack([half, half + m.matrix(rng) / 12]),
    }
    nodes = """wide = MatMul(x, w1)
        narrow = MatMul(wide, w2)
        halves = MatMul(narrow, w3)
        left, right = Split<axis=1, num_outputs=2>(halves)
        out = Sub(left, right)"""
    model = m.save(tmp_path / "float.onnx", "float[n, 32] x", nodes, weights)
    samples = rows(lambda: rng.standard_normal((64, m.WIDTH)), 10)
    quantized, printed = m.quantize(model, samples[:8])
    assert [*float_layers(printed, "int16")] == kept
    assert m.inspect(quantized)["int8_share"] >= 0.9
    assert (m.error(quantized, model, samples[8:]) < 0.04) == bool(kept)


def test_channels_that_peak_seldom_are_not_clipped_later(tmp_path, rng):
    """As after a GELU, each channel has rare peaks, so no few samples show them all."""
    model = m.dense(tmp_path / "float.onnx", m.matrix(rng, 256))

    def draw():
        peaks = 8 * (rng.random((64, 256)) < 1 / 2000)
        return rng.uniform(0, 1, (64, 256)) + peaks

    quantized, _ = m.quantize(model, rows(draw))
    assert m.error(quantized, model, rows(draw, 4)) < 0.03
