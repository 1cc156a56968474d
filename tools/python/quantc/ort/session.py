"""ONNX Runtime's InferenceSession, for the CPU."""

import contextlib
import functools
import itertools
import os
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiler.errors import ArgumentError, CompileError
from ..compiler.loading import load_cached
from ..compiler.result import CompileResult
from ..runtime.callers import warn_caller
from ..runtime.library import RunError
from ..runtime.model import Model, load, refuse_name
from .binding import IOBinding
from .declarations import Declarations, ModelMetadata, NodeArg, describe_port
from .errors import SESSION_ERRORS, RunEndedError, as_ort_error
from .options import RunOptions, SessionOptions, get_seed
from .settings import (
    CPU_PROVIDER,
    ProviderOptions,
    Providers,
    RecordedSettings,
    find_recorded,
    find_unmet_provider_option,
    find_unmet_run_option,
    find_unmet_session_option,
    list_accelerators,
    pair_providers,
)
from .source import Source
from .values import EmptyValue, OrtValue, check_device, is_ort_value, to_dtype, view_value

Names = Sequence[str] | None


def _check_not_ended(options: RunOptions) -> None:
    if options.terminate:
        raise RunEndedError("the run was ended, since its options have the terminate flag set")


def _read_environment_flags() -> list[str]:
    try:
        return shlex.split(os.environ.get("QUANTC_FLAGS", ""))
    except ValueError as error:
        raise ArgumentError(f"QUANTC_FLAGS: {error}") from None


def _holds_fixed_value(fixed: NDArray[Any] | float, value: Any) -> bool:
    """`fixed` is the array of a flag, or the number that fills the input."""
    array = np.asarray(value)
    if isinstance(fixed, np.ndarray):
        return np.array_equal(array, fixed)
    # Python compares integers exactly, where a float would take large neighbours for one.
    held = fixed if array.dtype.kind in "biu" else array.dtype.type(fixed).item()
    return bool(array.size and (array == array.flat[0]).all() and held == array.flat[0].item())


def _check_providers(providers: Providers, options: ProviderOptions) -> None:
    paired = pair_providers(providers, options)
    if reason := find_unmet_provider_option(paired):
        raise as_ort_error(CompileError(reason))
    if others := list_accelerators(paired):
        warn_caller(f"quantc runs on the CPU, not on {', '.join(others)}")


