"""Upsampling and adaptive pooling against PyTorch."""

import pytest
import torch
from torch import nn
from torch.jit._script import script
from torch.nn import functional as f

import harness
import quantc
import torch_models as m
from quantc.torch import capture

OPEN = ({2: "height", 3: "width"},)
TARGETS = [
    *({"scale_factor": scale} for scale in (2, (3, 1), (1.5, 0.5), (1.125, 2.125))),
    {"scale_factor": 1.5, "recompute_scale_factor": True},
    *({"size": size} for size in ((13, 4), (1, 20))),
]
MODES = [
    *({"mode": mode} for mode in ("nearest", "nearest-exact", "area")),
    *(
        {"mode": mode, "align_corners": aligns, "antialias": antialias}
        for mode in ("bilinear", "bicubic")
        for aligns in (False, True)
        for antialias in (False, True)
    ),
]


def assert_matches(run, module, *shapes):
    torch.manual_seed(0)
    for shape in shapes:
        x = torch.randn(shape)
        torch.testing.assert_close(run(x), list(module(x)), atol=2e-5, rtol=2e-5)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("mode", MODES, ids=lambda mode: "-".join(map(str, mode.values())))
def test_images(tmp_path, mode, is_open):
    module = m.Function(lambda x: tuple(f.interpolate(x, **mode, **each) for each in TARGETS))
    run = m.interpret(tmp_path, module, torch.ones(1, 2, 7, 10), OPEN if is_open else None)
    assert_matches(run, module, (1, 2, 7, 10), *[(1, 2, 26, 3)] * is_open)


def other_ranks(x):
    line, volume = x[:, :, 0], x[:, None]
    return (
        *(f.interpolate(line, None, 41.0), f.interpolate(line, 23, mode="nearest-exact")),
        *(f.interpolate(line, None, 3.0, "linear"), f.interpolate(line, 4, None, "linear", True)),
        *(f.interpolate(volume, None, 2.0), f.interpolate(volume, None, 2.0, "trilinear")),
        f.interpolate(volume, [3, 5, 11], mode="area"),
        f.interpolate(x, None, 1.5, "bicubic"),
        f.interpolate(x, None, 1.5, "bilinear", None, False),
        f.interpolate(x, [3, 4], mode="bilinear", antialias=True),
        f.interpolate(x.permute(0, 3, 1, 2).relu(), [4, 21], mode="bilinear"),
        *(f.adaptive_max_pool2d(x, [3, 9]), f.adaptive_max_pool1d(line, 5)),
    )


@pytest.mark.parametrize("route", ["traced", "scripted", "exported"])
def test_other_ranks_and_routes(tmp_path, route):
    module, example = m.Function(other_ranks), (torch.ones(1, 2, 7, 10),)
    if route == "scripted":
        module = source = script(Scriptable())
    else:
        source = module if route == "traced" else torch.export.export(module, example)
    assert_matches(m.interpret(tmp_path, source, example), module, (1, 2, 7, 10))


class Scriptable(nn.Module):
    def forward(self, x):
        return other_ranks(x)


def test_a_window_of_open_sizes_that_covers_the_input(tmp_path):
    module = m.Function(lambda x: (f.avg_pool2d(x, x.shape[2:]), f.max_pool1d(x[0], [x.size(3)])))
    run = m.interpret(tmp_path, module, torch.ones(1, 2, 7, 10), OPEN)
    assert_matches(run, module, (1, 2, 4, 5))


def test_a_factor_that_rounds_unevenly_needs_a_fixed_size():
    with pytest.raises(quantc.CompileError, match="pass the result's size instead"):
        quantc.compile(nn.Upsample(scale_factor=0.7), torch.ones(1, 1, 9, 9), OPEN)


@pytest.mark.skipif(not hasattr(torch._C._nn, "_upsample_lanczos2d_aa"), reason="an older PyTorch")
def test_lanczos(tmp_path):
    module = m.Function(lambda x: (f.interpolate(x, (3, 17), mode="lanczos", antialias=True),))
    assert_matches(m.interpret(tmp_path, module, torch.ones(1, 2, 7, 10)), module, (1, 2, 7, 10))


@pytest.mark.parametrize(("mode", "steps"), [("nearest", 0), ("bilinear", 1)])
def test_a_quantized_image_keeps_its_grid(mode, steps):
    def enlarge(x):
        image = torch.quantize_per_tensor(x, 0.25, 100, torch.quint8)
        return f.interpolate(image, scale_factor=2, mode=mode).dequantize()

    torch.manual_seed(0)
    x = torch.randn(1, 3, 5, 6)
    got = quantc.compile(m.Function(enlarge), x, OPEN)(x) * 4
    assert torch.equal(got, got.round())
    assert (got - enlarge(x) * 4).abs().max() <= steps


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_whole_factor_needs_no_gather_and_keeps_the_channels_last(tmp_path, mode):
    layers = nn.Conv2d(4, 4, 1), nn.ReLU(), nn.Upsample(None, 2, mode), nn.Conv2d(4, 4, 1)
    path = tmp_path / "model.pt"
    flags = capture.save(nn.Sequential(*layers), torch.ones(1, 4, 5, 6), OPEN, path)
    text = harness.quantc("compile", path, *flags, "--emit", "qc", "-o", "-").stdout
    assert "qc.gather" not in text
    assert text.count("qc.transpose") == 2
