"""Rewrites a chat's calls and results into a form that the template keeps.

The messages are escaped already, so the markers that are added here may be control tokens.
"""

import json
from typing import Any

from ..chat_format import CALL_TAGS, RESULT_TAGS, Messages
from .probes import CallFields, Dialect
from .reader import make_call_id
from .request import Request
from .spelling import CallSpelling, spell_as_objects
from .vocabulary import Vocabulary


def make_plain_dialect(vocabulary: Vocabulary) -> Dialect:
    """For a template that has no spelling of its own."""
    opening, closing = map(vocabulary.mark, CALL_TAGS)
    return Dialect(spell_as_objects(opening, f"{closing}\n{opening}", closing), None, False)


def _fit_fields(message: dict[str, Any], fields: CallFields) -> dict[str, Any]:
    def fit_call(call: dict[str, Any]) -> dict[str, Any]:
        function = dict(call["function"])
        if fields.has_text_arguments:
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
        return fit_id({**call, "function": function}, "id")

    def fit_id(holder: dict[str, Any], key: str) -> dict[str, Any]:
        given, short = str(holder.get(key)), make_call_id(holder.get(key))
        fits = not fields.has_short_ids or (given.isalnum() and len(given) == len(short))
        return holder if fits else {**holder, key: short}

    if "tool_calls" in message:
        calls = list(map(fit_call, message["tool_calls"]))
        return {
            **message,
            "content": message.get("content", fields.no_content),
            "tool_calls": calls,
        }
    return fit_id(message, "tool_call_id") if message["role"] == "tool" else message


def _spell_calls(message: dict[str, Any], spelling: CallSpelling) -> dict[str, Any]:
    if "tool_calls" not in message:
        return message
    spelled = spelling.write([x["function"] for x in message["tool_calls"]])
    others = {key: x for key, x in message.items() if key != "tool_calls"}
    return {**others, "content": "\n".join(filter(None, [message.get("content"), spelled]))}


def _give_results_to_user(messages: Messages) -> Messages:
    """Roles must often take turns, so results in a row and the user's next words become one."""
    joined: Messages = []
    follows_result = False
    for message in messages:
        is_result = message["role"] == "tool"
        if is_result:
            message = {"role": "user", "content": message["content"].join(RESULT_TAGS)}
        if follows_result and message["role"] == "user":
            message = {**message, "content": f"{joined.pop()['content']}\n{message['content']}"}
        joined.append(message)
        follows_result = is_result
    return joined


def rewrite_history(messages: Messages, dialect: Dialect) -> Messages:
    if dialect.fields:
        messages = [_fit_fields(x, dialect.fields) for x in messages]
    elif dialect.calls:
        messages = [_spell_calls(x, dialect.calls) for x in messages]
    return messages if dialect.has_tool_role else _give_results_to_user(messages)


def describe_tools(messages: Messages, tools: Messages, request: Request, role: str) -> Messages:
    """Adds the description to the first message if that has the role, or else as a new one."""
    functions = (x.get("function", x) for x in tools)
    shown = ({k: x[k] for k in ("name", "description", "parameters") if k in x} for x in functions)
    example = '{"name": "the function\'s name", "arguments": {"a parameter": "its value"}}'
    lines = ["You have these functions:", *(json.dumps(x, ensure_ascii=False) for x in shown)]
    if request.choice == "none":
        lines.append("You cannot call them now, so answer in words.")
    else:
        lines += "To call a function, write:", example.join(CALL_TAGS)
    if messages[0]["role"] != role:
        return [{"role": role, "content": "\n".join(lines)}, *messages]
    content = "\n".join([messages[0]["content"], "", *lines])
    return [{**messages[0], "content": content}, *messages[1:]]
