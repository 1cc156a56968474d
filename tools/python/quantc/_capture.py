"""Writes each kind of live model as an archive that the compiler imports."""

import contextlib
import copy
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket

# The newest releases keep the tracer, but not its public name.
from torch.jit._trace import trace
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from . import _aten_graph
from ._compiler import ArgumentError
from ._failures import describe_failure, reporting

_TYPE_NAMES = {
    torch.float32: "f32",
    torch.bool: "bool",
    torch.uint8: "u8",
    **{getattr(torch, f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
}


def _quantize(value: Any) -> Any:
    if isinstance(value, list):
        return [_quantize(each) for each in value]
    return torch.quantize_per_tensor(value.float(), 1.0, 0, torch.quint8)


class _StandIns(TorchDispatchMode):  # type: ignore[misc]
    """Answers a quantized operator with floats.

    The tracer records each real operator before it gets here, and needs only a result of the right
    shape. So every tensor stays float, and is quantized just for an operator that insists.
    """

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if operator.overloadpacket is torch.ops.aten.quantize_per_tensor:
            return args[0].clone()
        args = [each.contiguous() if isinstance(each, torch.Tensor) else each for each in args]
        for count in itertools.count():
            try:
                result = operator(*map(_quantize, args[:count]), *args[count:], **kwargs or {})
            except RuntimeError:
                if count == len(args) or not isinstance(args[count], torch.Tensor | list):
                    raise
            else:
                break
        return result.dequantize() if getattr(result, "is_quantized", False) else result


class _Lenient(TorchFunctionMode):  # type: ignore[misc]
    """Lets a trace pass where float and quantized tensors meet.

    Only quantized operators get stand-ins: under a dispatch mode the tracer misses some others.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = str(function) if isinstance(function, OpOverloadPacket | OpOverload) else ""
        is_quantized = name.startswith("quantized.") or function is torch.quantize_per_tensor
        with _StandIns() if is_quantized else contextlib.nullcontext():
            return function(*args, **kwargs or {})


def _freeze_observers(model: Any) -> Any:
    if not any(hasattr(module, "disable_observer") for module in model.modules()):
        return model
    model = copy.deepcopy(model)
    for module in model.modules():
        if hasattr(module, "disable_observer"):
            module.disable_observer()
    return model


def _runs(model: Any, inputs: Any) -> bool:
    try:
        with torch.no_grad():
            if isinstance(inputs, Mapping):
                model(**inputs)
            else:
                model(*inputs)
    except Exception:
        return False
    return True


def _trace(model: Any, inputs: Any) -> Any:
    key = "example_kwarg_inputs" if isinstance(inputs, Mapping) else "example_inputs"
    try:
        with torch.no_grad(), _Lenient():
            return trace(model, check_trace=False, strict=False, **{key: inputs})
    except Exception as error:
        advice = (
            "the model runs, but not under the tracer, so replace that part or leave it in float"
            if _runs(model, inputs)
            else "the model also fails on example_inputs without the tracer, so check those"
        )
        raise describe_failure(model, "trace", error, advice) from error


def _find_tied_axes(graph: torch.fx.Graph) -> dict[str, str]:
    """Export may make one size of several axes. Names each after the last of them."""
    symbols = {
        f"{node.name}_{axis}": str(size)
        for node in graph.find_nodes(op="placeholder")
        for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ()))
        if isinstance(size, torch.SymInt)
    }
    last = {symbol: axis for axis, symbol in symbols.items()}
    return {axis: last[symbol] for axis, symbol in symbols.items()}


def _describe_inputs(
    names: Sequence[str], inputs: Any, dynamic_shapes: Any, tied: Mapping[str, str]
) -> list[str]:
    """The flags that give each input's type and sizes."""
    tensors = (
        dict(inputs) if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=False))
    )
    if not isinstance(dynamic_shapes, Mapping):
        dynamic_shapes = dict(zip(tensors, dynamic_shapes or (), strict=False))
    if unknown := dynamic_shapes.keys() - tensors.keys():
        raise ArgumentError(
            f"dynamic_shapes names {sorted(unknown)}, but the inputs are {[*tensors]}"
        )
    flags, bounds = [], {}
    for name, tensor in tensors.items():
        if not torch.is_tensor(tensor) or tensor.dtype not in _TYPE_NAMES:
            raise ArgumentError(f"input '{name}' is not a tensor of float32, bool or integers")
        sizes = [str(size) for size in tensor.shape]
        axes = dynamic_shapes.get(name) or {}
        for axis, size in axes.items() if isinstance(axes, Mapping) else enumerate(axes):
            if size is None or isinstance(size, int) or size == torch.export.Dim.STATIC:
                continue
            if not -len(sizes) <= axis < len(sizes):
                raise ArgumentError(
                    f"dynamic_shapes names axis {axis} of '{name}', which has {len(sizes)}"
                )
            unnamed = tied.get(f"{name}_{axis}", f"{name}_{axis}")
            sizes[axis] = size if isinstance(size, str) else getattr(size, "__name__", unnamed)
            if isinstance(getattr(size, "max", None), int):
                bounds[sizes[axis]] = f"--dim={sizes[axis]}={size.min or 0}..{size.max}"
        flags.append(f"--input-shape={name}={_TYPE_NAMES[tensor.dtype]}:{','.join(sizes)}")
    return [*flags, *bounds.values()]


def _save(model: Any, inputs: Any, dynamic_shapes: Any, path: Path) -> list[str]:
    if torch.is_tensor(inputs):
        inputs = (inputs,)
    if not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        raise ArgumentError(f"expected a module or an ExportedProgram, got {type(model).__name__}")
    if isinstance(model, torch.export.ExportedProgram):
        with path.open("wb") as file:
            torch.export.save(model, file)
        names = model.graph_signature.user_inputs
    elif _aten_graph.is_aten_graph(model):
        names = _aten_graph.save(model, path)
    else:
        if not isinstance(model, torch.jit.ScriptModule):
            inputs = inputs if isinstance(inputs, Mapping) else tuple(inputs)
            model = _trace(_freeze_observers(model), inputs)
        model.save(str(path))
        names = [argument.name for argument in model.forward.schema.arguments[1:]]
        return _describe_inputs(names, inputs, dynamic_shapes, {})
    # An exported graph knows its sizes, which the flags can only name or narrow.
    tied = _find_tied_axes(model.graph)
    return _describe_inputs(names, inputs, dynamic_shapes, tied) if dynamic_shapes else []


def save(model: Any, inputs: Any, dynamic_shapes: Any, path: Path) -> list[str]:
    """Returns the flags that the compiler needs beside the file. Fails with a CompileError."""
    with reporting(model, "capture"):
        return _save(model, inputs, dynamic_shapes, path)
