"""A text generator's reply: its plan, and its way from tokens to text.

`chat`, `complete` and the server's engine all go through these, so they give the same answers.
"""

import itertools
from collections import abc, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from ..runtime.decoding import Decoding
from ..runtime.library import RunError
from ..runtime.sampling import Score
from ..runtime.text import Detokenizer, StopFinder
from .constrained.planner import ReplyRules
from .generation_settings import GenerationSettings

FinishReason = Literal["stop", "length", "tool_calls"]


class Reply(str):
    """Text, which also has its `tokens`. Its `finish_reason` is "length" if a limit cut it."""

    tokens: list[int]
    finish_reason: FinishReason
    # With the setting `logprobs`, one for each token.
    logprobs: Sequence[Score] = ()
    # After a beam search: its score, and the further replies of `num_return_sequences`.
    score: float | None = None
    others: Sequence["Reply"] = ()
    # With `tools` or a `response_format`: the calls, in OpenAI's form, and the model's thought.
    tool_calls: Sequence[dict[str, Any]] = ()
    reasoning: str = ""

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's message, to append to the chat."""
        message: dict[str, Any] = {"role": "assistant", "content": str(self)}
        if self.tool_calls:
            message |= {"content": str(self) or None, "tool_calls": list(self.tool_calls)}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        return message


class ReplyStream(Iterator[str]):
    """Yields pieces of text. After the last one, `reply` is the whole."""

    def __init__(self, pieces: abc.Generator[str, None, Reply]) -> None:
        self._pieces = pieces
        self.reply: Reply | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        try:
            return next(self._pieces)
        except StopIteration as end:
            self.reply = end.value if self.reply is None else self.reply
            raise

    def finish(self) -> Reply:
        deque(self, maxlen=0)
        if self.reply is None:
            raise RunError("this reply was interrupted")
        return self.reply


@dataclass(frozen=True)
class ReplyPlan:
    """All that decides a reply. If the model has an encoder, the `prompt` goes to that.

    `ends` are tokens that end the reply, besides the model's own. A reply that `continues` its
    prompt is spelled as a part of the same text. `rules` hold it to a format or to tools.
    """

    prompt: list[int]
    settings: GenerationSettings
    ends: Sequence[int]
    continues: bool
    rules: ReplyRules | None = None


class ReplyWriter:
    """Takes a reply's tokens one by one, without the end token, and gives its text."""

    def __init__(self, plan: ReplyPlan, tokenizer: Any) -> None:
        self._most_tokens = plan.settings.options["max_tokens"]
        self._reader = plan.rules.make_reader() if plan.rules else None
        earlier = plan.prompt if plan.continues else ()
        self._detokenizer = self._reader or Detokenizer(tokenizer, earlier)
        self._finder = StopFinder(plan.settings.stop_strings)
        self._pieces: list[str] = []
        self.tokens: list[int] = []
        self.logprobs: list[Score] = []

    @property
    def has_stopped(self) -> bool:
        """Whether the text has reached a stop string. No token may follow then."""
        return self._finder.has_stopped

    def add(self, token: int, score: Score | None = None) -> str:
        """Returns the text that is now certain."""
        self.tokens.append(token)
        if score:
            self.logprobs.append(score)
        self._pieces.append(self._detokenizer.feed(token, self._finder))
        return self._pieces[-1]

    def add_chosen(self, decoding: Decoding) -> Iterator[str]:
        """Adds the tokens of the last step up to any stop, and yields their text."""
        spelled = decoding.chosen[:-1] if decoding.ending == "stop" else decoding.chosen
        for token, score in zip(spelled, decoding.scores or itertools.repeat(None), strict=False):
            if not self.has_stopped and (piece := self.add(token, score)):
                yield piece
        if decoding.error and not self.has_stopped:
            raise decoding.error

    def finish(self) -> tuple[str, Reply]:
        """Returns the text that was still held back, and the whole reply."""
        finder = self._finder
        rest = "" if self.has_stopped else finder.add(self._detokenizer.finish()) + finder.finish()
        reply = Reply("".join(self._pieces) + rest)
        reply.tokens, reply.logprobs = self.tokens, self.logprobs
        is_cut = len(self.tokens) == self._most_tokens and not self.has_stopped
        if self._reader:
            reply.tool_calls, reply.reasoning = self._reader.tool_calls, self._reader.reasoning
        reply.finish_reason = "length" if is_cut else "tool_calls" if reply.tool_calls else "stop"
        return rest, reply
