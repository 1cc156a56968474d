"""Writes the engine's events as the choices of OpenAI's answers, whole or in chunks."""

import abc
import codecs
from collections.abc import Sequence
from typing import Any, ClassVar

from ..runtime.sampling import Score
from ..tasks.constrained.vocabulary import Vocabulary, unmark
from .engine import Event, Job

# JSON has no infinity, and OpenAI writes this.
_LEAST_LOGPROB = -9999.0

Choice = dict[str, Any]


class TokenNames:
    """Making this spells the whole vocabulary, so it is done off the event loop."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.spellings = vocabulary.spellings
        self._specials = {token: unmark(name) for token, name in vocabulary.specials.items()}

    def get_name(self, token: int) -> str:
        """A part of a character is written as OpenAI does, so that such tokens differ."""
        spelling = self.spellings[token]
        try:
            return self._specials.get(token) or spelling.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)

    def describe(self, token: int, logprob: float) -> dict[str, Any]:
        return {
            "token": self.get_name(token),
            "logprob": max(logprob, _LEAST_LOGPROB),
            "bytes": list(self.spellings[token]) or None,
        }


class ChoiceWriter(abc.ABC):
    """For one choice. `names` is None unless log-probabilities are asked for."""

    id_prefix: ClassVar[str]
    whole_kind: ClassVar[str]
    chunk_kind: ClassVar[str]

    def __init__(self, index: int, names: TokenNames | None) -> None:
        self._index, self._names, self._has_begun = index, names, False

    def _make(self, name: str, content: Any, logprobs: Any = None, reason: Any = None) -> Choice:
        return {"index": self._index, name: content, "logprobs": logprobs, "finish_reason": reason}

    @abc.abstractmethod
    def write_whole(self, event: Event) -> Choice:
        """The event holds all of the choice."""

    @abc.abstractmethod
    def write_chunks(self, event: Event) -> list[Choice]:
        """Each goes into a chunk of its own."""


class ChatWriter(ChoiceWriter):
    id_prefix, whole_kind, chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _write_logprobs(self, scores: Sequence[Score]) -> dict[str, Any] | None:
        if not (names := self._names):
            return None
        content = [
            names.describe(score.token, score.logprob)
            | {"top_logprobs": [names.describe(*each) for each in score.top]}
            for score in scores
        ]
        return {"content": content, "refusal": None}

    def write_whole(self, event: Event) -> Choice:
        assert event.reply is not None
        message, logprobs = event.reply.message, self._write_logprobs(event.logprobs)
        return self._make("message", message, logprobs, event.reply.finish_reason)

    def write_chunks(self, event: Event) -> list[Choice]:
        chunks = []
        if not self._has_begun:
            self._has_begun = True
            chunks.append(self._make("delta", {"role": "assistant", "content": ""}))
        if event.text or event.logprobs:
            logprobs = self._write_logprobs(event.logprobs)
            chunks.append(self._make("delta", {"content": event.text}, logprobs))
        if (reply := event.reply) is not None:
            if reply.reasoning:
                chunks.append(self._make("delta", {"reasoning_content": reply.reasoning}))
            for index, call in enumerate(reply.tool_calls):
                chunks.append(self._make("delta", {"tool_calls": [{"index": index, **call}]}))
            chunks.append(self._make("delta", {}, reason=reply.finish_reason))
        return chunks


class CompletionWriter(ChoiceWriter):
    """Offsets count from the start of the `prompt`. `echoed` has its tokens, if it is shown."""

    id_prefix, whole_kind, chunk_kind = "cmpl", "text_completion", "text_completion"

    def __init__(
        self,
        index: int,
        names: TokenNames | None,
        job: Job,
        prompt: str,
        echoed: Sequence[int] | None,
    ) -> None:
        super().__init__(index, names)
        self._job, self._prompt, self._echoed, self._offset = job, prompt, echoed, len(prompt)
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def _locate_prompt(self, tokens: Sequence[int], names: TokenNames) -> list[int]:
        """The prompt's text lacks what the tokenizer added, such as a start token or a space."""
        offsets, offset = [], 0
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        for token in tokens:
            offsets.append(offset)
            spelling = names.spellings[token]
            piece = decode(spelling) if spelling else names.get_name(token)
            found = (x for x in (piece, piece.lstrip()) if self._prompt.startswith(x, offset))
            offset += len(next(found, piece if spelling else ""))
        return offsets

    def _write_logprobs(self, event: Event, echoed: Sequence[int] | None) -> dict[str, Any] | None:
        if not (names := self._names):
            return None
        offsets = self._locate_prompt(echoed, names) if echoed else []
        for score in event.logprobs:
            offsets.append(self._offset)
            self._offset += len(self._decode(names.spellings[score.token]))
        # Nothing predicts a prompt's first token.
        first = list(echoed[:1]) if echoed else []
        scores = (self._job.prompt_logprobs if echoed else []) + event.logprobs
        tops = ([*score.top, (score.token, score.logprob)] for score in scores)
        return {
            "tokens": list(map(names.get_name, first + [score.token for score in scores])),
            "token_logprobs": [None] * len(first)
            + [max(x.logprob, _LEAST_LOGPROB) for x in scores],
            "top_logprobs": [None] * len(first)
            + [{names.get_name(x): max(y, _LEAST_LOGPROB) for x, y in top} for top in tops],
            "text_offset": offsets,
        }

    def write_whole(self, event: Event) -> Choice:
        echoed, self._echoed = self._echoed, None
        text = event.text if echoed is None else self._prompt + event.text
        reason = None if event.reply is None else event.reply.finish_reason
        return self._make("text", text, self._write_logprobs(event, echoed), reason)

    def write_chunks(self, event: Event) -> list[Choice]:
        chunk = self.write_whole(event)
        return [chunk] if chunk["text"] or event.logprobs or chunk["finish_reason"] else []
