"""Writes the grammar of a reply, in llguidance's dialect of Lark.

A reply is a thought, then text or JSON, then calls. Each may be absent. Nothing follows the calls.
"""

import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...runtime.library import RunError
from .pairs import Parameter, list_parameters
from .request import Request, Tool
from .schemas import write_json_rule
from .spelling import CALL_ID, PADDING, CallSpelling, PairSpelling, Slot, ThoughtSpelling
from .vocabulary import SPECIAL, Vocabulary

_ANY_TEXT = "/(?s:.*)/"
_MOST_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class ReplyForm:
    """All that decides a reply's grammar. It has `calls` if the request has tools."""

    request: Request
    calls: CallSpelling | None = None
    thought: ThoughtSpelling | None = None

    @property
    def triggers(self) -> list[str]:
        return self.calls.list_triggers(x.name for x in self.request.tools) if self.calls else []


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def _choose(options: Iterable[str]) -> str:
    return f"({' | '.join(options)})"


class _GrammarWriter:
    """Each method returns an expression, and adds the rules that it refers to."""

    def __init__(self, form: ReplyForm, vocabulary: Vocabulary) -> None:
        self._form, self._vocabulary = form, vocabulary
        self._rules: dict[tuple[str, str], str] = {}
        self._characters = 0

    def write(self) -> str:
        start = self._write_reply()
        rules = (f"{name}{options}: {body}" for (body, options), name in self._rules.items())
        # Otherwise forced text would be tokenized, and could turn into a special token.
        return "\n".join(['%llguidance {"no_forcing": true}', f"start: {start}", *rules])

    def _add_rule(self, body: str, options: str = "") -> str:
        self._characters += len(body)
        if self._characters > _MOST_CHARACTERS:
            raise RunError("the schemas are too large for this model's spelling of calls")
        return self._rules.setdefault((body or '""', options), f"rule_{len(self._rules)}")

    def _spell(self, text: str) -> str:
        """The lexer never steps back, so longer pieces could hide one that begins as they do."""
        numbers = self._vocabulary.special_numbers
        pieces = (
            [f"<[{numbers[x]}]>"] if x in numbers else map(_quote, x) for x in SPECIAL.split(text)
        )
        return " ".join(itertools.chain.from_iterable(pieces))

    def _add_terminal(self, body: str) -> str:
        return self._rules.setdefault((body, ""), f"TERMINAL_{len(self._rules)}")

    def _spell_up_to(self, marker: str, before: str = _ANY_TEXT) -> str:
        """Text that ends with the first occurrence of the marker."""
        plain = SPECIAL.split(marker)[0]
        if plain == marker:
            return self._add_rule(f"{before} {_quote(marker)}", "[lazy]")
        text = self._add_terminal(f"{before} {_quote(plain)}") if plain else before
        return f"{text} {self._spell(marker.removeprefix(plain))}"

    def _write_asides(self, markers: Iterable[str], text: str = _ANY_TEXT) -> str:
        """Free text may have special tokens in it, other than those of the markers."""
        vocabulary = self._vocabulary
        taken = {vocabulary.special_numbers[x] for each in markers for x in SPECIAL.findall(each)}
        free = sorted(vocabulary.specials.keys() - taken - set(vocabulary.end_tokens))
        return f"({text} <[{','.join(map(str, free))}]>)*" if free else ""

    def _write_reply(self) -> str:
        request, thought = self._form.request, self._form.thought
        is_free = request.choice != "required" and request.answer_schema is None
        answer = self._add_rule(self._write_free_answer() if is_free else self._write_set_answer())
        if thought is None:
            return answer
        rest = f"{self._write_asides([thought.closing])} {self._spell_up_to(thought.closing)}"
        if thought.is_open:
            return f"{rest} {answer}"
        # Free text could spell the opening too, but a lazy match wins.
        padding = f"/{PADDING}/"
        if is_free:
            return f"({self._spell_up_to(thought.opening, padding)} {rest})? {answer}"
        return f"({padding} {self._spell(thought.opening)} {rest})? {answer}"

    def _write_set_answer(self) -> str:
        request, calls, options = self._form.request, self._form.calls, []
        if request.answer_schema is not None and request.choice != "required":
            schema = json.loads(request.answer_schema)
            options.append(self._add_rule(write_json_rule(schema, is_strict=True)))
        if calls and request.choice != "none":
            first = f"{self._spell(calls.opening)} {self._write_any_call(calls)}"
            options.append(f"{first} {self._write_further_calls(calls)}")
        return f"/{PADDING}/ {_choose(options)}"

    def _write_free_answer(self) -> str:
        request, calls, triggers = self._form.request, self._form.calls, self._form.triggers
        markers = [*triggers, self._form.thought.opening] if self._form.thought else triggers
        if calls is None or request.choice == "none":
            text = _ANY_TEXT
            if plain := [_quote(x) for x in triggers if not SPECIAL.search(x)]:
                text = self._add_terminal(f"{text} & ~({text} {_choose(plain)} {text})")
            return f"{self._write_asides(markers, text)} {text}"
        if calls.marker:
            rest = self._spell(calls.opening.removeprefix(calls.marker))
            first = f"{self._spell_up_to(calls.marker)} {rest} {self._write_any_call(calls)}"
        else:
            first = _choose(
                f"{self._spell_up_to(trigger)} {self._write_parts(calls.parts[2:], tool, None)}"
                for trigger, tool in zip(triggers, request.tools, strict=True)
            )
        further = self._write_further_calls(calls)
        return f"{self._write_asides(markers)} ({_ANY_TEXT} | {first} {further})"

    def _write_further_calls(self, calls: CallSpelling) -> str:
        closing = self._spell(calls.closing)
        if calls.separator is None or not self._form.request.is_parallel:
            return closing
        return f"({self._spell(calls.separator)} {self._write_any_call(calls)})* {closing}"

    def _write_any_call(self, calls: CallSpelling) -> str:
        tools = self._form.request.tools
        return self._add_rule(
            _choose(self._write_parts(calls.parts, x, calls.pairs) for x in tools)
        )

    def _write_parts(
        self, parts: Sequence[str | Slot], tool: Tool, pairs: PairSpelling | None
    ) -> str:
        def write_part(part: str | Slot) -> str:
            match part:
                case str():
                    return self._spell(part)
                case Slot.NAME:
                    return self._spell(tool.name)
                case Slot.ID:
                    return f"/{CALL_ID}/"
                case Slot.ARGUMENTS if pairs:
                    return self._write_pairs(tool, pairs)
            return self._add_rule(write_json_rule(tool.schema, is_strict=tool.is_strict))

        return " ".join(map(write_part, parts))

    def _write_pairs(self, tool: Tool, pairs: PairSpelling) -> str:
        """Their order is fixed, as is that of the properties of JSON."""
        # What the parameters from here on can spell, with and without a pair before them.
        following = leading = ""
        for parameter in reversed(list_parameters(tool, pairs)):
            value = self._write_value(parameter, pairs, tool.is_strict)
            pair = self._add_rule(f"{self._spell(pairs.before + parameter.name)} {value}")
            skipped = "" if parameter.is_required else f" | {leading or _quote('')}"
            leading = self._add_rule(f"{pair} {following}{skipped}")
            joined = f"({self._spell(pairs.joiner)} {pair}){'' if parameter.is_required else '?'}"
            following = self._add_rule(f"{joined} {following}")
        return leading

    def _write_value(self, parameter: Parameter, pairs: PairSpelling, is_strict: bool) -> str:
        if parameter.schema is not None:
            value = self._add_rule(write_json_rule(parameter.schema, is_strict=is_strict))
            return f"{self._spell(pairs.middle)} {value} {self._spell(pairs.after)}"
        if parameter.texts:
            text = _choose(self._spell(x + pairs.text_after) for x in parameter.texts)
        else:
            end = pairs.text_after.rstrip()
            text = f"{self._spell_up_to(end)} {self._spell(pairs.text_after.removeprefix(end))}"
        options = [f"{self._spell(pairs.text_middle)} {text}"]
        # Otherwise free text spells null already.
        if parameter.is_nullable and (parameter.texts or pairs.middle != pairs.text_middle):
            options.append(self._spell(f"{pairs.middle}null{pairs.after}"))
        return _choose(options)


def write_grammar(form: ReplyForm, vocabulary: Vocabulary) -> str:
    return _GrammarWriter(form, vocabulary).write()
