"""Parses the calls that end a reply."""

import contextlib
import json
import os
import re
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from .pairs import Parameter, list_parameters
from .request import Tool
from .spelling import CALL_ID, CallSpelling, PairSpelling, Slot


class Call(NamedTuple):
    """`arguments` is a JSON object."""

    name: str
    arguments: str


def _refuse(_: str) -> NoReturn:
    raise ValueError


# Only the extent of a value is wanted, and Python refuses to convert a very long integer.
_DECODER = json.JSONDecoder(parse_int=str, parse_constant=_refuse)
_BROKEN = ValueError, RecursionError


def _is_json(text: str) -> bool:
    with contextlib.suppress(*_BROKEN):
        _DECODER.decode(text)
        return True
    return False


class _Parser:
    """Its methods raise ValueError where the text does not go on as they expect."""

    def __init__(self, text: str, spelling: CallSpelling, tools: Sequence[Tool]) -> None:
        self._text, self._spelling, self.at = text, spelling, 0
        # One name may begin with another.
        self._tools = sorted(tools, key=lambda x: -len(x.name))

    def skip(self, text: str) -> bool:
        is_next = self._text.startswith(text, self.at)
        self.at += len(text) if is_next else 0
        return is_next

    def expect(self, text: str) -> None:
        if not self.skip(text):
            raise ValueError

    def _take_json(self) -> str:
        start = len(self._text) - len(self._text[self.at :].lstrip())
        self.at = _DECODER.raw_decode(self._text, start)[1]
        return self._text[start : self.at]

    def take_call(self) -> Call:
        tool, arguments = None, ""
        for part in self._spelling.parts:
            if isinstance(part, str):
                self.expect(part)
            elif part is Slot.ID and (match := re.compile(CALL_ID).match(self._text, self.at)):
                self.at = match.end()
            elif part is Slot.NAME:
                tool = next((x for x in self._tools if self.skip(x.name)), None)
            elif part is Slot.ARGUMENTS and self._spelling.pairs is None:
                arguments = self._take_json()
            elif part is Slot.ARGUMENTS and tool and self._spelling.pairs:
                arguments = self._take_pairs(tool, self._spelling.pairs)
        if tool is None or not arguments.startswith("{"):
            raise ValueError
        return Call(tool.name, arguments)

    def _take_pairs(self, tool: Tool, pairs: PairSpelling) -> str:
        members: list[str] = []
        for parameter in list_parameters(tool, pairs):
            key = (pairs.joiner if members else "") + pairs.before + parameter.name
            if parameter.schema is None and self.skip(key + pairs.text_middle):
                value = self._take_text(parameter, pairs)
            elif self.skip(key + pairs.middle):
                value = self._take_json()
                self.expect(pairs.after)
            else:
                continue
            members.append(f"{json.dumps(parameter.name, ensure_ascii=False)}: {value}")
        return f"{{{', '.join(members)}}}"

    def _take_text(self, parameter: Parameter, pairs: PairSpelling) -> str:
        start, self.at = self.at, self._text.index(pairs.text_after.rstrip(), self.at)
        text = self._text[start : self.at]
        self.expect(pairs.text_after)
        if pairs.middle == pairs.text_middle:
            # A template that prints values as Python does has taught the model its word.
            if parameter.is_nullable and text in ("null", "None") and text not in parameter.texts:
                return "null"
            if parameter.may_be_json and _is_json(text):
                return text
        return json.dumps(text, ensure_ascii=False)


def parse_calls(text: str, spelling: CallSpelling, tools: Sequence[Tool]) -> tuple[list[Call], str]:
    """Returns the whole calls that the marked text begins with, and the text that follows them."""
    parser, calls, end = _Parser(text, spelling, tools), [], 0
    separator, closing = spelling.separator, spelling.closing
    # A call is whole once it has what follows every call, whether or not it is the last.
    ending = closing
    if separator is not None:
        ending = os.path.commonprefix([separator, closing])  # noqa: RUF071
    with contextlib.suppress(*_BROKEN):
        parser.expect(spelling.opening)
        while True:
            call = parser.take_call()
            if not text.startswith(ending, parser.at):
                break
            calls.append(call)
            end = parser.at + len(ending)
            if separator is None or not parser.skip(separator):
                if parser.skip(closing):
                    end = parser.at
                break
    return calls, text[end:]
