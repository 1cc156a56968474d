"""Joins a model's generation settings with a caller's. They have transformers' names."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from ..runtime.library import RunError

_DEFAULTS: dict[str, Any] = {
    "do_sample": False,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "logit_bias": None,
    "logprobs": None,
    "seed": None,
    "speculate": None,
    "ignore_end_tokens": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "length_penalty": 1.0,
    "early_stopping": False,
    "renormalize_logits": False,
    "forced_eos_token_id": None,
    "max_new_tokens": None,
    "max_length": None,
    "min_new_tokens": None,
    "min_length": 0,
    "stop_strings": (),
}
# quantc lacks these. Each would change the answer, unless it has this value.
_NEUTRAL: dict[str, Any] = {
    "num_beam_groups": 1,
    "typical_p": 1,
    "top_h": None,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "exponential_decay_length_penalty": None,
    "sequence_bias": None,
    "guidance_scale": 1,
    "penalty_alpha": 0,
    "dola_layers": None,
    "force_words_ids": None,
    "token_healing": False,
    "watermarking_config": None,
}
SETTING_NAMES = *_DEFAULTS, *_NEUTRAL
# The names that `Generator` uses.
_ALIASES = {"max_tokens": "max_new_tokens", "min_tokens": "min_new_tokens", "stop": "stop_strings"}
_WARPERS = "temperature", "top_k", "top_p", "min_p"
_COUNTS = "max_new_tokens", "max_length", "min_new_tokens", "min_length", "no_repeat_ngram_size"
_RULES = (
    "repetition_penalty",
    "no_repeat_ngram_size",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
)
_BEAM_SETTINGS = (
    "num_beams",
    "num_return_sequences",
    "length_penalty",
    "early_stopping",
    "renormalize_logits",
    "forced_eos_token_id",
)


@dataclass(frozen=True)
class GenerationSettings:
    """`options` are those of `Generator.begin_reply`.

    Unless `beams` is None, the reply comes from `Generator.search_beams`, with those options.
    """

    stop_strings: Any
    options: dict[str, Any]
    beams: dict[str, Any] | None = None


def _refuse_what_is_lacking(settings: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    for name, neutral in _NEUTRAL.items():
        if settings.get(name) not in (None, neutral):
            origin = "the call has" if name in given else "the model's settings have"
            raise RunError(
                f"{origin} {name}={settings[name]!r}, which quantc lacks; to go without it, "
                f"set {name}={neutral!r}"
            )


def _check_type(name: str, value: Any) -> None:
    match name:
        case "do_sample" | "speculate" | "ignore_end_tokens" | "renormalize_logits":
            fits, expected = isinstance(value, bool), "True or False"
        case "stop_strings":
            fits, expected = isinstance(value, str | list | tuple), "a text or a list of texts"
        case "early_stopping":
            fits, expected = isinstance(value, bool) or value == "never", 'True, False or "never"'
        case "logit_bias":
            fits = isinstance(value, Mapping) and all(
                isinstance(token, Integral) and isinstance(bias, Real)
                for token, bias in value.items()
            )
            expected = "a mapping from tokens to numbers"
        case "forced_eos_token_id":
            tokens = value if isinstance(value, list) else [value]
            fits, expected = all(isinstance(x, Integral) for x in tokens), "a token or a list"
        case "num_beams" | "num_return_sequences":
            fits, expected = isinstance(value, Integral) and int(value) > 0, "a number from 1 up"
        case "seed":
            fits, expected = isinstance(value, Integral), "a whole number"
        case _ if name in (*_COUNTS, "top_k", "logprobs"):
            fits, expected = isinstance(value, Integral) and int(value) >= 0, "a number of tokens"
        case _:
            fits, expected = isinstance(value, Real), "a number"
    if not (fits or value is None):
        raise RunError(f"{name} is {value!r}; expected {expected}")


def _choose_beams(settings: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any] | None:
    count = settings["num_beams"]
    if settings["num_return_sequences"] > count:
        raise RunError(f"num_return_sequences is at most num_beams, which is {count}")
    if count == 1:
        return None
    for lacking, is_wanted in {
        "sampling": options.get("temperature"),
        "stop strings": settings["stop_strings"],
        "logprobs": settings["logprobs"] is not None,
        "ignore_end_tokens": settings["ignore_end_tokens"],
    }.items():
        if is_wanted:
            raise RunError(
                f"num_beams is {count}, and quantc lacks beam search with {lacking}; go without "
                "that, or set num_beams=1"
            )
    shared = {name: options[name] for name in (*_RULES, "max_tokens", "min_tokens")}
    return shared | {name: settings[name] for name in _BEAM_SETTINGS}


def join_settings(
    own: Mapping[str, Any], given: Mapping[str, Any], prompt_length: int, usual: int, room: int
) -> GenerationSettings:
    """A reply has at most `room` tokens, and `usual` unless a setting gives a limit."""
    given = {_ALIASES.get(name, name): value for name, value in given.items()}
    if unknown := [name for name in given if name not in SETTING_NAMES]:
        raise RunError(
            f"{unknown[0]!r} is no setting; there are {', '.join([*_DEFAULTS, *_ALIASES])}. "
            "A chat template's own options go in template_variables"
        )
    # None leaves a setting as it is, or turns off one that quantc lacks.
    given = {name: x for name, x in given.items() if x is not None or name in _NEUTRAL}
    settings = {**_DEFAULTS, **own, **given}
    _refuse_what_is_lacking(settings, given)
    for name in _DEFAULTS:
        _check_type(name, settings[name])

    options = {
        x: settings[x] for x in (*_RULES, "seed", "logprobs", "speculate", "ignore_end_tokens")
    }
    # Who sets a temperature wants it to count, though transformers would also need do_sample.
    if given.get("do_sample", settings["do_sample"] or not given.keys().isdisjoint(_WARPERS)):
        options |= {name: settings[name] for name in _WARPERS}
    most, least = settings["max_new_tokens"], settings["min_new_tokens"]
    if "max_length" in given and "max_new_tokens" not in given:
        most = None
    if most is None and (settings["max_length"] or math.inf) <= prompt_length:
        raise RunError(
            f"the prompt has {prompt_length} tokens, and max_length is {settings['max_length']}; "
            "set max_tokens"
        )
    if most is None:
        most = settings["max_length"] - prompt_length if settings["max_length"] else usual
    options["max_tokens"] = min(most, room)
    options["min_tokens"] = settings["min_length"] - prompt_length if least is None else least
    return GenerationSettings(settings["stop_strings"], options, _choose_beams(settings, options))
