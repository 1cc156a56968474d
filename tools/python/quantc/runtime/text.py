"""Converts between a generator's tokens and text."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .extras import require_extra
from .library import RunError

# What a tokenizer decodes from bytes that are no character, or not yet one.
_REPLACEMENT = "\ufffd"
_MOST_BYTES_IN_A_CHARACTER = 4
# So many characters take a few milliseconds to tokenize.
_LONG_TEXT = 4096


def check_text(text: object, name: str) -> str:
    """The tokenizer's own errors do not say what is wrong with a text."""
    if not isinstance(text, str):
        raise RunError(f"{name} is of type {type(text).__name__}; expected a string")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise RunError(f"{name} is no valid Unicode: {error}") from None
    return text


def encode_text(tokenizer: Any, text: str, *, add_special_tokens: bool) -> list[int]:
    """`encode` holds the GIL, so a long text would stop a server's other threads."""
    if len(text) < _LONG_TEXT:
        return list(tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)
    return list(tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids)


def load_tokenizer(source: Any) -> Any:
    """Turns off any saved truncation and padding, as transformers does: they are for training."""
    require_extra("text", "generating text", "tokenizers")
    from tokenizers import Tokenizer

    if isinstance(source, str | os.PathLike):
        tokenizer = Tokenizer.from_file(os.fspath(source))
    elif source.truncation or source.padding:
        tokenizer = Tokenizer.from_str(source.to_str())
        tokenizer.encode_special_tokens = source.encode_special_tokens
    else:
        return source
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def get_special_tokens(tokenizer: Any) -> dict[int, str]:
    added = tokenizer.get_added_tokens_decoder()
    return {number: token.content for number, token in added.items() if token.special}


def add_start_tokens(tokenizer: Any, text: str, tokens: list[int]) -> list[int]:
    """Puts before the text's tokens what the tokenizer puts there, unless the text has it."""
    marked = tokenizer.encode(text if tokens else "a")
    start = marked.ids[: marked.sequence_ids.index(0)] if 0 in marked.sequence_ids else []
    return tokens if tokens[: len(start)] == start else start + tokens


class Detokenizer:
    """Gives the text that each further token adds.

    That can depend on the tokens before it, and a character can span several. So a window of tokens
    is decoded, and the text that was already emitted is left out.
    """

    def __init__(self, tokenizer: Any, earlier: Sequence[int]) -> None:
        self._tokenizer, self._window = tokenizer, list(earlier)
        self._specials = get_special_tokens(tokenizer)
        # Where the tokens start that have come since the last whole character.
        self._fresh = len(earlier)
        # The earlier tokens may end within a character, which spoils the bytes before it too.
        self._emitted = [self._decode(self._window)]
        if self._emitted[0].endswith(_REPLACEMENT):
            cuts = range(1, _MOST_BYTES_IN_A_CHARACTER)
            self._emitted += [self._decode(self._window[:-cut]) for cut in cuts]

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def _drop_emitted(self, text: str) -> str:
        # The prefix is wanted character by character.
        shared = (os.path.commonprefix([text, each]) for each in self._emitted)  # noqa: RUF071
        return text[max(map(len, shared)) :]

    def add(self, token: int) -> str:
        self._window.append(token)
        text = self._decode(self._window)
        whole = text.rstrip(_REPLACEMENT)
        if piece := self._drop_emitted(whole):
            self._emitted = [whole]
        if piece and whole == text:
            recent = self._window[self._fresh :]
            if (end := self._decode(recent)) and text.endswith(end):
                self._window, self._emitted = recent, [end]
            self._fresh = len(self._window)
        return piece

    def feed(self, token: int, finder: "StopFinder") -> str:
        """Gives the finder the token's text, and returns what it releases."""
        if token in self._specials:
            return finder.add(self._specials[token], is_shown=False)
        return finder.add(self.add(token))

    def spell(self, tokens: Iterable[int], finder: "StopFinder") -> Iterator[str]:
        """Yields the text that the finder releases, and takes no token after a stop."""
        for token in tokens:
            if text := self.feed(token, finder):
                yield text
            if finder.has_stopped:
                return

    def finish(self) -> str:
        """The bytes that never became a character."""
        return self._drop_emitted(self._decode(self._window))


class StopFinder:
    """Holds text back while it may be the start of a stop string."""

    def __init__(self, stops: str | Iterable[str]) -> None:
        self._stops = [stops] if isinstance(stops, str) else list(stops)
        if not all(isinstance(stop, str) and stop for stop in self._stops):
            raise RunError("`stop` takes text that is not empty, or a list of such")
        # A special token's characters can match, but are never shown.
        self._held = ""
        self._shown: list[str] = []
        self.has_stopped = False

    def add(self, text: str, is_shown: bool = True) -> str:
        """Returns the text that is now known to come before any stop."""
        held = self._held = self._held + text
        self._shown += text if is_shown else [""] * len(text)
        if starts := [held.index(stop) for stop in self._stops if stop in held]:
            self.has_stopped = True
            before = self._release(min(starts))
            self._held, self._shown = "", []
            return before
        unsure = (at for at in range(len(held)) if self._may_start(held[at:]))
        return self._release(next(unsure, len(held)))

    def finish(self) -> str:
        return self._release(len(self._held))

    def _may_start(self, text: str) -> bool:
        return any(stop.startswith(text) for stop in self._stops)

    def _release(self, count: int) -> str:
        released = "".join(self._shown[:count])
        self._held, self._shown = self._held[count:], self._shown[count:]
        return released
