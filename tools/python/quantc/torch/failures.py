"""Turns whatever stops PyTorch from capturing a model into a CompileError."""

import contextlib
import os
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from ..compiler.errors import ArgumentError, CompileError
from ..runtime.library import RunError, explain_file, read_summary

_MAX_CAUSE_LENGTH = 400


def check_is_live(model: Any) -> None:
    """Refuses what is often passed in place of a module. This needs no PyTorch."""
    expected = f"expected a module or an ExportedProgram, got {type(model).__name__}"
    if isinstance(model, str | os.PathLike):
        try:
            read_summary(model)
            cause = "this is a compiled library; open it with quantc.load"
        except (RunError, OSError):
            cause = explain_file(model)
        raise ArgumentError(
            f"{expected}; a model's file goes to quantc.InferenceSession, or to the commands "
            "quantc compile and quantc quantize" + (f"\n{model}: {cause}" if cause else "")
        )
    if isinstance(model, Mapping):
        raise ArgumentError(
            f"{expected}; a state dict holds weights and no graph, so load it into its module"
        )


def summarize(error: Exception) -> str:
    """One line of PyTorch's message, which may go on for pages or speak only of its own source."""
    text = str(error).strip()
    if "INTERNAL ASSERT FAILED" in text:
        return "PyTorch does not support what it does, and gives no reason"
    lines = text.splitlines() or [""]
    # TorchScript puts the cause after its stack.
    line = lines[-1] if "Traceback of TorchScript" in text else lines[0]
    line = line.partition(" This could be because")[0][:_MAX_CAUSE_LENGTH]
    return f"{type(error).__name__}: {line.removeprefix(f'{type(error).__name__}: ')}".strip(": ")


def _locate(model: Any, error: Exception) -> str:
    """The innermost of the model's modules that was running."""
    import torch

    modules = model.named_modules() if isinstance(model, torch.nn.Module) else ()
    names = {id(module): name for name, module in modules}
    running = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    module = next((each for each in reversed(running) if id(each) in names), model)
    kind = getattr(module, "_get_name", lambda: type(module).__name__)()
    # A subclass of Tensor, such as torchao's quantize_ makes, brings code of its own.
    weights = module.parameters(recurse=False) if isinstance(module, torch.nn.Module) else ()
    subclasses = {type(each) for each in weights} - {torch.Tensor, torch.nn.Parameter}
    kind += "".join(sorted(f", with weights of type {each.__name__}" for each in subclasses))
    name = names.get(id(module))
    return f"module '{name}' ({kind})" if name else f"the model ({kind})"


def describe_failure(model: Any, action: str, error: Exception, advice: str = "") -> CompileError:
    """`cannot ACTION MODULE: CAUSE; ADVICE`."""
    message = f"cannot {action} {_locate(model, error)}: {summarize(error).rstrip('.!')}"
    return CompileError(f"{message}; {advice}" if advice else message)


@contextlib.contextmanager
def reporting(model: Any, action: str) -> Iterator[None]:
    """Turns errors into CompileError, but for a warning that the caller's filter has raised."""
    try:
        yield
    except (CompileError, Warning):
        raise
    except Exception as error:
        raise describe_failure(model, action, error) from error
