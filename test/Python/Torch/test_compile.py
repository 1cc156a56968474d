"""quantc.compile on live models from each of PyTorch's flows."""

import json
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.jit._freeze import freeze
from torch.jit._script import script
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

import harness
import quantc
import torch_models as m

BATCH = ({0: "batch"},)


def distance(actual, expected):
    return harness.distance(actual.numpy(), expected.detach().numpy())


def inspect(library):
    return json.loads(harness.quantc("inspect", "--json", library).stdout)


def pt2e(model, **options):
    return m.quantize_pt2e(model, quantize_pt2e, x86, **options)


def eager_qat(model):
    trained = m.fuse(model).train()
    trained.qconfig = quantization.get_default_qat_qconfig("x86")
    prepared = m.calibrate(quantization.prepare_qat(trained).eval(), model)
    return prepared.apply(quantization.disable_observer)


FLOWS = {
    "fx": (m.Tagger, m.quantize_fx_graph),
    "fx-scripted": (m.Classifier, lambda model: script(m.quantize_fx_graph(model))),
    "eager": (m.Classifier, m.quantize_eager),
    "eager-frozen": (m.Classifier, lambda model: freeze(script(m.quantize_eager(model)))),
    "eager-dynamic": (m.Tagger, lambda model: quantization.quantize_dynamic(model, {nn.Linear})),
    "eager-fake-quantized": (m.Classifier, eager_qat),
    "pt2e": (m.Classifier, lambda model: quantize_pt2e.convert_pt2e(pt2e(model))),
    "pt2e-dynamic": (
        m.Tagger,
        lambda model: quantize_pt2e.convert_pt2e(pt2e(model, is_dynamic=True)),
    ),
    "pt2e-fake-quantized": (m.Tagger, lambda model: pt2e(model, is_qat=True)),
    "pt2e-exported": (
        m.Tagger,
        lambda model: m.export(quantize_pt2e.convert_pt2e(pt2e(model)), model),
    ),
}


@pytest.mark.parametrize("name", FLOWS)
def test_flow(tmp_path, name):
    kind, quantize = FLOWS[name]
    model = m.create(kind)
    quantized = quantize(model)
    with warnings.catch_warnings():
        warnings.simplefilter("error", quantc.CompileWarning)
        compiled = quantc.compile(quantized, (model.draw(2),), BATCH, tmp_path / "model.so")
    summary = inspect(tmp_path / "model.so")
    assert summary["int8_macs"] == summary["quantized_macs"] > summary["total_macs"] / 2

    reference = quantized.module() if "exported" in name else quantized
    x = model.draw(24)
    got, expected, exact = compiled(x), reference(x).detach(), model(x)
    assert max(distance(got, expected), distance(got, exact)) <= 1.5 * distance(expected, exact)
    assert compiled(x[:1]).shape == exact[:1].shape


def test_floats_and_quantized_tensors_meet(tmp_path):
    model = m.create(m.Tagger)
    quantized, x = m.quantize_eager(model), model.draw(16)
    with pytest.raises(NotImplementedError):
        quantized(x)
    shares = []
    for dynamic in (False, True):
        with pytest.warns(quantc.CompileWarning) as caught:
            compiled = quantc.compile(
                quantized, (x,), BATCH, tmp_path / "model.so", quantize_dynamically=dynamic
            )
        (message,) = (
            str(each.message) for each in caught if each.category is quantc.CompileWarning
        )
        assert message.startswith("quantized::layer_norm 'norm': PyTorch would refuse here")
        assert 0.005 < distance(compiled(x), model(x)) < 0.06
        summary = inspect(tmp_path / "model.so")
        shares.append(summary["int8_share"])
        assert ("--quantize-dynamically" in str(summary["float_products"])) != dynamic
    assert shares[0] < shares[1]


def test_int16():
    model = nn.Sequential(nn.Linear(40, 64), nn.GELU(), nn.Linear(64, 32)).eval()
    x = torch.linspace(-2, 2, 200).reshape(5, 40)
    compiled = quantc.compile(model, (x,), precision="int16")
    assert compiled.summary["int16_share"] == 1
    assert 1e-6 < distance(compiled(x), model(x).detach()) < 1e-3


def test_a_model_that_was_not_calibrated():
    model = m.create(m.Classifier)
    with pytest.warns(quantc.CompileWarning, match="looks uncalibrated"):
        quantc.compile(quantization.convert(m.prepare_eager(m.fuse(model))), model.draw(1))


