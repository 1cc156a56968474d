"""What each token spells. A reply's grammar and its reader share this, so they always agree.

In *marked* text, a special token's name stands between two lone surrogates. No token decodes to
those, so ordinary text can never pass for a special token.
"""

import functools
import re
from collections.abc import Collection
from typing import Any

from ...runtime.text import get_special_tokens
from ..control_tokens import match_any

_BEFORE, _AFTER = "\ud800", "\ud801"
SPECIAL = re.compile(f"({_BEFORE}[^{_AFTER}]*{_AFTER})")


def unmark(text: str) -> str:
    """Leaves the names of the special tokens."""
    return text.replace(_BEFORE, "").replace(_AFTER, "")


def _map_letters_to_bytes() -> dict[str, int]:
    """A byte-level tokenizer moves the bytes that it could not print to code points from 256."""
    visible = [x for x in range(256) if chr(x).isprintable() and x != ord(" ")]
    moved = [x for x in range(256) if x not in visible]
    return {chr(x): x for x in visible} | {chr(256 + at): x for at, x in enumerate(moved)}


_BYTES_OF_LETTERS = _map_letters_to_bytes()


def _read_bytes(piece: str, text: str) -> bytes:
    """A token that holds a part of a character decodes to U+FFFD. Its `piece` has the bytes."""
    if "\ufffd" in text:
        if re.fullmatch("<0x[0-9A-F]{2}>", piece):
            return bytes.fromhex(piece[3:5])
        if all(x in _BYTES_OF_LETTERS for x in piece):
            return bytes(_BYTES_OF_LETTERS[x] for x in piece)
    return text.encode()


class Vocabulary:
    """`size` is the number of logits, which may differ from the tokenizer's number of tokens."""

    def __init__(self, tokenizer: Any, size: int, end_tokens: Collection[int]) -> None:
        self._tokenizer, self.size = tokenizer, size
        self.end_tokens = sorted({x for x in end_tokens if 0 <= x < size})
        names = {x: tokenizer.id_to_token(x) for x in self.end_tokens}
        names = {x: name for x, name in (names | get_special_tokens(tokenizer)).items() if name}
        self._any_special = match_any(names.values())
        # The marked text of each special token.
        self.specials = {x: f"{_BEFORE}{name}{_AFTER}" for x, name in names.items() if x < size}
        self.special_numbers = {marked: x for x, marked in self.specials.items()}

    def mark(self, text: str) -> str:
        """The text must be a template's own, since each name in it counts as the token."""
        return self._any_special.sub(lambda match: f"{_BEFORE}{match[0]}{_AFTER}", text)

    @functools.cached_property
    def spellings(self) -> list[bytes]:
        """Each token's bytes. A special token has none, and nor has a logit without a token."""
        # Some decoders drop the space that begins a text, so each token follows another here.
        tokenizer = self._tokenizer
        lead = tokenizer.encode("a", add_special_tokens=False).ids[-1:]
        start = len(tokenizer.decode(lead))
        spellings = [b""] * self.size
        for token in set(range(self.size)).difference(self.specials):
            if piece := tokenizer.id_to_token(token):
                spellings[token] = _read_bytes(piece, tokenizer.decode([*lead, token])[start:])
        return spellings
