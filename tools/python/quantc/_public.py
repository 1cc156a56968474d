"""The names that the package offers."""

from ._binding import IOBinding
from ._compiler import CompileError, CompileWarning, compile
from ._declarations import ModelMetadata, NodeArg
from ._errors import FallbackWarning
from ._generation import Generator, State
from ._library import RunError
from ._model import Model, Port, load
from ._options import (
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
from ._patch import patch_onnxruntime
from ._quantizer import quantize
from ._repair import repair_index_paths
from ._session import InferenceSession
from ._values import OrtValue, copy_tensors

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
