"""Quantizes and compiles PyTorch models, and runs compiled models. See docs/pytorch.md."""

from ._compiler import CompileError, CompileWarning, compile
from ._model import Model, RunError, load
from ._quantizer import quantize
from ._repair import repair_index_paths

__all__ = [
    "CompileError",
    "CompileWarning",
    "Model",
    "RunError",
    "compile",
    "load",
    "quantize",
    "repair_index_paths",
]
