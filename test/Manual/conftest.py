import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import float_models
from harness import ROOT


@pytest.fixture
def workspace(tmp_path, monkeypatch, installed):
    """The current folder, with the files that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    programs = installed / "bin", Path(sys.executable).parent, os.environ["PATH"]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, programs)))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tools/python"))
    monkeypatch.setenv("QUANTC_CACHE", str(tmp_path / "cache"))
    model = onnx.load(float_models.encoder(tmp_path / "model.onnx", layers=1))
    names = {"ids": "input_ids", "mask": "attention_mask", "out": "last_hidden_state"}
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for port in *model.graph.input, *model.graph.output:
        port.name = names[port.name]
    for port in model.graph.input:
        port.type.tensor_type.shape.dim[1].dim_param = "sequence"
    onnx.save(onnx.shape_inference.infer_shapes(model), "model.onnx")
    quantization.quantize_dynamic("model.onnx", "model_quantized.onnx")
    samples = float_models.sentences(0)
    renamed = [{names[name]: array for name, array in each.items()} for each in samples]
    float_models.save_samples(tmp_path / "samples", renamed)
    for name, array in samples[0].items():
        np.save(name, array)
    return tmp_path
