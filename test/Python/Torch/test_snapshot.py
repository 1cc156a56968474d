"""Compiling leaves the caller's module, inputs and random generators as they were."""

import contextlib
import pickle
import random
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization

import quantc
import torch_models as m


class Cache:
    def __init__(self):
        self.rows, self.counts = [], np.zeros(2)


class Restless(nn.Module):
    """Changes all that it can reach, though not its result."""

    def __init__(self, last):
        super().__init__()
        self.layer, self.last, self.cache = nn.Linear(4, 4), last, Cache()
        self.register_buffer("seen", torch.zeros(4))
        self.layer.register_forward_hook(Restless.note)

    @staticmethod
    def note(layer, inputs, result):
        layer.latest = result

    def forward(self, x):
        self.cache.rows.append(x)
        self.cache.counts += 1
        self.seen.data = self.seen.data + 1
        self.layer.weight.data.clamp_(-0.1, 0.1)
        self.layer.requires_grad_(False).eval()
        self.layer.register_forward_pre_hook(lambda *_: None)
        torch.rand(1), np.random.rand(), random.random()
        return self.last(self.layer(x.relu_()))


def describe(module, x):
    generators = torch.get_rng_state(), np.random.get_state(), random.getstate()
    tensors = [
        (t.data_ptr(), t.requires_grad, t.tolist())
        for t in (*module.parameters(), *module.buffers(), x)
    ]
    attributes = [
        (each.training, [*vars(each)], len(each._forward_pre_hooks)) for each in module.modules()
    ]
    cache = getattr(module, "cache", None)
    return (
        tensors,
        attributes,
        pickle.dumps((generators[0].tolist(), generators[1:], cache and vars(cache))),
    )


LAST_LAYERS = {
    "traced": nn.Identity,
    "exported": nn.Softshrink,
    "refused": lambda: nn.BatchNorm1d(4),
    "random": nn.Dropout,
    "failing": lambda: nn.Linear(5, 5),
}


@pytest.mark.parametrize("entry", [quantc.compile, quantc.quantize])
@pytest.mark.parametrize("name", LAST_LAYERS)
def test_a_module_that_changes_itself(entry, name):
    module, x = Restless(LAST_LAYERS[name]()), torch.randn(64, 4)
    before = describe(module, x)
    with contextlib.nullcontext() if name == "traced" else contextlib.suppress(quantc.CompileError):
        entry(module, [x])
    assert describe(module, x) == before


@pytest.mark.parametrize("prepare", [quantization.prepare, quantization.prepare_qat])
def test_observers(prepare):
    model, x = quantization.QuantWrapper(nn.Linear(4, 4)), torch.randn(8, 4)
    model.qconfig = (
        quantization.default_qat_qconfig
        if "qat" in prepare.__name__
        else quantization.default_qconfig
    )
    module = prepare(model)
    module(x)
    before = describe(module, x)
    with contextlib.suppress(quantc.CompileError):
        quantc.compile(module, x * 9)
    assert describe(module, x) == before


def test_a_module_that_cannot_be_copied():
    module = m.Function(torch.neg)
    module.lock = threading.Lock()
    assert quantc.compile(module, torch.ones(1))(torch.ones(1)) == -1


def test_lazy_layers_stay_lazy():
    module = nn.LazyLinear(2)
    with pytest.raises(quantc.CompileError, match="run it once first"):
        quantc.compile(module, torch.ones(3))
    assert module.has_uninitialized_params()
