"""Makes GGUF files of models with Llama's layers, by llama.cpp's own quantizer."""

import json
import tempfile
from pathlib import Path
from typing import Any

import gguf
import torch
import transformers

from common.programs import output_of
from models import hub

# Rows that 256 divides get the K types. Most of SmolLM2's do not.
_SEEDED_SIZES = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 8,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
}


def find_llama_programs(cache: Path) -> Path:
    """Installs conda-forge's build of llama.cpp, once."""
    prefix = cache / "llama"
    if not prefix.exists():
        package = "-c", "conda-forge", "llama.cpp=*=cpu*"
        output_of("micromamba", "create", "-y", "-p", prefix, *package)
    return prefix / "bin"


def _add_settings(writer: Any, config: Any) -> None:
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_rope_dimension_count(config.head_dim)


def _add_tokenizer(writer: Any) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub.SMOL)
    numbers, added = range(len(tokenizer)), tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(numbers))
    writer.add_token_types([gguf.TokenType["CONTROL" if x in added else "NORMAL"] for x in numbers])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)


def _write_halves(model: Any, path: Path) -> None:
    writer, config = gguf.GGUFWriter(path, "llama"), model.config
    _add_settings(writer, config)
    _add_tokenizer(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        tensor = parameter.data.half() if parameter.dim() > 1 else parameter.data.float()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbours, where transformers rotates a head's two halves.
            tensor = (
                tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _make_model(is_seeded: bool) -> Any:
    if not is_seeded:
        return transformers.AutoModelForCausalLM.from_pretrained(hub.SMOL)
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(hub.SMOL, **_SEEDED_SIZES)
    config.initializer_range = 0.02
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)


def make_gguf(cache: Path, programs: Path, kind: str, *, is_seeded: bool = False) -> Path:
    """SmolLM2, or a wider model with seeded weights and its vocabulary. `kind` is as in Q4_0."""
    path = cache / f"{'seeded' if is_seeded else 'SmolLM2'}-{kind}.gguf"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            halves, quantized = Path(scratch, "f16.gguf"), Path(scratch, path.name)
            _write_halves(_make_model(is_seeded), halves)
            output_of(programs / "llama-quantize", halves, quantized, kind)
            quantized.rename(path)
    return path
