"""Traces a live module, and checks that the trace does what the module does."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

# The newest releases keep the tracer, but not its public names.
from torch.jit import _trace
from torch.jit._fuser import optimized_execution
from torch.overrides import BaseTorchFunctionMode
from torch.utils._pytree import tree_map_only

from ..compiler.errors import CompileError
from .conversions import FIX_BRANCH, FIX_VALUES, ConversionMarker
from .failures import describe_failure
from .snapshot import preserving
from .trace_modes import MixedPrecisionMode, list_tensors

# These are relative to a result's norm. Under the tracer, a model may pick kernels that round
# differently.
_TRACE_TOLERANCE, _RERUN_TOLERANCE = 0.05, 1e-5


def _copy(inputs: Any) -> Any:
    """Copies inputs: a model may change them, and the tracer merges two that are one tensor."""
    given = dict(inputs) if isinstance(inputs, Mapping) else inputs
    return tree_map_only(torch.Tensor, lambda each: each.detach().clone(), given)


def _run(model: Any, inputs: Any) -> list[Any] | None:
    """Returns None if PyTorch cannot run the model."""
    given = _copy(inputs)
    try:
        result = model(**given) if isinstance(given, Mapping) else model(*given)
    except Exception:
        return None
    # A result may be a buffer that the next run changes.
    return [x.dequantize() if x.is_quantized else x.clone() for x in list_tensors(result)]


def _trace_once(model: Any, inputs: Any, tied: Collection[int] = ()) -> Any:
    key = "example_kwarg_inputs" if isinstance(inputs, Mapping) else "example_inputs"
    examples = {key: _copy(inputs)}
    marker = ConversionMarker(tied)
    try:
        with (
            warnings.catch_warnings(),
            MixedPrecisionMode(),
            marker,
            marker.hashing_sizes_by_value(),
        ):
            # The tracer warns of the conversions that the marker deals with.
            warnings.simplefilter("ignore", _trace.TracerWarning)
            warnings.filterwarnings("ignore", r"`torch\.jit\.trace\w*` is deprecated")
            return _trace.trace(model, check_trace=False, strict=False, **examples)
    except Exception as error:
        advice = (
            "the model also fails on example_inputs without the tracer, so check those"
            if _run(model, inputs) is None
            else "the model runs, but not under the tracer, so replace that part "
            "or leave it in float"
        )
        raise describe_failure(model, "trace", error, advice) from error


def _fingerprint(graph: Any) -> tuple[list[Any], list[bool]]:
    """Returns a trace's operators in a form that can be compared, and the way each branch went."""
    keys: dict[int, Any] = {value.unique(): index for index, value in enumerate(graph.inputs())}
    steps: list[Any] = []
    branches = []
    for node in (*graph.nodes(), graph.return_node()):
        if node.kind() == "prim::Constant":
            constant = node.output().toIValue()
            keys[node.output().unique()] = _describe_constant(constant)
            continue
        operands = [keys[each.unique()] for each in node.inputs()]
        if node.kind() == FIX_BRANCH:
            branches.append(operands.pop(1) == _describe_constant(True))
        keys |= {each.unique(): (len(steps), at) for at, each in enumerate(node.outputs())}
        steps.append((node.kind(), node.hasAttribute("name") and node.s("name"), operands))
    return steps, branches


def _describe_constant(value: Any) -> Any:
    if not torch.is_tensor(value):
        return repr(value)
    real = value.dequantize() if value.is_quantized else value
    return value.dtype, value.shape, real.flatten().contiguous().view(torch.uint8).numpy().tobytes()


def _find_branches_without_effect(model: Any, graph: Any, probes: Sequence[Any]) -> set[int]:
    """The branches that go the other way on some probe, and leave the rest of the trace alone.

    For example, transformers asks `length > 1 and is_causal` of an encoder's attention too.
    """
    steps, branches = _fingerprint(graph)
    for probe in probes:
        try:
            with preserving(model):
                other_steps, others = _fingerprint(_trace_once(model, probe).inlined_graph)
        except CompileError:
            # Many models need larger inputs.
            continue
        if other_steps == steps and others != branches:
            return {at for at, holds in enumerate(others) if holds != branches[at]}
    return set()


