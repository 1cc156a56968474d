"""Learns how a model spells calls, by rendering made-up ones with its chat template."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...runtime.library import RunError
from ..chat_format import ChatFormat
from .parsing import parse_calls
from .request import read_request
from .spelling import MARKER, CallSpelling, PairSpelling, Slot, ThoughtSpelling, spell_as_objects
from .vocabulary import SPECIAL, Vocabulary

# No template has these words. The keys are in alphabetical order, as some templates put them.
_NAMES, _IDS = ("probe_alpha", "probe_beta"), ("probeidxa", "probeidxb")
_KEY, _OTHER_KEY, _TEXT_KEY = "probe_count", "probe_size", "probe_word"
_NUMBER, _TEXT = 7351, "probetext"
_TYPES = {_KEY: "integer", _OTHER_KEY: "integer", _TEXT_KEY: "string"}
_PARAMETERS = {
    "type": "object",
    "properties": {key: {"type": x, "description": "Any."} for key, x in _TYPES.items()},
    "required": [],
}
_TOOLS = [
    {"type": "function", "function": {"name": x, "description": "Any.", "parameters": _PARAMETERS}}
    for x in _NAMES
]
_QUESTION = {"role": "user", "content": "Why?"}
_ANSWER = {"role": "assistant", "content": "Probeanswer"}
_RESULT = {"role": "tool", "tool_call_id": _IDS[0], "content": _TEXT}
# Some templates number the calls, and that number is an id too.
_SLOTS = {
    Slot.NAME: "|".join(_NAMES),
    Slot.ID: "|".join([*_IDS, r"(?<![\w|])[012](?![\w|])"]),
    Slot.ARGUMENTS: "\0",
}
_ANY_SLOT = re.compile("|".join(f"(?P<{slot.name}>{x})" for slot, x in _SLOTS.items()))


@dataclass(frozen=True)
class CallFields:
    """What a template wants in a message with calls, where OpenAI's clients send something else."""

    no_content: str | None
    has_text_arguments: bool
    has_short_ids: bool = False


@dataclass(frozen=True)
class Dialect:
    """Without `fields`, the template drops earlier calls, so they must be spelled for it."""

    calls: CallSpelling | None
    fields: CallFields | None
    has_tool_role: bool


def find_thought_spelling(templates: str, vocabulary: Vocabulary) -> ThoughtSpelling | None:
    """Templates drop earlier thoughts, so rendering shows none. They do name the closing tag."""
    tag = re.search(r"[<\[]/[\w:]*(think|thought|reasoning)[\w:]*[>\]]", templates, re.IGNORECASE)
    if tag is None:
        return None
    return ThoughtSpelling(vocabulary.mark(tag[0].replace("/", "")), vocabulary.mark(tag[0]))


def _find_shared_start(first: str, second: str) -> str:
    """It never ends within a marker or a word."""
    pieces = (re.findall(rf"{MARKER}|\w+|.", x, re.DOTALL) for x in (first, second))
    shared = itertools.takewhile(lambda x: x[0] == x[1], zip(*pieces, strict=False))
    return "".join(x for x, _ in shared)


def _split_at_slots(text: str) -> list[str | Slot]:
    """Texts and slots take turns, with a text at each end."""
    parts: list[str | Slot] = []
    at = 0
    for match in _ANY_SLOT.finditer(text):
        parts += text[at : match.start()], Slot[str(match.lastgroup)]
        at = match.end()
    return [*parts, text[at:]]


def _cut(text: str, *words: object) -> list[str]:
    """The texts around these words. Raises ValueError unless each occurs, in this order."""
    pieces = []
    for word in words:
        piece, text = text.split(str(word), 1)
        pieces.append(piece)
    return [*pieces, text]


def _learn_pairs(spell: Callable[[Mapping[str, Any]], str]) -> PairSpelling:
    """Compares one call with no argument, a number, two numbers and a string."""
    bare, single = spell({}), spell({_KEY: _NUMBER})
    start = _find_shared_start(bare, single)
    end = bare.removeprefix(start)
    end = end if single.endswith(end) else end.lstrip()

    def spell_pairs(arguments: Mapping[str, Any]) -> str:
        return spell(arguments).removeprefix(start).removesuffix(end)

    before, middle, after = _cut(spell_pairs({_KEY: _NUMBER}), _KEY, _NUMBER)
    between = _cut(spell_pairs({_KEY: _NUMBER, _OTHER_KEY: 0}), _NUMBER, _OTHER_KEY)[1]
    joiner = between.removeprefix(after).removesuffix(before)
    is_sorted = spell({_KEY: 0, _OTHER_KEY: 0}) == spell({_OTHER_KEY: 0, _KEY: 0})
    pairs = PairSpelling(before, middle, after, joiner, is_sorted)
    _, text_middle, text_after = _cut(spell_pairs({_TEXT_KEY: _TEXT}), _TEXT_KEY, _TEXT)
    # Python reads JSON's strings too, so those serve for either kind of quotes.
    if text_middle in (f'{middle}"', f"{middle}'"):
        return pairs
    if not text_after.strip():
        raise ValueError
    return replace(pairs, text_middle=text_middle, text_after=text_after)


