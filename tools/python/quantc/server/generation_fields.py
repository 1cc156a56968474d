"""The fields of /v1/chat/completions and /v1/completions, and the settings that they stand for."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from .errors import ApiError
from .fields import TEXTS_DESCRIPTION, Fields, Texts

# OpenAI's limits.
MOST_CHOICES, _MOST_TOP_LOGPROBS = 128, 20
# Each token's text is held against each stop string, on the thread that all replies share.
_MOST_STOPS, _LONGEST_STOP = 32, 256
_MOST_BIASES, _MOST_MESSAGES, _MOST_BEAMS = 4096, 16384, 16

_Count = Annotated[int, Field(ge=0, lt=1 << 31)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_TopCount = Annotated[int, Field(ge=0, le=_MOST_TOP_LOGPROBS)]
_Stop = Annotated[str, Field(min_length=1, max_length=_LONGEST_STOP)]
_Biases = Annotated[
    dict[Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]],
    Field(fail_fast=True, max_length=_MOST_BIASES),
]
# `chat` and `complete` take these as they come.
_SETTINGS = {
    "frequency_penalty",
    "max_tokens",
    "min_p",
    "min_tokens",
    "no_repeat_ngram_size",
    "num_beams",
    "presence_penalty",
    "repetition_penalty",
    "response_format",
    "seed",
    "stop",
    "temperature",
    "top_p",
}


class _StreamOptions(BaseModel):
    """Its other fields cannot change an answer."""

    model_config = ConfigDict(strict=True)

    include_usage: bool | None = None


class GenerationFields(Fields):
    ignored = Fields.ignored | {
        "cache_prompt",
        "metadata",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "store",
    }

    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    best_of: int | None = None
    stream: bool = False
    stream_options: _StreamOptions | None = None

    max_tokens: _Count | None = None
    min_tokens: _Count | None = None
    ignore_eos: bool = False
    stop: Annotated[
        _Stop | Annotated[list[_Stop], Field(max_length=_MOST_STOPS, fail_fast=True)] | None,
        Field(description=f"up to {_MOST_STOPS} strings of 1 to {_LONGEST_STOP} characters"),
    ] = None

    seed: Annotated[int, Field(ge=-(1 << 63), lt=1 << 64)] | None = None
    temperature: Annotated[float, Field(ge=0, le=100)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=1 << 31)] | None = None
    top_p: _Share | None = None
    min_p: _Share | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    repetition_penalty: Annotated[float, Field(gt=0, le=100)] | None = None
    no_repeat_ngram_size: _Count | None = None
    num_beams: Annotated[int, Field(ge=1, le=_MOST_BEAMS)] | None = None
    logit_bias: Annotated[
        _Biases | None,
        Field(description=f"up to {_MOST_BIASES} token ids, each with a bias from -100 to 100"),
    ] = None
    response_format: dict[str, Any] | None = None

    @property
    def top_count(self) -> int | None:
        """How many other tokens come with each log-probability. None if none are asked for."""
        raise NotImplementedError

    def to_settings(self) -> dict[str, Any]:
        """The keywords of `chat` and `complete`."""
        if self.best_of not in (None, self.n):
            raise ApiError("this server takes best_of only if it equals n", param="best_of")
        settings = {name: getattr(self, name) for name in _SETTINGS} | {
            # Other servers turn it off with -1.
            "top_k": self.top_k and max(self.top_k, 0),
            "logit_bias": {int(x): bias for x, bias in (self.logit_bias or {}).items()} or None,
            "logprobs": self.top_count,
            "ignore_end_tokens": self.ignore_eos or None,
        }
        return {name: value for name, value in settings.items() if value is not None}


class ChatFields(GenerationFields):
    lacking: ClassVar = {
        "function_call": ("none",),
        "functions": ([],),
        "modalities": (["text"],),
        "verbosity": ("medium",),
    }

    # The model checks what is inside these.
    messages: Annotated[list[Any], Field(min_length=1, max_length=_MOST_MESSAGES)]
    tools: list[Any] | None = None
    tool_choice: Any = None
    parallel_tool_calls: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    max_completion_tokens: _Count | None = None
    logprobs: bool = False
    top_logprobs: _TopCount = 0

    @property
    def top_count(self) -> int | None:
        return self.top_logprobs if self.logprobs else None

    def to_settings(self) -> dict[str, Any]:
        if self.top_logprobs and not self.logprobs:
            raise ApiError("top_logprobs needs logprobs to be true", param="top_logprobs")
        own = {
            "max_tokens": self.max_completion_tokens,
            "tools": self.tools or None,
            "tool_choice": self.tool_choice,
            "parallel_tool_calls": self.parallel_tool_calls,
            "template_variables": self.chat_template_kwargs,
        }
        return super().to_settings() | {name: x for name, x in own.items() if x is not None}


class CompletionFields(GenerationFields):
    lacking: ClassVar = {"suffix": ("",)}

    prompt: Annotated[Texts, Field(description=TEXTS_DESCRIPTION)]
    # OpenAI's default.
    max_tokens: _Count | None = 16
    echo: bool = False
    logprobs: _TopCount | None = None

    @property
    def top_count(self) -> int | None:
        return self.logprobs
