"""The guards and assertions of an export, and the forms of `dynamic_shapes`."""

import math

import pytest
import torch
from torch import nn
from torch.export import AdditionalInputs, Dim, ShapesCollection
from torch.jit._script import script

import quantc
from torch_models import Function

AUTO = ({0: Dim.AUTO},)


def reload(program, folder):
    torch.export.save(program, folder / "model.pt2")
    return torch.export.load(folder / "model.pt2")


# Each holds for 5 and 7, and not for 4.
CONDITIONS = {
    "and": lambda n: n & 1,
    "xor": lambda n: (n ^ 5) & 1 == 0,
    "or": lambda n: (n | 2) == 7,
    "quotient": lambda n: n / 3 > 1.5,
    "floor": lambda n: math.floor(n * 0.4) == 2,
}


@pytest.mark.parametrize("route", ["program", "strict", "graph", "loaded graph"])
@pytest.mark.parametrize("name", CONDITIONS)
def test_guards(tmp_path, name, route):
    module = Function(lambda x: x + 1 if CONDITIONS[name](x.size(0)) else x - 1)
    source = torch.export.export(
        module, (torch.zeros(5),), dynamic_shapes=AUTO, strict=route == "strict"
    )
    source = reload(source, tmp_path) if "loaded" in route else source
    model = quantc.compile(source.module() if "graph" in route else source)
    assert model(torch.zeros(7)).tolist() == [1] * 7
    with pytest.raises(quantc.RunError):
        model(torch.zeros(4))


class Masking(nn.Module):
    def forward(self, x):
        return x * (x.size(0) & 6) + (x.size(0) | 1)


def test_bitwise_operators_on_sizes():
    x = torch.ones(12)
    assert quantc.compile(script(Masking()), x[:3], ({0: "n"},))(x).tolist() == [17] * 12


@pytest.mark.parametrize(
    "check",
    [
        lambda x: torch._check((x > 1).sum().item() < 2),
        lambda x: torch._check(x.max().item() < 2.5),
        lambda x: torch._assert_async(x.max() < 2.5, "too large"),
        lambda x: torch.sym_constrain_range(x.long().max().item(), min=0, max=2),
    ],
)
def test_assertions_on_values(check):
    program = torch.export.export(Function(lambda x: (check(x), -x)[1]), (torch.ones(2),))
    model = quantc.compile(program)
    assert model(torch.tensor([2.0, 0])).tolist() == [-2, 0]
    with pytest.raises(quantc.RunError):
        model(torch.tensor([3.0, 3]))


@pytest.mark.parametrize("enabled", [False, True])
def test_autocast(enabled):
    def function(x):
        with torch.autocast("cpu", enabled=enabled):
            return x @ x

    program = torch.export.export(Function(function), (torch.ones(3),))
    if enabled:
        with pytest.raises(quantc.CompileError, match="what autocast rounds"):
            quantc.compile(program)
    else:
        assert quantc.compile(program)(torch.ones(3)) == 3


class Differences(nn.Module):
    def forward(self, edges, pairs, rows):
        return edges[1:] - edges[:-1] + pairs.view(-1, 2).sum(1) + rows


@pytest.mark.parametrize("route", ["module", "program", "named program", "graph"])
def test_derived_dims(route):
    n = Dim("n", max=50)
    shapes, module = ({0: n + 1}, {0: 2 * n}, {0: n}), Differences()

    def draw(rows):
        return torch.randn(rows + 1), torch.randn(2 * rows), torch.randn(rows)

    source = (
        module if route == "module" else torch.export.export(module, draw(4), dynamic_shapes=shapes)
    )
    arguments = (draw(4), shapes) if route in ("module", "named program") else ()
    model = quantc.compile(source.module() if route == "graph" else source, *arguments)
    inputs = draw(7)
    torch.testing.assert_close(model(*inputs), module(*inputs))
    for wrong in draw(51), (*inputs[:2], torch.ones(6)):
        with pytest.raises(quantc.RunError):
            model(*wrong)


@pytest.mark.parametrize("as_graph", [False, True])
def test_a_derived_dim_whose_root_is_no_size(as_graph):
    shapes = ({0: 3 * Dim("n", max=9) + 1},)
    program = torch.export.export(Function(torch.neg), (torch.ones(7),), dynamic_shapes=shapes)
    model = quantc.compile(program.module() if as_graph else program)
    assert model(torch.ones(13)).tolist() == [-1] * 13
    for size in 12, 31:
        with pytest.raises(quantc.RunError):
            model(torch.ones(size))


@pytest.mark.parametrize("kind", [ShapesCollection, AdditionalInputs])
@pytest.mark.parametrize("function", [torch.neg, nn.functional.softshrink])
def test_collections_of_shapes(kind, function):
    example, shapes = torch.ones(5, 2), kind()
    if kind is ShapesCollection:
        shapes[example] = {0: Dim("n")}
    else:
        shapes.add((torch.ones(3, 2),))
    model, x = quantc.compile(Function(function), (example,), shapes), torch.randn(9, 2)
    torch.testing.assert_close(model(x), function(x))
    assert model.inputs[0].shape[1] == 2


def test_a_least_size_and_entries_for_no_input():
    model = quantc.compile(nn.ReLU(), torch.ones(5), ({0: Dim("n", min=4)},))
    with pytest.raises(quantc.RunError, match="n must be in 4"):
        model(torch.ones(3))
    with pytest.raises(quantc.CompileError, match="has 2 entries"):
        quantc.compile(nn.ReLU(), torch.ones(5), (None, {0: "n"}))
