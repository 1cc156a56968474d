"""Writes each kind of live model as an archive that the compiler imports."""

import contextlib
import inspect
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ..compiler.errors import ArgumentError, CompileError
from ..compiler.program import run_on_model
from . import aten_graph, decomposition, guards, tracing
from .conversions import FIX_SIZE, FIX_VALUES
from .failures import reporting
from .input_sizes import describe_inputs, find_open_axes, find_tied_axes, name_inputs
from .snapshot import preserving


def _name_varargs(name: str, count: int) -> list[str]:
    """The names that export gives the items of `*name`."""
    return [f"{name}_{index}" for index in range(count)]


def _describe_script(model: Any, inputs: Any, dynamic_shapes: Any) -> list[str]:
    names = [argument.name for argument in model.forward.schema.arguments[1:]]
    if len(set(names)) == len(names):
        return describe_inputs(names, inputs, dynamic_shapes, {})
    # The tracer may give one name to several of `*inputs`, so the flags go by position.
    names = _name_varargs("inputs", len(names))
    return describe_inputs(names, inputs, dynamic_shapes, {}, by_position=True)


def _save_graph(model: Any, inputs: Any, dynamic_shapes: Any, path: Path) -> list[str]:
    """For an ExportedProgram, or a GraphModule of ATen operators."""
    if isinstance(model, torch.fx.GraphModule):
        names = aten_graph.save(model, path)
    elif _has_subclasses(model) or any(map(decomposition.is_missing, _list_targets(model))):
        names = aten_graph.save_program(model, path)
    else:
        with path.open("wb") as file:
            torch.export.save(model, file)
        names = model.graph_signature.user_inputs
    # An exported graph knows its sizes, which the flags can only name or narrow.
    tied = find_tied_axes(model.graph)
    return describe_inputs(names, inputs, dynamic_shapes, tied) if dynamic_shapes else []


def _list_targets(program: Any) -> list[Any]:
    graphs = (each.graph for each in program.graph_module.modules() if hasattr(each, "graph"))
    return [node.target for graph in graphs for node in graph.nodes]


def _has_subclasses(model: Any) -> bool:
    """The weights that torchao's quantize_ makes are subclasses of Tensor."""
    return any(map(is_traceable_wrapper_subclass, (*model.parameters(), *model.buffers())))


def _list_parameters(model: Any, count: int) -> list[str]:
    """The names of the first `count` positional parameters of `forward`."""
    names: list[str] = []
    for name, parameter in inspect.signature(model.forward).parameters.items():
        is_list = parameter.kind == parameter.VAR_POSITIONAL
        names += _name_varargs(name, count) if is_list else [name]
    return names[:count]


def _resize(model: Any, inputs: Any, dynamic_shapes: Any, choose: Callable[[int], int]) -> Any:
    """New inputs, in which `choose` has changed each open size. Their elements repeat."""
    tensors = name_inputs(_list_parameters(model, len(inputs)), inputs)
    resized = {}
    for name, axes in find_open_axes(tensors, dynamic_shapes).items():
        tensor = tensors[name].detach()
        for axis in axes:
            if size := tensor.size(axis):
                tensor = tensor.index_select(axis, torch.arange(choose(size)) % size)
        # Without a copy, PyTorch would merge two inputs that are one tensor.
        resized[name] = tensor.clone(memory_format=torch.contiguous_format)
    return resized if isinstance(inputs, Mapping) else tuple(resized.values())


def _at_least_two(size: int) -> int:
    return max(size, 2)


def _list_shapes(inputs: Any) -> list[Any]:
    return [each.shape for each in (inputs.values() if isinstance(inputs, Mapping) else inputs)]


