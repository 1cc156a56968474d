"""The names that a script for ONNX Runtime most often uses."""

import enum
import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ._cache import load_cached
from ._model import Model, Port, load, refuse_name
from ._other_files import open_model

_FLAGS_WITH_FILES = ("quantized-state-dict", "example-input")
_PROVIDER = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only `intra_op_num_threads` has an effect. ONNX Runtime's other settings may be set."""

    def __init__(self) -> None:
        self.intra_op_num_threads = 0
        self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.log_severity_level = -1

    def add_session_config_entry(self, key: str, value: str) -> None:
        """These tune ONNX Runtime's own kernels and threads."""


class RunOptions:
    """Has no effect."""


def get_available_providers() -> list[str]:
    return [_PROVIDER]


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str]


def _describe(port: Port) -> NodeArg:
    element = port.dtype.name.replace("float32", "float")
    return NodeArg(port.name, f"tensor({element})", list(port.shape))


def _open(path: Path, flags: Sequence[str], threads: int) -> Model:
    with open_model(path) as file:
        is_compiled = file.read(4) == b"\x7fELF"
    if is_compiled and flags:
        raise ValueError(f"{path} is already compiled, so it takes no flags")
    return load(path, threads=threads) if is_compiled else load_cached(path, flags, threads)


class InferenceSession:
    """Compiles a model on its first use, and keeps the library in a cache. It also takes a library.

    `flags` are those of `quantc compile`, such as `["--dim", "batch=1"]`.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[Any, Any]]] | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        *,
        flags: Sequence[str] = (),
    ) -> None:
        names = [each if isinstance(each, str) else each[0] for each in providers or ()]
        if others := [name for name in names if name != _PROVIDER]:
            warnings.warn(f"quantc runs on the CPU, not on {', '.join(others)}", stacklevel=2)
        if any(flag.lstrip("-").startswith(_FLAGS_WITH_FILES) for flag in flags):
            raise ValueError(
                "the cache does not follow a state dict or an example input; "
                "pass the compiled library"
            )
        self._options = sess_options or SessionOptions()
        threads = self._options.intra_op_num_threads
        if isinstance(path_or_bytes, bytes):
            with tempfile.TemporaryDirectory(prefix="quantc-") as folder:
                path = Path(folder, "model")
                path.write_bytes(path_or_bytes)
                self._model = _open(path, flags, threads)
        else:
            self._model = _open(Path(path_or_bytes), flags, threads)

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_describe, self._model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_describe, self._model.outputs))

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_session_options(self) -> SessionOptions:
        return self._options

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """No names means every output."""
        known = self._model.output_names
        for name in output_names or ():
            if name not in known:
                raise refuse_name("output", name, known)
        outputs = self._model.run(input_feed)
        return [outputs[known.index(name)] for name in output_names] if output_names else outputs
