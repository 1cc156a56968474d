"""Records the settings that a program gives ONNX Runtime's options and module.

ONNX Runtime has no way to list them afterwards, and quantc must know them all to take a session.
"""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

from .options import set_seed
from .settings import (
    HARMLESS_FUNCTIONS,
    QUERIES,
    RUN_PROPERTIES,
    SESSION_PROPERTIES,
    RecordedSettings,
    matches,
    recorded_options,
)

# The methods that take a key and a value, each with the field of RecordedSettings that keeps those.
_TABLES = {
    "add_session_config_entry": "entries",
    "add_run_config_entry": "entries",
    "add_free_dimension_override_by_name": "sizes_by_name",
    "add_free_dimension_override_by_denotation": "sizes_by_denotation",
}
# The module's functions that the program has called, and that quantc does not follow.
unknown_functions: set[str] = set()


def _recording(original: Callable[..., Any], record: Callable[..., object]) -> Callable[..., Any]:
    """Wraps a function, so that `record` gets the arguments of each call that succeeds."""

    @functools.wraps(original)
    def call(*arguments: Any, **named: Any) -> Any:
        result = original(*arguments, **named)
        record(*arguments, *named.values())
        return result

    return call


def _record_start(options: Any, *arguments: Any) -> None:
    recorded_options[options] = RecordedSettings(unknown={"__init__"} if arguments else set())


def _record_setting(name: str, options: Any, *arguments: Any) -> None:
    if (recorded := recorded_options.get(options)) is None:
        return
    if name in _TABLES and len(arguments) == 2:
        getattr(recorded, _TABLES[name])[arguments[0]] = arguments[1]
    else:
        recorded.unknown.add(name)


def record_options(kind: Any, known_properties: Collection[str]) -> None:
    kind.__init__ = _recording(kind.__init__, _record_start)
    for name in dir(kind):
        if name.startswith("_") or name in known_properties or matches(name, QUERIES):
            continue
        member, record = getattr(kind, name), functools.partial(_record_setting, name)
        if isinstance(member, property) and member.fset:
            setattr(kind, name, property(member.fget, _recording(member.fset, record)))
        elif inspect.isroutine(member):
            setattr(kind, name, _recording(member, record))


def _record_function(name: str, *_: Any) -> None:
    unknown_functions.add(name)


def record_settings(onnxruntime: Any) -> None:
    record_options(onnxruntime.SessionOptions, SESSION_PROPERTIES)
    record_options(onnxruntime.RunOptions, RUN_PROPERTIES)
    for name, member in list(vars(onnxruntime).items()):
        if inspect.isroutine(member) and not matches(name, ("_*", *HARMLESS_FUNCTIONS)):
            record = set_seed if name == "set_seed" else functools.partial(_record_function, name)
            setattr(onnxruntime, name, _recording(member, record))


def copy_session_options(onnxruntime: Any, options: Any) -> Any:
    """Copies options whose settings are all known, since a program may change them for reuse."""
    copy, recorded = onnxruntime.SessionOptions(), recorded_options[options]
    for name in SESSION_PROPERTIES:
        if hasattr(options, name):
            setattr(copy, name, getattr(options, name))
    for method, table in _TABLES.items():
        for key, value in getattr(recorded, table).items() if hasattr(copy, method) else ():
            getattr(copy, method)(key, value)
    return copy