class Stubbed(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.words = (
            torch.ao.nn.quantized.Quantize(4.0, 0, torch.quint8),
            nn.Embedding(999, 4),
        )

    def forward(self, ids):
        return self.words(self.quant(ids))


class ExpandedPositions(nn.Module):
    def __init__(self):
        super().__init__()
        table = nn.Embedding(5, 4)
        table.qconfig = torch.ao.quantization.float_qparams_weight_only_qconfig
        self.table = torch.ao.nn.quantized.Embedding.from_float(table)

    def forward(self, ids):
        return self.table(ids.expand(3, -1))


def test_a_quantized_embedding_takes_indices_that_pytorch_needs_contiguous():
    model, ids = ExpandedPositions(), torch.tensor([[1, 4]])
    expected = model.table.weight().dequantize()[ids.expand(3, -1)]
    torch.testing.assert_close(quantc.compile(model, ids)(ids), expected)


def test_ids_through_a_quant_stub():
    model, ids = Stubbed(), torch.tensor([[1, 998, 501]])
    with pytest.raises(quantc.CompileError, match=r"'quant': quantizing destroys .* 'words'"):
        quantc.compile(model, ids)
    assert torch.equal(quantc.compile(model, ids, unquantize_indices=True)(ids), model.words(ids))


class Relative(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(4, 9)

    def forward(self, x, offsets):
        return torch.gather(self.score(x), 1, offsets * 2 + 4)


def test_an_index_that_the_quantizer_made_float():
    torch.manual_seed(0)
    model, inputs = Relative(), (torch.randn(50, 4), torch.randint(-2, 3, (50, 3)))

    def prepare():
        quantizer = xnnpack.XNNPACKQuantizer().set_global(
            xnnpack.get_symmetric_quantization_config()
        )
        return quantize_pt2e.prepare_pt2e(torch.export.export(model, inputs).module(), quantizer)

    broken, repaired = prepare(), quantc.repair_index_paths(prepare())
    with pytest.raises(RuntimeError, match="index"):
        broken(*inputs)
    repaired(*inputs)
    # The failed run got far enough to calibrate the layer.
    results = [
        quantc.compile(quantize_pt2e.convert_pt2e(each))(*inputs) for each in (broken, repaired)
    ]
    assert torch.equal(*results)
    assert 0 < distance(results[0], model(*inputs)) < 0.02


def test_half_a_million_channels():
    channels = 500_000
    layer = torch.ao.nn.quantized.Conv1d(channels, 2, 3)
    weights = torch.tensor([127.0, -127.0])[:, None, None].expand(2, channels, 3)
    layer.set_weight_bias(torch.quantize_per_tensor(weights, 1.0, 0, torch.qint8), None)
    layer.scale, layer.zero_point = 127.0 * 255 * channels, 128
    quantized = torch.ao.nn.quantized
    model = nn.Sequential(quantized.Quantize(1.0, 0, torch.quint8), layer, quantized.DeQuantize())
    x = torch.full((1, channels, 4), 255.0)
    x[:, :, 3] = 0
    assert (quantc.compile(model, x)(x) / layer.scale).round().tolist() == [[[3, 2], [-3, -2]]]


def test_calling_a_model(tmp_path):
    path = tmp_path / "model.so"
    model = quantc.compile(nn.ReLU(), torch.ones(2), ({0: torch.export.Dim("n", max=4)},), path)
    assert model(input=np.array([-1, 0, 2, 5], np.float32)[::2]).tolist() == [0, 2]
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(lambda n: model(torch.full((3,), n / 1)).sum(), range(99))] == [
            *range(0, 297, 3)
        ]
    for inputs, cause in [
        ((torch.ones(5),), "n must be in 0..4"),
        ((np.ones(2, int),), "has type int64"),
        ((), "input 'input' is missing"),
    ]:
        with pytest.raises(quantc.RunError, match=cause):
            model(*inputs)
    quantc.compile(nn.Tanh(), torch.ones(2), output=path)
    assert quantc.load(path)(-torch.ones(2)).max() < 0 == model(-torch.ones(2)).max()
    with pytest.raises(quantc.RunError, match="not a compiled model"):
        quantc.load(path.with_suffix(".h"))


def test_importing_quantc_does_not_import_torch():
    check = "import sys, quantc; print('torch' in sys.modules)"
    folder = harness.ROOT / "tools/python"
    assert subprocess.check_output([sys.executable, "-Bc", check], cwd=folder) == b"False\n"
