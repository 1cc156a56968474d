"""Compiles int8 PyTorch models, and runs compiled models. See docs/pytorch.md."""

from ._compiler import CompileError, CompileWarning, compile
from ._model import Model, RunError, load
from ._repair import repair_index_paths

__all__ = [
    "CompileError",
    "CompileWarning",
    "Model",
    "RunError",
    "compile",
    "load",
    "repair_index_paths",
]
