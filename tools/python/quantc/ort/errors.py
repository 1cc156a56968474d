"""Errors and warnings as a program for ONNX Runtime expects them."""

import functools
import importlib
from typing import Any

from ..compiler.errors import CompileError
from ..runtime.library import RunError

# ONNX Runtime divides each of these among several classes, so ours is a subclass of all of those.
_ORT_ERRORS = {
    CompileError: ("Fail", "InvalidArgument", "InvalidGraph", "InvalidProtobuf", "NotImplemented"),
    RunError: ("Fail", "InvalidArgument", "RuntimeException"),
    FileNotFoundError: ("NoSuchFile",),
}
SESSION_ERRORS = tuple(_ORT_ERRORS)


class FallbackWarning(UserWarning):
    """ONNX Runtime or PyTorch runs a model or an input in quantc's place. The message says why."""


class RunEndedError(RunError):
    """The caller has set `terminate` in the run's options."""


@functools.cache
def _derive_from_ort_errors(kind: type[Exception]) -> type[Exception]:
    """A subclass of `kind` and of its counterparts. ONNX Runtime is imported only at an error."""
    try:
        theirs = importlib.import_module("onnxruntime.capi.onnxruntime_pybind11_state")
    except ImportError:
        return kind
    names = next(names for ours, names in _ORT_ERRORS.items() if issubclass(kind, ours))

    def reduce(error: Exception) -> tuple[Any, ...]:
        # Pickle cannot find this class by its name, and errors cross from process to process.
        return _make_derived, (kind, kind.__reduce__(error)[1])

    members = {"__module__": kind.__module__, "__reduce__": reduce, "_is_ort_error": True}
    return type(kind.__name__, (kind, *(getattr(theirs, name) for name in names)), members)


def _make_derived(kind: type, arguments: Any) -> Exception:
    return _derive_from_ort_errors(kind)(*arguments)


def as_ort_error(error: Exception) -> Exception:
    """One of SESSION_ERRORS, as an error that handlers for ONNX Runtime's catch too."""
    if hasattr(error, "_is_ort_error"):
        return error
    return _make_derived(type(error), error.__reduce__()[1]).with_traceback(error.__traceback__)
