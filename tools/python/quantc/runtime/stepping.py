"""Appends tokens to several states in one step of the runtime."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .contexts import MILLISECONDS_BETWEEN_PAUSES, Context
from .library import Status, load_api


class _AppendRecord(ctypes.Structure):
    _fields_ = (
        ("state", c_void_p),
        ("tokens", c_void_p),
        ("count", c_size_t),
        ("logits", c_void_p),
        ("logit_rows", c_size_t),
    )


class Append(NamedTuple):
    """`logits` gets the scores after each of the last tokens, one row for each."""

    state: c_void_p
    tokens: NDArray[Any]
    logits: NDArray[np.float32] | None = None

    def to_record(self) -> _AppendRecord:
        record = _AppendRecord(self.state, self.tokens.ctypes.data, self.tokens.size)
        if self.logits is not None:
            record.logits, record.logit_rows = self.logits.ctypes.data, len(self.logits)
        return record


def append_all(context: Context, appends: Sequence[Append]) -> None:
    """The step pauses now and then, so that Python can handle signals."""
    api, finished = load_api(), ctypes.c_int()
    records = (_AppendRecord * len(appends))(*map(Append.to_record, appends))
    pause = MILLISECONDS_BETWEEN_PAUSES, byref(finished)
    status = api.qc_context_step_for(context.handle, records, c_size_t(len(records)), *pause)
    # A model that has no steps still takes one append, with no pause.
    if status == Status.OUTDATED_MODEL and len(appends) == 1 and not records[0].logit_rows:
        state, tokens, _ = appends[0]
        given = c_void_p(tokens.ctypes.data), c_size_t(tokens.size)
        status = api.qc_state_append(context.handle, state, *given)
    context.check(status)
    while not finished:
        state = next(x.state for x in appends if x.tokens.size)
        context.check(api.qc_state_resume(context.handle, state, *pause))
