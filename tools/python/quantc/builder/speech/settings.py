"""Reads how to decode a model's output from its tokenizer and its generation configuration."""

from typing import Any

import numpy as np
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from ...compiler.errors import CompileError
from ...tasks.speech.ctc import CtcSettings, spell
from ...tasks.speech.rules import TokenRules

# The stride of the frames is exact once the samples lost at the edges count for nothing.
_MANY_SAMPLES = 10**8


def _list_pieces(tokenizer: Any, count: int, blank: int) -> list[str]:
    """The text of a token is what it adds between two letters, which keeps its spaces."""

    def decode(*tokens: int) -> str:
        return str(tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    letter = next((x for x in range(count) if decode(x).isalpha()), 0)
    before, both = decode(letter), decode(letter, blank, letter)
    texts = (decode(letter, blank, token, blank, letter) for token in range(count))
    pieces = [text[len(before) :].removesuffix(both[len(before) :]) for text in texts]
    trial = np.random.default_rng(0).integers(count, size=64).repeat(2).tolist()
    if pieces[blank] or "".join(x for *_, x in spell(trial, pieces)).strip() != decode(*trial):
        raise CompileError(
            f"quantc cannot decode as this model's {type(tokenizer).__name__} does; build it with "
            "--task library, and decode its logits in your own program"
        )
    return pieces


def read_ctc_settings(model: Any, tokenizer: Any, rate: int) -> CtcSettings:
    frames = int(model._get_feat_extract_output_lengths(_MANY_SAMPLES))
    pieces = _list_pieces(tokenizer, model.config.vocab_size, tokenizer.pad_token_id)
    return CtcSettings(rate, round(_MANY_SAMPLES / frames), pieces)


def hide_unspoken_tokens(tokenizer: Any) -> None:
    """Marks as special each token that transformers leaves out of a text, such as a timestamp."""
    added = tokenizer.added_tokens_decoder
    texts = {x: tokenizer.decode([x], skip_special_tokens=True) for x in added}
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        backend.add_special_tokens([added[x].content for x in added if not texts[x]])


def _list_forced_tokens(model: Any) -> list[int | None]:
    """Older checkpoints give their prompt as pairs of a position and a token, or None to detect."""
    for config in model.generation_config, model.config:
        if pairs := getattr(config, "forced_decoder_ids", None):
            if [position for position, _ in pairs] != list(range(1, len(pairs) + 1)):
                raise CompileError(f"forced_decoder_ids {pairs} is no prompt; remove that setting")
            return [token for _, token in pairs]
    return []


def read_token_rules(model: Any) -> TokenRules:
    def get(name: str) -> Any:
        return getattr(model.generation_config, name, None)

    def list_tokens(name: str) -> list[int]:
        tokens = np.ravel([] if get(name) is None else get(name)).tolist()
        return [x for x in tokens if x < model.config.get_text_config(decoder=True).vocab_size]

    start = list_tokens("decoder_start_token_id") or list_tokens("bos_token_id")
    if not (start and list_tokens("eos_token_id")):
        raise CompileError("generation_config.json needs decoder_start_token_id and eos_token_id")
    has_choices = get("is_multilingual") is not False
    markers, tasks = ((get(x) or {}) if has_choices else {} for x in ("lang_to_id", "task_to_id"))
    languages = {marker.strip("<|>"): token for marker, token in markers.items()}
    names = {name: code for name, code in TO_LANGUAGE_CODE.items() if code in languages}
    no_timestamps = get("no_timestamps_token_id")
    # As in transformers, a configured language or task replaces the older form of the prompt.
    forced = [] if get("language") or get("task") else _list_forced_tokens(model)
    language = next((x for x in languages if languages[x] in forced), None)
    if languages and get("language"):
        language = get("language").lower().strip("<|>")
        if (language := names.get(language, language)) not in languages:
            raise CompileError(f"the configured language {language!r} is not in lang_to_id")
    chosen_later = None, no_timestamps, *languages.values(), *tasks.values()
    return TokenRules(
        start_tokens=start + [x for x in forced if x is not None and x not in chosen_later],
        end_tokens=list_tokens("eos_token_id"),
        suppressed=list_tokens("suppress_tokens"),
        suppressed_first=list_tokens("begin_suppress_tokens"),
        languages=languages,
        language_names=names,
        default_language=language,
        tasks=dict(tasks),
        default_task=(tasks and get("task"))
        or next((x for x in tasks if tasks[x] in forced), "transcribe"),
        no_timestamps=no_timestamps,
        max_initial_timestamp=get("max_initial_timestamp_index"),
    )
