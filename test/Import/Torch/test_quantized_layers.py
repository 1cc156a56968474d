"""The operators that eager conversion, FX conversion and torchao's quantize_ emit."""

import copy
import json

import pytest
import torch
import torchao.quantization as ao
from torch import nn
from torch.ao import quantization
from torch.ao.nn import quantized as nnq
from torch.ao.quantization.quantize_fx import convert_fx, prepare_fx
from torch.jit._trace import trace

import harness
import quantc
import torch_models as m

Q = torch.ops.quantized
BATCH = ({0: "batch"},)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def fbgemm(monkeypatch):
    """With VNNI, PyTorch's default engine is far from float for a transposed convolution."""
    monkeypatch.setattr(torch.backends.quantized, "engine", "fbgemm")


def assert_same_grid_values(got, expected):
    """An element may round the other way, which moves it to the next value that occurs."""
    step = expected.unique().diff().min()
    assert (got - expected).abs().max() < 1.5 * step
    assert ((got - expected).abs() > step / 100).float().mean() < 0.05


def weights(*shape):
    return torch.quantize_per_tensor(torch.randn(shape) / 4, 0.01, 0, torch.qint8)


SLOPES = torch.quantize_per_tensor(torch.tensor([0.1, 0.5, -0.3, 1.2]), 0.01, 50, torch.quint8)
# Each takes a quantized tensor of shape [2, 4, 6, 6].
FUNCTIONS = {
    "celu": lambda x: Q.celu(x, 0.03, 60, 1.5),
    "threshold": lambda x: Q.threshold(x, 0.32, -1.02),
    "clamp": lambda x: Q.clamp(x, -0.52, 1.01),
    "prelu": lambda x: Q.prelu(x, SLOPES, 0.03, 120),
    "dropout": lambda x: Q.dropout(x, 0.5, 3, 0.5, False),
    "max_pool": lambda x: Q.max_pool2d(x, [2, 2], [2, 2], [0, 0], [1, 1], False),
    "number_first": lambda x: Q.add(1.0, Q.mul(0.5, x)),
    "shuffles": lambda x: torch.channel_shuffle(torch.pixel_unshuffle(x, 2), 4),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(tmp_path, name):
    def apply(x):
        return FUNCTIONS[name](torch.quantize_per_tensor(x, 0.05, 120, torch.quint8)).dequantize()

    x = torch.randn(2, 4, 6, 6)
    assert_same_grid_values(*m.interpret(tmp_path, m.Function(apply), x)(x), apply(x))


@pytest.mark.parametrize(
    ("make", "rank"),
    [
        (nn.ELU, 4),
        (lambda: nn.InstanceNorm2d(4, affine=True), 4),
        (lambda: nn.BatchNorm3d(4), 5),
        (lambda: torch.ao.nn.intrinsic.BNReLU3d(nn.BatchNorm3d(4), nn.ReLU()), 5),
        (lambda: nn.ConvTranspose3d(4, 6, (1, 2, 3), 2, groups=2), 5),
    ],
)
def test_eager_layers(tmp_path, fbgemm, make, rank):
    model, x = quantization.QuantWrapper(make()).eval(), torch.randn(2, 4, *[4] * (rank - 2))
    model.qconfig = quantization.default_qconfig
    prepared = quantization.prepare(model)
    prepared(x)
    converted = quantization.convert(prepared)
    assert_same_grid_values(*m.interpret(tmp_path, converted, x)(x), converted(x))


def test_a_number_first_in_an_fx_graph(tmp_path):
    model = m.Function(lambda x, a, b: b(1 + 0.5 * a(x)), nn.Linear(8, 8), nn.Linear(8, 8)).eval()
    x = torch.randn(9, 8)
    prepared = prepare_fx(model, quantization.get_default_qconfig_mapping("x86"), (x,))
    prepared(x)
    converted = convert_fx(prepared)
    assert_same_grid_values(*m.interpret(tmp_path, converted, x)(x), converted(x))


@pytest.mark.skipif("onednn" not in torch.backends.quantized.supported_engines, reason="no oneDNN")
def test_the_fused_layers_of_onednn(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.quantized, "engine", "onednn")
    fused = torch.ao.nn.intrinsic.quantized
    layers = fused.LinearTanh(4, 4), fused.LinearLeakyReLU(4, 4, 0.2), fused.ConvAddReLU2d(4, 4, 1)
    for layer in layers:
        layer.set_weight_bias(weights(*layer.weight().shape), torch.randn(4))
        layer.scale, layer.zero_point = 0.031, 100

    def apply(x, *layers):
        x = torch.quantize_per_tensor(x, 0.1, 40, torch.quint8)
        return layers[0](x).dequantize(), layers[1](x).dequantize(), layers[2](x, x).dequantize()

    model, x = m.Function(apply, *layers), torch.randn(2, 4, 4, 4)
    for got, expected in zip(m.interpret(tmp_path, model, x)(x), model(x), strict=True):
        assert_same_grid_values(got, expected)


def test_dynamic_layers(tmp_path, fbgemm):
    layers = nnq.dynamic.Conv3d(2, 3, 2), nnq.dynamic.ConvTranspose2d(2, 3, 2)
    for layer in layers:
        layer.set_weight_bias(weights(*layer.weight().shape), torch.randn(3))
    half = quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 3)), dtype=torch.float16)
    model = m.Function(lambda x, a, b, c: (a(x), b(x.sum(2)), c(x)), *layers, half)
    x = torch.randn(2, 2, 3, 4, 4)
    torch.testing.assert_close(m.interpret(tmp_path, model, x)(x), list(model(x)))


