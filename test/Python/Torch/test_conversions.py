"""A trace keeps no Python value that the example gave: it is followed, checked or refused."""

import copy
import math
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.jit._script import script
from torch.nn import functional as f
from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

import quantc
import torch_models as m

LENGTH = ({0: "length"},)
SMALL, LARGE = torch.tensor([0.25, 0.5, 0.75]), torch.tensor([51.0, 255.0, 3.0])


def only_traceable(function):
    """Export cannot follow a quantized layer, even one whose result is dropped."""
    unused = quantization.quantize_dynamic(nn.Sequential(nn.Linear(1, 1)))
    return m.Function(lambda x, layer: (layer(torch.ones(1, 1)), function(x))[1], unused)


def through_memory(x):
    flags = torch.zeros(2)
    first = flags[0]
    flags[:] = x[:2]
    return x if first > 1 else -x


def until_small(x):
    while x.max() > 1:
        x = x / 2
    return x


@script
def find_largest(x):
    return x.max()


BRANCHES = {
    "if": lambda x: x / 255 if x.max() > 1 else x,
    "while": until_small,
    "item": lambda x: x + (x > 1).any().item(),
    "max": lambda x: x / max(x[0], 1),
    "equal": lambda x: x + torch.equal(x, x.clamp(0, 1)),
    "in": lambda x: x + (255 in x),
    "size and value": lambda x: x + bool(x.size(0) * x.mean() > 9),
    "script": lambda x: x + bool(find_largest(x) > 1),
    "data": lambda x: x + bool(x.data[0] > 1),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_on_values_is_checked(name):
    module = m.Function(BRANCHES[name])
    with pytest.warns(quantc.CompileWarning, match=r"test_conversions.py:\d+ depends on tensor"):
        model = quantc.compile(module, SMALL)
    torch.testing.assert_close(model(SMALL / 2), module(SMALL / 2))
    with pytest.raises(quantc.RunError, match="goes another way than it did for the example"):
        model(LARGE)


READINGS = {
    "item": lambda x: x / x.max().item(),
    "int": lambda x: x + int(x[0]),
    "math": lambda x: x + math.sqrt(x[0]),
    "tolist": lambda x: x + sum(x.tolist()),
    "numpy": lambda x: torch.from_numpy(x.numpy() * 2),
    "asarray": lambda x: x + float(np.asarray(x).sum()),
    "dlpack": lambda x: x + torch.from_dlpack(x),
    "constructor": lambda x: torch.tensor([x[0], x[1]]),
    "legacy constructor": lambda x: x / torch.FloatTensor([x.max()]),
    "legacy index": lambda x: x[torch.LongTensor([x.argmax()])],
    "argument": lambda x: f.pad(x, (1, 1), value=x[0]),
    "count": lambda x: x * len(x[x > 1]),
    "memory": through_memory,
}


@pytest.mark.parametrize("name", READINGS)
def test_values_that_leave_a_tensor_are_refused(name):
    with pytest.raises(quantc.CompileError, match=r"keep the example's|may share memory"):
        quantc.compile(only_traceable(READINGS[name]), SMALL)


@pytest.mark.parametrize(
    "function",
    [
        READINGS["item"],
        lambda x: x.data * 2,
        lambda x: copy.deepcopy(x) + 1,
        lambda x: x[[x.size(0) - 1, 0]],
    ],
)
def test_values_that_can_be_followed(function):
    model = quantc.compile(m.Function(function), SMALL)
    torch.testing.assert_close(model(LARGE), function(LARGE))


def test_constants_may_become_python_values():
    def function(x, layer):
        scale = float(layer.weight.abs().max()) if layer.bias.sum() < 99 else 1
        return x * scale + int(torch.arange(4).sum()) + torch.ones_like(x).sum().item()

    module = m.Function(function, nn.Linear(2, 2))
    with warnings.catch_warnings():
        warnings.simplefilter("error", quantc.CompileWarning)
        model = quantc.compile(module, SMALL)
    torch.testing.assert_close(model(LARGE), module(LARGE))


def test_an_assertion_is_checked():
    model = quantc.compile(m.Function(lambda x: (torch._assert_async(x.max() < 1), -x)[1]), SMALL)
    with pytest.raises(quantc.RunError):
        model(LARGE)


@pytest.mark.parametrize(
    ("function", "alike", "other"),
    [
        (lambda x: x / max(x.size(0), 7), 5, 14),
        (lambda x: x + 1 if x.size(0) & 1 else x, 5, 4),
        (lambda x: x + 1 if x.size(0) / 2 > 1.25 else x, 9, 2),
        (lambda x: x - x.mean() if x.size(0) > 1 else x, 2, 1),
        (lambda x: x + (x.shape == (4,)), 5, 4),
    ],
)
def test_a_branch_on_an_open_size_is_checked(function, alike, other):
    model = quantc.compile(m.Function(function), SMALL, LENGTH)
    torch.testing.assert_close(model(torch.ones(alike)), function(torch.ones(alike)))
    with pytest.raises(quantc.RunError, match="goes another way"):
        model(torch.ones(other))


@pytest.mark.parametrize("length", [1, 3])
def test_a_branch_that_changes_nothing_is_not_checked(length):
    def function(x, is_causal=False):
        for _ in range(2):
            x = -x if x.size(0) > 1 and is_causal else x + 1
        return x

    model = quantc.compile(m.Function(function), torch.ones(length), LENGTH)
    assert [model(torch.ones(n)).tolist() for n in (1, 2)] == [[3], [3, 3]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.FloatTensor(x.size(0), 2).fill_(1).sum() + x,
        lambda x: x * x.nbytes,
        lambda x: x * x.untyped_storage().size(),
        lambda x: x * (x.size(0) if isinstance(x.size(0), int) else 3),
        lambda x: x + sum(1 for _ in x),
        lambda x: x + len(x.split(2)),
        lambda x: x * {3: 2}.get(x.size(0), 5),
        lambda x: x + (x.size(0) in {6, 16}),
        lambda x: x * torch.FloatTensor([x.size(0)]),
    ],
)
@pytest.mark.filterwarnings("ignore::quantc.CompileWarning")
def test_an_open_size_that_leaves_the_trace_unseen(function):
    with pytest.raises((quantc.CompileError, quantc.RunError)):
        quantc.compile(only_traceable(function), SMALL, LENGTH)(torch.ones(6))


