"""Loads a model from a GGUF file, or from a checkpoint that GPTQ or AWQ has quantized.

`skeleton` is the model without weights. `build` makes the model from a state dict.
"""

from collections.abc import Callable
from typing import Any

from ..source import Source
from .conversion import Tensors
from .gguf_file import GgufFile
from .gguf_tensors import read_gguf_tensors, set_rotary_frequencies
from .grouped import GroupedCheckpoint
from .packed import Packed, replace_placeholders

Build = Callable[[Tensors], Any]


def _assemble(tensors: Tensors, build: Build) -> Any:
    packed = {name: each for name, each in tensors.items() if isinstance(each, Packed)}
    model = build(tensors | {name: each.make_placeholder() for name, each in packed.items()})
    replace_placeholders(model, packed)
    return model


def load_gguf(file: GgufFile, skeleton: Any, build: Build) -> Any:
    model = _assemble(read_gguf_tensors(file, skeleton), build)
    set_rotary_frequencies(file, model)
    return model


def take_quantization(source: Source, config: Any) -> GroupedCheckpoint | None:
    """Removes it from `config`, or transformers would look for the quantizer's own package."""
    found = [vars(x).pop("quantization_config", None) for x in (config, config.get_text_config())]
    # Early GPTQ checkpoints have their settings only in this file.
    if early := source.read_json("quantize_config.json"):
        found.append({"quant_method": "gptq"} | early)
    settings = next(filter(None, found), None)
    return GroupedCheckpoint(source.name, settings) if settings else None


def load_grouped(
    checkpoint: GroupedCheckpoint, stored: Tensors, skeleton: Any, build: Build
) -> Any:
    return _assemble(checkpoint.pack(stored, skeleton), build)
