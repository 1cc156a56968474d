"""Checks the options for the choice of a token, and gives them the runtime's form."""

import ctypes
import math
import operator
import secrets
import sys
from collections.abc import Collection, Mapping
from ctypes import byref, c_float, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .library import RunError, Status, describe_status, load_api

NO_LOGITS = "there are no logits; append a token first"
NO_TOKEN_LEFT = "the rules of sampling leave no token to choose"
# The layout of qc_score_t and of qc_token_bias_t.
TOKEN_WITH_NUMBER = np.dtype([("token", np.int64), ("number", np.float32)], align=True)
_SMALLEST, _LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


class SamplingRecord(ctypes.Structure):
    _fields_ = (
        ("temperature", c_float),
        ("top_p", c_float),
        ("top_k", c_size_t),
        ("seed", ctypes.c_uint64),
    )


class RulesRecord(ctypes.Structure):
    _fields_ = (
        ("reply_start", c_size_t),
        ("repetition_penalty", c_float),
        ("presence_penalty", c_float),
        ("frequency_penalty", c_float),
        ("min_p", c_float),
        ("no_repeat_ngram_size", c_size_t),
        ("biases", c_void_p),
        ("bias_count", c_size_t),
        ("allowed", c_void_p),
        ("allowed_bytes", c_size_t),
        ("end_tokens", c_void_p),
        ("end_count", c_size_t),
        ("min_length", c_size_t),
    )


class Score(NamedTuple):
    """A token's log-probability under the model alone, before any temperature or rule.

    `top` has the likeliest tokens at its position, each with its log-probability.
    """

    token: int
    logprob: float
    top: list[tuple[int, float]]


def check_tokens(tokens: NDArray[Any], vocabulary: int) -> None:
    if (outside := tokens[(tokens < 0) | (tokens >= vocabulary)]).size:
        raise RunError(f"token {outside[0]} is outside the vocabulary, whose size is {vocabulary}")


def make_score_table(rows: int, top_count: int, vocabulary: int) -> NDArray[Any]:
    """Room for the runtime to write so many scores."""
    if not 0 <= operator.index(top_count) <= vocabulary:
        raise RunError(f"logprobs is {top_count}; expected 0 to {vocabulary} tokens")
    return np.empty((rows, 1 + top_count), TOKEN_WITH_NUMBER)


def read_scores(table: NDArray[Any]) -> list[Score]:
    return [Score(own[0], own[1], [x for x in top if x[0] >= 0]) for own, *top in table.tolist()]


def score_logits(model: c_void_p, logits: ArrayLike, tokens: ArrayLike, top: int) -> list[Score]:
    rows, given = np.ascontiguousarray(logits, np.float32), np.asarray(tokens)
    if rows.ndim != 2 or given.shape != rows.shape[:1]:
        raise RunError("scoring takes one token for each row of logits")
    check_tokens(given, rows.shape[1])
    table = make_score_table(len(rows), top, rows.shape[1])
    for row, token, scores in zip(rows, given.tolist(), table, strict=True):
        source = c_void_p(row.ctypes.data), c_size_t(len(row)), ctypes.c_int64(token)
        target = c_size_t(top), c_void_p(scores.ctypes.data)
        check_status(load_api().qc_model_score(model, *source, *target))
    return read_scores(table)


def check_status(status: int) -> None:
    """For the functions that take no context, and so leave no message."""
    if status:
        kind = MemoryError if status == Status.OUT_OF_RESOURCES else RunError
        raise kind(describe_status(status))


def _limit_count(count: int) -> int:
    """ctypes would drop the high bits of a huge number."""
    return min(operator.index(count), sys.maxsize)


def _list_biases(biases: Mapping[int, float], vocabulary: int) -> NDArray[Any]:
    for token, bias in biases.items():
        if not 0 <= operator.index(token) < vocabulary:
            raise RunError(f"logit_bias has token {token}; the vocabulary's size is {vocabulary}")
        if not (abs(bias) <= _LARGEST or bias == -math.inf):
            raise RunError(f"logit_bias has {bias}; expected a finite number, or -inf")
    return np.array(list(biases.items()), TOKEN_WITH_NUMBER)


