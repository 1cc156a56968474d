"""Branches and sizes that depend on values."""

import numpy as np
import pytest
import torch
from torch.jit._script import script

import quantc as package
from harness import compiled, quantc


class Conditional(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(torch.cond(x.sum() > 0, self.layer, torch.cos, (x,)))


class Scripted(Conditional):
    def forward(self, x):
        if bool(x.sum() > 0):
            y, gain = self.layer(x)[:1], 2
        else:
            y, gain = x.cos(), 3
        if x.size(0) > 2:
            y = y + 1
        return self.layer(y) * gain


class Masking(torch.nn.Module):
    def forward(self, x):
        rows = x[x[:, 0] > 0]
        first = torch.arange((x > 1).sum().item())
        return rows.softmax(1), x[x > 0], x.nonzero(), torch.masked_select(x, x[0] > 0), first


class InPlace(torch.nn.Module):
    def forward(self, x):
        y = x + 1
        if bool(x.sum() > 0):
            y.mul_(2)
        return y


def assert_same(run, module):
    for x in torch.arange(-3.0, 9).reshape(3, 4), -torch.ones(2, 4):
        expected = torch.utils._pytree.tree_leaves(module(x))
        for got, want in zip(run(x.numpy()), expected, strict=True):
            np.testing.assert_allclose(got, want.detach().numpy(), 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("kind", [Scripted, Masking])
def test_scripted(tmp_path, kind):
    script(module := kind()).save(str(tmp_path / "model.pt"))
    assert_same(compiled(tmp_path / "model.pt", "native", "--input-shape=f32:n,4"), module)


@pytest.mark.parametrize("kind", [Conditional, Masking])
def test_exported(tmp_path, kind):
    module, sizes = kind(), ({0: torch.export.Dim("n")},)
    program = torch.export.export(module, (torch.ones(3, 4),), dynamic_shapes=sizes)
    torch.export.save(program, tmp_path / "model.pt2")
    assert_same(compiled(tmp_path / "model.pt2"), module)
    live = package.compile(program)
    assert_same(lambda x: live.run([x]), module)


def test_a_change_in_place_is_refused(tmp_path):
    script(InPlace()).save(str(tmp_path / "model.pt"))
    done = quantc("inspect", tmp_path / "model.pt", "--input-shape=f32:4", status=1)
    assert "in place" in done.stderr
