"""How a model spells its thoughts and its calls of tools. All text here is marked text."""

import enum
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .vocabulary import SPECIAL, unmark

# A tag such as <tool_call> or [TOOL_CALLS], which need not be a token.
MARKER = rf"(?:{SPECIAL.pattern[1:-1]}|<[^<>\s=]+>|\[/?[A-Za-z_]+\])"
# What may come before a thought, a call or JSON.
PADDING = r"[ \n]{0,4}"
# A model's own id or number for a call. The reply has ours in its place.
CALL_ID = "[A-Za-z0-9_]{1,32}"


class Slot(enum.Enum):
    NAME = enum.auto()
    ID = enum.auto()
    ARGUMENTS = enum.auto()


@dataclass(frozen=True)
class ThoughtSpelling:
    """`is_open` says that the prompt ends with the opening."""

    opening: str
    closing: str
    is_open: bool = False


@dataclass(frozen=True)
class PairSpelling:
    """Arguments as `before KEY middle JSON after`, joined by `joiner` and perhaps sorted by key.

    A string is `before KEY text_middle TEXT text_after`, with no quotes or escapes, unless
    `text_after` is empty: then it is JSON too. In `<arg name=city>Oslo</arg>`, `before` is
    `<arg name=`, both middles are `>`, and both afters are `</arg>`.
    """

    before: str
    middle: str
    after: str
    joiner: str
    is_sorted: bool
    text_middle: str = ""
    text_after: str = ""


@dataclass(frozen=True)
class CallSpelling:
    """Calls as `opening CALL separator CALL ... closing`, where a call is its `parts`.

    In `[{"name": "f", "arguments": {}}]`, the opening is `[{"name": "` and the closing `}]`. With
    no `separator`, a reply has one call. With no `pairs`, the arguments are a JSON object.
    """

    opening: str
    parts: tuple[str | Slot, ...]
    separator: str | None
    closing: str
    pairs: PairSpelling | None = None

    @property
    def marker(self) -> str | None:
        """The start of the opening, if that alone shows that a call follows."""
        match = re.match(rf"{MARKER}|<\w.*\S", self.opening)
        return match[0] if match else None

    def list_triggers(self, names: Iterable[str]) -> list[str]:
        """The texts that open a call. Bare JSON is a call only once it has named a tool."""
        if self.marker:
            return [self.marker]
        return [f"{self.opening}{name}{self.parts[1]}" for name in names]

    def write(self, calls: Sequence[Mapping[str, Any]]) -> str:
        """Only for a spelling of JSON objects without ids. The result is not marked."""

        def write_call(call: Mapping[str, Any]) -> str:
            arguments = json.dumps(call["arguments"], ensure_ascii=False)
            slots = {Slot.NAME: call["name"], Slot.ARGUMENTS: arguments}
            return "".join(slots[x] if isinstance(x, Slot) else unmark(x) for x in self.parts)

        written = unmark(self.separator or "").join(map(write_call, calls))
        return unmark(self.opening) + written + unmark(self.closing)


def spell_as_objects(
    opening: str, between: str, closing: str, keys: Sequence[str] = ("name", "arguments")
) -> CallSpelling:
    """Each call is a JSON object, which has the name and the arguments under these keys."""
    start, parts = f'{{"{keys[0]}": "', (Slot.NAME, f'", "{keys[1]}": ', Slot.ARGUMENTS)
    return CallSpelling(opening + start, parts, f"}}{between}{start}", f"}}{closing}")
