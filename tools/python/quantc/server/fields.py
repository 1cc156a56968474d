"""Reads a request's fields, with bounded work, and refuses those that would go unheeded."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from .errors import ApiError, refuse_size

# Each value takes far more time and memory once it is parsed than its two bytes in a body.
_MOST_VALUES = 1 << 20
# Tokenizing takes hundreds of bytes for each character. A text that fits the model is far shorter.
_CHARACTERS_OF_ANY_TEXT, _CHARACTERS_PER_TOKEN = 1 << 17, 32

TokenIds = Annotated[list[Annotated[int, Field(ge=0, lt=1 << 31)]], Field(fail_fast=True)]
Strings = Annotated[list[str], Field(fail_fast=True)]
# One text or several, as characters or as tokens.
Texts = str | Strings | TokenIds | Annotated[list[TokenIds], Field(fail_fast=True)]
TEXTS_DESCRIPTION = "a string, a list of token ids, or a list of strings or of such lists"


def list_texts(texts: Any, name: str, most: int) -> list[Any]:
    """`texts` is of the type `Texts`."""
    if isinstance(texts, str):
        return [texts]
    if not texts:
        raise ApiError(f"{name} is empty", param=name)
    listed: list[Any] = [texts] if isinstance(texts[0], int) else texts
    if len(listed) > most:
        raise ApiError(f"{name} has {len(listed)} texts; send at most {most}", param=name)
    return listed


def check_length(length: int, most_tokens: int | None, name: str) -> None:
    """Refuses, before it is tokenized, a text of `length` characters that is far too long."""
    most = _CHARACTERS_OF_ANY_TEXT + _CHARACTERS_PER_TOKEN * (most_tokens or 0)
    if length > most:
        message = f"{name} has {length} characters, and this model reads at most {most}"
        raise refuse_size(message, name)


class Fields(BaseModel):
    """A null is the same as leaving a field out. A field's description says what it takes.

    `ignored` fields cannot change an answer. `lacking` ones are taken only with the values listed,
    which ask for nothing.
    """

    model_config = ConfigDict(strict=True, allow_inf_nan=False, hide_input_in_errors=True)
    ignored: ClassVar[frozenset[str]] = frozenset({"user"})
    lacking: ClassVar[Mapping[str, tuple[Any, ...]]] = {}

    model: str | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        if len(body) > _MOST_VALUES and sum(map(body.count, b",[{")) > _MOST_VALUES:
            raise refuse_size(f"the body has more than {_MOST_VALUES} commas and brackets")
        try:
            # This also refuses deep nesting, lone surrogates and endless digits.
            given = from_json(body, allow_inf_nan=False, cache_strings="keys")
        except ValueError as error:
            raise ApiError(f"the body is no valid JSON: {error}") from None
        if not isinstance(given, dict):
            raise ApiError("the body must be a JSON object")
        return cls.check(given)

    @classmethod
    def check(cls, given: Mapping[str, Any]) -> Self:
        known, declared = {}, cls.__pydantic_fields__
        for name, value in given.items():
            if value is None or name in cls.ignored:
                continue
            if name in declared:
                known[name] = value
            elif value not in cls.lacking.get(name, ()):
                raise ApiError(
                    f"this server lacks the parameter {name!r}; leave it out",
                    param=name,
                    code="unsupported_parameter",
                )
        try:
            return cls.model_validate(known)
        except ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
        name, reason = str(first["loc"][0]), first["msg"][:1].lower() + first["msg"][1:]
        if first["type"] == "missing" and len(first["loc"]) == 1:
            raise ApiError(f"{name} is missing", param=name, code="missing_required_parameter")
        if description := declared[name].description:
            reason = f"expected {description}"
        raise ApiError(f"{name} is invalid: {reason}", param=name, code="invalid_value")
