"""Replies that the runtime advances together: one call runs the model and chooses their tokens."""

import ctypes
import operator
from collections.abc import Collection, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from .contexts import Context
from .library import RunError, Status, load_api
from .sampling import (
    NO_LOGITS,
    NO_TOKEN_LEFT,
    RulesRecord,
    Sampler,
    SamplingRecord,
    Score,
    make_score_table,
    read_scores,
)
from .state import State

Ending = Literal["stop", "length", "error"]
# In the order of qc_ending_t.
_ENDINGS: tuple[Ending | None, ...] = None, "stop", "length", "error"
# Each further token of a draft is less likely to be right, and costs as much as the first.
_LONGEST_DRAFT = 7


class Constraint(Protocol):
    """Says which tokens may come next in one reply, as a grammar does. Both may raise RunError."""

    def compute_mask(self) -> NDArray[Any] | None:
        """Bit t % 8 of byte t // 8 allows token t, as in llguidance's masks. None allows all."""

    def accept(self, token: int) -> None:
        """Gets each chosen token but an end token."""


class _ReplyRecord(ctypes.Structure):
    _fields_ = (
        ("state", c_void_p),
        ("tokens", c_void_p),
        ("length", c_size_t),
        ("max_length", c_size_t),
        ("sampling", SamplingRecord),
        ("rules", RulesRecord),
        ("max_chunk", c_size_t),
        ("max_draft", c_size_t),
        ("always_drafts", ctypes.c_int),
        ("scores", c_void_p),
        ("top_count", c_size_t),
        ("next_scored", c_size_t),
        ("ending", ctypes.c_int),
        ("draft_record", ctypes.c_float * 5),
    )


