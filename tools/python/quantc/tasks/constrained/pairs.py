"""Says which values a tool's parameters take, for models that write strings without quotes."""

import json
from dataclasses import dataclass
from typing import Any

from .request import FLAT_KEYWORDS, Tool
from .schemas import DEFINITIONS
from .spelling import PairSpelling

_MOST_BRANCHES = 64


class UnspellableError(Exception):
    """The model's own spelling cannot be held to this schema."""


@dataclass(frozen=True)
class Parameter:
    """Its value is JSON that fits `schema`, or else bare text: one of `texts`, or any if none.

    Where `may_be_json`, text that parses is the value that it spells.
    """

    name: str
    is_required: bool
    schema: Any = None
    texts: tuple[str, ...] = ()
    is_nullable: bool = False
    may_be_json: bool = False


def _list_branches(schema: Any, root: dict[str, Any]) -> list[dict[str, Any]]:
    """Follows references, and takes unions apart."""
    branches, pending = [], [schema]
    for _ in range(_MOST_BRANCHES):
        match branch := pending.pop():
            case {"$ref": str(target)} if len(branch) == 1:
                group, _, name = target.removeprefix("#/").partition("/")
                if group not in DEFINITIONS or name not in root.get(group, ()):
                    raise UnspellableError
                pending.append(root[group][name])
            case {"anyOf": [_, *_] as options} | {"allOf": [_] as options} if len(branch) == 1:
                pending += options
            case {"type": [_, *_] as types}:
                pending += ({**branch, "type": x} for x in types)
            case dict() | True:
                branches.append({} if branch is True else branch)
            case _:
                raise UnspellableError
        if not pending:
            return branches
    raise UnspellableError


def _list_constants(branch: dict[str, Any]) -> list[Any]:
    constants = [branch["const"]] if "const" in branch else branch.get("enum", [])
    if not isinstance(constants, list):
        raise UnspellableError
    return constants


def _may_be_text(branch: dict[str, Any]) -> bool:
    constants = _list_constants(branch)
    has_text = not constants or any(isinstance(x, str) for x in constants)
    return has_text and branch.get("type", "string") == "string"


def _describe_text(
    name: str, is_required: bool, branches: list[dict[str, Any]], is_strict: bool
) -> Parameter:
    others = [x for x in branches if x.get("type") != "null"]
    is_nullable = any(x == {"type": "null"} for x in branches)
    is_plain = all(x.keys() <= {"type", "const"} or x.keys() <= {"type", "enum"} for x in others)
    is_text = all(map(_may_be_text, others))
    if is_strict and not (is_plain and is_text):
        raise UnspellableError
    if is_text and all(map(_list_constants, others)):
        texts = tuple(x for each in others for x in _list_constants(each) if isinstance(x, str))
        return Parameter(name, is_required, texts=texts, is_nullable=is_nullable)
    may_be_json = {} in others or not is_text
    return Parameter(name, is_required, is_nullable=is_nullable, may_be_json=may_be_json)


def list_parameters(tool: Tool, pairs: PairSpelling) -> list[Parameter]:
    root = tool.schema
    properties, required = root.get("properties", {}), root.get("required", [])
    is_flat = root.keys() <= FLAT_KEYWORDS and isinstance(required, list)
    takes_only_others = not properties and root.get("additionalProperties", False) is not False
    if not is_flat or takes_only_others or not all(str(x) in properties for x in required):
        raise UnspellableError
    parameters = []
    for name in sorted(properties, key=str.lower) if pairs.is_sorted else properties:
        schema = properties[name]
        branches = _list_branches(schema, root)
        if pairs.text_after and any(map(_may_be_text, branches)):
            parameter = _describe_text(name, name in required, branches, tool.is_strict)
            end = pairs.text_after.rstrip()
            if any((x + end).index(end) < len(x) for x in parameter.texts):
                raise UnspellableError
        else:
            parameter = Parameter(name, name in required, _detach(schema, root))
        parameters.append(parameter)
    return parameters


def _detach(schema: Any, root: dict[str, Any]) -> Any:
    """A property's schema, with the definitions that it may refer to."""
    written = json.dumps(schema)
    if '"$ref"' not in written:
        return schema
    detached = {"allOf": [schema], **{x: root[x] for x in DEFINITIONS if x in root}}
    written = json.dumps(detached)
    if written.count('"$ref"') != sum(written.count(f'"$ref": "#/{x}/') for x in DEFINITIONS):
        raise UnspellableError
    return detached