class _Prober:
    def __init__(
        self,
        chat: ChatFormat,
        vocabulary: Vocabulary,
        thought: ThoughtSpelling | None,
        variables: Mapping[str, Any],
        has_tools: bool,
    ) -> None:
        self._chat, self._vocabulary, self._thought = chat, vocabulary, thought
        self._variables, self._tools = variables, _TOOLS if has_tools else None
        self._ends = [vocabulary.specials.get(x) for x in vocabulary.end_tokens]

    def _render(self, *replies: Any, has_tools: bool = True) -> str:
        """Marked text, which is empty if the template refuses."""
        variables = {**self._variables, "add_generation_prompt": not replies}
        with contextlib.suppress(RunError):
            tools = self._tools if has_tools else None
            return self._vocabulary.mark(self._chat.render([_QUESTION, *replies], tools, variables))
        return ""

    def _make_message(self, fields: CallFields, *calls: Any, ids: Sequence[str] = _IDS) -> Any:
        written = map(json.dumps, calls) if fields.has_text_arguments else calls
        made = [
            {"id": number, "type": "function", "function": {"name": name, "arguments": arguments}}
            for number, name, arguments in zip(ids, _NAMES, written, strict=False)
        ]
        return {"role": "assistant", "content": fields.no_content, "tool_calls": made}

    def _spell(self, fields: CallFields, *calls: Any) -> str:
        """What the model would generate for calls with these arguments, before its end token."""
        text = self._render(self._make_message(fields, *calls))
        others = self._render(), self._render(_ANSWER)
        text = text[max(len(_find_shared_start(text, x)) for x in others) :]
        if self._thought:
            text = text.rpartition(self._thought.closing)[2]
        return self._cut_at_end(text)

    def _cut_at_end(self, text: str) -> str:
        for end in filter(None, self._ends):
            text = text.partition(end)[0]
        return text.strip()

    def _stands_out(self, spelling: CallSpelling) -> bool:
        """Whether the start of a call can be told from an answer in words."""
        if spelling.marker:
            ending = self._render(_ANSWER).rpartition(_ANSWER["content"])[2]
            return spelling.marker not in self._cut_at_end(ending)
        match spelling.parts:
            case Slot.NAME, str(after), *_ if not spelling.pairs:
                start = spelling.opening + after
                return bool(re.match(r"\[?\s*\{", start)) and not SPECIAL.search(start)
        return False

    def _learn_from_calls(self, fields: CallFields) -> CallSpelling:
        """Raises ValueError unless the spelling parses the template's own calls."""
        arguments = {_KEY: _NUMBER}
        single, double = self._spell(fields, arguments), self._spell(fields, arguments, arguments)
        pairs, spelled = None, rf'\{{\s*"{_KEY}":\s*{_NUMBER}\s*\}}'
        if not re.search(spelled, single):
            pairs = _learn_pairs(lambda x: self._spell(fields, x))
            spelled = re.escape(f"{pairs.before}{_KEY}{pairs.middle}{_NUMBER}{pairs.after}")
        one, two = (_split_at_slots(re.sub(spelled, "\0", x)) for x in (single, double))
        opening, *parts, closing = one
        between = two[len(two) // 2]
        separator = str(between) if two == [opening, *parts, between, *parts, closing] else None
        spelling = CallSpelling(str(opening), tuple(parts), separator, str(closing), pairs)
        if not self._stands_out(spelling):
            raise ValueError

        mixed = {_KEY: _NUMBER, _OTHER_KEY: 5, _TEXT_KEY: _TEXT}
        text = self._spell(fields, mixed).replace(f"'{_TEXT}'", f'"{_TEXT}"')
        calls, rest = parse_calls(text, spelling, read_request(_TOOLS, None, None, None).tools)
        if rest or [json.loads(x.arguments) for x in calls] != [mixed]:
            raise ValueError
        return spelling

    def _learn_from_instructions(self) -> CallSpelling | None:
        """Some templates never render a call, but tell the model how to write one."""
        prompt = self._render()
        example = rf'({MARKER}\s*)\{{"(\w+)": [^,{{}}]+, "(\w+)": [^{{}}]+\}}(\s*{MARKER})'
        if match := re.search(example, prompt):
            opening, *keys, closing = match.groups()
            return spell_as_objects(opening, f"{closing}\n{opening}", closing, keys)
        # A sentence may name a token, and say that a list follows it.
        match = re.search(rf" ({MARKER}) [\w ]*\bJSON (list|array)\b", prompt)
        if match and match[1] not in self._render(has_tools=False):
            return spell_as_objects(f"{match[1]}[", ", ", "]")
        return None

    def _shows_calls(self, fields: CallFields) -> bool:
        text = self._render(self._make_message(fields, {_KEY: _NUMBER}), _RESULT)
        # A template that wants texts may print other values as Python does.
        has_none = text.count("None") > self._render().count("None")
        return str(_NUMBER) in text and not has_none and str({_KEY: _NUMBER}) not in text

    def learn(self) -> Dialect:
        forms = itertools.starmap(CallFields, itertools.product((None, ""), (False, True)))
        if (fields := next(filter(self._shows_calls, forms), None)) is None:
            calls = self._learn_from_instructions() if self._tools else None
            return Dialect(calls, None, _TEXT in self._render(_ANSWER, _RESULT))
        calls = None
        with contextlib.suppress(ValueError):
            calls = self._learn_from_calls(fields) if self._tools else None
        is_id_refused = not self._render(self._make_message(fields, {}, ids=["call_0"]))
        has_tool_role = _TEXT in self._render(self._make_message(fields, {}), _RESULT)
        return Dialect(calls, replace(fields, has_short_ids=is_id_refused), has_tool_role)


def learn_dialect(
    chat: ChatFormat,
    vocabulary: Vocabulary,
    thought: ThoughtSpelling | None,
    variables: Mapping[str, Any],
    has_tools: bool,
) -> Dialect:
    """A chat without tools may have another template, and needs no spelling of calls."""
    return _Prober(chat, vocabulary, thought, variables, has_tools).learn()
