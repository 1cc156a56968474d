"""Which of ONNX Runtime's settings a session of quantc's may have.

Each list here names what quantc honours, or what cannot change a result by more than rounding.
A setting that is in no list is refused, so one that ONNX Runtime gains later is refused too.
"""

import fnmatch
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

CPU_PROVIDER = "CPUExecutionProvider"
# It adds operators that call a service, and leaves all others to the processor.
_AZURE_PROVIDER = "AzureExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]] | None
ProviderOptions = Sequence[Mapping[Any, Any]] | None

_LOG_PROPERTIES = ("log_severity_level", "log_verbosity_level", "logid")
# `enable_profiling` and `optimized_model_filepath` are read when a session starts.
SESSION_PROPERTIES = (
    *("intra_op_num_threads", "inter_op_num_threads", "use_per_session_threads"),
    *("graph_optimization_level", "execution_mode", "execution_order", "use_deterministic_compute"),
    *("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse"),
    *("enable_profiling", "profile_file_prefix", "optimized_model_filepath"),
    *_LOG_PROPERTIES,
)
RUN_PROPERTIES = ("terminate", "only_execute_path_to_fetches", *_LOG_PROPERTIES)

# Each config entry maps to the one value that is harmless, or to None if all are.
_SESSION_ENTRIES: dict[str, str | None] = {
    # Threads.
    "session.dynamic_block_base": None,
    "session.force_spinning_stop": None,
    "session.inter_op.allow_spinning": None,
    "session.inter_op.spin_backoff_max": None,
    "session.inter_op.spin_duration_us": None,
    "session.intra_op.allow_spinning": None,
    "session.intra_op.spin_backoff_max": None,
    "session.intra_op.spin_duration_us": None,
    "session.intra_op_thread_affinities": None,
    # Memory.
    "session.disable_prepacking": None,
    "session.prepack.enable_parallel": None,
    "session.use_device_allocator_for_initializers": None,
    "session.use_env_allocators": None,
    "session.use_ort_model_bytes_directly": None,
    "session.use_ort_model_bytes_for_initializers": None,
    # These choose among optimizations and kernels that keep to the file's arithmetic.
    "mlas.disable_kleidiai": None,
    "optimization.disable_specified_optimizers": None,
    "session.disable_aot_function_inlining": None,
    "session.disable_double_qdq_remover": None,
    "session.disable_qdq_constant_folding": None,
    "session.disable_quant_qdq": None,
    "session.graph_optimizations_loop_level": None,
    "session.qdqisint8allowed": None,
    "session.x64quantprecision": None,
    # With another value these change the arithmetic, or which models load.
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "0",
    "optimization.enable_cast_chain_elimination": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.disable_cpu_ep_fallback": "0",
    "session.enable_quant_qdq_cleanup": "0",
    "session.load_model_format": "ONNX",
    "session.set_denormal_as_zero": "0",
    "session.strict_shape_type_inference": "0",
}
_RUN_ENTRIES: dict[str, str | None] = {
    "disable_synchronize_execution_providers": None,
    "gpu_graph_id": None,
    "memory.enable_memory_arena_shrinkage": None,
}
_CPU_OPTIONS = ("arena_extend_strategy", "device_id", "use_arena")

# The lists from here on hold patterns, in which `*` stands for any text.
QUERIES = ("get_*", "has_*")
HARMLESS_SESSION_METHODS = (*QUERIES, "release_captured_graph", "run_with_ortvaluevector")
HARMLESS_FUNCTIONS = (
    *QUERIES,
    *("copy_tensors", "create_and_register_allocator*", "set_global_thread_pool_sizes"),
    *("preload_dlls", "print_debug_info", "set_default_logger_*", "*able_telemetry_events"),
)
_HARMLESS_VARIABLES = (
    # A session reads this one itself.
    "ORT_LOAD_CONFIG_FROM_MODEL",
    *("ORT_DISABLE_TELEMETRY", "ORT_INT??_OP_NUM_THREADS", "ORT_LOG*", "ORT_*DISABLE_*ATTENTION"),
    # Those of other devices.
    *("ORT_CUDA_*", "ORT_MIGRAPHX_*", "ORT_OPENVINO_*", "ORT_ROCM_*", "ORT_TENSORRT_*"),
    # Installers and other languages' bindings say with these where ONNX Runtime is.
    *("ORT_DYLIB_PATH", "ORT_HOME", "ORT_LIB_*", "ORT_ROOT", "ORT_VERSION"),
)


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


