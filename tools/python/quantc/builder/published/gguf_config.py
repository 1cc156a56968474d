"""Makes transformers' configuration for a GGUF file.

transformers reads only some of a file's settings, and takes the others from one model of the
family. Here each setting is carried over, or the file is refused.
"""

import tempfile
from typing import Any, NoReturn

import gguf
import numpy as np
import transformers
from transformers.integrations import GGUF_CONFIG_MAPPING
from transformers.integrations.gguf import GGUF_CONFIG_ARCHS, get_gguf_config
from transformers.modeling_gguf_pytorch_utils import load_gguf_checkpoint
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from .gguf_file import TOKENS, GgufFile
from .gguf_tokenizer import find_end_tokens

ADVICE = "build the model from its folder of safetensors instead"
# Each of a rotary embedding's frequencies is divided by one element of such a tensor.
FREQUENCY_DIVISORS = "rope_freqs.weight"
LONGROPE_FACTORS = {
    "long_factor": "rope_factors_long.weight",
    "short_factor": "rope_factors_short.weight",
}

# The fields that may stand for a size. A family needs none, since the tensors' shapes are checked.
_SIZES = {
    "context_length": ("max_position_embeddings",),
    "vocab_size": ("vocab_size",),
    "feed_forward_length": ("intermediate_size", "n_inner"),
    "expert_feed_forward_length": ("moe_intermediate_size",),
    "expert_shared_feed_forward_length": ("shared_expert_intermediate_size",),
    "attention.head_count": ("num_attention_heads",),
    "attention.head_count_kv": ("num_key_value_heads",),
    "attention.value_length": (),
}
# These change the result, though they fit any tensors.
_EPSILON = "rms_norm_eps", "norm_eps", "layer_norm_eps", "layer_norm_epsilon", "norm_epsilon"
_BEHAVIOR = {
    "attention.layer_norm_rms_epsilon": _EPSILON,
    "attention.layer_norm_epsilon": _EPSILON,
    "attention.sliding_window": ("sliding_window",),
    "attn_logit_softcapping": ("attn_logit_softcapping",),
    "final_logit_softcapping": ("final_logit_softcapping",),
    "expert_count": ("num_experts", "num_local_experts"),
    "expert_used_count": ("num_experts_per_tok",),
}
# A family's default for one of these must not stand in for the file's silence.
_NEVER_ASSUMED = "attention.sliding_window", "attn_logit_softcapping", "final_logit_softcapping"
# With these values a setting has no effect.
_NEUTRAL = {
    **dict.fromkeys((*_NEVER_ASSUMED, "expert_count", "expert_used_count"), 0),
    **dict.fromkeys(("rope.scaling.factor", "rope.scaling.attn_factor"), 1),
    "rope.scaling.type": "none",
    "attention.causal": True,
    "ssm.dt_b_c_rms": False,
}
# llama.cpp's results do not depend on these. Both it and transformers tell the last from the
# tensors.
_UNUSED = "rope.scaling.finetuned", "tensor_data_layout", "use_parallel_residual"
_BIASES = {"attention_bias": ".attn_output.bias", "mlp_bias": ".ffn_down.bias"}
_YARN = {
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
}


class _NotingReads(dict[str, Any]):
    """Shows which keys transformers has read."""

    def __init__(self, items: dict[str, Any]) -> None:
        super().__init__(items)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)


