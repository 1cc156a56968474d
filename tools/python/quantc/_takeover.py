"""Changes ONNX Runtime's classes in place, so that their methods lead to quantc's.

The classes stay the same objects, so subclasses, `isinstance` and earlier imports all hold. An
instance that quantc serves has a stand-in, and any other behaves as it did.
"""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ._binding import IOBinding
from ._compiler import ArgumentError, CompileError
from ._errors import FallbackWarning, RunEndedError, list_callers, warn_caller
from ._library import RunError
from ._options import ProviderOptions, Providers, list_accelerators
from ._session import InferenceSession, Names
from ._values import OrtValue

_STAND_IN = "_quantc_stand_in"
# These change a model's weights, and the options cannot be asked whether they were called.
_REPLACING_WEIGHTS = (
    "add_initializer",
    "add_external_initializers",
    "add_external_initializers_from_files_in_memory",
)


@dataclass
class _Requests:
    """What a program has told one of ONNX Runtime's SessionOptions through its methods."""

    fixed_sizes: dict[str, int] = field(default_factory=dict)
    replaces_weights: bool = False


_requests: weakref.WeakKeyDictionary[Any, _Requests] = weakref.WeakKeyDictionary()


def _may_fall_back() -> bool:
    return os.environ.get("QUANTC_FALLBACK") != "0"


def _name_model(model: Any) -> str:
    return "a model given as bytes" if isinstance(model, bytes) else os.fspath(model)


