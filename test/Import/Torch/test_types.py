"""Element types against PyTorch: floats of each width, and integers at the ends of their ranges."""

import math

import pytest
import torch
from test_aten import DYNAMIC, FUNCTIONS
from torch import nn
from torch.jit._script import script
from torch.nn import functional as f
from torchao import quantization as torchao

import quantc
from harness import distance
from torch_models import Function

HALVES = [torch.float16, torch.bfloat16]


def compile_by(route, module, example, shapes=None):
    if route == "exported":
        module = torch.export.export(module, example, dynamic_shapes=shapes)
    return quantc.compile(script(module) if route == "scripted" else module, example, shapes)


def numbers(x):
    n = x.size(0)
    return (
        *(x * 0.1, x / n**0.5, x + 1 / n, x.clamp(-0.1, 0.3), x.masked_fill(x > 0, 0.1), x * 1e300),
        *(torch.full_like(x, 0.1), f.pad(x, (1, 1), value=0.1), x.sum() * 0.1, x.float() * 0.1),
        *(
            torch.arange(0.1, 1, 0.2, dtype=x.dtype),
            torch.tensor(0.1, dtype=x.dtype) + x.float()[0, 0, 0],
        ),
        *(
            x.float().softmax(1, dtype=x.dtype),
            x.float().mean(dtype=x.dtype),
            f.rms_norm(x * 1e-7, (4,)),
        ),
        *(f.interpolate(x, 7, mode="linear"), (x * 1e9).abs().log1p(), (x * 1e18).long()),
    )


@pytest.mark.parametrize("route", ["traced", "exported"])
@pytest.mark.parametrize(
    "name", ["numbers", "functions", "reductions", "layers", "bags", "in_place"]
)
def test_float64(name, route):
    torch.manual_seed(0)
    module, x = Function(FUNCTIONS.get(name, numbers)), torch.randn(5, 3, 4, dtype=torch.float64)
    model = compile_by(route, module, (x[:2],), DYNAMIC)
    torch.testing.assert_close(model(x), module(x), rtol=1e-12, atol=1e-12, equal_nan=True)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.layer, self.norm = nn.Embedding(9, 8), nn.Linear(8, 8), nn.LayerNorm(8)

    def forward(self, x, ids):
        y = self.norm(self.layer(x + self.words(ids)))
        scores = y.softmax(1, dtype=torch.float32)
        joined = torch.cat([y, x.new_ones(1, 8)])
        return y, scores, scores.to(x.dtype), y * scores, y.sum() * 0.5, joined, y / ids[:, None]


@pytest.mark.parametrize("route", ["traced", "scripted", "exported"])
@pytest.mark.parametrize("dtype", HALVES)
def test_halves_are_computed_in_float32(dtype, route):
    torch.manual_seed(0)
    module, x, ids = Mixed().to(dtype), torch.randn(3, 8).to(dtype), torch.tensor([1, 8, 3])
    got = compile_by(route, module, (x, ids))(x, ids)
    types = [each.dtype for each in module(x, ids)]
    exact = module.float()(x.float(), ids)
    torch.testing.assert_close(got, [*map(torch.Tensor.to, exact, types)])


@pytest.mark.parametrize("dtype", HALVES)
def test_a_cast_to_a_half_rounds(dtype):
    def function(x):
        copied = torch.zeros(4, dtype=dtype).copy_(x)
        return x.to(dtype).float(), copied.float(), x.type_as(copied).double(), x.long().to(dtype)

    x = torch.tensor([0.1, 257.0, 2049, 1e5])
    torch.testing.assert_close(
        quantc.compile(Function(function), x)(x), function(x), rtol=0, atol=0
    )


