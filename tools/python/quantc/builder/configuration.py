"""Reads a model's configuration, and finds the task that it is for."""

from typing import Any

import transformers
from transformers.models.auto import modeling_auto as auto

from ..compiler.errors import CompileError
from ..tasks.folder import TaskKind
from .published.gguf_config import read_gguf_config
from .published.gguf_file import GgufFile
from .source import Source

# In transformers' own tables, a class may be under several heads. The first one counts.
_HEADS = (
    (auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES, TaskKind.CLASSIFIER),
    (auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES, TaskKind.TRANSCRIBER),
    (auto.MODEL_FOR_CTC_MAPPING_NAMES, TaskKind.TRANSCRIBER),
    (auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, TaskKind.GENERATOR),
    (auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES, TaskKind.GENERATOR),
)


def read_config(source: Source) -> Any:
    """Refuses a model that needs code of its own."""
    if source.gguf_file:
        return read_gguf_config(GgufFile(source.folder / source.gguf_file))
    # Early versions of sentence-transformers kept the network in a subfolder.
    first, *_ = source.read_json("modules.json") or [{}]
    subfolder = "" if source.read_json("config.json") else first.get("path", "")
    fields = source.read_json(f"{subfolder or '.'}/config.json") or {}
    if "auto_map" in fields and fields.get("model_type") not in transformers.CONFIG_MAPPING:
        raise CompileError(
            f"{source.name} needs code from its own folder, which quantc never runs; if you trust "
            "it, load the model in PyTorch and pass it to torch.compile or quantc.compile"
        )
    config = transformers.AutoConfig.from_pretrained(
        source.folder, subfolder=subfolder, **source.loading_options
    )
    # A configuration can name a kernel on the hub, which transformers would download and run.
    config._attn_implementation = config._experts_implementation = None
    return config


def find_task(source: Source, config: Any) -> TaskKind:
    if source.read_json("modules.json") is not None:
        kind = (source.read_json("config_sentence_transformers.json") or {}).get("model_type")
        return TaskKind.CLASSIFIER if kind == "CrossEncoder" else TaskKind.EMBEDDER
    for classes, task in _HEADS:
        if not set(config.architectures or ()).isdisjoint(classes.values()):
            return task
    # A GGUF file names no class, and one for pictures and text has a decoder for text alone.
    has_pictures = config.model_type in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    is_decoder = config.get_text_config().model_type in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if is_decoder and (source.gguf_file or (has_pictures and not config.is_encoder_decoder)):
        return TaskKind.GENERATOR
    return TaskKind.LIBRARY
