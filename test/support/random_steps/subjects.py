"""The decoders on which the scripts are played."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from onnxruntime import quantization

import decoders
import layered_decoders
import masked_decoders
import state_decoders


@dataclass(frozen=True)
class Subject:
    """`write` takes a folder, and returns what to compile.

    If it `is_causal`, only a sequence's tokens count. Else its own appends' lengths do too.
    """

    write: Callable
    vocabulary: int
    context: int
    is_causal: bool = True
    has_encoder: bool = False
    flags: tuple = ()


def _layered(*layers, **options):
    write = partial(layered_decoders.write, layers=layers, **options)
    return Subject(write, layered_decoders.VOCABULARY, layered_decoders.CONTEXT)


def _with_state(inputs, nodes, is_causal=True):
    write = partial(state_decoders.write, inputs=inputs, nodes=nodes)
    return Subject(write, state_decoders.VOCABULARY, 200, is_causal)


def _with_mask(parts, is_causal=True):
    write = partial(masked_decoders.write_decoder, **parts)
    return Subject(write, masked_decoders.VOCABULARY, masked_decoders.CONTEXT, is_causal)


def _translator(is_merged):
    write = partial(decoders.write_translator, is_merged=is_merged)
    return Subject(write, decoders.VOCABULARY, 60, is_causal=False, has_encoder=True)


def _write_dynamic(folder):
    path = state_decoders.write(folder, *state_decoders.CACHES["plain"])
    quantization.quantize_dynamic(path, folder / "dynamic.onnx")
    return folder / "dynamic.onnx"


def _export(family, config, folder):
    """Importing these takes seconds, which the other subjects need not wait for."""
    import transformers

    import tiny_decoders
    from quantc.builder.checkpoint import load_model
    from quantc.builder.decoders.export import export_generator
    from quantc.builder.source import find_source

    source = tiny_decoders.write_decoder(folder / "source", family, **config)
    settings = transformers.AutoConfig.from_pretrained(source)
    kind = "AutoModelForSeq2SeqLM" if settings.is_encoder_decoder else "AutoModelForCausalLM"
    model = load_model(find_source(source), settings, getattr(transformers, kind))
    (folder / "export").mkdir()
    return export_generator(model, folder / "export")[0]


def _exported(family, has_encoder=False, **config):
    """As `quantc build` exports it."""
    write = partial(_export, family, config)
    return Subject(write, 288, 60 if has_encoder else 320, not has_encoder, has_encoder)


_TRANSFORMER = _layered("attention", "feed forward", "window")
_IN_FLOATS = _layered("attention", "experts", "window", is_packed=False)

SUBJECTS = {
    "every layer": _layered("convolution", "attention", "experts", "linear attention", "window"),
    "transformer": _TRANSFORMER,
    "floats": _IN_FLOATS,
    "int16": replace(_IN_FLOATS, flags=("--precision", "int16")),
    "packed weights in floats": _layered("window", "experts", accuracy_level=0),
    "float16 cache": replace(_TRANSFORMER, flags=("--kv-cache", "float16")),
    "int8 cache": replace(_TRANSFORMER, flags=("--kv-cache", "int8")),
    "tied embeddings": Subject(decoders.write_int4, decoders.VOCABULARY, decoders.CONTEXT),
    "quantize_dynamic": Subject(_write_dynamic, state_decoders.VOCABULARY, 200, is_causal=False),
    "translator": _translator(is_merged=True),
    "translator in two files": _translator(is_merged=False),
    "t5": _exported("t5", has_encoder=True),
    "bart": _exported("bart", has_encoder=True),
    "gpt2": _exported("gpt2"),
    "gpt_oss": _exported("gpt_oss", num_local_experts=4, num_experts_per_tok=2, sliding_window=8),
    "lfm2": _exported("lfm2", layer_types=["conv", "full_attention"]),
    "qwen3_5": _exported(
        "qwen3_5_text",
        layer_types=["linear_attention", "full_attention"],
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=16,
        linear_value_head_dim=24,
    ),
    **{f"state: {name}": _with_state(*each) for name, each in state_decoders.MODELS.items()},
    **{f"mask: {name}": _with_mask(each) for name, each in masked_decoders.CAUSAL.items()},
    **{f"switch: {name}": _with_mask(each) for name, each in masked_decoders.SWITCHING.items()},
    **{f"whole: {name}": _with_mask(x, False) for name, x in masked_decoders.WHOLE.items()},
}
