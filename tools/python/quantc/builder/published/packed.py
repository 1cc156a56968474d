"""Packed weights, and how they take the place of a model's parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils import parametrize

from ...compiler.errors import CompileError


@dataclass(frozen=True, eq=False)
class Packed:
    """The floats `operator(*parts, *common, *settings)`, of the shape `[..., rows, depth]`.

    Each of `parts` has the same leading axes, so that rows can move without being unpacked.
    `label` names the format for people.

    The parameter may be the transpose of that. With `input_order`, its columns lie in another order
    than the model's, and column k meets input `input_order[k]`.
    """

    label: str
    depth: int
    operator: Callable[..., Any]
    parts: tuple[Any, ...]
    common: tuple[Any, ...] = ()
    settings: tuple[int | str, ...] = ()
    is_transposed: bool = False
    input_order: Any = None

    @property
    def row_shape(self) -> Any:
        return self.parts[0].shape[:-1]

    def has_format_of(self, other: "Packed") -> bool:
        return (self.depth, self.settings) == (other.depth, other.settings) and all(
            map(torch.equal, self.common, other.common)
        )

    def make_placeholder(self) -> Any:
        """Zeros of the parameter's shape, which take no memory."""
        zeros = torch.zeros((), dtype=torch.float32).expand(*self.row_shape, self.depth)
        return zeros.mT if self.is_transposed else zeros


class _Unpacking(torch.nn.Module):  # type: ignore[misc]
    """A parametrization. It computes the floats at each use, so a model never holds them all."""

    def __init__(self, packed: Packed) -> None:
        super().__init__()
        self.packed = packed
        for index, tensor in enumerate((*packed.parts, *packed.common)):
            self.register_buffer(f"operand_{index}", tensor)

    def forward(self, placeholder: Any) -> Any:
        weights = self.packed.operator(*self.buffers(), *self.packed.settings)
        return weights.mT if self.packed.is_transposed else weights


def _reorder_input(module: Any, arguments: tuple[Any]) -> Any:
    return arguments[0].index_select(-1, module.input_order)


def _replace_parameter(model: Any, name: str, packed: Packed) -> None:
    path, _, leaf = name.rpartition(".")
    module = model.get_submodule(path)
    setattr(module, leaf, torch.nn.Parameter(torch.empty(0), requires_grad=False))
    parametrize.register_parametrization(module, leaf, _Unpacking(packed), unsafe=True)
    if packed.input_order is not None:
        if not isinstance(module, torch.nn.Linear):
            raise CompileError(f"the columns of {name} are reordered, and it is no linear layer")
        module.register_buffer("input_order", packed.input_order)
        module.register_forward_pre_hook(_reorder_input)


def replace_placeholders(model: Any, weights: dict[str, Packed]) -> None:
    """A parameter that is tied to one of `weights` reads the same bytes."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    by_parameter = {id(parameters[name]): weights[name] for name in weights.keys() & parameters}
    for name, parameter in parameters.items():
        if packed := by_parameter.get(id(parameter)):
            _replace_parameter(model, name, packed)


def describe_weights(model: Any) -> str | None:
    """The formats of a model's packed weights, such as "Q4_K, Q6_K". None if it has none."""
    labels = {each.packed.label for each in model.modules() if isinstance(each, _Unpacking)}
    return ", ".join(sorted(labels)) or None
