"""BERT-family models from both of PyTorch's exporters, in each form, on every target."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from onnxruntime import quantization

from harness import TARGETS, assert_same_bits, compiled, distance, interpreted, quantc
from onnx_text import run_reference

MODELS = sorted(Path(__file__).with_name("models").glob("*.onnx"))
SHAPES = [(1, 2), (3, 17), (2, 24)]


def sentences(batch, length):
    rng = np.random.default_rng(length)
    lengths = np.array([length, *rng.integers(1, length + 1, batch - 1)])
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return rng.integers(0, 40, (batch, length)), mask


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([sentences(8, length) for length in (5, 20)])

    def get_next(self):
        feed = next(self.feeds, None)
        return feed and dict(zip(["input_ids", "attention_mask"], feed, strict=True))


def quantize_static(activations, per_channel):
    return lambda source, path: quantization.quantize_static(
        source,
        path,
        Calibration(),
        activation_type=activations,
        per_channel=per_channel,
        op_types_to_quantize=["MatMul", "Gemm", "Gather"],
    )


FORMS = {
    "float": shutil.copy,
    "dynamic": quantization.quantize_dynamic,
    "qdq-u8-per-channel": quantize_static(quantization.QuantType.QUInt8, per_channel=True),
    "qdq-i8-per-tensor": quantize_static(quantization.QuantType.QInt8, per_channel=False),
}


def test_the_fixtures_are_there():
    assert len(MODELS) == 6


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("original", MODELS, ids=lambda path: path.stem)
def test_encoder(tmp_path, original, form):
    # The quantizer writes beside its source.
    source, model = Path(shutil.copy(original, tmp_path)), tmp_path / "model.onnx"
    FORMS[form](source, model)
    summary = json.loads(quantc("inspect", model, "--json").stdout)
    assert summary["inputs"][0]["shape"] == ["batch", "sequence"]
    assert summary["int8_macs"] == summary["quantized_macs"]
    assert (summary["int8_share"] > 0.7) == (form != "float")

    programs = [compiled(model, target) for target in TARGETS]
    for shape in SHAPES:
        inputs = sentences(*shape)
        results = programs[0](*inputs, flags=["--threads", 1])
        for target, program in zip(TARGETS, programs, strict=True):
            assert_same_bits(program(*inputs, flags=["--threads", 3]), results, target)

        references = run_reference(model, *inputs), run_reference(source, *inputs)
        for outputs in results, interpreted(model)(*inputs):
            for got, reference, exact in zip(outputs, *references, strict=True):
                # A value near a tie may round the other way, but no more error may be added.
                limit = 1e-5 if form == "float" else 0.5 * distance(reference, exact)
                assert got.shape == reference.shape
                assert distance(got, reference) <= limit
