"""ONNX Runtime's options and module functions. docs/python.md says which have an effect."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._compiler import describe_compiler

CPU_PROVIDER = "CPUExecutionProvider"
# It adds operators that call a service, and leaves all others to the processor.
_AZURE_PROVIDER = "AzureExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
ProviderOptions = Sequence[Mapping[Any, Any]] | None


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Entries(dict[str, str]):
    def __missing__(self, key: str) -> str:
        raise RuntimeError(f"the options have no entry named {key!r}")


@dataclass(eq=False)
class SessionOptions:
    """Only `intra_op_num_threads` and sizes that are fixed by name have an effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: _Entries = field(default_factory=_Entries, repr=False)
    _fixed_sizes: dict[str, int] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """These tune ONNX Runtime's own kernels and threads."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """As `--dim NAME=SIZE`, for a model that has such a size."""
        self._fixed_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Such a size stays open."""

    def has_providers(self) -> bool:
        return False


@dataclass(eq=False)
class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that were given these options."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: _Entries = field(default_factory=_Entries, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """These tune ONNX Runtime's own memory and devices."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


def list_accelerators(providers: Providers, options: ProviderOptions) -> list[str]:
    """The providers that do not run on the processor."""
    if options is not None and providers is not None and len(options) != len(providers):
        raise ValueError("providers and provider_options must have the same length")
    names = [each if isinstance(each, str) else each[0] for each in providers or ()]
    return [name for name in names if name not in (CPU_PROVIDER, _AZURE_PROVIDER)]


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    """The compiler's version."""
    return describe_compiler()[0].split()[1]


def get_build_info() -> str:
    return f"quantc {get_version_string()}"


def _accept(*arguments: Any, **named: Any) -> None:
    """Has no effect: quantc has no log, no telemetry, no global seed and no libraries to load."""


set_default_logger_severity = set_default_logger_verbosity = _accept
enable_telemetry_events = disable_telemetry_events = set_seed = preload_dlls = _accept