@pytest.mark.parametrize("route", ["traced", "exported"])
@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
def test_every_float8_weight(name, route):
    module = Function(lambda x: module.codes.float() * x)
    module.register_buffer("codes", torch.arange(256).byte().view(getattr(torch, f"float8_{name}")))
    x = torch.ones(1)
    got = compile_by(route, module, (x,))(x)
    torch.testing.assert_close(got, module(x), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("config", "is_int8"),
    [
        (torchao.Float8WeightOnlyConfig(), False),
        (torchao.Int8WeightOnlyConfig(), False),
        (torchao.Int8DynamicActivationInt8WeightConfig(), True),
        (torchao.Int8DynamicActivationIntxWeightConfig(torch.int4, torchao.PerGroup(32)), False),
    ],
)
def test_torchao_on_bfloat16(config, is_int8):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32)).bfloat16()
    torchao.quantize_(module, config)
    x = torch.randn(8, 64).bfloat16()
    model = quantc.compile(module, x[:2], ({0: "batch"},))
    got, expected = model(x), module(x).detach()
    assert got.dtype == torch.bfloat16
    assert distance(got.float().numpy(), expected.float().numpy()) < 0.02
    assert model.summary["int8_share"] == is_int8


def on_integers(x):
    a, b = x[:, None], x[None]
    # PyTorch traps where the least value is divided by -1.
    divisor = torch.where((b == 0) | (b == -1), 3, b)
    return (
        *(
            a + b,
            a - b,
            a * b,
            -x,
            x.abs(),
            ~x,
            x.sign(),
            x.square(),
            x**3,
            2 - x,
            x.add(x, alpha=3),
        ),
        *(a // divisor, a % divisor, a.fmod(divisor), a.div(divisor, rounding_mode="trunc")),
        *(a / divisor, a < b, a.maximum(b), a ^ b, x.clamp(1, 100), x.relu(), x > 0.5, x * 0.5),
        *(x.sum(), x.prod(), x.cumsum(0), x.sum(dtype=x.dtype), x.amin(), x.argmax(), x.argmin()),
        *(*x.topk(3), *x.topk(3, largest=False), x.any(), x.all(), x.bool(), x.float(), x.double()),
        *(
            x.to(torch.int8),
            x.to(torch.uint8),
            x.long(),
            x[0] + 1,
            x[-1] + 1,
            x == x[-1],
            x.floor(),
        ),
        *(x.masked_fill(x > 1, torch.iinfo(x.dtype).max), f.hardtanh(x, 0, 9), x // 7, x % 7),
        *(
            x.add(x, alpha=torch.iinfo(x.dtype).max),
            f.threshold(x, 1, torch.iinfo(x.dtype).max),
            x.clamp(-2, 2),
        ),
        *(f.pad(x, (1, 0), value=torch.iinfo(x.dtype).min), x ** x.clamp(0, 5), a @ b),
    )


@pytest.mark.parametrize("route", ["traced", "exported"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_the_ends_of_integer_types(dtype, route):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    x = torch.tensor(sorted({low, low + 1, max(low, -1), 0, 1, 2, high - 1, high}), dtype=dtype)
    got = compile_by(route, Function(on_integers), (x,))(x)
    torch.testing.assert_close(got, on_integers(x), rtol=0, atol=0)


def test_a_division_of_integers_by_zero_fails():
    x = torch.tensor([4, 2])
    model = quantc.compile(Function(lambda x: x[0] // x[1]), x)
    with pytest.raises(quantc.RunError, match="divided by zero"):
        model(torch.tensor([4, 0]))


def test_floats_that_do_not_fit_an_integer():
    def function(x):
        return x.to(torch.uint8), x.to(torch.int8), x.to(torch.int16), x.long(), x.bool(), x**0.5

    x = torch.tensor([-1.5, 300.7, -129, 70000, -0.0, math.pi * 1e8])
    got = quantc.compile(Function(function), x)(x)
    torch.testing.assert_close(got, function(x), equal_nan=True)


def test_nan_and_zero():
    def function(x):
        return x.sign(), x // (x * 0), *x.topk(2, largest=False), *x.topk(2), x.argmin()

    x = torch.tensor([2, math.nan, -3, 1])
    torch.testing.assert_close(
        quantc.compile(Function(function), x)(x), function(x), equal_nan=True
    )