def _read_with_general_loader(file: GgufFile) -> dict[str, Any]:
    """transformers gets a copy of the header, since it would spend many seconds on the vocabulary.

    The copy also lacks the model's name, from which it guesses, and the scaling, which it misreads.
    """
    with tempfile.NamedTemporaryFile() as header:
        writer = gguf.GGUFWriter(header.name, file.architecture)
        for key, value in file.metadata.items():
            if key.startswith(f"{file.architecture}.") and ".rope.scaling." not in key:
                writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
        for name in file.tensors:
            writer.add_tensor(name, np.zeros(1, np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        fields: dict[str, Any] = load_gguf_checkpoint(header.name)["config"]
    return {"vocab_size": file.metadata.get(TOKENS, 0)} | fields


class _Settings:
    """Moves a file's settings from `_left` into the keywords of a configuration."""

    def __init__(self, file: GgufFile) -> None:
        self._file = file
        prefix = f"{file.architecture}."
        self._left = {
            key.removeprefix(prefix): x
            for key, x in file.metadata.items()
            if key.startswith(prefix)
        }
        self._stated = set(self._left)
        self._fields = self._ask_transformers()
        if self._fields["model_type"] not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
            self._refuse_architecture()
        self._kind = transformers.CONFIG_MAPPING[self._fields["model_type"]]
        self._own_fields = self._kind().to_dict()

    def _refuse_architecture(self) -> NoReturn:
        self._file.refuse(
            f"has the architecture '{self._file.architecture}', which transformers does not read "
            f"from GGUF as a decoder; {ADVICE}"
        )

    def _ask_transformers(self) -> dict[str, Any]:
        file = self._file
        if file.architecture in GGUF_CONFIG_ARCHS:
            metadata = _NotingReads(file.metadata)
            fields: dict[str, Any] = get_gguf_config(metadata, tuple(file.tensors))
            for key in metadata.read:
                self._left.pop(key.removeprefix(f"{file.architecture}."), None)
            return fields
        try:
            return _read_with_general_loader(file)
        except ValueError:
            self._refuse_architecture()

    def _set(self, names: tuple[str, ...], value: Any) -> bool:
        """Sets the first of these fields that the family has."""
        for name in (self._kind.attribute_map.get(each, each) for each in names):
            if name in self._own_fields:
                self._fields[name] = value
                return True
        return False

    def _move_plain_settings(self) -> None:
        for key, names in _SIZES.items():
            # A family without such a layer has the size 0.
            if size := self._left.pop(key, 0):
                self._set(names, size)
        for key, names in _BEHAVIOR.items():
            if key in self._left and self._set(names, self._left[key] or None):
                del self._left[key]
        for name, suffix in _BIASES.items():
            if any(each.endswith(suffix) for each in self._file.tensors):
                self._set((name,), True)
        self._fields["tie_word_embeddings"] = "output.weight" not in self._file.tensors

    def _move_head_size(self) -> None:
        width, heads = self._fields.get("hidden_size"), self._fields.get("num_attention_heads")
        if not (width and heads):
            return
        size = self._left.pop("attention.key_length", self._fields.get("head_dim", width // heads))
        # A family without this field may still look for it.
        if not self._set(("head_dim",), size) and size != width // heads:
            self._fields["head_dim"] = size
        if (rotated := self._left.pop("rope.dimension_count", size)) != size:
            self._fields["partial_rotary_factor"] = rotated / size
        if scale := self._left.get("attention.scale"):
            if self._set(("query_pre_attn_scalar",), round(scale**-2)):
                del self._left["attention.scale"]
        elif self._own_fields.get("query_pre_attn_scalar", size) != size:
            self._file.refuse(f"does not state the scale of its attention's scores; {ADVICE}")

    def _move_rotary_settings(self) -> None:
        left, tensors = self._left, self._file.tensors
        if "rope_parameters" not in self._own_fields:
            return
        if "rope.freq_base" in left:
            self._fields["rope_theta"] = left.pop("rope.freq_base")
        has_local_base = "sliding_attention" in (self._own_fields["rope_parameters"] or ())
        if has_local_base and "rope.freq_base_swa" in left:
            self._fields["rope_local_base_freq"] = left.pop("rope.freq_base_swa")
        scaling: dict[str, Any] = {}
        # Without a type, llama.cpp scales linearly.
        kind = left.get("rope.scaling.type", "linear")
        if LONGROPE_FACTORS["long_factor"] in tensors:
            scaling = {key: tensors[name].tolist() for key, name in LONGROPE_FACTORS.items()}
            factor = left.pop("rope.scaling.attn_factor", 1.0)
            scaling |= {"rope_type": "longrope", "attention_factor": factor}
        elif kind in ("linear", "yarn") and left.get("rope.scaling.factor", 1) not in (0, 1):
            scaling = {"rope_type": kind, "factor": left.pop("rope.scaling.factor")}
        if kind in ("linear", "yarn"):
            left.pop("rope.scaling.type", None)
        stated = {name: left.pop(key) for key, name in _YARN.items() if key in left}
        if original := stated.get("original_max_position_embeddings"):
            self._set(("original_max_position_embeddings",), original)
        if scaling:
            scaling |= stated if scaling["rope_type"] != "linear" else {}
            self._fields["rope_scaling"] = self._fields.pop("rope_parameters", {}) | scaling

    def _refuse_what_is_left(self) -> None:
        renamed = GGUF_CONFIG_MAPPING.get(self._file.architecture) or GGUF_CONFIG_MAPPING.get(
            self._kind.model_type, {}
        )
        for key, value in self._left.items():
            is_read = renamed.get(key) and key not in _BEHAVIOR
            if not (is_read or key in _UNUSED or _NEUTRAL.get(key) == value):
                self._file.refuse(
                    f"has {self._file.architecture}.{key} = {value}, which transformers' "
                    f"{self._kind.model_type} would not follow; {ADVICE}"
                )

    def make_config(self, **tokens: int | list[int] | None) -> Any:
        self._move_plain_settings()
        self._move_head_size()
        self._move_rotary_settings()
        self._refuse_what_is_left()
        config = transformers.AutoConfig.for_model(**self._fields | tokens)
        for key in _NEVER_ASSUMED:
            if key not in self._stated and getattr(config, _BEHAVIOR[key][0], None):
                self._file.refuse(f"does not state its {key}; {ADVICE}")
        return config


def read_gguf_config(file: GgufFile) -> Any:
    # Where the file names no such token, the family's own number is that of another vocabulary.
    return _Settings(file).make_config(
        eos_token_id=find_end_tokens(file) or None,
        bos_token_id=file.metadata.get("tokenizer.ggml.bos_token_id"),
        pad_token_id=file.metadata.get("tokenizer.ggml.padding_token_id"),
    )