def test_squeeze_on_an_example_of_one_row():
    def function(x):
        rows = x.squeeze()
        return rows[None] if rows.dim() == 1 else rows

    assert quantc.compile(m.Function(function), torch.ones(1, 3), LENGTH)(
        torch.ones(2, 3)
    ).shape == (2, 3)


@pytest.mark.parametrize("scale", [lambda x: 1, len], ids=["export", "strict export"])
def test_an_export_of_a_module_checks_a_branch_on_a_size_of_one(scale):
    def function(x):
        return (x + 1 if x.size(0) == 1 else f.softshrink(x)) * scale(x)

    model = quantc.compile(m.Function(function), SMALL, LENGTH)
    torch.testing.assert_close(model(LARGE[:2]), function(LARGE[:2]))
    with pytest.raises(quantc.RunError, match="!= 1"):
        model(LARGE[:1])


def test_the_tests_in_torchao_exclude_no_size():
    module = nn.Sequential(nn.Linear(32, 32))
    quantize_(module, Int8DynamicActivationInt8WeightConfig())
    model, x = quantc.compile(module, torch.ones(3, 32), LENGTH), torch.randn(1, 32)
    torch.testing.assert_close(model(x), module(x), atol=1e-4, rtol=1e-4)


def test_state_in_python_is_refused():
    calls = []
    with pytest.raises(quantc.CompileError, match="another result each time"):
        quantc.compile(m.Function(lambda x: (calls.append(0), x * len(calls))[1]), SMALL)


class Recurrence(nn.Module):
    def __init__(self, update):
        super().__init__()
        self.update, self.state = update, None

    def forward(self, x):
        earlier = x if self.state is None else self.state
        self.state = self.update(earlier, x)
        return x + earlier


@pytest.mark.parametrize("example", [SMALL, torch.zeros(3), torch.zeros(8, dtype=torch.int64)])
@pytest.mark.parametrize(
    "update",
    [torch.add, torch.maximum, lambda earlier, x: x, lambda earlier, x: earlier],
    ids=["sum", "peak", "last", "first"],
)
def test_state_in_an_attribute_is_refused(update, example):
    with pytest.raises(quantc.CompileError, match="keeps state"):
        quantc.compile(Recurrence(update), example)


def test_a_result_that_is_kept_but_never_read_is_no_state():
    kept = []
    model = quantc.compile(m.Function(lambda x: (kept.append(x), -x)[1]), SMALL)
    torch.testing.assert_close(model(LARGE), -LARGE)


def test_an_input_that_is_negated_lazily():
    x = torch.tensor([1 + 2j, 1 - 3j]).conj().imag
    assert quantc.compile(nn.ReLU(), torch.ones(2))(x).tolist() == [0, 3]
