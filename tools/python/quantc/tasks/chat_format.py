"""Turns the messages of a chat into the tokens of a prompt."""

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


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    match value:
        case str():
            return change(value)
        case list():
            return [_map_texts(each, change) for each in value]
        case dict():
            return {change(key): _map_texts(each, change) for key, each in value.items()}
    return value


def _to_plain_data(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value))
    except (TypeError, ValueError) as error:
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


def _read_message(message: Any) -> dict[str, Any]:
    """A field that is None counts as absent, as OpenAI's clients mean it."""
    if not isinstance(message, dict) or not re.fullmatch(r"[\w-]+", str(message.get("role", ""))):
        raise RunError('each message must be such as {"role": "user", "content": "Hello"}')
    fields = {key: value for key, value in message.items() if value is not None}
    if "content" in fields:
        fields["content"] = _read_content(fields["content"])
    elif "tool_calls" not in fields:
        raise RunError(f"a message of the role {fields['role']!r} has no content")
    return fields


class ChatFormat:
    """`templates` has the template "default", and perhaps "tool_use".

    `named_tokens` has the variables such as `bos_token`.
    """

    def __init__(
        self, tokenizer: Any, templates: Mapping[str, str], named_tokens: Mapping[str, str]
    ) -> None:
        self._templates = {name: ChatTemplate(source) for name, source in templates.items()}
        self._controls = ControlTokens(tokenizer, "".join(templates.values()))
        self._variables = {"add_generation_prompt": True, "documents": None, **named_tokens}

    def _render(self, messages: list[Any], tools: Any, variables: Mapping[str, Any]) -> str:
        name = "tool_use" if tools and "tool_use" in self._templates else "default"
        given = {**self._variables, **variables, "messages": messages, "tools": tools}
        return self._templates[name].render(given)

    @functools.cached_property
    def _needs_parts(self) -> bool:
        """A template for text and pictures may read only a list of parts, and drop plain text."""
        text = "Is this text kept?"
        try:
            return text not in self._render([{"role": "user", "content": text}], None, {})
        except RunError:
            return False

    def _prepare(self, message: Any) -> dict[str, Any]:
        fields = _read_message(message)
        role = fields.pop("role")
        escape = functools.partial(self._controls.escape, is_reply=role == "assistant")
        fields = {"role": role, **_map_texts(fields, escape)}
        if self._needs_parts and "content" in fields:
            fields["content"] = [{"type": "text", "text": fields["content"]}]
        return fields

    def encode(
        self, messages: Sequence[Message], tools: Any, variables: Mapping[str, Any]
    ) -> list[int]:
        if not isinstance(messages, list | tuple) or not messages:
            raise RunError("a chat takes a text, or a list of at least one message")
        prepared = list(map(self._prepare, _to_plain_data(messages)))
        tools, variables = _map_texts(_to_plain_data([tools, variables]), self._controls.escape)
        prompt = check_text(self._render(prepared, tools, variables), "the chat's prompt")
        if tools and prompt == self._render(prepared, None, variables):
            raise RunError("the model's chat template leaves tools out; describe them in a message")
        return self._controls.encode(prompt)