def _save_export(
    model: Any, inputs: Any, dynamic_shapes: Any, path: Path, strict: bool = False
) -> list[str]:
    tensors = name_inputs(_list_parameters(model, len(inputs)), inputs)
    # Export takes a size of 1 for a constant.
    given = _resize(model, inputs, dynamic_shapes, _at_least_two)
    examples, shapes = name_inputs([*tensors], given), torch.export.ShapesCollection()
    for name, axes in find_open_axes(tensors, dynamic_shapes).items():
        shapes[examples[name]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    arguments = ((), given) if isinstance(given, Mapping) else (given, {})
    with preserving(model):
        with guards.recording_branches() as branches:
            program = torch.export.export(model, *arguments, dynamic_shapes=shapes, strict=strict)
        graph = program.module(check_guards=False)
        names = aten_graph.save(graph, path, [*tensors], branches=branches)
    return describe_inputs(names, inputs, dynamic_shapes, find_tied_axes(program.graph))


def _save_trace(
    model: Any, inputs: Any, dynamic_shapes: Any, path: Path
) -> tuple[list[str], set[str]]:
    """Returns the compiler's flags, and the operators in the trace."""

    def vary(choose: Callable[[int], int]) -> list[Any]:
        others = _resize(model, inputs, dynamic_shapes, choose)
        return [others] if _list_shapes(others) != _list_shapes(inputs) else []

    narrow, wide, larger = vary(lambda size: 1), vary(_at_least_two), vary(lambda size: size + 1)
    traced, operators = tracing.save(model, inputs, narrow + wide, path, [inputs, *larger])
    if "aten::squeeze" in operators and wide:
        # The compiler keeps an open axis that `squeeze` meets, so the model must see that rank.
        with contextlib.suppress(CompileError):
            traced, operators = tracing.save(model, wide[0], [inputs], path)
    return _describe_script(traced, inputs, dynamic_shapes), operators


def _imports_whole(path: Path, flags: Sequence[str]) -> bool:
    """Whether the compiler takes the file, and keeps its open sizes open."""
    output = path.with_suffix(".mlirbc")
    try:
        outcome = run_on_model("compile", path, [*flags, "--emit=imported", "-o", output])
    except CompileError:
        return False
    output.unlink()
    # A node's name starts with its operator.
    return not any(each.node.startswith(FIX_SIZE) for each in outcome.warnings)


def _try_export(
    model: Any, inputs: Any, dynamic_shapes: Any, path: Path, strict: bool = False
) -> list[str] | None:
    """Leaves the file as it is, and returns None, unless the compiler takes the export whole."""
    exported = path.with_suffix(".pt2")
    try:
        # An export that fails prints the graph that it had so far.
        with contextlib.redirect_stderr(io.StringIO()):
            flags = _save_export(model, inputs, dynamic_shapes, exported, strict)
    except Exception:
        # The caller goes on to report what is wrong with the trace.
        return None
    if not _imports_whole(exported, flags):
        return None
    exported.replace(path)
    return flags


def _save_module(model: Any, inputs: Any, dynamic_shapes: Any, path: Path) -> list[str]:
    """Tries the tracer first, which is quick and follows quantized modules, and then export."""
    tracing.refuse_state(model, inputs)
    if _has_subclasses(model):
        with reporting(model, "export"):
            return _save_export(model, inputs, dynamic_shapes, path)
    try:
        flags, kinds = _save_trace(model, inputs, dynamic_shapes, path)
    except RuntimeError:
        if (exported := _try_export(model, inputs, dynamic_shapes, path)) is None:
            raise
        return exported
    converts = not kinds.isdisjoint((FIX_SIZE, FIX_VALUES))
    lacks = any(not each.startswith("prim::") and decomposition.is_missing(each) for each in kinds)
    if not (lacks or converts) or _imports_whole(path, flags):
        return flags
    # Only strict export follows int(size) and len(x), but it refuses much other Python code.
    for strict in (False, True) if converts else (False,):
        if (exported := _try_export(model, inputs, dynamic_shapes, path, strict)) is not None:
            return exported
    return flags


def _save(model: Any, inputs: Any, dynamic_shapes: Any, path: Path) -> list[str]:
    if torch.is_tensor(inputs):
        inputs = (inputs,)
    if not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        raise ArgumentError(f"expected a module or an ExportedProgram, got {type(model).__name__}")
    if isinstance(model, torch.export.ExportedProgram) or aten_graph.is_aten_graph(model):
        return _save_graph(model, inputs, dynamic_shapes, path)
    if isinstance(model, torch.jit.ScriptModule):
        model.save(str(path))
        return _describe_script(model, inputs, dynamic_shapes)
    inputs = inputs if isinstance(inputs, Mapping) else tuple(inputs)
    if any(map(torch.nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        raise ArgumentError("the model has lazy layers without weights; run it once first")
    return _save_module(model, inputs, dynamic_shapes, path)


def save_trace(model: Any, inputs: Any, dynamic_shapes: Any, path: Path) -> list[str]:
    """As `save`, but never turns to export, which can take minutes on some open sizes."""
    with reporting(model, "capture"):
        tracing.refuse_state(model, inputs)
        return _save_trace(model, inputs, dynamic_shapes, path)[0]


def save(model: Any, inputs: Any, dynamic_shapes: Any, path: Path) -> list[str]:
    """Returns the flags that the compiler needs beside the file. Fails with a CompileError."""
    with reporting(model, "capture"):
        return _save(model, inputs, dynamic_shapes, path)
