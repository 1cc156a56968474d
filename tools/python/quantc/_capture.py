"""Writes each kind of live model as an archive that the compiler imports."""

import copy
import inspect
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

# The newest releases keep the tracer, but not its public name.
from torch.jit._trace import trace
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from . import _aten_graph, _decomposition
from ._compiler import ArgumentError, find_program
from ._failures import describe_failure, reporting
from ._trace_modes import FIX_SIZE, Lenient, SizeWatcher

_TYPE_NAMES = {
    torch.float32: "f32",
    torch.bool: "bool",
    torch.uint8: "u8",
    **{getattr(torch, f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
}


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


def _trace(model: Any, inputs: Any, has_open_sizes: bool) -> Any:
    key = "example_kwarg_inputs" if isinstance(inputs, Mapping) else "example_inputs"
    try:
        with torch.no_grad(), Lenient(), SizeWatcher() if has_open_sizes else nullcontext():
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


def _name_inputs(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    return dict(inputs) if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=False))


def _find_open_axes(tensors: Mapping[str, Any], dynamic_shapes: Any) -> dict[str, dict[int, Any]]:
    """What `dynamic_shapes` says of each open axis of each input."""
    if not isinstance(dynamic_shapes, Mapping):
        dynamic_shapes = dict(zip(tensors, dynamic_shapes or (), strict=False))
    if unknown := dynamic_shapes.keys() - tensors.keys():
        raise ArgumentError(
            f"dynamic_shapes names {sorted(unknown)}, but the inputs are {[*tensors]}"
        )
    found: dict[str, dict[int, Any]] = {name: {} for name in tensors}
    for name, tensor in tensors.items():
        if not torch.is_tensor(tensor) or tensor.dtype not in _TYPE_NAMES:
            raise ArgumentError(f"input '{name}' is not a tensor of float32, bool or integers")
        axes, rank = dynamic_shapes.get(name) or {}, tensor.dim()
        for axis, size in axes.items() if isinstance(axes, Mapping) else enumerate(axes):
            if size is None or isinstance(size, int) or size == torch.export.Dim.STATIC:
                continue
            if not -rank <= axis < rank:
                raise ArgumentError(
                    f"dynamic_shapes names axis {axis} of '{name}', which has {rank}"
                )
            found[name][axis] = size
    return found


def _describe_inputs(
    names: Sequence[str], inputs: Any, dynamic_shapes: Any, tied: Mapping[str, str]
) -> list[str]:
    """The flags that give each input's type and sizes."""
    tensors = _name_inputs(names, inputs)
    flags, bounds = [], {}
    for name, axes in _find_open_axes(tensors, dynamic_shapes).items():
        tensor = tensors[name]
        sizes = [str(size) for size in tensor.shape]
        for axis, size in axes.items():
            unnamed = tied.get(f"{name}_{axis}", f"{name}_{axis}")
            sizes[axis] = size if isinstance(size, str) else getattr(size, "__name__", unnamed)
            if isinstance(getattr(size, "max", None), int):
                bounds[sizes[axis]] = f"--dim={sizes[axis]}={size.min or 0}..{size.max}"
        flags.append(f"--input-shape={name}={_TYPE_NAMES[tensor.dtype]}:{','.join(sizes)}")
    return [*flags, *bounds.values()]


def _list_spread(name: str, count: int) -> list[str]:
    """As export names the items of `*name`."""
    return [f"{name}_{index}" for index in range(count)]


def _save_script(model: Any, inputs: Any, dynamic_shapes: Any, path: Path) -> list[str]:
    model.save(str(path))
    names = [argument.name for argument in model.forward.schema.arguments[1:]]
    if len(set(names)) == len(names):
        return _describe_inputs(names, inputs, dynamic_shapes, {})
    # The tracer may give one name to several of `*inputs`, so the flags go by position.
    flags = _describe_inputs(_list_spread("inputs", len(names)), inputs, dynamic_shapes, {})
    return [re.sub(r"^(--input-shape=)\w+=", r"\1", flag) for flag in flags]


def _save_graph(model: Any, inputs: Any, dynamic_shapes: Any, path: Path) -> list[str]:
    """For an ExportedProgram, or a GraphModule of ATen operators."""
    if isinstance(model, torch.fx.GraphModule):
        names = _aten_graph.save(model, path)
    elif _has_subclasses(model) or any(map(_decomposition.is_missing, _list_targets(model))):
        names = _aten_graph.save_program(model, path)
    else:
        with path.open("wb") as file:
            torch.export.save(model, file)
        names = model.graph_signature.user_inputs
    # An exported graph knows its sizes, which the flags can only name or narrow.
    tied = _find_tied_axes(model.graph)
    return _describe_inputs(names, inputs, dynamic_shapes, tied) if dynamic_shapes else []


def _list_targets(program: Any) -> list[Any]:
    graphs = (each.graph for each in program.graph_module.modules() if hasattr(each, "graph"))
    return [node.target for graph in graphs for node in graph.nodes]


def _has_subclasses(model: Any) -> bool:
    """The weights that torchao's quantize_ makes are subclasses of Tensor."""
    return any(map(is_traceable_wrapper_subclass, (*model.parameters(), *model.buffers())))


def _list_parameters(model: Any, count: int) -> list[str]:
    """The names of so many inputs by position."""
    names: list[str] = []
    for name, parameter in inspect.signature(model.forward).parameters.items():
        is_list = parameter.kind == parameter.VAR_POSITIONAL
        names += _list_spread(name, count) if is_list else [name]
    return names[:count]


def _save_export(
    model: Any, inputs: Any, dynamic_shapes: Any, path: Path, strict: bool = False
) -> list[str]:
    tensors = _name_inputs(_list_parameters(model, len(inputs)), inputs)
    examples, shapes = {}, torch.export.ShapesCollection()
    for name, axes in _find_open_axes(tensors, dynamic_shapes).items():
        # Export takes a size of 1 for a constant, and one tensor in two places for one input.
        example = tensors[name].clone()
        for axis in axes:
            example = torch.cat([example] * (2 if example.size(axis) == 1 else 1), axis)
        examples[name] = example
        shapes[example] = {axis % example.dim(): torch.export.Dim.DYNAMIC for axis in axes}
    arguments = ((), examples) if isinstance(inputs, Mapping) else (tuple(examples.values()), {})
    with torch.no_grad():
        program = torch.export.export(model, *arguments, dynamic_shapes=shapes, strict=strict)
    names = _aten_graph.save_program(program, path, [*tensors])
    return _describe_inputs(names, inputs, dynamic_shapes, _find_tied_axes(program.graph))


def _imports_whole(path: Path, flags: Sequence[str]) -> bool:
    """Whether the compiler takes the file, and keeps its open sizes open."""
    output = path.with_suffix(".mlirbc")
    command = [str(find_program()), "compile", str(path), *flags, "--emit=imported", f"-o={output}"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    output.unlink(missing_ok=True)
    return done.returncode == 0 and FIX_SIZE not in done.stderr


def _try_export(
    model: Any, inputs: Any, dynamic_shapes: Any, path: Path, strict: bool = False
) -> list[str] | None:
    """Leaves the file as it is, and returns None, unless the compiler takes the export whole."""
    exported = path.with_suffix(".pt2")
    try:
        flags = _save_export(model, inputs, dynamic_shapes, exported, strict)
    except Exception:
        # The caller goes on to report what is wrong with the trace.
        return None
    if not _imports_whole(exported, flags):
        return None
    exported.replace(path)
    return flags


def _save_module(model: Any, inputs: Any, dynamic_shapes: Any, path: Path) -> list[str]:
    """The tracer is quick, and follows quantized modules. Export steps in where it falls short."""
    if _has_subclasses(model):
        with reporting(model, "export"):
            return _save_export(model, inputs, dynamic_shapes, path)
    try:
        traced = _trace(model, inputs, bool(dynamic_shapes))
        flags = _save_script(traced, inputs, dynamic_shapes, path)
    except RuntimeError:
        if (exported := _try_export(model, inputs, dynamic_shapes, path)) is None:
            raise
        return exported
    kinds = {node.kind() for node in traced.inlined_graph.nodes()}
    lacks = any(not each.startswith("prim::") and _decomposition.is_missing(each) for each in kinds)
    if not (lacks or FIX_SIZE in kinds) or _imports_whole(path, flags):
        return flags
    # Only strict export follows int(size) and len(x), but it refuses much other Python code.
    for strict in (False, True) if FIX_SIZE in kinds else (False,):
        if (exported := _try_export(model, inputs, dynamic_shapes, path, strict)) is not None:
            return exported
    return flags


def _save(model: Any, inputs: Any, dynamic_shapes: Any, path: Path) -> list[str]:
    if torch.is_tensor(inputs):
        inputs = (inputs,)
    if not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        raise ArgumentError(f"expected a module or an ExportedProgram, got {type(model).__name__}")
    if isinstance(model, torch.export.ExportedProgram) or _aten_graph.is_aten_graph(model):
        return _save_graph(model, inputs, dynamic_shapes, path)
    if isinstance(model, torch.jit.ScriptModule):
        return _save_script(model, inputs, dynamic_shapes, path)
    inputs = inputs if isinstance(inputs, Mapping) else tuple(inputs)
    return _save_module(_freeze_observers(model), inputs, dynamic_shapes, path)


def save(model: Any, inputs: Any, dynamic_shapes: Any, path: Path) -> list[str]:
    """Returns the flags that the compiler needs beside the file. Fails with a CompileError."""
    with reporting(model, "capture"):
        return _save(model, inputs, dynamic_shapes, path)
