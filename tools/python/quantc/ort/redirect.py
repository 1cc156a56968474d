"""Changes ONNX Runtime's classes in place, so that their methods lead to quantc's.

The classes stay the same objects, so subclasses, `isinstance` and earlier imports all hold. An
instance that quantc serves holds a delegate, an object of quantc's that gets its calls. Any other
instance behaves as it did.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

from ..compiler.errors import ArgumentError, CompileError
from ..runtime.callers import list_callers, warn_caller
from ..runtime.library import RunError
from .binding import IOBinding
from .errors import FallbackWarning, as_ort_error
from .fallback import FallbackSession, may_fall_back, name_model
from .recording import record_settings, unknown_functions
from .settings import (
    ProviderOptions,
    Providers,
    RecordedSettings,
    find_recorded,
    find_unmet_variable,
    list_accelerators,
    matches,
    pair_providers,
)

_DELEGATE = "_quantc_delegate"
_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}


def _find_ort_only_feature(
    onnxruntime: Any, options: Any, providers: Providers, provider_options: ProviderOptions
) -> str | None:
    """Says why a session needs ONNX Runtime itself. It gets that even with the fallback off."""
    # ONNX Runtime runs on the processor if a provider is not installed, or the list is malformed.
    with contextlib.suppress(ValueError):
        wanted = list_accelerators(pair_providers(providers, provider_options))
        if devices := [name for name in wanted if name in onnxruntime.get_available_providers()]:
            return f"it asks for {', '.join(devices)}"
    if not isinstance(options, onnxruntime.SessionOptions):
        return None
    if options.enable_profiling or options.optimized_model_filepath:
        return "its options ask for a profile or an optimized model, which only ONNX Runtime writes"
    recorded = find_recorded(options) or RecordedSettings()
    if any(matches(name, ["add_*initializer*"]) for name in recorded.unknown):
        return "its options replace initializers"
    if hasattr(options, "has_providers") and options.has_providers():
        return "its options choose a provider"
    return None


def _list_overridden_methods(onnxruntime: Any, kind: type) -> list[str]:
    """The private methods of ONNX Runtime's that a subclass replaces. A delegate calls none."""
    base = onnxruntime.InferenceSession
    methods = [x for x in dir(base) if x.startswith("_") and not x.endswith("__")]
    return [x for x in methods if any(x in vars(y) for y in kind.__mro__ if y not in base.__mro__)]


def _check_environment(onnxruntime: Any, kind: type, options: Any, keywords: Any) -> None:
    """Refuses the keywords, functions, overrides and variables that quantc does not follow."""
    unknown = [
        *(f"the keyword {name}" for name in keywords if name not in _KEYWORDS),
        *(f"onnxruntime.{name}" for name in sorted(unknown_functions)),
        *(f"{kind.__name__}.{name}" for name in _list_overridden_methods(onnxruntime, kind)),
    ]
    if not isinstance(options, onnxruntime.SessionOptions):
        unknown.append(f"options of type {type(options).__name__}")
    if (
        reason := f"quantc does not follow {', '.join(unknown)}"
        if unknown
        else find_unmet_variable()
    ):
        raise as_ort_error(CompileError(reason))


def _redirect_methods(kind: type, find_method: Callable[[Any, str], Any]) -> None:
    """`find_method` takes a delegate and a method's name."""

    def wrap(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def method(self: Any, /, *arguments: Any, **named: Any) -> Any:
            if (delegate := vars(self).get(_DELEGATE)) is None:
                return original(self, *arguments, **named)
            return find_method(delegate, name)(*arguments, **named)

        return method

    for name in dir(kind):
        if not name.startswith("_") and callable(original := getattr(kind, name)):
            setattr(kind, name, wrap(name, original))


def _redirect_constructor(onnxruntime: Any) -> None:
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
        vars(self).pop(_DELEGATE, None)
        arguments = self, path_or_bytes, sess_options, providers, provider_options
        # ONNX Runtime's own tools, such as its quantizer, keep its sessions.
        if list_callers()[1:2] == ["onnxruntime"] or not isinstance(
            path_or_bytes, str | bytes | os.PathLike
        ):
            original(*arguments, **keywords)
            return
        if not (reason := _find_ort_only_feature(onnxruntime, *arguments[2:])):
            options = sess_options or onnxruntime.SessionOptions()
            try:
                _check_environment(onnxruntime, type(self), options, keywords)
                delegate = FallbackSession(
                    onnxruntime, path_or_bytes, options, *arguments[3:], **keywords
                )
            except (CompileError, RunError, OSError) as error:
                # A mistake in the user's own flags is no refusal of the model.
                if isinstance(error, ArgumentError) or not may_fall_back():
                    raise
                reason = str(error).removeprefix("error: ")
            else:
                _attach(self, delegate, path_or_bytes, sess_options)
                return
        # If ONNX Runtime refuses the model too, its error is all that the program sees.
        original(*arguments, **keywords)
        name = name_model(path_or_bytes)
        warn_caller(f"ONNX Runtime runs {name} in place of quantc: {reason}", FallbackWarning)

    onnxruntime.InferenceSession.__init__ = start


def _attach(session: Any, delegate: FallbackSession, model: Any, options: Any) -> None:
    """Also sets the private attributes of ONNX Runtime's session, which libraries read."""
    vars(session).update(
        {_DELEGATE: delegate},
        _model_path=delegate._model_path,
        _model_bytes=model if isinstance(model, bytes) else None,
        _sess_options=delegate.get_session_options(),
        _sess_options_initial=options,
        _inputs_meta=delegate.get_inputs(),
        _outputs_meta=delegate.get_outputs(),
        _model_meta=delegate.get_modelmeta(),
        _providers=delegate.get_providers(),
        _provider_options=delegate.get_provider_options(),
    )


def _redirect_set_providers(onnxruntime: Any) -> None:
    """As in ONNX Runtime, the session starts again, with what its options hold by then."""
    kind = onnxruntime.InferenceSession
    redirected, start = kind.set_providers, kind.__init__

    @functools.wraps(redirected)
    def set_providers(
        self: Any, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        if not (delegate := vars(self).get(_DELEGATE)):
            redirected(self, providers, provider_options)
            return
        pair_providers(providers, provider_options)
        model, options = self._model_path or self._model_bytes, self._sess_options_initial
        try:
            start(self, model, options, providers, provider_options, **delegate._keywords)
        except Exception:
            vars(self)[_DELEGATE] = delegate
            raise

    kind.set_providers = set_providers


def _redirect_binding(onnxruntime: Any) -> None:
    """A binding gets a delegate if its session has one."""
    original = onnxruntime.IOBinding.__init__

    @functools.wraps(original)
    def start(self: Any, session: Any) -> None:
        if delegate := vars(session).get(_DELEGATE):
            vars(self)[_DELEGATE] = binding = IOBinding(delegate)
            self._run = binding._run
        else:
            original(self, session)

    onnxruntime.IOBinding.__init__ = start
    _redirect_methods(onnxruntime.IOBinding, getattr)


@functools.cache
def redirect(onnxruntime: Any) -> None:
    """Patches the module `onnxruntime`. A second call does nothing."""
    kind = onnxruntime.InferenceSession
    # `io_binding` is left alone, since a program expects an instance of ONNX Runtime's IOBinding.
    io_binding = kind.io_binding
    _redirect_methods(kind, FallbackSession.find_method)
    kind.io_binding = io_binding
    _redirect_constructor(onnxruntime)
    _redirect_set_providers(onnxruntime)
    _redirect_binding(onnxruntime)
    record_settings(onnxruntime)
