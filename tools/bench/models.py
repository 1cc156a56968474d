"""Fetches or builds the benchmark's models, each as a float and an int8 ONNX file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import torch
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnxruntime import quantization

import sentences

Feed = dict[str, NDArray[np.int64]]

MINILM = "Xenova/all-MiniLM-L6-v2"
BERT = "google-bert/bert-base-uncased"
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


@dataclass(frozen=True)
class Model:
    float_file: Path
    int8_file: Path


def tokenize(texts: list[str], tokens: int | None = None) -> Feed:
    """Encodes a batch, cut or padded to `tokens` if given. All the models share a vocabulary."""
    encoded = transformers.AutoTokenizer.from_pretrained(BERT)(
        texts,
        padding="max_length" if tokens else "longest",
        truncation=True,
        max_length=tokens,
        return_tensors="np",
    )
    return {name: encoded[name].astype(np.int64) for name in INPUTS}


def cached(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        partial = path.with_suffix(".partial.onnx")
        write(partial)
        partial.rename(path)
    return path


class _HiddenStates(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        hidden: torch.Tensor = self.encoder(**dict(zip(INPUTS, inputs, strict=True)))[0]
        return hidden


def _export_bert(path: Path) -> None:
    example = tokenize(sentences.CALIBRATION[:2])
    torch.onnx.export(
        _HiddenStates(transformers.AutoModel.from_pretrained(BERT)).eval(),
        tuple(torch.from_numpy(example[name]) for name in INPUTS),
        path,
        input_names=list(INPUTS),
        output_names=["last_hidden_state"],
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in INPUTS},
        opset_version=17,
        dynamo=False,
    )


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Sequence[Mapping[str, Any]]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Mapping[str, Any] | None:
        return next(self._feeds, None)


def mask_nodes(path: Path, feed: Mapping[str, Any]) -> list[str]:
    """The nodes that touch the attention mask's fill value, which no 8-bit scale can span."""
    model = onnx.load(path)
    names = [name for node in model.graph.node for name in node.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = ort.InferenceSession(model.SerializeToString())
    values = session.run(names, feed)
    huge = {
        name
        for name, value in zip(names, values, strict=True)
        if value.dtype == np.float32 and (np.abs(value) > 1e30).any()
    }
    return [node.name for node in model.graph.node if huge & {*node.input, *node.output}]


def quantize_qdq(source: Path, path: Path, feeds: Sequence[Mapping[str, Any]]) -> None:
    quantization.quantize_static(
        source,
        path,
        _Calibration(feeds),
        quant_format=quantization.QuantFormat.QDQ,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        per_channel=True,
        op_types_to_quantize=["MatMul", "Gemm", "Conv"],
        nodes_to_exclude=mask_nodes(source, feeds[0]),
    )


def _quantize_qdq(source: Path, path: Path) -> None:
    texts = sentences.CALIBRATION
    batches = [texts[first : first + 4] for first in range(0, len(texts), 4)]
    quantize_qdq(
        source, path, [tokenize(each) for each in [*batches, [sentences.passage(texts, 0)]]]
    )


def _minilm_dynamic(_cache: Path) -> Model:
    names = ("onnx/model.onnx", "onnx/model_quantized.onnx")
    return Model(*(Path(hf_hub_download(MINILM, name)) for name in names))


def _bert(cache: Path, name: str, quantize: Callable[[Path, Path], object]) -> Model:
    source = cached(cache / "bert-base-float.onnx", _export_bert)
    return Model(source, cached(cache / f"{name}.onnx", lambda path: quantize(source, path)))


MODELS: dict[str, Callable[[Path], Model]] = {
    "minilm-dynamic": _minilm_dynamic,
    "bert-base-dynamic": lambda cache: _bert(
        cache, "bert-base-dynamic", quantization.quantize_dynamic
    ),
    "bert-base-qdq": lambda cache: _bert(cache, "bert-base-qdq", _quantize_qdq),
}
