"""Exports a network to ONNX, and quantizes the file with ONNX Runtime."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import torch
from onnxruntime import quantization

from common.measure import Feed

PRODUCTS = ("MatMul", "Gemm", "Conv")


def cached(path: Path, write: Callable[[Path], object]) -> Path:
    """Calls `write` unless the path exists. A write that is interrupted does not create it."""
    if not path.exists():
        unfinished = path.with_suffix(f".partial{path.suffix}")
        write(unfinished)
        unfinished.rename(path)
    return path


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    """A transformers model that takes the named inputs in order."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names
        self.eval()

    def forward(self, *inputs: Any) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export(model: Any, example: Feed, open_axes: int, path: Path) -> None:
    torch.onnx.export(
        FirstOutput(model, [*example]),
        tuple(map(torch.from_numpy, example.values())),
        path,
        input_names=[*example],
        dynamic_axes={name: dict(enumerate(["batch", "length"][:open_axes])) for name in example},
        opset_version=17,
        dynamo=False,
    )


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Sequence[Feed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Mapping[str, Any] | None:
        return next(self._feeds, None)


def _mask_nodes(path: Path, feed: Feed) -> list[str]:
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


def quantize_qdq(
    source: Path,
    path: Path,
    feeds: Sequence[Feed],
    operators: Sequence[str] = PRODUCTS,
    method: str = "MinMax",
    rounds_results: bool = True,
) -> None:
    """With empty `operators`, ONNX Runtime quantizes all that it can."""
    float_results = [] if rounds_results else list(PRODUCTS)
    quantization.quantize_static(
        source,
        path,
        _Calibration(feeds),
        quant_format=quantization.QuantFormat.QDQ,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        per_channel=True,
        op_types_to_quantize=list(operators),
        nodes_to_exclude=_mask_nodes(source, feeds[0]),
        calibrate_method=quantization.CalibrationMethod[method],
        extra_options={"OpTypesToExcludeOutputQuantization": float_results},
    )


def quantize_both_ways(source: Path, feeds: Sequence[Feed]) -> dict[str, Path]:
    """Returns ONNX Runtime's "dynamic" and "static" forms of the file, which are kept beside it."""
    forms: dict[str, Callable[[Path], object]] = {
        "dynamic": partial(quantization.quantize_dynamic, source),
        "static": partial(quantize_qdq, source, feeds=feeds),
    }
    return {
        form: cached(source.with_stem(f"{source.stem}-{form}"), write)
        for form, write in forms.items()
    }
