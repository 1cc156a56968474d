"""Turns the messages of a chat into the tokens of a prompt."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..runtime.library import RunError
from ..runtime.text import check_text
from .chat_template import ChatTemplate
from .control_tokens import ControlTokens

Message = Mapping[str, Any]
Messages = list[dict[str, Any]]

# Where a template has no tags for calls and results, these stand in. Many models have met them.
CALL_TAGS = "<tool_call>\n", "\n</tool_call>"
RESULT_TAGS = "<tool_response>\n", "\n</tool_response>"

_MOST_LEVELS = 64
_PROBE = "Is this text kept?"


class ToolsLeftOutError(RunError):
    """The prompt would be the same without the tools."""


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    match value:
        case str():
            return change(value)
        case list():
            return [_map_texts(each, change) for each in value]
        case dict():
            return {change(key): _map_texts(each, change) for key, each in value.items()}
    return value


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(x, levels - 1) for x in inner)


def _parse_json(text: str) -> Any:
    """All that reads the data afterwards may recurse."""
    with contextlib.suppress(RecursionError):
        if not _is_deeper(data := json.loads(text), _MOST_LEVELS):
            return data
    raise ValueError(f"it is nested more than {_MOST_LEVELS} levels deep")


def to_plain_data(value: Any) -> Any:
    try:
        return _parse_json(json.dumps(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise RunError(f"a chat takes only what JSON can hold: {error}") from None


def _read_content(content: Any) -> str:
    match content:
        case str():
            return content
        case {"type": "text", "text": str(text)}:
            return text
        case list():
            return "".join(map(_read_content, content))
    raise RunError("a message's content must be text; this model was built without other inputs")


def _read_call(call: Any) -> dict[str, Any]:
    """OpenAI's clients send the arguments as JSON text. Templates mostly want them parsed."""
    match call:
        case {"function": {"name": str()} as function}:
            pass
        case {"name": str()} as function:
            call = {"type": "function"}
        case _:
            raise RunError('each of tool_calls must have a "function" with a "name"')
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError):
            arguments = _parse_json(arguments)
    if not isinstance(arguments, dict):
        raise RunError("the arguments of each of tool_calls must be a JSON object")
    return {**call, "function": {**function, "arguments": arguments}}


def _read_message(message: Any) -> dict[str, Any]:
    """A field that is None counts as absent, as OpenAI's clients mean it."""
    role = message.get("role") if isinstance(message, dict) else None
    if not (isinstance(role, str) and re.fullmatch(r"[\w-]+", role)):
        raise RunError('each message must be such as {"role": "user", "content": "Hello"}')
    fields = {key: value for key, value in message.items() if value is not None}
    if calls := fields.pop("tool_calls", None):
        if not isinstance(calls, list) or message["role"] != "assistant":
            raise RunError("tool_calls must be a list, in a message of the assistant")
        fields["tool_calls"] = list(map(_read_call, calls))
    if "content" in fields:
        fields["content"] = _read_content(fields["content"])
    elif not calls:
        raise RunError(f"a message of the role {message['role']!r} has no content")
    return fields


class ChatFormat:
    """`templates` has the template "default", and perhaps "tool_use".

    `named_tokens` has the variables such as `bos_token`.
    """

    def __init__(
        self, tokenizer: Any, templates: Mapping[str, str], named_tokens: Mapping[str, str]
    ) -> None:
        self._templates = {name: ChatTemplate(source) for name, source in templates.items()}
        self.source = "".join(templates.values())
        self._controls = ControlTokens(tokenizer, "".join([self.source, *CALL_TAGS, *RESULT_TAGS]))
        self._variables = {"add_generation_prompt": True, "documents": None, **named_tokens}
        self._has_developer_role = bool(re.search(r"""["']developer["']""", self.source))

    def _render(self, messages: list[Any], tools: Any, variables: Mapping[str, Any]) -> str:
        name = "tool_use" if tools and "tool_use" in self._templates else "default"
        given = {**self._variables, **variables, "messages": messages, "tools": tools}
        return self._templates[name].render(given)

    @functools.cached_property
    def _needs_parts(self) -> bool:
        """A template for text and pictures may read only a list of parts, and drop plain text."""
        try:
            return _PROBE not in self._render([{"role": "user", "content": _PROBE}], None, {})
        except RunError:
            return False

    @functools.cached_property
    def has_system_role(self) -> bool:
        messages = [{"role": "system", "content": _PROBE}, {"role": "user", "content": "Why?"}]
        try:
            return _PROBE in self.render(messages, None, {})
        except RunError:
            return False

    def render(self, messages: Messages, tools: Any, variables: Mapping[str, Any]) -> str:
        """All that it is given must be escaped."""
        if self._needs_parts:
            messages = [
                {**x, "content": [{"type": "text", "text": x["content"]}]}
                if x.get("content") is not None
                else x
                for x in messages
            ]
        return self._render(messages, tools, variables)

    def escape(self, data: Any) -> Any:
        """A copy whose texts cannot become control tokens."""
        return _map_texts(to_plain_data(data), self._controls.escape)

    def _prepare(self, message: Any) -> dict[str, Any]:
        fields = _read_message(message)
        role, calls = fields.pop("role"), fields.pop("tool_calls", None)
        # OpenAI's newer name for the system's message.
        role = "system" if role == "developer" and not self._has_developer_role else role
        escape = functools.partial(self._controls.escape, is_reply=role == "assistant")
        fields = {"role": role, **_map_texts(fields, escape)}
        return {**fields, "tool_calls": self.escape(calls)} if calls else fields

    def _shows_tools(self, prompt: str, messages: Messages, variables: Mapping[str, Any]) -> bool:
        try:
            return prompt != self.render(messages, None, variables)
        except RunError:
            return True

    def encode(
        self,
        messages: Sequence[Message],
        tools: Any,
        variables: Mapping[str, Any],
        adapt: Callable[[Messages], Messages] = list,
    ) -> list[int]:
        """`adapt` rewrites the messages, after they were checked and escaped."""
        if not isinstance(messages, list | tuple) or not messages:
            raise RunError("a chat takes a text, or a list of at least one message")
        prepared = adapt(list(map(self._prepare, to_plain_data(messages))))
        tools, variables = self.escape([tools, variables])
        prompt = check_text(self.render(prepared, tools, variables), "the chat's prompt")
        if tools and not self._shows_tools(prompt, prepared, variables):
            raise ToolsLeftOutError("the model's chat template leaves tools out")
        return self._controls.encode(prompt)
