"""ONNX Runtime's options and module functions. docs/python.md says which have an effect."""

import enum
from dataclasses import dataclass, field
from typing import Any

from ..compiler.program import get_version
from .settings import CPU_PROVIDER, RecordedSettings

_seed: int | None = None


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


def _get_entry(recorded: RecordedSettings, key: str) -> str:
    if key not in recorded.entries:
        raise RuntimeError(f"the options have no entry named {key!r}")
    return recorded.entries[key]


# With slots, to set a property that is not listed here is an error.
@dataclass(eq=False, slots=True, weakref_slot=True)
class SessionOptions:
    """A session refuses options that could change its results and that it cannot follow."""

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
    _recorded: RecordedSettings = field(default_factory=RecordedSettings, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._recorded.entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _get_entry(self._recorded, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """As `--dim NAME=SIZE`, for a model that has such a size."""
        self._recorded.sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._recorded.sizes_by_denotation[denotation] = size

    def has_providers(self) -> bool:
        return False


@dataclass(eq=False, slots=True, weakref_slot=True)
class RunOptions:
    """Setting `terminate`, from any thread, ends the runs that were given these options."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _recorded: RecordedSettings = field(default_factory=RecordedSettings, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._recorded.entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _get_entry(self._recorded, key)


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    """The compiler's version."""
    return get_version()


def get_build_info() -> str:
    return f"quantc {get_version_string()}"


def set_seed(seed: int) -> None:
    """Sessions that are made from here on draw the same random numbers in each process."""
    global _seed
    _seed = seed % 2**64


def get_seed() -> int | None:
    return _seed


def _accept(*arguments: Any, **named: Any) -> None:
    """Has no effect: quantc has no log, no telemetry and no libraries to load."""


set_default_logger_severity = set_default_logger_verbosity = _accept
enable_telemetry_events = disable_telemetry_events = preload_dlls = _accept
