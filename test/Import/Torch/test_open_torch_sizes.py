"""Formulas on open sizes, and open sizes of 1, against PyTorch."""

import math
from itertools import product

import pytest
import torch
from torch import nn
from torch.jit._script import script
from torch.nn import functional as f

import harness
import quantc


def pad_to_windows(x):
    """As a Swin transformer does."""
    batch, height, width = x.size(0), x.size(1), x.size(2)
    padded = f.pad(x, (0, (3 - width % 3) % 3, 0, (3 - height % 3) % 3))
    rows, columns = padded.size(1) // 3, padded.size(2) // 3
    windows = padded.view(batch, rows, 3, columns, 3).permute(0, 1, 3, 2, 4).reshape(-1, 9)
    mixed = windows.softmax(1).view(batch, rows, columns, 3, 3).permute(0, 1, 3, 2, 4)
    return x + mixed.reshape(batch, rows * 3, columns * 3)[:, :height, :width]


def anchor_grid(x):
    """As a YOLO head does."""
    ys = torch.arange(end=x.size(1), dtype=torch.float32) + 0.5
    xs = torch.arange(end=x.size(2), dtype=torch.float32) + 0.5
    rows, columns = ys[:, None].expand(-1, x.size(2)), xs[None].expand(x.size(1), -1)
    return torch.stack((columns, rows), -1).view(-1, 2) + x.flatten(1)[:, :, None]


def round_through_floats(x):
    height, width = x.size(1), x.size(2)
    padded = f.pad(x, (0, math.ceil(width / 3) * 3 - width, 0, math.floor(height * 0.5)))
    return padded + torch.arange(0.5, height / 2).sum()


def count_from_the_end(x):
    return torch.cat([x[:, -x.size(0) :].flatten(), x[:, :, : x.size(1) - 6].flatten()])


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def assert_matches(model, module, *shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(shape) for shape in shapes]
    (got,) = model.run([x.numpy() for x in inputs])
    torch.testing.assert_close(torch.from_numpy(got), module(*inputs), atol=2e-5, rtol=2e-5)


CASES = [
    *product([pad_to_windows, anchor_grid], ["script", "module", "export", "onnx"]),
    # torch.export.save refuses math.ceil.
    *product([round_through_floats], ["script", "graph"]),
    # Export keeps the signs that the example has.
    *product([count_from_the_end], ["script", "module"]),
]


@pytest.mark.parametrize(("function", "flow"), CASES)
def test_formulas(tmp_path, function, flow):
    module, example = Function(function), (torch.randn(2, 7, 8),)
    axes = {0: "batch", 1: "height", 2: "width"}
    shapes = (dict.fromkeys(axes, torch.export.Dim.DYNAMIC),)
    if flow == "onnx":
        source = tmp_path / "model.onnx"
        torch.onnx.export(module.eval(), example, source, dynamic_shapes=shapes)
        harness.quantc("compile", source, "-o", tmp_path / "model.so")
        model = quantc.load(tmp_path / "model.so")
    elif flow in ("export", "graph"):
        exported = torch.export.export(module, example, dynamic_shapes=shapes)
        model = quantc.compile(exported if flow == "export" else exported.module())
    else:
        source = script(module) if flow == "script" else module
        model = quantc.compile(source, example, dynamic_shapes=(axes,))
    for shape in [(2, 7, 8), (3, 10, 11)] + [(1, 3, 6), (4, 2, 1)] * (flow in ("script", "module")):
        assert_matches(model, module, shape)


class Masked(nn.Module):
    def forward(self, x, mask):
        mixed = f.scaled_dot_product_attention(x, x, x, mask[:, None, :, 0])
        kept = torch.where(mask > 0, mixed, mask).masked_fill(mask < -1, 2.0)
        return torch.matmul(kept, mask.transpose(1, 2)) + mask.expand_as(kept).sum(2, keepdim=True)


@pytest.mark.parametrize("name", ["batch", "masks"])
@pytest.mark.parametrize("scripted", [False, True])
def test_an_open_size_of_one_broadcasts(name, scripted):
    module, example = Masked(), (torch.randn(2, 5, 4), torch.randn(2, 5, 4))
    shapes = {0: "batch", 1: "length"}, {0: name, 1: "length"}
    source = script(module) if scripted else module
    model = quantc.compile(source, example, dynamic_shapes=shapes)
    assert_matches(model, module, (3, 6, 4), (3, 6, 4))
    assert_matches(model, module, (3, 6, 4), (1, 6, 4))
    with pytest.raises(quantc.RunError, match="has size 2 on axis 0, expected 3"):
        assert_matches(model, module, (3, 6, 4), (2, 6, 4))
