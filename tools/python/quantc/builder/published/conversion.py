"""Has transformers rename, reorder and stack a file's tensors, without unpacking any.

A packed matrix goes through each conversion as its row numbers. Row r is the pair (r, r + 0.5), so
that the result also shows a transpose, and any change other than a move of whole rows. If Q's rows
come back as (0, 0.5), (2, 2.5), (1, 1.5), (3, 3.5), its packed rows get the order 0, 2, 1, 3.
"""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from transformers import core_model_loading as loading

from ...compiler.errors import CompileError
from .packed import Packed

Tensors = dict[str, Any]

# Only row numbers have this type.
_NUMBER = torch.float64
_SECOND = 0.5
_ADVICE = "build the model from its float weights instead"


class _RowNumbers:
    """Numbers the rows of all matrices in one sequence."""

    def __init__(self, matrices: dict[str, Packed]) -> None:
        self._names, self._matrices = list(matrices), list(matrices.values())
        counts = [each.row_shape.numel() for each in self._matrices]
        self._starts = torch.tensor([0, *counts]).cumsum(0)

    def make_pairs(self) -> Tensors:
        rows = torch.arange(int(self._starts[-1]), dtype=_NUMBER)
        pairs = torch.stack([rows, rows + _SECOND], -1).tensor_split(self._starts[1:-1])
        return {
            name: own.reshape(*matrix.row_shape, 2)
            for name, matrix, own in zip(self._names, self._matrices, pairs, strict=False)
        }

    def take(self, name: str, pairs: Any) -> Packed:
        """The matrix that has the rows which `pairs` names."""
        is_transposed = not _are_pairs(pairs)
        if is_transposed and not (pairs.dim() > 1 and _are_pairs(pairs := pairs.mT)):
            raise CompileError(f"{name} cannot stay packed, since its blocks are cut; {_ADVICE}")
        rows = pairs[..., 0].long()
        owners = torch.searchsorted(self._starts, rows.flatten(), right=True) - 1
        used, places = owners.unique(return_inverse=True)
        sources: list[Packed] = [self._matrices[index] for index in used]
        if not all(each.has_format_of(sources[0]) for each in sources):
            raise CompileError(
                f"{name} joins matrices of different types or orders, so it cannot stay packed; "
                f"{_ADVICE}, or from a file whose experts share one type and order"
            )
        firsts = torch.tensor([0, *(each.row_shape.numel() for each in sources)]).cumsum(0)
        order = rows.flatten() - self._starts[owners] + firsts[places]
        parts = zip(*(each.parts for each in sources), strict=True)
        taken = tuple(_take_rows(each, order).unflatten(0, rows.shape) for each in parts)
        return dataclasses.replace(sources[0], parts=taken, is_transposed=is_transposed)


def _are_pairs(pairs: Any) -> bool:
    if pairs.shape[-1] != 2:
        return False
    first, second = pairs.unbind(-1)
    return bool(first.floor().equal(first) and second.equal(first + _SECOND))


def _take_rows(parts: tuple[Any, ...], order: Any) -> Any:
    """Rows that stay in place are not copied, so they remain mapped from their file."""
    rows = [each.flatten(0, -2) for each in parts]
    joined = torch.cat(rows) if len(rows) > 1 else rows[0]
    return joined if torch.equal(order, torch.arange(len(joined))) else joined[order]


def convert(stored: Tensors, conversion: Callable[[Tensors], Tensors]) -> Tensors:
    """Applies a function of plain tensors to some that may also be `Packed`."""
    numbers = _RowNumbers({name: x for name, x in stored.items() if isinstance(x, Packed)})
    converted = conversion(stored | numbers.make_pairs())
    return {
        name: numbers.take(name, tensor) if tensor.dtype == _NUMBER else tensor
        for name, tensor in converted.items()
    }


class Transforms:
    """A list of transformers' `WeightRenaming` and `WeightConverter` for one model."""

    def __init__(self, transforms: list[Any], skeleton: Any) -> None:
        self._renamings = [x for x in transforms if isinstance(x, loading.WeightRenaming)]
        self._converters = [x for x in transforms if isinstance(x, loading.WeightConverter)]
        self._skeleton = skeleton
        self._input_orders: Tensors = {}

    def apply(self, stored: Tensors) -> Tensors:
        converted = convert(stored, self._apply_to_plain)
        for name, order in self._input_orders.items():
            converted[name] = dataclasses.replace(converted[name], input_order=order)
        return converted

    def _apply_to_plain(self, tensors: Tensors) -> Tensors:
        model, parameters = self._skeleton, self._skeleton.state_dict()
        by_pattern = {pattern: x for x in self._converters for pattern in x.source_patterns}
        converted, pending = {}, {}
        # Experts are stacked in the order in which they are added.
        for name in sorted(tensors, key=loading.dot_natural_key):
            target, pattern = loading.rename_source_key(
                name, self._renamings, self._converters, model.base_model_prefix, parameters
            )
            if target not in parameters and name in parameters:
                target, pattern = name, None
            if pattern is None:
                converted[target] = tensors[name]
                continue
            if target not in pending:
                pending[target] = copy.deepcopy(by_pattern[pattern])
                if tensors[name].dtype == _NUMBER:
                    self._move_column_order_to_input(target, pending[target])
            pending[target].add_tensor(target, name, pattern, tensors[name])
        for target, converter in pending.items():
            results = converter.convert(target, model=model, config=model.config)
            converted |= {key: x[0] if isinstance(x, list) else x for key, x in results.items()}
        return converted

    def _move_column_order_to_input(self, target: str, converter: Any) -> None:
        """Columns cannot leave their blocks, so the layer reorders its input instead."""
        for index, operation in enumerate(converter.operations):
            if (order := getattr(operation, "input_permutation", None)) is not None:
                converter.operations[index] = loading._IdentityOp()
                if not torch.equal(order, torch.arange(len(order))):
                    self._input_orders[target] = order