class InferenceSession:
    """Compiles a model on its first use, and keeps the library in a cache. It also takes a library.

    `flags` are those of `quantc compile`, such as `["--dim", "batch=1"]`. Those of QUANTC_FLAGS are
    added where they apply. A setting that could change a result is honoured or refused.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        flags: Sequence[str] = (),
        disabled_optimizers: Any = None,
        enable_fallback: Any = True,
        read_config_from_model: Any = None,
    ) -> None:
        self._sess_options = sess_options or SessionOptions()
        if reason := find_unmet_session_option(self._sess_options):
            raise as_ort_error(CompileError(reason))
        if self._sess_options.enable_profiling:
            warn_caller("a session writes no profile; quantc-run --profile prints one")
        try:
            _check_providers(providers, provider_options)
        except ValueError as error:
            # As in ONNX Runtime, malformed providers are an error only without `enable_fallback`.
            if not int(enable_fallback):
                raise
            warn_caller(f"{error}, so the session runs on the CPU with no options")
        if read_config_from_model is None:
            read_config_from_model = os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL") == "1"
        self._reads_config = int(read_config_from_model) == 1
        self._threads = self._sess_options.intra_op_num_threads
        # Programs such as Optimum read this private name of ONNX Runtime's.
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        # A model is compiled again for each set of initializers that a run overrides.
        self._overriding: dict[tuple[str, ...], Model] = {}
        self._seed, self._run_numbers = get_seed(), itertools.count()
        try:
            self._open(Source(path_or_bytes), list(flags))
        except SESSION_ERRORS as error:
            raise as_ort_error(error) from None

    def _open(self, source: Source, flags: list[str]) -> None:
        if source.is_compiled and flags:
            raise ArgumentError(
                f"{self._model_path or 'it'} is already compiled, so it takes no flags"
            )
        recorded = find_recorded(self._sess_options) or RecordedSettings()
        self._folder: Path | None = None
        result = None
        if source.is_compiled:
            with source.as_path() as path:
                self._model = load(path, threads=self._threads)
            # A library's inputs are settled, so only the metadata of its ONNX file still holds.
            self._declared = Declarations(Declarations.from_summary(self._model.summary).metadata)
            # The file is never needed again, and its bytes may be many.
            self._source = Source(b"")
        else:
            sizes = [f"--dim={name}={size}" for name, size in recorded.sizes_by_name.items()]
            self._source = source
            self._flags = [*flags, "--optional", *sizes, *_read_environment_flags()]
            self._model, result = self._compile()
            self._declared, source.files = Declarations.from_summary(result.summary), result.files
            # Flags may hold relative paths, and the program may change its working folder.
            with contextlib.suppress(FileNotFoundError):
                self._folder = Path.cwd()
        self._check_settings_of_model(recorded)
        self._describe_ports(result)

    def _compile(self, *more_flags: str) -> tuple[Model, CompileResult]:
        """A program that passes bytes may have decrypted them, to keep the model off the disk."""
        may_add = self._model_path is not None or os.environ.get("QUANTC_CACHE_BYTES") == "1"
        folder = self._folder if self._folder and self._folder.is_dir() else None
        with self._source.as_path() as path:
            flags = [*more_flags, *self._flags]
            return load_cached(path, flags, self._threads, may_add=may_add, folder=folder)

    def _check_settings_of_model(self, recorded: RecordedSettings) -> None:
        """These settings matter only for some models."""
        if self._reads_config and "ort_config" in self._declared.metadata.custom_metadata_map:
            raise CompileError("quantc does not follow the options in the model's 'ort_config'")
        for denotation in recorded.sizes_by_denotation:
            if denotation.lower() in self._declared.open_denotations:
                raise CompileError(
                    f"quantc does not fix a size by its denotation {denotation!r}; use its name"
                )

    def _describe_ports(self, result: CompileResult | None) -> None:
        declared, flags = self._declared, result.flags if result else []
        # A program does not know of QUANTC_FLAGS, so it goes on feeding an input that they fix.
        names = {each.name for each in declared.inputs}
        fixing = {x.subject: x for x in flags if x.name == "--fix-input"}
        self._fixed_inputs = {
            name: (fixing[name].text, np.load(value) if isinstance(value, Path) else value)
            for name, value in (result.fixed_inputs if result else {}).items()
            if name in names
        }
        if any(flag.name == "--input-shape" and not flag.is_optional for flag in flags):
            declared = Declarations()
        open_names = {size for each in declared.inputs for size in each.shape}
        inputs, outputs = (
            {x.name: x for x in each} for each in (declared.inputs, declared.outputs)
        )
        for port in self._model.inputs:
            if port.name not in inputs or any(flag.name == "--dim" for flag in flags):
                inputs[port.name] = describe_port(port, inputs.get(port.name), open_names)
        hidden = {name for name, flag in fixing.items() if not flag.is_optional}
        self._inputs_meta = [each for each in inputs.values() if each.name not in hidden]
        self._outputs_meta = [
            describe_port(x, outputs.get(x.name), open_names) for x in self._model.outputs
        ]

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._declared.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._declared.metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        _check_providers(providers, provider_options)

    def _choose_model(self, feed: Mapping[str, Any]) -> Model:
        known = self._model.input_names
        given = [x for x in self._declared.overridable if x.name in feed and x.name not in known]
        if not given:
            return self._model
        if (key := tuple(each.name for each in given)) not in self._overriding:
            self._overriding[key], _ = self._compile(*(self._declared.input_flags[x] for x in key))
        return self._overriding[key]

    def _find_unmet_run_setting(self, options: Any) -> str | None:
        return find_unmet_run_option(options)

    def _run(
        self, names: Names, feed: Mapping[str, Any], options: RunOptions | None
    ) -> list[NDArray[Any]]:
        if reason := self._find_unmet_run_setting(options):
            raise RunError(reason)
        known = self._model.output_names
        for name in names or ():
            if name not in known:
                raise refuse_name("output", name, known)
        on_pause = functools.partial(_check_not_ended, options) if options else None
        if on_pause:
            on_pause()
        model = self._model
        if isinstance(feed, Mapping):
            feed = {name: view_value(x) if is_ort_value(x) else x for name, x in feed.items()}
            for name, (flag, fixed) in self._fixed_inputs.items():
                if name in feed and not _holds_fixed_value(fixed, feed.pop(name)):
                    raise RunError(f"input {name!r} differs from what {flag} gives it")
            model = self._choose_model(feed)
        if model.summary.get("random"):
            # ONNX Runtime seeds its generators once, so the runs of a session differ with any seed.
            stream = next(self._run_numbers)
            outputs = model.run(feed, on_pause=on_pause, seed=self._seed, stream=stream)
        else:
            outputs = model.run(feed, on_pause=on_pause)
        return [outputs[known.index(name)] for name in names] if names else outputs

    def run(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """No names means every output."""
        try:
            return self._run(output_names, input_feed, run_options)
        except SESSION_ERRORS as error:
            raise as_ort_error(error) from None

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread gives `callback` the outputs, `user_data`, and any error's message."""
        feed = dict(input_feed)

        def run_and_report() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or type(error).__name__
            callback(outputs, user_data, message)

        threading.Thread(target=run_and_report).start()

    def _make_value(self, array: NDArray[Any]) -> Any:
        return OrtValue(array)

    def _make_empty_value(self, name: str) -> Any:
        """For the output `name`, before a run has allocated it."""
        return EmptyValue()

    def _run_bound(self, names: Sequence[str], feed: Mapping[str, Any], options: Any) -> Any:
        """Gives an array or an OrtValue for each name."""
        return self.run(names, feed, options)

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        outputs = self.run(output_names, input_dict_ort_values, run_options)
        return list(map(self._make_value, outputs))

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Any:
        check_device(device_type)
        return self._make_value(np.zeros(shape, to_dtype(element_type)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(self, run_options)

    def enable_fallback(self) -> None:
        """Does nothing. In ONNX Runtime it chooses what happens when a device fails."""

    def disable_fallback(self) -> None:
        """Does nothing. In ONNX Runtime it chooses what happens when a device fails."""

    def end_profiling(self) -> str:
        """No profile is written, so there is no file to name. `quantc-run --profile` prints one."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0
