"""Makes the tokenizer that a GGUF file describes.

`AutoTokenizer` would also read the files that happen to lie beside it, and would cut text as GPT-2
does wherever it does not know the file's rule.
"""

import json
from typing import Any

import gguf
import jinja2
import tokenizers
import transformers
from tokenizers import pre_tokenizers
from transformers.integrations.gguf import gguf_tokenizer_mapping as mapping
from transformers.utils.chat_template_utils import render_jinja_template

from .gguf_file import TOKENS, GgufFile

_TEMPLATE = "tokenizer.chat_template"
# These are values of `tokenizer.ggml.pre`, which names the rule that cuts text into words.
_AS_GPT2 = "gpt-2", "phi-2", "mpt", "olmo", "jais", "exaone4"
_SINGLE_DIGITS_THEN_AS_GPT2 = (
    *("smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"),
)
_OTHER_NAMES = {"stablelm2": "qwen2"}
# Under these, a word of the vocabulary is never split, and by default a text gets a start token.
_WHOLE_WORDS = (
    *("llama3", "llama-v3", "llama-bpe", "falcon3", "falcon-h1", "pixtral", "midm-2.0", "lfm2"),
    *("jina-v5-nano", "tekken"),
)


def _check_rule(file: GgufFile, rule: str | None) -> None:
    if rule not in (*mapping.GGUF_PRE_TOKENIZER_SPLITS, *_AS_GPT2, *_SINGLE_DIGITS_THEN_AS_GPT2):
        file.refuse(
            f"cuts text by the rule '{rule or 'default'}' (tokenizer.ggml.pre), which is not "
            "supported; build the model from its folder of safetensors instead"
        )


def _make_backend(file: GgufFile, described: dict[str, Any]) -> Any:
    rule = described.get("pre_tokenizer_type")
    backend, _ = mapping.convert_gguf_tokenizer(file.architecture, described)
    if rule in _SINGLE_DIGITS_THEN_AS_GPT2:
        digits = pre_tokenizers.Digits(individual_digits=True)
        backend.pre_tokenizer = pre_tokenizers.Sequence([digits, backend.pre_tokenizer])
    if rule in _WHOLE_WORDS:
        backend.model.ignore_merges = True
    adds_space = described.get("add_prefix_space", True)
    if isinstance(backend.pre_tokenizer, pre_tokenizers.Metaspace) and not adds_space:
        backend.pre_tokenizer.prepend_scheme = "never"
    fields = json.loads(backend.to_str())
    if not adds_space and (steps := fields["decoder"].get("decoders")):
        fields["decoder"]["decoders"] = [each for each in steps if each["type"] != "Strip"]
    # transformers adds the special tokens of its own classes, for which the model has no rows.
    count = len(described["tokens"])
    fields["added_tokens"] = [each for each in fields["added_tokens"] if each["id"] < count]
    return tokenizers.Tokenizer.from_str(json.dumps(fields))


def load_gguf_tokenizer(file: GgufFile) -> Any:
    kind = file.metadata.get("tokenizer.ggml.model")
    if kind not in mapping.GGUF_TOKENIZER_TYPES or TOKENS not in file.metadata:
        file.refuse(
            f"has no tokenizer that transformers reads (tokenizer.ggml.model is {kind!r}); "
            "build the model from its folder of safetensors instead"
        )
    _, described, options = mapping.get_gguf_tokenizer(str(file.path))
    rule = described.pop("pre_tokenizer_type", None)
    if kind == "gpt2":
        rule = described["pre_tokenizer_type"] = _OTHER_NAMES.get(rule, rule)
        _check_rule(file, rule)
        options.setdefault("add_bos_token", rule in _WHOLE_WORDS)
    if tool_use := file.metadata.get(f"{_TEMPLATE}.tool_use"):
        default = {"default": options["chat_template"]} if "chat_template" in options else {}
        options["chat_template"] = default | {"tool_use": tool_use}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=_make_backend(file, described), **options
    )


def _find_end_of_turn(file: GgufFile) -> int | None:
    """The control token that the chat template writes after a reply."""
    kinds = file.metadata.get("tokenizer.ggml.token_type")
    if not (kinds and _TEMPLATE in file.metadata):
        return None
    reply = "The reply."
    chat = [{"role": "user", "content": "A question?"}, {"role": "assistant", "content": reply}]
    try:
        (text,), _ = render_jinja_template(
            [chat], chat_template=file.metadata[_TEMPLATE], bos_token="", eos_token=""
        )
    except jinja2.TemplateError:
        # The model may still complete texts, and a chat reports the template's error.
        return None
    rest = text.partition(reply)[2].lstrip()
    matches = [
        (len(token), number)
        for number, (token, kind) in enumerate(zip(file.read_tokens(), kinds, strict=True))
        if kind == gguf.TokenType.CONTROL and token and rest.startswith(token)
    ]
    return max(matches)[1] if matches else None


def find_end_tokens(file: GgufFile) -> list[int]:
    """Many files name only the end of a text, though the model ends its turn with another token."""
    named = [file.metadata.get(f"tokenizer.ggml.{x}_token_id") for x in ("eos", "eot", "eom")]
    return [x for x in dict.fromkeys([*named, _find_end_of_turn(file)]) if x is not None]
