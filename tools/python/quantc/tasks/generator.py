"""Chats and completes texts with a built decoder. See docs/models.md."""

import contextlib
import functools
from collections import abc, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self, overload

import numpy as np

from ..runtime.generation import Generator, State
from ..runtime.library import RunError
from ..runtime.text import Detokenizer, StopFinder, check_text
from .chat_format import ChatFormat, Message
from .folder import TOKENIZER, BuiltFolder
from .generation_settings import GenerationSettings, join_settings
from .task import Task

# A model that only continues text may never end by itself. transformers' pipeline has this limit.
_MOST_TOKENS_OF_A_CONTINUATION = 256

FinishReason = Literal["stop", "length"]


class Reply(str):
    """Text, which also has its `tokens`. Its `finish_reason` is "length" if a limit cut it."""

    tokens: list[int]
    finish_reason: FinishReason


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


def _count_shared(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


class TextGenerator(Task):
    """Any number of threads may share it. `generator` gives the tokens and logits themselves."""

    description = "a text generator"

    def __init__(self, folder: BuiltFolder, threads: int) -> None:
        super().__init__(folder, threads)
        self.generator = Generator(folder.library, folder.path / TOKENIZER, threads=threads)
        self.tokenizer: Any = self.generator.tokenizer
        self._settings = folder.settings
        self.has_chat_template = "default" in self._settings["chat_templates"]
        # The last call's state. The next turn of a chat begins with most of its tokens.
        self._idle: deque[State] = deque(maxlen=1)

    @functools.cached_property
    def _format(self) -> ChatFormat:
        if not self.has_chat_template:
            raise RunError("this model has no chat template; use `complete`")
        templates, named = self._settings["chat_templates"], self._settings["named_tokens"]
        return ChatFormat(self.tokenizer, templates, named)

    def encode_chat(
        self,
        messages: str | Sequence[Message],
        tools: Sequence[Mapping[str, Any]] | None = None,
        template_variables: Mapping[str, Any] | None = None,
    ) -> list[int]:
        """The tokens of the prompt that `chat` would give to the model."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self._format.encode(messages, tools, template_variables or {})

    @overload
    def chat(self, messages: Any, *, stream: Literal[True], **settings: Any) -> ReplyStream: ...
    @overload
    def chat(self, messages: Any, **settings: Any) -> Reply: ...
    def chat(self, messages: Any, *, stream: bool = False, **settings: Any) -> Reply | ReplyStream:
        """The assistant's reply to a list of messages, or to one text of the user.

        `tools` and `template_variables` go to the chat template. Other keywords replace the model's
        generation settings.
        """
        tools, variables = settings.pop("tools", None), settings.pop("template_variables", None)
        prompt = self.encode_chat(messages, tools, variables)
        pieces = self._answer(prompt, settings, self._settings["chat_end_tokens"], False)
        return pieces if stream else pieces.finish()

    @overload
    def complete(self, text: str, *, stream: Literal[True], **settings: Any) -> ReplyStream: ...
    @overload
    def complete(self, text: str, **settings: Any) -> Reply: ...
    def complete(self, text: str, *, stream: bool = False, **settings: Any) -> Reply | ReplyStream:
        """What follows the text or, from a model with an encoder, the answer to it.

        The text is the whole prompt, so a special token that it spells is that token.
        """
        prompt = self.tokenizer.encode(check_text(text, "the prompt")).ids
        pieces = self._answer(prompt, settings, (), continues=not self.generator.inputs)
        return pieces if stream else pieces.finish()

    def _answer(
        self, prompt: list[int], given: Mapping[str, Any], ends: Sequence[int], continues: bool
    ) -> ReplyStream:
        """Checks all that it can now, so that an error does not wait for the first piece."""
        # With an encoder, the decoder's own prompt is its start token.
        length = 1 if self.generator.inputs else max(len(prompt), 1)
        if length >= self.generator.context_length:
            raise RunError(
                f"the prompt has {length} tokens, and leaves no room in the context of "
                f"{self.generator.context_length}"
            )
        room = self.generator.context_length - length
        usual = _MOST_TOKENS_OF_A_CONTINUATION if continues else room
        settings = join_settings(self._settings["generation"], given, length, usual, room)
        detokenizer = Detokenizer(self.tokenizer, prompt if continues else ())
        return ReplyStream(self._spell(prompt, settings, ends, detokenizer))

    def _start(self, prompt: list[int]) -> tuple[State, list[int]]:
        """Returns a state, and the tokens that it still needs."""
        if self.generator.inputs:
            ids = np.array([prompt], np.int64)
            arrays = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
            return self.generator.start(*(arrays[x.name] for x in self.generator.inputs)), []
        with contextlib.suppress(IndexError):
            state = self._idle.pop()
            # The last token must run, for its logits.
            state.rewind(shared := _count_shared(state.tokens, prompt[:-1]))
            return state, prompt[shared:]
        return self.generator.start(), prompt

    def _spell(
        self,
        prompt: list[int],
        settings: GenerationSettings,
        ends: Sequence[int],
        detokenizer: Detokenizer,
    ) -> abc.Generator[str, None, Reply]:
        finder, pieces, tokens = StopFinder(settings.stop_strings), [], []
        state, rest = self._start(prompt)

        def generate() -> Iterator[int]:
            for token in self.generator.generate(rest, state=state, stop=ends, **settings.options):
                tokens.append(token)
                yield token

        for piece in detokenizer.spell(generate(), finder):
            pieces.append(piece)
            yield piece
        if not finder.has_stopped and (piece := finder.add(detokenizer.finish()) + finder.finish()):
            pieces.append(piece)
            yield piece
        reply = Reply("".join(pieces))
        reply.tokens = tokens
        is_cut = len(tokens) == settings.options["max_tokens"] and not finder.has_stopped
        reply.finish_reason = "length" if is_cut else "stop"
        # Otherwise an answer's last bits, and so perhaps its words, would depend on earlier calls.
        if self.generator.is_causal and not self.generator.inputs:
            self._idle.append(state)
        return reply
