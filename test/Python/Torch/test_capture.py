"""What quantc.compile does where a trace would be wrong, or holds an operator that is missing."""

import math
import warnings

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.nn import functional as f

import quantc
import torch_models as m

LENGTH = ({0: "length"},)
# Each makes a plain number of the size of axis 0.
CONVERSIONS = {
    "ceil": lambda x: x * math.ceil(x.size(0) / 3),
    "int": lambda x: x / int(x.shape[0] * 2),
    "len": lambda x: x.sum(0) / len(x),
    "argument": lambda x: f.scaled_dot_product_attention(x, x, x, scale=1 / x.size(0)),
    "range": lambda x: sum(x[i] for i in range(x.size(0))),
}


@pytest.mark.parametrize("name", ["ceil", "int", "len"])
def test_a_size_that_becomes_a_number_stays_open(tmp_path, name):
    module, x = m.Function(CONVERSIONS[name]), torch.randn(11, 4)
    run = m.interpret(tmp_path, module, torch.ones(7, 4), LENGTH)
    torch.testing.assert_close(run(x), [module(x)])


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_size_that_export_cannot_keep_open_is_reported_and_enforced(name):
    layers = quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4)))
    module, x = nn.Sequential(layers, m.Function(CONVERSIONS[name])), torch.randn(7, 4)
    with pytest.warns(quantc.CompileWarning, match="holds only where length is 7"):
        model = quantc.compile(module, x, LENGTH)
    torch.testing.assert_close(model(x), module(x))
    with pytest.raises(quantc.RunError, match="has size 11"):
        model(torch.ones(11, 4))


def test_sizes_that_are_fixed_or_stay_tensors_change_nothing():
    def function(x, layer):
        rows = layer(x)[: x.size(0) - 1].view(x.size(0) - 1, int(x.size(1) / 2), -1)
        return rows / math.sqrt(x.size(1)) + torch.arange(x.size(0)).sum()

    module = quantization.quantize_dynamic(m.Function(function, nn.Linear(4, 4)))
    with warnings.catch_warnings():
        warnings.simplefilter("error", quantc.CompileWarning)
        model = quantc.compile(module, torch.ones(7, 4), LENGTH)
    x = torch.randn(11, 4)
    torch.testing.assert_close(model(x), module(x))


def decomposed(x):
    return (
        *(f.softshrink(x), f.celu(x), f.logsigmoid(x), torch.lerp(x, -x, 0.3), x.logsumexp(1)),
        *(torch.outer(x[:, 0], x[0]), x.rot90(), *x.tensor_split(2, 1), *torch.aminmax(x, dim=1)),
        *((x * 2).addcmul_(x, x), torch.hstack([x, x]), x.nan_to_num(), torch.linspace(0, 1, 5)),
    )


@pytest.mark.parametrize("route", ["live", "exported", "graph"])
def test_a_missing_operator_is_decomposed(tmp_path, route):
    source = module = m.Function(decomposed)
    example, x = (torch.ones(3, 4),), torch.randn(5, 4)
    if route != "live":
        source = torch.export.export(module, example, dynamic_shapes=({0: torch.export.Dim.AUTO},))
    run = m.interpret(tmp_path, source.module() if route == "graph" else source, example, LENGTH)
    torch.testing.assert_close(run(x), list(module(x)))


def test_a_decomposed_program_keeps_its_conditions(tmp_path):
    module = m.Function(lambda x: f.softshrink(x) if x.size(0) % 3 == 0 else x)
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(module, (torch.ones(6),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    model = quantc.compile(torch.export.load(tmp_path / "model.pt2"))
    assert model(torch.ones(9)).tolist() == [0.5] * 9
    with pytest.raises(quantc.RunError, match="has size 7"):
        model(torch.ones(7))


class Spread(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.mark.parametrize(
    "function", [lambda a, b: torch.lerp(a, b, 0.3), lambda a, b: f.relu(a) - f.relu(b)]
)
def test_inputs_without_names(function):
    """The first needs an export. In the second, the tracer gives both inputs one name."""
    a, b = torch.randn(2, 3, 4)
    torch.testing.assert_close(quantc.compile(Spread(function), (a, b))(a, b), function(a, b))