@pytest.mark.parametrize("ends", [False, True])
def test_a_bag_of_byte_embeddings(tmp_path, ends):
    def look_up(ids, bag):
        offsets = torch.tensor([0, 2, 2, 6])
        return bag(ids, offsets), bag(ids, offsets, ids / 7), bag(ids.view(2, 3))

    model = m.Function(look_up, nn.EmbeddingBag(20, 8, mode="sum", include_last_offset=ends))
    spec = {nn.EmbeddingBag: quantization.float_qparams_weight_only_qconfig}
    model, ids = quantization.quantize_dynamic(model, spec), torch.randint(20, (6,))
    if ends:
        model.function = lambda *arguments: look_up(*arguments)[:2]
    torch.testing.assert_close(m.interpret(tmp_path, model, ids)(ids), list(model(ids)))


def intx(**options):
    return ao.Int8DynamicActivationIntxWeightConfig(**options)


# With the share of the products that runs in int8.
CONFIGS = {
    "dynamic": (ao.Int8DynamicActivationInt8WeightConfig, 1),
    "dynamic-asymmetric": (
        lambda: ao.Int8DynamicActivationInt8WeightConfig(
            act_mapping_type=ao.MappingType.ASYMMETRIC
        ),
        1,
    ),
    "dynamic-per-tensor": (
        lambda: ao.Int8DynamicActivationInt8WeightConfig(granularity=ao.PerTensor()),
        1,
    ),
    "dynamic-int4": (lambda: intx(weight_dtype=torch.int4, weight_granularity=ao.PerAxis(0)), 1),
    "dynamic-groups": (intx, 0),
    "weights": (ao.Int8WeightOnlyConfig, 0),
    "weights-groups": (lambda: ao.IntxWeightOnlyConfig(granularity=ao.PerGroup(32)), 0),
}


@pytest.mark.parametrize(
    ("name", "route"),
    [
        *((name, "live") for name in CONFIGS),
        *((name, route) for name in ("dynamic", "weights") for route in ("exported", "lowered")),
    ],
)
def test_torchao(tmp_path, name, route):
    config, share = CONFIGS[name]
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8)).eval()
    ao.quantize_(quantized := copy.deepcopy(model), config())
    source, example = quantized, (torch.randn(1 if route == "live" else 2, 5, 64),)
    if route != "live":
        shapes = ({0: torch.export.Dim.DYNAMIC},)
        source = torch.export.export(quantized, example, dynamic_shapes=shapes)
    if route == "lowered":
        source = source.run_decompositions()
    compiled = quantc.compile(source, example, BATCH, tmp_path / "model.so")
    for x in torch.randn(1, 5, 64), torch.randn(7, 5, 64):
        expected = quantized(x)
        assert (compiled(x) - expected).norm() < (model(x) - expected).norm() / 4
    summary = json.loads(harness.quantc("inspect", "--json", tmp_path / "model.so").stdout)
    assert summary["int8_macs"] == share * summary["total_macs"]


def test_torchao_weights_can_meet_dynamically_quantized_inputs(tmp_path):
    model = nn.Sequential(nn.Linear(32, 8)).eval()
    ao.quantize_(model, ao.Int8WeightOnlyConfig())
    x = torch.randn(5, 32)
    compiled = quantc.compile(model, x, output=tmp_path / "model.so", quantize_dynamically=True)
    assert 0 < (compiled(x) - model(x)).norm() < model(x).norm() / 50
    loud = torch.cat([x[:4], 1000 * x[4:]])
    assert torch.equal(compiled(loud)[:4], compiled(x)[:4])
    summary = json.loads(harness.quantc("inspect", "--json", tmp_path / "model.so").stdout)
    assert summary["int8_macs"] == summary["total_macs"]


def test_a_saved_trace_with_real_quantized_tensors(tmp_path):
    module = m.Function(lambda x: torch.quantize_per_tensor(x, 0.1, 9, torch.quint8))
    x = torch.rand(1, 4, 2, 2)
    traced = trace(nn.Sequential(module, nn.PixelShuffle(2), nn.Upsample(5), nnq.DeQuantize()), x)
    assert torch.equal(*m.interpret(tmp_path, traced, x)(x), traced(x))
