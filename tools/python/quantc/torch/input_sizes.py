"""Turns example inputs and `dynamic_shapes` into the compiler's flags."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import AdditionalInputs, Dim, ShapesCollection

from ..compiler.errors import ArgumentError

_TYPE_NAMES = {
    torch.bool: "bool",
    torch.bfloat16: "bf16",
    **{getattr(torch, f"float{bits}"): f"f{bits}" for bits in (16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"u{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
}


# `--dim` needs an upper bound, and no size in memory reaches this one.
_NO_BOUND = 2**48


def find_tied_axes(graph: torch.fx.Graph) -> dict[str, str]:
    """Export may give several axes one symbol. Maps each open axis to the last with its symbol."""
    symbols = {
        f"{node.name}_{axis}": str(size)
        for node in graph.find_nodes(op="placeholder")
        for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ()))
        if isinstance(size, torch.SymInt)
    }
    last = {symbol: axis for axis, symbol in symbols.items()}
    return {axis: last[symbol] for axis, symbol in symbols.items()}


def name_inputs(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    return dict(inputs) if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=False))


def _key_by_name(tensors: Mapping[str, Any], dynamic_shapes: Any) -> Mapping[str, Any]:
    if isinstance(dynamic_shapes, ShapesCollection | AdditionalInputs):
        # These bind the inputs to a signature, which a script's `forward` lacks.
        def forward() -> None: ...

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in tensors])
        forward.__signature__ = signature  # type: ignore[attr-defined]
        return dict(dynamic_shapes.dynamic_shapes(forward, (), dict(tensors)))
    if isinstance(dynamic_shapes, Mapping):
        if unknown := dynamic_shapes.keys() - tensors.keys():
            raise ArgumentError(
                f"dynamic_shapes names {sorted(unknown)}, but the inputs are {[*tensors]}"
            )
        return dynamic_shapes
    entries = [*(dynamic_shapes or ())]
    if tensors and any(entries[len(tensors) :]):
        raise ArgumentError(
            f"dynamic_shapes has {len(entries)} entries, but the inputs are {[*tensors]}"
        )
    return dict(zip(tensors, entries, strict=False))


def _is_open(size: Any) -> bool:
    return not (size is None or isinstance(size, int) or size == Dim.STATIC)


def find_open_axes(tensors: Mapping[str, Any], dynamic_shapes: Any) -> dict[str, dict[int, Any]]:
    """What `dynamic_shapes` says of each open axis of each input."""
    entries = _key_by_name(tensors, dynamic_shapes)
    found: dict[str, dict[int, Any]] = {name: {} for name in tensors}
    for name, tensor in tensors.items():
        if not torch.is_tensor(tensor) or tensor.dtype not in _TYPE_NAMES:
            raise ArgumentError(
                f"input '{name}' is not a tensor of bool, integers, or floats of 16 to 64 bits"
            )
        axes, rank = entries.get(name) or {}, tensor.dim()
        for axis, size in axes.items() if isinstance(axes, Mapping) else enumerate(axes):
            if not _is_open(size):
                continue
            if not -rank <= axis < rank:
                raise ArgumentError(
                    f"dynamic_shapes names axis {axis} of '{name}', which has {rank}"
                )
            found[name][axis % rank] = size
    return found


def describe_inputs(
    names: Sequence[str],
    inputs: Any,
    dynamic_shapes: Any,
    tied: Mapping[str, str],
    *,
    by_position: bool = False,
) -> list[str]:
    """The flags that give each input's type and sizes."""
    tensors = name_inputs(names, inputs)
    flags, bounds = [], {}
    for name, axes in find_open_axes(tensors, dynamic_shapes).items():
        tensor = tensors[name]
        sizes = [str(size) for size in tensor.shape]
        for axis, size in axes.items():
            label = size if isinstance(size, str) else getattr(size, "__name__", "")
            # Dim.AUTO and Dim.DYNAMIC have no name, and a derived Dim's is a formula such as `2*n`.
            if not label or hasattr(size, "root"):
                label = tied.get(f"{name}_{axis}", f"{name}_{axis}")
            sizes[axis] = label
            least, most = getattr(size, "min", None) or 0, getattr(size, "max", None)
            # As in export, a least size of 2 alone excludes nothing.
            if isinstance(most, int) or least > 2:
                most = most if isinstance(most, int) else _NO_BOUND
                bounds[label] = f"--dim={label}={least}..{most}"
        subject = "" if by_position else f"{name}="
        flags.append(f"--input-shape={subject}{_TYPE_NAMES[tensor.dtype]}:{','.join(sizes)}")
    return [*flags, *bounds.values()]
