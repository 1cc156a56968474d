"""Keeps a user's text from becoming a control token, such as the one that ends a turn.

The user's strings are escaped before the template sees them. So each control token that is spelled
out in the rendered prompt is the template's own, and no other part of it may give one.
"""

import functools
import json
import re
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

from tokenizers import Tokenizer

from ..runtime.text import encode_text

_CODE_DIGITS = 7


def match_any(texts: Iterable[str]) -> re.Pattern[str]:
    """The longest text wins, as in the tokenizer."""
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


def _rename_tokens(tokenizer: Any, names: Mapping[str, str]) -> Any:
    """A copy in which tokens have other spellings, so that no text can reach them."""
    saved = json.loads(tokenizer.to_str())
    model = saved["model"]
    for token in saved["added_tokens"]:
        token["content"] = names.get(token["content"], token["content"])
    if isinstance(model["vocab"], dict):
        model["vocab"] = {names.get(piece, piece): at for piece, at in model["vocab"].items()}
    else:
        model["vocab"] = [(names.get(piece, piece), score) for piece, score in model["vocab"]]
    if unknown := model.get("unk_token"):
        model["unk_token"] = names.get(unknown, unknown)
    if merges := model.get("merges"):
        model["merges"] = [x for x in merges if names.keys().isdisjoint((*x, "".join(x)))]
    return Tokenizer.from_str(json.dumps(saved))


class ControlTokens:
    """They are the special tokens, and the other added tokens that a template spells out.

    The second kind, such as `<think>`, is part of a reply's text. So an assistant's message may
    hold it.
    """

    def __init__(self, tokenizer: Any, templates: str) -> None:
        self._tokenizer, added = tokenizer, tokenizer.get_added_tokens_decoder()
        self._numbers = {
            token.content: number
            for number, token in added.items()
            if token.special or (token.content.strip() and token.content in templates)
        }
        self._any = match_any(self._numbers)
        self._special = match_any(token.content for token in added.values() if token.special)
        self._starts = tuple({x[:end] for x in self._numbers for end in range(1, len(x))})
        # No filter of a template changes digits, and no user can guess these.
        self._mark = f"{secrets.randbits(128):039d}"
        self._escaped = re.compile(rf"{self._mark}(\d{{{_CODE_DIGITS}}})")

    def _hide(self, text: str) -> str:
        return "".join(f"{self._mark}{ord(each):0{_CODE_DIGITS}d}" for each in text)

    def escape(self, text: str, *, is_reply: bool = False) -> str:
        text = (self._special if is_reply else self._any).sub(lambda x: self._hide(x[0]), text)
        # What follows in the prompt could complete a token that the text begins.
        if (trimmed := text.rstrip()).endswith(self._starts):
            text = trimmed[:-1] + self._hide(trimmed[-1]) + text[len(trimmed) :]
        return text

    def unescape(self, text: str) -> str:
        return self._escaped.sub(lambda match: chr(int(match[1])), text)

    def _rename(self, token: str) -> str:
        return f"[{self._mark}:{self._numbers[token]}]"

    @functools.cached_property
    def _renaming_tokenizer(self) -> Any:
        return _rename_tokens(self._tokenizer, {x: self._rename(x) for x in self._numbers})

    def encode(self, prompt: str) -> list[int]:
        """The prompt was rendered from escaped text."""
        text = self.unescape(prompt)
        tokens = encode_text(self._tokenizer, text, add_special_tokens=False)
        controls = set(self._numbers.values())
        intended = [self._numbers[x] for x in self._any.findall(prompt)]
        # Making the second tokenizer can take a second, and few prompts need it.
        if [x for x in tokens if x in controls] != intended:
            renamed = self.unescape(self._any.sub(lambda match: self._rename(match[0]), prompt))
            tokens = encode_text(self._renaming_tokenizer, renamed, add_special_tokens=False)
        return tokens