def _differ(some: list[Any] | None, others: list[Any] | None, tolerance: float) -> bool:
    """Whether two runs disagree. They are compared only if both succeeded, with as many results."""
    if some is None or others is None or len(some) != len(others):
        return False
    for a, b in zip(some, others, strict=True):
        if a.shape != b.shape:
            return True
        a, b = (each.double().nan_to_num(0, 0, 0) for each in (a, b))
        if (a - b).norm() > tolerance * b.norm():
            return True
    return False


def _randomize(inputs: Any, gain: int) -> Any:
    """Other values for the inputs. Integers stay small, since they may be indices."""
    generator = torch.Generator().manual_seed(gain)

    def draw(x: Any) -> Any:
        if x.is_quantized or x.is_complex() or not x.numel():
            return x
        largest = max(x.double().nan_to_num(0, 0, 0).abs().max().item(), 1)
        if x.is_floating_point():
            return (torch.randn(x.shape, generator=generator) * gain * largest).to(x.dtype)
        return (torch.rand(x.shape, generator=generator) * largest).round().to(x.dtype)

    return tree_map_only(torch.Tensor, draw, _copy(inputs))


def refuse_state(model: Any, inputs: Any) -> None:
    """Refuses a model that keeps state in Python, which no trace or export would record.

    Repeating the example does not show state that is a running maximum, or any if the example is
    all zeros. So a result must be the same after runs on other values.
    """
    usual, large = _randomize(inputs, 1), _randomize(inputs, 8)
    with preserving(model) as start_afresh:
        before = _run(model, usual)
        # A model that keeps its first input shows that only if it starts again with another.
        start_afresh()
        first, _, later, after = (_run(model, each) for each in (inputs, large, inputs, usual))
    if _differ(later, first, _RERUN_TOLERANCE) or _differ(after, before, _RERUN_TOLERANCE):
        raise CompileError(
            "the model gives another result each time it runs on the same inputs, so it is random "
            "or keeps state; call model.eval(), or make the state an input"
        )


def _check_results(traced: Any, model: Any, inputs: Any) -> None:
    """Refuses code that behaves differently when a size is a tensor, which leaves no mark."""
    with optimized_execution(False):
        actual = _run(traced, inputs)
    # Any mode turns off the fast path of nn.TransformerEncoder, which gives zeros for padding.
    with BaseTorchFunctionMode():
        expected = actual and _run(model, inputs)
    if _differ(actual, expected, _TRACE_TOLERANCE):
        raise CompileError(
            "the model gives another result under the tracer, where each size is a tensor; "
            "look for a size that is changed in place, or is in a list of indices"
        )


def save(
    model: Any, inputs: Any, probes: Sequence[Any], path: Path, trials: Sequence[Any] = ()
) -> tuple[Any, set[str]]:
    """Returns the trace, and the operators in it.

    `probes` are inputs of other sizes. On `trials`, the trace must give the model's results.
    """
    with preserving(model):
        traced = _trace_once(model, inputs)
        traced.save(str(path))
        # Once a trace has run, its calls are no longer inlined.
        graph = traced.inlined_graph
        operators = {node.kind() for node in graph.nodes()}
        # The compiler has the better message for values that left a tensor, and it refuses the
        # sizes at which `squeeze` gives another rank.
        for trial in trials if operators.isdisjoint((FIX_VALUES, "aten::squeeze")) else trials[:1]:
            _check_results(traced, model, trial)
    if FIX_BRANCH in operators and (tied := _find_branches_without_effect(model, graph, probes)):
        with preserving(model):
            _trace_once(model, inputs, tied).save(str(path))
    return traced, operators
