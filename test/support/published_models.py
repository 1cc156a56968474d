"""Writes tiny models as llama.cpp, GPTQ and AWQ publish them.

Each writer also rounds the model's own weights to what the file holds, so that is the reference.
"""

import json
import re

import gguf
import numpy as np
import safetensors.torch
import torch

from tiny_decoders import CHAT_TEMPLATE, SPECIAL_TOKENS, VOCABULARY, make_tokenizer

Type = gguf.GGMLQuantizationType
# Each setting comes from the first of these fields that the configuration has.
_SETTINGS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "feed_forward_length": "intermediate_size n_inner",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
    "attention.sliding_window": "sliding_window",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
}


def _describe_tokenizer():
    known = make_tokenizer().convert_ids_to_tokens(range(len(make_tokenizer())))
    # A merge of two spaces shows where words are cut. No merge leads to the word "ab".
    words = [*known, "ĠĠ", "ab"]
    unused = [f"[PAD{i}]" for i in range(len(words), VOCABULARY)]
    kinds = [3 if each in SPECIAL_TOKENS else 1 for each in words] + [5] * len(unused)
    ggml = {"model": "gpt2", "pre": "smollm", "tokens": words + unused, "token_type": kinds}
    ggml |= {"merges": ["Ġ Ġ"], "eos_token_id": 0, "bos_token_id": 2}
    fields = {f"tokenizer.ggml.{key}": value for key, value in ggml.items()}
    return fields | {"tokenizer.chat_template": CHAT_TEMPLATE}


def _describe(config, architecture):
    fields = {}
    for key, names in _SETTINGS.items():
        if values := [x for name in names.split() if (x := getattr(config, name, None))]:
            fields[f"{architecture}.{key}"] = values[0]
    if rope := getattr(config, "rope_parameters", None):
        base = rope.get("full_attention", rope)["rope_theta"]
        fields[f"{architecture}.rope.freq_base"] = float(base)
    return fields | _describe_tokenizer()


def _list_views(model, architecture):
    """Yields each tensor's name and shape in GGUF, and a view with its elements in that order."""
    names = gguf.get_tensor_name_map(
        next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture), 8
    )
    for path, tensor in model.named_parameters():
        stem, suffix = re.fullmatch(r"(.*?)(\.weight|\.bias)?", path).groups(".weight")
        known = stem.replace("dt_bias", "dt_proj").replace("experts.gate_up", "experts.up")
        name, view = names.get_name(known), tensor.data
        suffix = ".bias" if "dt_bias" in path else "" if path.endswith(("A_log", ".D")) else suffix
        if "experts.gate_up" in path:
            for part, half in zip(("gate", "up"), view.chunk(2, 1), strict=True):
                yield name.replace("up", part) + suffix, half.shape, half
            continue
        if architecture == "gpt2" and name.startswith("blk") and view.dim() == 2:
            view = view.T
        shape = view.squeeze().shape
        if architecture == "llama" and name.endswith(("attn_q", "attn_k")):
            # llama.cpp rotates neighbours, where transformers rotates a head's two halves.
            view = view.unflatten(0, (-1, 2, model.config.head_dim // 2)).transpose(1, 2)
        yield name + suffix, shape, view


def write_gguf(path, model, architecture, kind="Q8_0", settings=(), tensors=(), change=None):
    """`settings` and `tensors` add to the file, or with None take away. `{}` is the architecture.

    `kind` is the matrices' type, or a function of their names. `change` turns the floats of a
    tensor into those that llama.cpp stores, and must only move those of a matrix.
    """
    writer = gguf.GGUFWriter(path, architecture)
    given = {key.format(architecture): value for key, value in dict(settings).items()}
    for key, value in (_describe(model.config, architecture) | given).items():
        if value is not None:
            is_count = type(value) is int
            code = gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, code)
    stored = {}
    for name, shape, view in _list_views(model, architecture):
        is_matrix = len(shape) > 1 and shape[-1] % 32 == 0
        own = Type[kind(name) if callable(kind) else kind] if is_matrix else Type.F32
        floats = view.reshape(shape).numpy()
        view.copy_(torch.tensor(gguf.dequantize(gguf.quantize(floats, own), own)).view(view.shape))
        stored[name] = gguf.quantize(change(name, floats) if change else floats, own), own
    stored |= {name: x if x is None else (x, Type.F32) for name, x in dict(tensors).items()}
    for name, entry in stored.items():
        if entry:
            writer.add_tensor(name, np.ascontiguousarray(entry[0]), raw_dtype=entry[1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _pack(codes, bits, places=None):
    """Packs the last axis into words. Field i of a word holds code `places[i]` of its run."""
    runs = codes.reshape(*codes.shape[:-1], -1, 32 // bits).astype(np.int64)
    fields = runs[..., places] if places else runs
    return (fields << np.arange(0, 32, bits)).sum(-1)


def _quantize_in_groups(weights, settings, random):
    """Overwrites `[outputs, inputs]` weights with random ones, and returns their tensors."""
    (columns, depth), bits = weights.shape, settings["bits"]
    groups = np.arange(depth) // (size if (size := settings["group_size"]) > 0 else depth)
    if settings.get("desc_act"):
        random.shuffle(groups)
    codes = random.integers(0, 1 << bits, (depth, columns))
    zeros = random.integers(0, 1 << bits, (groups.max() + 1, columns))
    scales = (random.uniform(0.1, 0.3, zeros.shape) / (1 << bits)).astype(np.float16)
    weights.copy_(torch.tensor((codes - zeros[groups]) * scales[groups].astype(np.float64)).T)
    if settings["quant_method"] == "awq":
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        words = {"qweight": _pack(codes, bits, order), "qzeros": _pack(zeros, bits, order)}
    else:
        less = 0 if settings.get("checkpoint_format") == "gptq_v2" else 1
        words = {"qweight": _pack(codes.T, bits).T, "qzeros": _pack(zeros - less, bits)}
        words["g_idx"] = groups
    arrays = {name: each.astype(np.int32) for name, each in words.items()} | {"scales": scales}
    return {name: torch.tensor(each).contiguous() for name, each in arrays.items()}


def _list_layers(model):
    """Yields each layer's name in a checkpoint, and its weights, viewed as `[outputs, inputs]`."""
    for path, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) and module is not model.get_output_embeddings():
            yield path, module.weight.data
        elif type(module).__name__ == "Conv1D":
            yield path, module.weight.data.T
        elif path.endswith(".experts"):
            for index, down in enumerate(module.down_proj.data):
                gate, up = module.gate_up_proj.data[index].chunk(2)
                for name, weights in {"gate": gate, "up": up, "down": down}.items():
                    yield f"{path}.{index}.{name}_proj", weights


def write_grouped(folder, model, tensors=(), **settings):
    """`settings` are the `quantization_config`. `tensors` add to the checkpoint."""
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32} | settings
    model.save_pretrained(folder)
    make_tokenizer().save_pretrained(folder)
    stored = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    random = np.random.default_rng(0)
    for layer, weights in _list_layers(model):
        del stored[f"{layer}.weight"]
        parts = _quantize_in_groups(weights, settings, random)
        stored |= {f"{layer}.{name}": each for name, each in parts.items()}
    safetensors.torch.save_file(stored | dict(tensors), folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return folder
