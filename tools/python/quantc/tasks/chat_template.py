"""Renders a model's chat template. It came with the model, so it runs in Jinja2's sandbox."""

import datetime
import json
from collections.abc import Mapping
from typing import Any, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox
import jinja2.utils

from ..runtime.library import RunError


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), True))


class _PublicNamespace(jinja2.utils.Namespace):
    """Python would call an attribute such as `__html__` outside the sandbox."""

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise jinja2.exceptions.SecurityError(f"it sets the private attribute {name!r}")
        super().__setitem__(name, value)


def _make_namespace(*fields: Any, **more: Any) -> _PublicNamespace:
    namespace = _PublicNamespace()
    for name, value in dict(*fields, **more).items():
        namespace[name] = value
    return namespace


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja2's own filter writes for HTML."""
    known = {name: layout[name] for name in ("indent", "separators", "sort_keys") if name in layout}
    return json.dumps(value, ensure_ascii=ensure_ascii, **known)


class ChatTemplate:
    """Has the settings, functions and tags that transformers gives its templates."""

    def __init__(self, source: str) -> None:
        extensions = _GenerationTag, jinja2.ext.loopcontrols
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=extensions
        )
        environment.filters["tojson"] = _to_json
        # Functions stand in for the classes, whose own attributes a template could reach.
        environment.globals.update(
            dict=lambda *fields, **more: dict(*fields, **more),
            namespace=_make_namespace,
            raise_exception=_raise_exception,
            strftime_now=lambda form: datetime.datetime.now().strftime(form),
        )
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateError as error:
            raise RunError(f"the model's chat template cannot be read: {error}") from None

    def render(self, variables: Mapping[str, Any]) -> str:
        """The variables must be plain data, since a template may call an object's methods."""
        try:
            return self._template.render(variables)
        except Exception as error:
            raise RunError(f"the model's chat template refuses these messages: {error}") from None