class Rules:
    """Owns the lists that `record` points to. `State.sample` describes the options."""

    def __init__(
        self,
        vocabulary: int,
        ends: Collection[int] = (),
        *,
        repetition_penalty: float = 1,
        presence_penalty: float = 0,
        frequency_penalty: float = 0,
        no_repeat_ngram_size: int = 0,
        logit_bias: Mapping[int, float] | None = None,
        allowed: ArrayLike | None = None,
    ) -> None:
        if not _SMALLEST <= repetition_penalty <= _LARGEST:
            raise RunError("repetition_penalty is above zero, and finite")
        if not (abs(presence_penalty) <= _LARGEST and abs(frequency_penalty) <= _LARGEST):
            raise RunError("presence_penalty and frequency_penalty are finite")
        if operator.index(no_repeat_ngram_size) < 0:
            raise RunError("no_repeat_ngram_size cannot be negative")
        self._biases = _list_biases(logit_bias or {}, vocabulary)
        self.ends = {x for x in map(operator.index, ends) if 0 <= x < vocabulary}
        self._ends = np.array(list(self.ends), np.int64)
        self.record = RulesRecord(
            repetition_penalty=0 if repetition_penalty == 1 else repetition_penalty,
            presence_penalty=presence_penalty,
            frequency_penalty=frequency_penalty,
            no_repeat_ngram_size=_limit_count(no_repeat_ngram_size),
            biases=self._biases.ctypes.data,
            bias_count=len(self._biases),
            end_tokens=self._ends.ctypes.data,
            end_count=len(self._ends),
        )
        if allowed is not None:
            if (mask := np.asarray(allowed)).dtype != bool or mask.ndim != 1:
                raise RunError("`allowed` takes one boolean for each token")
            self.allow(np.packbits(mask, bitorder="little"))

    def allow(self, bits: NDArray[Any] | None) -> None:
        """Takes a bit for each token, and does not copy them. None allows all."""
        self._bits = None if bits is None else np.ascontiguousarray(bits)
        self.record.allowed = None if self._bits is None else self._bits.ctypes.data
        self.record.allowed_bytes = 0 if self._bits is None else self._bits.nbytes

    def set_limits(self, reply_start: int, length: int, min_tokens: int) -> None:
        """No end token comes among the first `min_tokens` that follow `length` tokens."""
        self.record.reply_start = _limit_count(reply_start)
        self.record.min_length = _limit_count(length + min_tokens) if min_tokens > 0 else 0


class Sampler(Rules):
    """The rules, and how to draw from what they leave. One thread at a time may use it."""

    def __init__(
        self,
        vocabulary: int,
        ends: Collection[int] = (),
        *,
        temperature: float | None = None,
        top_k: int = 0,
        top_p: float | None = None,
        seed: int | None = None,
        min_p: float = 0,
        **rules: Any,
    ) -> None:
        super().__init__(vocabulary, ends, **rules)
        if temperature is None:
            temperature = 1 if top_k or min_p or top_p is not None else 0
        top_p = 1 if top_p is None else top_p
        if not (temperature >= 0 and top_k >= 0 and 0 < top_p <= 1):
            raise RunError("temperature and top_k cannot be negative, and top_p lies in (0, 1]")
        if not 0 <= min_p <= 1:
            raise RunError("min_p lies in [0, 1]")
        if seed is None:
            seed = secrets.randbits(64) if temperature else 0
        # A top_p that rounds to zero would keep all tokens.
        self.sampling = SamplingRecord(
            temperature, max(top_p, _SMALLEST), _limit_count(top_k), seed
        )
        self.record.min_p = min_p

    def choose(self, state: c_void_p) -> int:
        """The state has logits."""
        api, token = load_api(), ctypes.c_int64()
        options = byref(self.sampling), byref(self.record)
        status = api.qc_state_sample_with(state, *options, byref(token))
        if status == Status.INVALID_ARGUMENT:
            raise RunError(NO_TOKEN_LEFT)
        check_status(status)
        return token.value
