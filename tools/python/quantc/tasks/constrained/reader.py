"""Takes a reply apart as its tokens come: into a thought, text and calls."""

import codecs
import enum
import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

from ...runtime.text import StopFinder
from ..control_tokens import match_any
from .grammar import ReplyForm
from .parsing import parse_calls
from .spelling import PADDING
from .vocabulary import SPECIAL, Vocabulary, unmark

# Some templates take no id but one of nine letters and digits.
_ID_LENGTH = 9


def make_call_id(*sources: Any) -> str:
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()[:_ID_LENGTH]


class _Phase(enum.Enum):
    START = enum.auto()
    THOUGHT = enum.auto()
    TEXT = enum.auto()
    CALLS = enum.auto()


class ReplyReader:
    """Stands in for a `Detokenizer`, and gives only the text, without the space around it.

    After `finish`, `reasoning` and `tool_calls` have the rest.
    """

    def __init__(self, form: ReplyForm, vocabulary: Vocabulary, prompt: Sequence[int]) -> None:
        self._form, self._vocabulary, self._prompt = form, vocabulary, prompt
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._triggers = form.triggers if form.request.choice != "none" else []
        self._any_trigger = match_any(self._triggers)
        self._starts = {x[:end] for x in self._triggers for end in range(1, len(x))}
        self._phase = _Phase.THOUGHT if form.thought and form.thought.is_open else _Phase.START
        # The marked text that has not been given out.
        self._held = ""
        self._has_text = False
        self.reasoning = ""
        self.tool_calls: list[dict[str, Any]] = []

    def feed(self, token: int, finder: StopFinder) -> str:
        """Only the text goes through the finder, so no stop string cuts a thought or a call."""
        text = finder.add(self._add(token))
        special = self._vocabulary.specials.get(token)
        if special and self._phase is _Phase.TEXT and not finder.has_stopped:
            text += finder.add(unmark(special), is_shown=False)
        return text

    def _add(self, token: int) -> str:
        special = self._vocabulary.specials.get(token, "")
        self._held += self._decoder.decode(self._vocabulary.spellings[token]) + special
        if self._phase is _Phase.START:
            self._read_start()
        if self._phase is _Phase.THOUGHT:
            self._read_thought()
        return self._read_text() if self._phase is _Phase.TEXT else ""

    def _read_start(self) -> None:
        thought = self._form.thought
        rest = re.sub(f"^{PADDING}", "", self._held)
        if thought and rest.startswith(thought.opening):
            self._held, self._phase = rest.removeprefix(thought.opening), _Phase.THOUGHT
        elif not (thought and thought.opening.startswith(rest)):
            self._phase = _Phase.TEXT

    def _read_thought(self) -> None:
        assert self._form.thought
        thought, closing, rest = self._held.partition(self._form.thought.closing)
        if closing:
            self.reasoning, self._held = SPECIAL.sub("", thought).strip(), rest
            self._phase = _Phase.TEXT

    def _read_text(self) -> str:
        held = self._held
        if self._form.request.answer_schema is None:
            trigger = self._any_trigger.search(held)
        elif self._has_text:
            # A string of the JSON may spell anything.
            return self._release(len(held))
        else:
            trigger = self._any_trigger.match(held, len(held) - len(held.lstrip()))
        if trigger:
            self._phase, end = _Phase.CALLS, trigger.start()
        else:
            end = next((at for at in range(len(held)) if held[at:] in self._starts), len(held))
        # Space before a call belongs to its spelling.
        return self._release(len(held[:end].rstrip()))

    def _release(self, count: int) -> str:
        text, self._held = SPECIAL.sub("", self._held[:count]), self._held[count:]
        text = text if self._has_text else text.lstrip()
        self._has_text |= bool(text)
        return text

    def finish(self) -> str:
        """Returns the last text. A call that was cut off is part of it."""
        self._held += self._decoder.decode(b"", final=True)
        if self._phase is _Phase.THOUGHT:
            self.reasoning, self._held = SPECIAL.sub("", self._held).strip(), ""
        if self._phase is _Phase.CALLS and self._form.calls:
            calls, rest = parse_calls(
                self._held.lstrip(), self._form.calls, self._form.request.tools
            )
            self._held = rest if calls else self._held
            origin = make_call_id(list(self._prompt), calls)
            self.tool_calls = [
                {"id": make_call_id(origin, at), "type": "function", "function": call._asdict()}
                for at, call in enumerate(calls)
            ]
        return self._release(len(self._held))
