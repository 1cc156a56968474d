"""From a chat with tools or a response format to its prompt and the rules of its reply."""

import contextlib
import functools
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...runtime.library import RunError
from ..chat_format import ChatFormat, Message, Messages, ToolsLeftOutError
from .grammar import ReplyForm, write_grammar
from .history import describe_tools, make_plain_dialect, rewrite_history
from .masks import Constraint, GrammarCompiler
from .pairs import UnspellableError
from .probes import Dialect, find_thought_spelling, learn_dialect
from .reader import ReplyReader
from .request import read_request
from .spelling import CallSpelling, ThoughtSpelling
from .vocabulary import Vocabulary

_KEPT_GRAMMARS = 32
_KEPT_DIALECTS = 8
# They hold a thought's marker and the space after it, even if each has one byte.
_LAST_TOKENS = 48


@dataclass(frozen=True)
class ReplyRules:
    """Each reply needs a constraint and a reader of its own."""

    make_constraint: Callable[[], Constraint]
    make_reader: Callable[[], ReplyReader]


PlannedChat = tuple[list[int], ReplyRules | None]


class Planner:
    """Any number of threads may share it. `size` is the number of logits."""

    def __init__(self, tokenizer: Any, size: int, end_tokens: Collection[int]) -> None:
        self._tokenizer, self._vocabulary = tokenizer, Vocabulary(tokenizer, size, end_tokens)
        self._plain = make_plain_dialect(self._vocabulary)
        self._compile = functools.lru_cache(_KEPT_GRAMMARS)(self._compile_anew)
        self._learn = functools.lru_cache(_KEPT_DIALECTS)(self._learn_anew)

    @functools.cached_property
    def _compiler(self) -> GrammarCompiler:
        return GrammarCompiler(self._vocabulary)

    def _compile_anew(self, form: ReplyForm) -> tuple[ReplyForm, Constraint]:
        """The form comes back too, since its tools have read their schemas by then."""
        try:
            return form, self._compiler.compile(write_grammar(form, self._vocabulary))
        except RunError as error:
            # Pairs take a schema apart, and its parts may fail where the whole does not.
            if form.calls and form.calls.pairs:
                raise UnspellableError from error
            raise

    def _learn_anew(self, chat: ChatFormat, variables: str, has_tools: bool) -> Dialect:
        thought = find_thought_spelling(chat.source, self._vocabulary)
        return learn_dialect(chat, self._vocabulary, thought, json.loads(variables), has_tools)

    def _make_rules(self, form: ReplyForm, prompt: list[int]) -> ReplyRules | None:
        if not form.request.tools and form.request.answer_schema is None:
            return None
        form, start = self._compile(form)
        return ReplyRules(start.copy, lambda: ReplyReader(form, self._vocabulary, prompt))

    def _expect_thought(self, chat: ChatFormat, prompt: list[int]) -> ThoughtSpelling | None:
        """The prompt may have opened a thought, or closed an empty one to turn thinking off."""
        if (thought := find_thought_spelling(chat.source, self._vocabulary)) is None:
            return None
        end = self._tokenizer.decode(prompt[-_LAST_TOKENS:], skip_special_tokens=False)
        end = self._vocabulary.mark(end.rstrip())
        if end.endswith(thought.closing):
            return None
        return replace(thought, is_open=end.endswith(thought.opening))

    def plan_completion(self, prompt: list[int], response_format: Any) -> ReplyRules | None:
        return self._make_rules(ReplyForm(read_request(None, None, None, response_format)), prompt)

    def plan_chat(
        self,
        chat: ChatFormat,
        messages: Sequence[Message],
        variables: Mapping[str, Any],
        *,
        tools: Any = None,
        tool_choice: Any = None,
        parallel_tool_calls: Any = None,
        response_format: Any = None,
    ) -> PlannedChat:
        request = read_request(tools, tool_choice, parallel_tool_calls, response_format)

        def learn() -> Dialect:
            return self._learn(chat, json.dumps(chat.escape(variables)), bool(tools))

        def keep_history(prepared: Messages) -> Messages:
            if not any("tool_calls" in x or x["role"] == "tool" for x in prepared):
                return prepared
            dialect = learn()
            return rewrite_history(prepared, dialect if dialect.fields or tools else self._plain)

        def add_tools(prepared: Messages) -> Messages:
            role = "system" if chat.has_system_role else "user"
            rewritten = rewrite_history(prepared, self._plain)
            return describe_tools(rewritten, chat.escape(tools), request, role)

        def plan(prompt: list[int], calls: CallSpelling | None) -> PlannedChat:
            form = ReplyForm(request, calls, self._expect_thought(chat, prompt))
            return prompt, self._make_rules(form, prompt)

        if not tools:
            return plan(chat.encode(messages, None, variables, keep_history), None)
        if calls := learn().calls:
            with contextlib.suppress(ToolsLeftOutError, UnspellableError):
                return plan(chat.encode(messages, tools, variables, keep_history), calls)
        return plan(chat.encode(messages, None, variables, add_tools), self._plain.calls)