class Decoding:
    """A reply that is under way. From `Generator.begin_reply`, for `Generator.advance`.

    It holds all its tokens. Its `state` may be any that holds the first of them, and may be changed
    between steps. A step appends at most `max_chunk` tokens of a prompt, unless that is zero, and
    drafts at most `max_draft`. Afterwards `chosen` has the new tokens, an end token too.
    """

    def __init__(
        self,
        vocabulary: int,
        context_length: int,
        ends: Collection[int],
        *,
        max_tokens: int | None = None,
        min_tokens: int = 0,
        logprobs: int | None = None,
        score_prompt: bool = False,
        speculate: bool | None = None,
        constraint: Constraint | None = None,
        **sampling: Any,
    ) -> None:
        if constraint and sampling.get("allowed") is not None:
            raise RunError("a reply takes `allowed` or a constraint, and not both")
        self._sampler = Sampler(vocabulary, ends, **sampling)
        self._vocabulary, self._constraint = vocabulary, constraint
        self._max_tokens = context_length if max_tokens is None else operator.index(max_tokens)
        self._min_tokens, self._scores_prompt = min_tokens, score_prompt
        self._top_count = (logprobs or 0) if score_prompt else logprobs
        self._tokens = np.empty(context_length, np.int64)
        self._record = _ReplyRecord(
            tokens=self._tokens.ctypes.data,
            sampling=self._sampler.sampling,
            always_drafts=bool(speculate),
        )
        # A mask holds for one position only, so the tokens after a draft's first would lack theirs.
        self._may_draft = speculate is not False and constraint is None
        self.max_chunk, self.max_draft = 0, _LONGEST_DRAFT
        self.state: State | None = None
        self.chosen: list[int] = []
        self.error: RunError | None = None

    def start_from(self, tokens: NDArray[Any], reply_start: int, counted: int = 0) -> None:
        """Takes all the tokens so far. The limits on the reply count `counted` as chosen."""
        record, length = self._record, len(tokens)
        if length == 0:
            raise RunError(NO_LOGITS)
        self._tokens[:length], self.error = tokens, None
        record.length, record.ending, self._prompt_length = length, 0, length
        record.max_length = min(length + max(self._max_tokens - counted, 0), len(self._tokens))
        self._sampler.set_limits(reply_start, length, self._min_tokens - counted)
        record.rules = self._sampler.record
        if self._top_count is not None:
            self._first_scored = record.next_scored = 1 if self._scores_prompt else length
            rows = record.max_length - self._first_scored
            self._table = make_score_table(rows, self._top_count, self._vocabulary)
            record.scores, record.top_count = self._table.ctypes.data, self._top_count

    @property
    def length(self) -> int:
        return int(self._record.length)

    @property
    def max_length(self) -> int:
        return int(self._record.max_length)

    @property
    def tokens(self) -> NDArray[np.int64]:
        """The prompt and all that was chosen."""
        view = self._tokens[: self.length]
        view.flags.writeable = False
        return view

    @property
    def missing(self) -> int:
        """How many tokens its state lacks. While it decodes that is one, the last."""
        return self.length - (self.state._count_tokens() if self.state else 0)

    @property
    def ending(self) -> Ending | None:
        """None while it goes on. After "error", `error` has the cause."""
        return "error" if self.error else _ENDINGS[self._record.ending]

    @property
    def scores(self) -> list[Score]:
        """With `logprobs`, one for each token of `chosen`."""
        return self._read_scores(self.length - len(self.chosen), self.length)

    @property
    def prompt_scores(self) -> list[Score]:
        """With `score_prompt`, one for each token of the prompt but the first, as far as known."""
        end = min(self._prompt_length, self._record.next_scored)
        return self._read_scores(1, end) if self._scores_prompt else []

    def _read_scores(self, begin: int, end: int) -> list[Score]:
        if self._top_count is None:
            return []
        return read_scores(self._table[begin - self._first_scored : end - self._first_scored])

    def _prepare(self, state: State) -> None:
        record, self.chosen = self._record, []
        record.state, record.max_chunk = state._handle, self.max_chunk
        record.max_draft = self.max_draft if self._may_draft else 0
        if self._constraint:
            try:
                self._sampler.allow(self._constraint.compute_mask())
                record.rules = self._sampler.record
            except RunError as error:
                self.error = error

    def _collect(self, earlier_length: int) -> None:
        self.chosen = self._tokens[earlier_length : self._record.length].tolist()
        if not self._record.ending and not self._constraint:
            return
        if self.ending == "error":
            self.error = RunError(NO_TOKEN_LEFT)
        elif self._constraint and self.chosen and self.ending != "stop":
            try:
                self._constraint.accept(self.chosen[0])
            except RunError as error:
                self.error = error

    def _advance_outdated(self, context: Context, state: State) -> None:
        """A library of quantc 0.1 has no steps, so this appends and then chooses one token."""
        record = self._record
        if record.scores:
            context.check(Status.OUTDATED_MODEL)
        state._run(self.tokens[state._count_tokens() :])
        if not load_api().qc_state_logits(state._handle, byref(c_size_t())):
            raise RunError(NO_LOGITS)
        if record.length < record.max_length:
            self._tokens[record.length] = token = self._sampler.choose(state._handle)
            record.length += 1
            record.ending = _ENDINGS.index("stop") if token in self._sampler.ends else 0
        if not record.ending and record.length == record.max_length:
            record.ending = _ENDINGS.index("length")


def advance_all(context: Context, pairs: Sequence[tuple[Decoding, State]]) -> None:
    """The caller holds the states' locks."""
    for reply, state in pairs:
        if reply.ending:
            raise RunError("a reply that has ended cannot go on")
        reply._prepare(state)
    going = [(reply, state, reply._record.length) for reply, state in pairs if not reply.error]
    records = (c_void_p * len(going))(*[ctypes.addressof(x._record) for x, _, _ in going])
    status = load_api().qc_context_advance(context.handle, byref(records), c_size_t(len(going)))
    if status != Status.OUTDATED_MODEL or len(going) > 1:
        context.check(status)
    for reply, state, length in going:
        if status:
            reply._advance_outdated(context, state)
        reply._collect(length)
