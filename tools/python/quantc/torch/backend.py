"""The back end of `torch.compile`. See docs/pytorch.md.

AOTAutograd turns Dynamo's graph into a pure function of plain tensors. It spells out autocast and
torchao's tensors, and at each call writes back what the graph changes in place.
"""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis
from torch._export.utils import _special_op_to_preserve_cia
from torch._guards import TracingContext
from torch._inductor import config as inductor
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from ..compiler.errors import ArgumentError, CompileError
from ..ort.errors import FallbackWarning
from ..runtime.library import RunError
from . import decomposition
from .failures import summarize
from .graph_runner import GraphRunner
from .graph_split import SplitGraph

_NEEDS_GRADIENTS = "it needs gradients; call it under torch.no_grad() or torch.inference_mode()"
# AOTAutograd would take these apart, into pieces that hide what they are or that quantc lacks.
_WHOLE_OPERATORS = {
    "aten": (
        *("linear", "matmul", "layer_norm", "rms_norm", "scaled_dot_product_attention"),
        *("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"),
    ),
    "torchao": ("choose_qparams_affine", "quantize_affine", "dequantize_affine"),
}

_warned: set[str] = set()


def _warn_once(message: str) -> None:
    """A model with graph breaks has many graphs, which often share one cause."""
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, FallbackWarning, stacklevel=2)


def _warn_of_fallback(error: Exception) -> None:
    cause = error if isinstance(error, CompileError | RunError) else summarize(error)
    _warn_once(f"PyTorch runs a graph in quantc's place: {cause}")


def _read_flags(options: Mapping[str, Any]) -> list[str]:
    flags = options.get("flags", [])
    if unknown := options.keys() - {"flags", "constant_weights"}:
        raise ArgumentError(
            f"unknown options {sorted(unknown)}; quantc takes 'flags' and 'constant_weights'"
        )
    if not isinstance(flags, list | tuple) or not all(isinstance(each, str) for each in flags):
        raise ArgumentError("'flags' must be a list of strings, such as ['--precision', 'int16']")
    return [*flags]


def _list_nodes(module: GraphModule) -> Iterator[Node]:
    """Also those of branches."""
    for each in module.modules():
        if isinstance(each, GraphModule):
            yield from each.graph.nodes


def _check_tensors(module: GraphModule) -> None:
    for node in _list_nodes(module):
        for tensor in filter(torch.is_tensor, tree_leaves(node.meta.get("example_value"))):
            if tensor.device.type != "cpu":
                raise CompileError(f"it has tensors on the device '{tensor.device.type}'")
            if tensor.layout != torch.strided or tensor.is_complex() or tensor.is_nested:
                raise CompileError("it has sparse, nested or complex tensors")
    # This spares the tracing of a backward graph, which would also end in this refusal.
    outputs = [
        node.meta.get("example_value") for node in module.graph.output_node().all_input_nodes
    ]
    if any(torch.is_tensor(each) and each.grad_fn for each in outputs):
        raise CompileError(_NEEDS_GRADIENTS)


def _is_random(node: Node) -> bool:
    if node.target is torch.ops.aten.scaled_dot_product_attention.default:
        return bool(node.args[4] if len(node.args) > 4 else node.kwargs.get("dropout_p"))
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _respell_casts(module: GraphModule) -> None:
    """AOTAutograd makes tensors of Python's open floats, and casts them after it has decomposed."""
    for node in _list_nodes(module):
        if node.target is torch.ops.prims.convert_element_type.default:
            node.target, node.kwargs = torch.ops.aten._to_copy.default, {"dtype": node.args[1]}
            node.args = node.args[:1]


def _check_operators(module: GraphModule) -> None:
    nodes = [*_list_nodes(module)]
    if random := sorted({str(node.target) for node in nodes if _is_random(node)}):
        raise CompileError(f"it draws from PyTorch's random generator, in {', '.join(random)}")
    if missing := sorted({str(x.target) for x in nodes if decomposition.is_missing(x.target)}):
        raise CompileError(f"quantc lacks {', '.join(missing)}")


def _find_weights(module: GraphModule) -> list[int]:
    """The arguments that are parameters, buffers or attributes, and that the graph only reads."""
    facts, arguments = TracingContext.get().fw_metadata, module.graph.find_nodes(op="placeholder")
    return [
        index
        for index in facts.static_input_indices
        if torch.is_tensor(value := arguments[index].meta.get("val"))
        and all(isinstance(size, int) and size > 0 for size in value.shape)
        and all(isinstance(step, int) for step in value.stride())
        and not value.is_neg()
        and not facts.input_info[index].mutates_data
    ]


def _make_runner(flags: list[str], has_constants: bool, module: GraphModule, _: Any) -> Any:
    _respell_casts(module)
    _check_operators(module)
    graph = SplitGraph(module)
    if not graph.has_results:
        return torch._functorch.aot_autograd.make_boxed_func(module.forward)
    return GraphRunner(graph, _find_weights(module) if has_constants else [], flags, _warn_once)


def _refuse_training(*_: Any) -> None:
    raise CompileError(_NEEDS_GRADIENTS)


def _lower(module: GraphModule, examples: Sequence[Any], make_runner: Any) -> Any:
    _check_tensors(module)
    packets = (
        getattr(getattr(torch.ops, space), name, None)
        for space, names in _WHOLE_OPERATORS.items()
        for name in names
    )
    whole = {packet.default: _special_op_to_preserve_cia for packet in packets if packet}
    lower = aot_autograd(
        inference_compiler=make_runner,
        fw_compiler=_refuse_training,
        decompositions=decomposition.make_table(),
    )
    # Without `fallback_random`, a draw that nothing reads would vanish, and shift all later ones.
    with _override_composite_implicit_decomp(whole), inductor.patch(fallback_random=True):
        return lower(module, examples)


def _with_fallback(lowered: Callable[..., Any], eager: Callable[..., Any]) -> Callable[..., Any]:
    """A library that fails has changed nothing yet, so PyTorch can take the whole call."""
    is_refused = False

    def run(*arguments: Any) -> Any:
        nonlocal is_refused
        if is_refused:
            return eager(*arguments)
        try:
            return lowered(*arguments)
        except ArgumentError:
            raise
        except (CompileError, RunError) as error:
            is_refused, failure = isinstance(error, CompileError), error.with_traceback(None)
        # For a bad input, this raises the error that the caller expects of PyTorch.
        outputs = eager(*arguments)
        _warn_of_fallback(failure)
        return outputs

    return run


def compile_graph(
    module: GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Any:
    """The arguments are those that Dynamo gives. A `mode` is Inductor's, and has no effect."""
    options = options or {}
    has_constants = options.get("constant_weights", True)
    make_runner = functools.partial(_make_runner, _read_flags(options), has_constants)
    try:
        return _with_fallback(_lower(module, examples, make_runner), module.forward)
    except RestartAnalysis:
        raise
    except Exception as error:
        _warn_of_fallback(error)
        return module.forward


# torch.compiler.reset() calls this.
compile_graph.reset = _warned.clear  # type: ignore[attr-defined]
