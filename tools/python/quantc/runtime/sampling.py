"""Checks the options for the choice of a token, and gives them the runtime's form."""

import ctypes
import math
import operator
import secrets
from ctypes import byref, c_float, c_size_t, c_void_p

import numpy as np
from numpy.typing import ArrayLike

from .library import RunError, Status, describe_status, load_api


class _Sampling(ctypes.Structure):
    _fields_ = (
        ("temperature", c_float),
        ("top_p", c_float),
        ("top_k", c_size_t),
        ("seed", ctypes.c_uint64),
    )


class _TokenRules(ctypes.Structure):
    _fields_ = (
        ("is_first", ctypes.c_int),
        ("repetition_penalty", c_float),
        ("min_p", c_float),
        ("no_repeat_ngram_size", c_size_t),
        ("allowed", ctypes.c_char_p),
        ("allowed_bytes", c_size_t),
    )


class Sampler:
    """`State.sample` describes the options. One thread at a time may use it."""

    def __init__(
        self,
        temperature: float | None = None,
        top_k: int = 0,
        top_p: float | None = None,
        seed: int | None = None,
        *,
        min_p: float = 0,
        repetition_penalty: float = 1,
        no_repeat_ngram_size: int = 0,
        allowed: ArrayLike | None = None,
    ) -> None:
        if temperature is None:
            temperature = 1 if top_k or min_p or top_p is not None else 0
        top_p = 1 if top_p is None else top_p
        if not (temperature >= 0 and top_k >= 0 and 0 < top_p <= 1):
            raise RunError("temperature and top_k cannot be negative, and top_p lies in (0, 1]")
        if not (0 <= min_p <= 1 and 0 < repetition_penalty < math.inf):
            raise RunError("min_p lies in [0, 1], and repetition_penalty is above zero")
        if operator.index(no_repeat_ngram_size) < 0:
            raise RunError("no_repeat_ngram_size cannot be negative")
        if seed is None:
            seed = secrets.randbits(64) if temperature else 0
        self._sampling = _Sampling(temperature, top_p, top_k, seed)
        penalty = 0 if repetition_penalty == 1 else repetition_penalty
        self._rules = _TokenRules(False, penalty, min_p, no_repeat_ngram_size)
        if allowed is not None:
            if (mask := np.asarray(allowed)).dtype != bool or mask.ndim != 1:
                raise RunError("`allowed` takes one boolean for each token")
            bits = np.packbits(mask, bitorder="little").tobytes()
            self._rules.allowed, self._rules.allowed_bytes = bits, len(bits)

    def choose(self, state: c_void_p, is_first: bool) -> int:
        api, token, self._rules.is_first = load_api(), ctypes.c_int64(), is_first
        options = byref(self._sampling), byref(self._rules)
        match api.qc_state_sample_with(state, *options, byref(token)):
            case 0:
                return token.value
            case Status.OUT_OF_RESOURCES:
                raise MemoryError("cannot allocate the list of candidates")
            case Status.OUTDATED_MODEL:
                raise RunError(describe_status(Status.OUTDATED_MODEL))
        if api.qc_state_logits(state, byref(c_size_t())):
            raise RunError("the rules of sampling leave no token to choose")
        raise RunError("there are no logits; append a token first")
