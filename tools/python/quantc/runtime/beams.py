"""Runs the runtime's beam search."""

import ctypes
import math
import operator
from collections.abc import Collection, Generator
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from .contexts import Context, Contexts
from .library import RunError, copy_array, load_api
from .sampling import NO_LOGITS, NO_TOKEN_LEFT, Rules, RulesRecord, check_status
from .state import State

_Result = TypeVar("_Result")
# Work that pauses after each run of the model, so that a server can do other work in between.
Steps = Generator[None, None, _Result]

# In the order of qc_early_stopping_t.
_EARLY_STOPPING = False, True, "never"
# Each beam is a state, so a slip of the finger could take all memory.
_MOST_BEAMS = 1024


def run_to_end(steps: Steps[_Result]) -> _Result:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: _Result = end.value
            return result


class _OptionsRecord(ctypes.Structure):
    _fields_ = (
        ("beams", c_size_t),
        ("max_length", c_size_t),
        ("length_penalty", c_float),
        ("early_stopping", c_int),
        ("renormalizes", c_int),
        ("forced_ends", c_void_p),
        ("forced_end_count", c_size_t),
        ("rules", RulesRecord),
    )


class Beam(NamedTuple):
    """`tokens` follow the prompt, and lack the end token. `score` is as in transformers.

    `end` is the token that ended it, or None if a limit did.
    """

    tokens: list[int]
    score: float
    end: int | None


class BeamSearch:
    """Checks the options, which `Generator.search_beams` describes."""

    def __init__(
        self,
        vocabulary: int,
        ends: Collection[int],
        *,
        num_beams: int,
        num_return_sequences: int = 1,
        length_penalty: float = 1,
        early_stopping: bool | Literal["never"] = False,
        renormalize_logits: bool = False,
        forced_eos_token_id: int | Collection[int] | None = None,
        max_tokens: int | None = None,
        min_tokens: int = 0,
        **rules: Any,
    ) -> None:
        if (
            not 1
            <= operator.index(num_return_sequences)
            <= operator.index(num_beams)
            <= _MOST_BEAMS
        ):
            raise RunError(
                f"num_beams is from 1 to {_MOST_BEAMS}, and num_return_sequences from 1 to that"
            )
        if early_stopping not in _EARLY_STOPPING or not math.isfinite(length_penalty):
            raise RunError('early_stopping is True, False or "never", and length_penalty finite')
        self._rules, self._wanted = Rules(vocabulary, ends, **rules), num_return_sequences
        self._max_tokens, self._min_tokens = max_tokens, min_tokens
        forced = () if forced_eos_token_id is None else forced_eos_token_id
        self._forced = np.array(forced, np.int64).ravel()
        self._record = _OptionsRecord(
            beams=num_beams,
            length_penalty=length_penalty,
            early_stopping=_EARLY_STOPPING.index(early_stopping),
            renormalizes=bool(renormalize_logits),
            forced_ends=self._forced.ctypes.data,
            forced_end_count=len(self._forced),
        )

    def run(self, contexts: Contexts, state: State, context_length: int) -> Steps[list[Beam]]:
        """Searches from a copy of the state, which the first step takes."""
        api, search, finished = load_api(), c_void_p(), c_int()

        def advance(context: Context) -> None:
            context.check(api.qc_beams_advance(context.handle, search, byref(finished)))

        try:
            with state._lock:
                length = state._count_tokens()
                room = context_length - length
                most = room if self._max_tokens is None else min(room, self._max_tokens)
                if most <= 0:
                    return [Beam([], 0.0, None)]
                if not api.qc_state_logits(state._handle, byref(c_size_t())):
                    raise RunError(NO_LOGITS)
                self._rules.set_limits(length, length, self._min_tokens)
                self._record.rules, self._record.max_length = self._rules.record, length + most
                check_status(api.qc_beams_create(state._handle, byref(self._record), byref(search)))
            while not finished:
                contexts.of_this_process().with_context(advance)
                yield
            beams = [x for rank in range(self._wanted) if (x := self._read(search, rank))]
        finally:
            api.qc_beams_destroy(search)
        if not beams:
            raise RunError(NO_TOKEN_LEFT)
        return beams

    def _read(self, search: c_void_p, rank: int) -> Beam | None:
        count, score = c_size_t(), c_float()
        address = load_api().qc_beams_result(search, c_size_t(rank), byref(count), byref(score))
        if not address:
            return None
        tokens = copy_array(address, [count.value], np.dtype(np.int64)).tolist()
        end = tokens.pop() if tokens[-1] in self._rules.ends else None
        return Beam(tokens, score.value, end)
