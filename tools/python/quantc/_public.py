"""The names that the package offers."""

from .compiler.errors import CompileError, CompileWarning
from .ort.binding import IOBinding
from .ort.declarations import ModelMetadata, NodeArg
from .ort.errors import FallbackWarning
from .ort.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from .ort.patch import patch_onnxruntime
from .ort.session import InferenceSession
from .ort.values import OrtValue, copy_tensors
from .pretrained import from_pretrained
from .runtime.generation import Generator, State
from .runtime.library import RunError
from .runtime.model import Model, Port, load
from .torch.compilation import compile
from .torch.quantization import quantize
from .torch.repair import repair_index_paths

__all__ = [
    "CompileError",
    "CompileWarning",
    "ExecutionMode",
    "ExecutionOrder",
    "FallbackWarning",
    "Generator",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "Port",
    "RunError",
    "RunOptions",
    "SessionOptions",
    "State",
    "compile",
    "copy_tensors",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "from_pretrained",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "load",
    "patch_onnxruntime",
    "preload_dlls",
    "quantize",
    "repair_index_paths",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
