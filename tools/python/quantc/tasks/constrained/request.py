"""Reads what a caller asks of tools and of the reply's format, as OpenAI's API means it."""

import functools
import json
import re
from dataclasses import dataclass
from typing import Any, Literal

from ...runtime.library import RunError
from ...runtime.text import check_text
from ..chat_format import to_plain_data
from .masks import is_valid
from .schemas import DEFINITIONS, SchemaReader, write_json_rule

_MOST_TOOLS = 128
_ANY_OBJECT = {"type": "object"}
# A schema with no other keywords says all about its properties in one place.
FLAT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "$id", *DEFINITIONS}


@dataclass(frozen=True)
class Tool:
    """`parameters` is the reduced schema, as JSON, so that a tool can be a cache's key."""

    name: str
    parameters: str
    is_strict: bool

    @functools.cached_property
    def schema(self) -> dict[str, Any]:
        """A tool that is not strict takes any object, if its own schema does not compile."""
        schema: dict[str, Any] = json.loads(self.parameters)
        rule = write_json_rule(schema, is_strict=self.is_strict)
        if self.is_strict or is_valid(f"start: {rule}"):
            return schema
        return {**_ANY_OBJECT, "additionalProperties": True}


@dataclass(frozen=True)
class Request:
    """`tools` are those that may be called. Text must fit `answer_schema`, if there is one."""

    tools: tuple[Tool, ...]
    choice: Literal["none", "auto", "required"]
    is_parallel: bool
    answer_schema: str | None


def _write(schema: Any) -> str:
    try:
        return check_text(json.dumps(schema, ensure_ascii=False, allow_nan=False), "a schema")
    except RunError:
        raise
    except ValueError:
        raise RunError("a schema cannot hold NaN or infinity") from None


def _read_flag(value: Any, name: str, default: bool) -> bool:
    if not isinstance(value, bool | None):
        raise RunError(f"{name} is {value!r}; expected true or false")
    return default if value is None else value


def _read_tool(tool: Any, schemas: SchemaReader) -> Tool:
    match tool:
        # The second form is the bare one, which transformers takes too.
        case {"type": "function", "function": {"name": str(name)} as function}:
            pass
        case {"name": str(name)} as function if function.get("type", "function") == "function":
            pass
        case _:
            raise RunError('each tool must be like {"type": "function", "function": {"name": "f"}}')
    if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII):
        raise RunError("a tool's name has 1 to 64 letters, digits, underscores, dots or dashes")
    is_strict = _read_flag(function.get("strict"), "strict", False)
    given = function.get("parameters") or {"properties": {}}
    schema = _ANY_OBJECT | schemas.read(given, f"{name}/parameters", is_strict=is_strict)
    if is_strict and schema["type"] != "object":
        raise RunError(f"the parameters of {name} must have the type 'object'")
    schema |= _ANY_OBJECT
    # A function fails on an argument that it does not declare.
    names, required = schema.get("properties"), schema.get("required", [])
    is_flat = names is not None and schema.keys() <= FLAT_KEYWORDS and isinstance(required, list)
    if is_flat and all(str(x) in names for x in required):
        schema.setdefault("additionalProperties", False)
    return Tool(name, _write(schema), is_strict)


def _read_answer_schema(response_format: Any, schemas: SchemaReader) -> str | None:
    match response_format:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"} if len(response_format) == 1:
            return _write(_ANY_OBJECT)
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            return _write(schemas.read(schema, "schema", is_strict=True))
    raise RunError(
        'response_format must be {"type": "text"}, {"type": "json_object"} or '
        '{"type": "json_schema", "json_schema": {"schema": ...}}'
    )


def read_request(tools: Any, choice: Any, is_parallel: Any, response_format: Any) -> Request:
    tools, choice, response_format = to_plain_data([tools, choice, response_format])
    if not isinstance(tools, list | None) or len(tools or ()) > _MOST_TOOLS:
        raise RunError(f"tools must be a list of at most {_MOST_TOOLS}")
    schemas = SchemaReader()
    declared = tuple(_read_tool(x, schemas) for x in tools or ())
    if len({x.name for x in declared}) < len(declared):
        raise RunError("two tools have the same name")
    is_parallel = _read_flag(is_parallel, "parallel_tool_calls", True)
    answer = _read_answer_schema(response_format, schemas)
    match choice:
        case None | "auto" | "none":
            may_call = declared and choice != "none"
            return Request(declared, "auto" if may_call else "none", is_parallel, answer)
        case "required" if declared:
            return Request(declared, "required", is_parallel, answer)
        case "required":
            raise RunError("tool_choice is 'required', but there are no tools")
        case {"type": "function", "function": {"name": name}}:
            if named := tuple(x for x in declared if x.name == name):
                return Request(named, "required", False, answer)
            raise RunError(f"tool_choice names {name!r}, which is not among the tools")
    raise RunError(
        'tool_choice must be "none", "auto", "required" or '
        '{"type": "function", "function": {"name": ...}}'
    )