class _StandIn(InferenceSession):
    """Gives ONNX Runtime each input that it refuses, and each method that it lacks."""

    def __init__(
        self, onnxruntime: Any, model: Any, options: Any, keywords: dict[str, Any]
    ) -> None:
        self._onnxruntime, self._keywords, self._name = onnxruntime, keywords, _name_model(model)
        self._original: Any = None
        self._opening, self._has_warned = threading.Lock(), False
        super().__init__(model, options or onnxruntime.SessionOptions())

    def _get_fixed_sizes(self) -> Mapping[str, int]:
        return _requests.get(self._sess_options, _Requests()).fixed_sizes

    def _make_value(self, array: NDArray[Any]) -> Any:
        return self._onnxruntime.OrtValue.ortvalue_from_numpy(array)

    def start_original(self, session: Any, providers: Providers, options: ProviderOptions) -> None:
        start = self._onnxruntime.InferenceSession.__init__.__wrapped__
        start(session, self._source.get(), self._sess_options, providers, options, **self._keywords)

    def get_original(self) -> Any:
        """ONNX Runtime's session, which costs nothing until it is needed."""
        with self._opening:
            if self._original is None:
                session = object.__new__(self._onnxruntime.InferenceSession)
                self.start_original(session, self.get_providers(), None)
                self._original = session
        return self._original

    def run(
        self, output_names: Names, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> Any:
        """quantc is asked first each time, so a result never depends on the runs before it."""
        try:
            return super().run(output_names, input_feed, run_options)
        except (RunError, CompileError) as error:
            if isinstance(error, RunEndedError) or not _may_fall_back():
                raise
            cause = str(error)
        # If the input is simply wrong, the program gets the very error that it has always got.
        feed = {name: x.numpy() if isinstance(x, OrtValue) else x for name, x in input_feed.items()}
        outputs = self.get_original().run(output_names, feed, run_options)
        if not self._has_warned:
            self._has_warned = True
            message = f"ONNX Runtime runs the inputs of {self._name} that quantc refuses: {cause}"
            warn_caller(message, FallbackWarning)
        return outputs


def _find_devices(onnxruntime: Any, providers: Providers, options: ProviderOptions) -> str:
    """A provider that is not installed leaves the work to the processor, and so to quantc."""
    available = onnxruntime.get_available_providers()
    return ", ".join(name for name in list_accelerators(providers, options) if name in available)


def _find_unmet_option(options: Any) -> str | None:
    if options is None:
        return None
    if options.enable_profiling or options.optimized_model_filepath:
        return "its options ask for a profile or an optimized model, which only ONNX Runtime writes"
    if _requests.get(options, _Requests()).replaces_weights:
        return "its options replace initializers"
    if hasattr(options, "has_providers") and options.has_providers():
        return "its options choose a provider"
    return None


def _redirect_methods(kind: type, find_owner: Callable[[Any, str], Any]) -> None:
    """`find_owner` takes a stand-in and a method's name, and returns the object that serves it."""

    def redirect(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def method(self: Any, /, *arguments: Any, **named: Any) -> Any:
            if (stand_in := vars(self).get(_STAND_IN)) is None:
                return original(self, *arguments, **named)
            return getattr(find_owner(stand_in, name), name)(*arguments, **named)

        return method

    for name in dir(kind):
        if not name.startswith("_") and callable(original := getattr(kind, name)):
            setattr(kind, name, redirect(name, original))


def _take_over_start(onnxruntime: Any) -> None:
    original = onnxruntime.InferenceSession.__init__

    @functools.wraps(original)
    def start(
        self: Any,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **keywords: Any,
    ) -> None:
        vars(self).pop(_STAND_IN, None)
        arguments = self, path_or_bytes, sess_options, providers, provider_options
        # ONNX Runtime's own tools, such as its quantizer, keep its sessions.
        if list_callers()[1:2] == ["onnxruntime"] or not isinstance(
            path_or_bytes, str | bytes | os.PathLike
        ):
            original(*arguments, **keywords)
            return
        devices = _find_devices(onnxruntime, providers, provider_options)
        reason = f"it asks for {devices}" if devices else _find_unmet_option(sess_options)
        if not reason:
            try:
                stand_in = _StandIn(onnxruntime, path_or_bytes, sess_options, keywords)
            except (CompileError, RunError, OSError) as error:
                # A mistake in the user's own settings is no refusal of the model.
                if isinstance(error, ArgumentError) or not _may_fall_back():
                    raise
                reason = str(error).removeprefix("error: ")
            else:
                stand_in.set_providers(providers, provider_options)
                _attach(self, stand_in, path_or_bytes)
                return
        # If ONNX Runtime refuses the model too, its error is all that the program sees.
        original(*arguments, **keywords)
        name = _name_model(path_or_bytes)
        warn_caller(f"ONNX Runtime runs {name} in place of quantc: {reason}", FallbackWarning)

    onnxruntime.InferenceSession.__init__ = start


def _attach(session: Any, stand_in: _StandIn, model: Any) -> None:
    """Libraries also read these private names of ONNX Runtime's."""
    vars(session).update(
        {_STAND_IN: stand_in},
        _model_path=stand_in._model_path,
        _model_bytes=model if isinstance(model, bytes) else None,
        _sess_options=stand_in.get_session_options(),
        _inputs_meta=stand_in.get_inputs(),
        _outputs_meta=stand_in.get_outputs(),
        _model_meta=stand_in.get_modelmeta(),
        _providers=stand_in.get_providers(),
        _provider_options=stand_in.get_provider_options(),
    )


def _take_over_set_providers(onnxruntime: Any) -> None:
    redirected = onnxruntime.InferenceSession.set_providers

    @functools.wraps(redirected)
    def set_providers(
        self: Any, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        stand_in = vars(self).get(_STAND_IN)
        if stand_in and (devices := _find_devices(onnxruntime, providers, provider_options)):
            stand_in.start_original(self, providers, provider_options)
            del vars(self)[_STAND_IN]
            message = (
                f"ONNX Runtime runs {stand_in._name} in place of quantc: it asks for {devices}"
            )
            warn_caller(message, FallbackWarning)
        else:
            redirected(self, providers, provider_options)

    onnxruntime.InferenceSession.set_providers = set_providers


def _take_over_binding(onnxruntime: Any) -> None:
    """A binding gets a stand-in if its session has one."""
    original = onnxruntime.IOBinding.__init__

    @functools.wraps(original)
    def start(self: Any, session: Any) -> None:
        if stand_in := vars(session).get(_STAND_IN):
            vars(self)[_STAND_IN] = binding = IOBinding(stand_in)
            self._run = binding._run
        else:
            original(self, session)

    onnxruntime.IOBinding.__init__ = start
    _redirect_methods(onnxruntime.IOBinding, lambda binding, _: binding)


def _watch_options(kind: type) -> None:
    def watch(name: str, record: Callable[..., None]) -> None:
        original = getattr(kind, name)

        def method(self: Any, *arguments: Any) -> None:
            original(self, *arguments)
            record(_requests.setdefault(self, _Requests()), *arguments)

        setattr(kind, name, method)

    def record_size(requests: _Requests, name: str, size: int) -> None:
        requests.fixed_sizes[name] = size

    def record_weights(requests: _Requests, *_: Any) -> None:
        requests.replaces_weights = True

    watch("add_free_dimension_override_by_name", record_size)
    for name in _REPLACING_WEIGHTS:
        if hasattr(kind, name):
            watch(name, record_weights)


@functools.cache
def take_over(onnxruntime: Any) -> None:
    """Does nothing the second time."""
    kind = onnxruntime.InferenceSession
    # ONNX Runtime's own makes an instance of its IOBinding, which is what a program expects.
    io_binding = kind.io_binding
    _redirect_methods(kind, lambda ours, name: ours if hasattr(ours, name) else ours.get_original())
    kind.io_binding = io_binding
    _take_over_start(onnxruntime)
    _take_over_set_providers(onnxruntime)
    _take_over_binding(onnxruntime)
    _watch_options(onnxruntime.SessionOptions)
