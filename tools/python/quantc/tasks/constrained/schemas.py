"""Checks a JSON schema, and reduces it to the keywords that a grammar enforces."""

import json
import re
from typing import Any

from ...runtime.library import RunError

DEFINITIONS = "$defs", "definitions"
# The keywords that are enforced, by what they hold.
_NAMED_SCHEMAS = {*DEFINITIONS, "properties", "patternProperties"}
_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "additionalProperties"),
    *("items", "prefixItems", "additionalItems"),
}
_VALUES = {
    *("$ref", "$id", "$anchor", "type", "const", "enum", "required", "pattern", "format"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
}
# These rule out no value. Without $schema, the keywords that an old draft lacks count too.
_ANNOTATIONS = {
    *("$schema", "$comment", "title", "description", "default", "examples", "example"),
    *("deprecated", "readOnly", "writeOnly", "contentMediaType", "contentEncoding"),
    "discriminator",
}

_MOST_PARTS = 2000
_MOST_REFERENCES = 256
_MOST_CHARACTERS = 200_000
# Models indent in these ways. With no bound, a small one may write spaces until it is cut off.
_WHITESPACE = r"\x20|\n[\x20\t]{0,24}"
# With \u, a key could spell a declared property in another way, and so escape its schema. But
# without it, llguidance silently drops the control characters that a constant or a pattern names.
_ESCAPES = 'nrbtf\\"'
_CONTROL_CHARACTER = re.compile(r"\\u00([01]|7f)|\\\\([xuUav]|p\{C)|:cntrl:")


def _is_rounded(value: Any) -> bool:
    """llguidance holds numbers as float64."""
    match value:
        case int():
            return abs(value) > 2**53
        case list():
            return any(map(_is_rounded, value))
        case dict():
            return any(map(_is_rounded, value.values()))
    return False


def _find_fault(keyword: str, value: Any) -> str | None:
    if keyword not in _VALUES:
        return "cannot be enforced; leave it out"
    if keyword == "$ref" and not str(value).startswith("#"):
        return "points outside the schema, and nothing is fetched; put the definition in $defs"
    if keyword == "minProperties" and value not in (0, 1):
        return "cannot be enforced above 1, since a key may repeat; use `required`"
    if _is_rounded(value):
        return "has a number beyond 2**53, which cannot be enforced exactly"
    return None


class SchemaReader:
    """Reads all the schemas of one request, which share the limits."""

    def __init__(self) -> None:
        self._parts = self._references = self._characters = 0

    def read(self, schema: Any, name: str, *, is_strict: bool) -> Any:
        """What cannot be enforced is an error if `is_strict`, and is otherwise left out."""
        if not isinstance(schema, dict):
            raise RunError(f"{name} must be a JSON schema, such as {{'type': 'object'}}")
        reduced = self._reduce(schema, name, is_strict)
        self._characters += len(json.dumps(reduced))
        self._check_size(self._characters, _MOST_CHARACTERS, "characters")
        return reduced

    def _check_size(self, count: int, most: int, things: str) -> None:
        if count > most:
            raise RunError(f"the schemas are too large; together they may have {most:,} {things}")

    def _reduce(self, schema: Any, path: str, is_strict: bool) -> Any:
        self._parts += 1
        self._check_size(self._parts, _MOST_PARTS, "parts")
        if isinstance(schema, list):
            return [self._reduce(x, f"{path}/{at}", is_strict) for at, x in enumerate(schema)]
        if not isinstance(schema, dict):
            return schema
        # llguidance follows a chain of references by recursion, on a stack that it does not check.
        self._references += "$ref" in schema
        self._check_size(self._references, _MOST_REFERENCES, "references")
        reduced = {}
        for keyword, value in schema.items():
            where = f"{path}/{keyword}"
            if keyword in _ANNOTATIONS or keyword.startswith("x-"):
                continue
            if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
                reduced[keyword] = {
                    name: self._reduce(x, f"{where}/{name}", is_strict) for name, x in value.items()
                }
            elif keyword in _SCHEMAS:
                reduced[keyword] = self._reduce(value, where, is_strict)
            elif not (fault := _find_fault(keyword, value)):
                reduced[keyword] = value
            elif is_strict:
                raise RunError(f"the keyword {where} {fault}")
        return reduced


def write_json_rule(schema: Any, *, is_strict: bool) -> str:
    """The body of a grammar's rule for the values that fit a reduced schema."""
    escapes = f"{_ESCAPES}u" if _CONTROL_CHARACTER.search(json.dumps(schema)) else _ESCAPES
    options = {
        "whitespace_pattern": _WHITESPACE,
        "json_allowed_escapes": escapes,
        "lenient": not is_strict,
    }
    schema = schema if isinstance(schema, dict) else {"allOf": [schema]}
    return f"%json {json.dumps({**schema, 'x-guidance': options})}"
