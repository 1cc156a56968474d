"""Runs compiled models, and compiles and quantizes others. See docs/python.md."""

from ._compiler import CompileError, CompileWarning, compile
from ._library import RunError
from ._model import Model, Port, load
from ._quantizer import quantize
from ._repair import repair_index_paths
from ._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    NodeArg,
    RunOptions,
    SessionOptions,
    get_available_providers,
)

__all__ = [
    "CompileError",
    "CompileWarning",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Model",
    "NodeArg",
    "Port",
    "RunError",
    "RunOptions",
    "SessionOptions",
    "compile",
    "get_available_providers",
    "load",
    "quantize",
    "repair_index_paths",
]
