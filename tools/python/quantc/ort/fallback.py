"""The session that serves a patched onnxruntime.InferenceSession."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from ..compiler.errors import CompileError
from ..runtime.callers import warn_caller
from ..runtime.library import RunError
from .errors import FallbackWarning, RunEndedError
from .recording import copy_session_options
from .session import InferenceSession, Names
from .settings import HARMLESS_SESSION_METHODS, find_unmet_run_option, matches
from .source import Source
from .values import OrtValue, is_ort_value, to_ort_value


def may_fall_back() -> bool:
    return os.environ.get("QUANTC_FALLBACK") != "0"


def name_model(model: Any) -> str:
    return "a model given as bytes" if isinstance(model, bytes) else os.fspath(model)


class FallbackSession(InferenceSession):
    """Passes the runs that quantc refuses, and the methods that it lacks, to ONNX Runtime."""

    def __init__(self, onnxruntime: Any, model: Any, *arguments: Any, **keywords: Any) -> None:
        self._onnxruntime, self._keywords, self._name = onnxruntime, keywords, name_model(model)
        self._original: Any = None
        self._opening, self._has_warned = threading.Lock(), False
        # The program has called this method, which quantc lacks and which may change the results.
        self._unknown_method: str | None = None
        super().__init__(model, *arguments, **keywords)

    def _open(self, source: Source, flags: list[str]) -> None:
        # The program takes its model for data, but loading a library runs its code.
        if source.is_compiled and not self._name.endswith(".so"):
            raise CompileError("it is a compiled library, but its name does not end in .so")
        self._sess_options = copy_session_options(self._onnxruntime, self._sess_options)
        self._initial_options = copy_session_options(self._onnxruntime, self._sess_options)
        super()._open(source, flags)

    def _make_value(self, array: NDArray[Any]) -> Any:
        return to_ort_value(self._onnxruntime.OrtValue, array)

    def _make_empty_value(self, name: str) -> Any:
        """ONNX Runtime makes an OrtValue without a tensor only through a binding."""
        binding = self._get_ort_session().io_binding()
        binding.bind_output(name)
        return binding.get_outputs()[0]

    def _get_ort_session(self) -> Any:
        """ONNX Runtime's own session for the model, which is made at the first need."""
        with self._opening:
            if self._original is None:
                kind = self._onnxruntime.InferenceSession
                session, start = object.__new__(kind), kind.__init__.__wrapped__
                model, options = self._source.get(), self._initial_options
                start(session, model, options, self.get_providers(), **self._keywords)
                self._original = session
        return self._original

    def find_method(self, name: str) -> Any:
        if hasattr(self, name):
            return getattr(self, name)
        method = getattr(self._get_ort_session(), name)
        if not matches(name, HARMLESS_SESSION_METHODS):
            self._unknown_method = name
        return method

    def _find_unmet_run_setting(self, options: Any) -> str | None:
        if self._unknown_method:
            return f"quantc does not follow the session's {self._unknown_method}"
        return find_unmet_run_option(options)

    def _warn_once(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = f"ONNX Runtime takes the runs of {self._name} that quantc refuses: {cause}"
            warn_caller(message, FallbackWarning)

    def _run_or_fall_back(self, ours: Callable[[], Any], theirs: Callable[[Any], Any]) -> Any:
        """quantc is asked first each time, so a result never depends on the runs before it."""
        try:
            return ours()
        except (RunError, CompileError) as error:
            if isinstance(error, RunEndedError) or not may_fall_back():
                raise
            cause = str(error)
        # If the input is simply wrong, the program gets the very error that it has always got.
        outputs = theirs(self._get_ort_session())
        self._warn_once(cause)
        return outputs

    # ONNX Runtime's ways to run differ in the options that they follow, so each falls back on its
    # own counterpart.
    def run(
        self, output_names: Names, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> Any:
        def theirs(session: Any) -> Any:
            feed = {k: x.numpy() if isinstance(x, OrtValue) else x for k, x in input_feed.items()}
            return session.run(output_names, feed, run_options)

        return self._run_or_fall_back(
            lambda: InferenceSession.run(self, output_names, input_feed, run_options), theirs
        )

    def run_with_ort_values(
        self, output_names: Names, input_dict_ort_values: Mapping[str, Any], run_options: Any = None
    ) -> Any:
        arguments = output_names, input_dict_ort_values, run_options
        return self._run_or_fall_back(
            lambda: list(map(self._make_value, InferenceSession.run(self, *arguments))),
            lambda session: session.run_with_ort_values(*arguments),
        )

    def _run_bound(self, names: Sequence[str], feed: Mapping[str, Any], options: Any) -> Any:
        def theirs(session: Any) -> Any:
            binding = session.io_binding()
            values = {k: x if is_ort_value(x) else self._make_value(x) for k, x in feed.items()}
            for name, value in values.items():
                binding.bind_ortvalue_input(name, value)
            for name in names:
                binding.bind_output(name)
            session.run_with_iobinding(binding, options)
            return binding.get_outputs()

        return self._run_or_fall_back(
            lambda: InferenceSession.run(self, names, feed, options), theirs
        )

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[NDArray[Any]], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        arguments = output_names, input_feed, callback, user_data, run_options
        if may_fall_back() and (reason := self._find_unmet_run_setting(run_options)):
            self._get_ort_session().run_async(*arguments)
            self._warn_once(reason)
        else:
            super().run_async(*arguments)