@dataclass
class RecordedSettings:
    """The settings that a program has made through the methods of a SessionOptions or RunOptions.

    `unknown` names the other methods that were called, and the unlisted properties that were set.
    """

    entries: dict[str, str] = field(default_factory=dict)
    sizes_by_name: dict[str, int] = field(default_factory=dict)
    sizes_by_denotation: dict[str, int] = field(default_factory=dict)
    unknown: set[str] = field(default_factory=set)


# ONNX Runtime's options take no attributes of ours, so theirs are kept here.
recorded_options: weakref.WeakKeyDictionary[Any, RecordedSettings] = weakref.WeakKeyDictionary()


def find_recorded(options: Any) -> RecordedSettings | None:
    """None for options that were made before ONNX Runtime was patched."""
    return getattr(options, "_recorded", None) or recorded_options.get(options)


def _find_unmet_setting(options: Any, kind: str, harmless: Mapping[str, str | None]) -> str | None:
    if (recorded := find_recorded(options)) is None:
        return (
            f"quantc cannot see what its {kind} hold; make them with quantc.{kind},"
            " or after quantc.patch_onnxruntime()"
        )
    if recorded.unknown:
        return f"quantc does not follow {', '.join(sorted(recorded.unknown))} in its options"
    for key, value in recorded.entries.items():
        if key not in harmless or harmless[key] not in (None, value):
            return f"quantc does not follow the config entry {key!r} = {value!r}"
    return None


def find_unmet_session_option(options: Any) -> str | None:
    if reason := _find_unmet_setting(options, "SessionOptions", _SESSION_ENTRIES):
        return reason
    if options.optimized_model_filepath:
        return "quantc writes no optimized model, so it does not follow optimized_model_filepath"
    return None


def find_unmet_run_option(options: Any) -> str | None:
    return None if options is None else _find_unmet_setting(options, "RunOptions", _RUN_ENTRIES)


def find_unmet_variable() -> str | None:
    for name in os.environ:
        if name.startswith("ORT_") and not matches(name, _HARMLESS_VARIABLES):
            return f"quantc does not follow the environment variable {name}"
    return None


def pair_providers(providers: Providers, options: ProviderOptions) -> dict[str, Mapping[Any, Any]]:
    """Gives each provider its options. Raises ValueError for what ONNX Runtime finds malformed."""
    if providers is None:
        return {}
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise ValueError("providers must be a list")
    pairs: list[Any] = [(each, {}) if isinstance(each, str) else each for each in providers]
    if options is not None:
        if not isinstance(options, Sequence) or len(options) != len(providers):
            raise ValueError("providers and provider_options must have the same length")
        pairs = list(zip(providers, options, strict=True))
    paired: dict[str, Mapping[Any, Any]] = {}
    for pair in pairs:
        match pair:
            case str(name), Mapping() as own:
                paired.setdefault(name, own)
            case _:
                raise ValueError(f"expected a provider's name with its options, got {pair!r}")
    return paired


def list_accelerators(providers: Iterable[str]) -> list[str]:
    """The providers that do not run on the processor."""
    return [name for name in providers if name not in (CPU_PROVIDER, _AZURE_PROVIDER)]


def find_unmet_provider_option(providers: Mapping[str, Mapping[Any, Any]]) -> str | None:
    """The options of a provider that does not run the model change nothing."""
    for key in providers.get(CPU_PROVIDER, ()):
        if key not in _CPU_OPTIONS:
            return f"quantc does not follow the option {key!r} of {CPU_PROVIDER}"
    return None
