"""Weights that compute as float32, but stay in memory as float16 or bfloat16."""

from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten

# These only rearrange elements, so their results can stay halves.
_MOVEMENTS = {
    *(aten.alias, aten.detach, aten.view, aten._unsafe_view, aten.squeeze, aten.unsqueeze),
    *(aten.t, aten.transpose, aten.permute, aten.select, aten.slice, aten.expand),
    *(aten.split, aten.split_with_sizes, aten.unbind, aten.clone, aten.cat, aten.stack),
}
# These read a few rows of their first operand.
_LOOKUPS = {aten.embedding, aten.index, aten.index_select}
# A product widens this many weights at a time, which then stay in the cache.
_PIECE = 1 << 20


class HalfWeights(torch.Tensor):  # type: ignore[misc]
    """A float32 tensor that cannot change. Each operator widens `stored` as it reads it.

    Converting the module instead would triple its memory. Loading it in half precision would also
    round its activations, and the tables that it computes when it is made.
    """

    stored: Any
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, stored: Any) -> Any:
        # A view shares its base's version counter, which a tensor of inference mode cannot.
        with torch.inference_mode(stored.is_inference()):
            return torch.Tensor._make_wrapper_subclass(
                cls,
                stored.shape,
                strides=stored.stride(),
                storage_offset=stored.storage_offset(),
                dtype=torch.float32,
                device=stored.device,
            )

    def __init__(self, stored: Any) -> None:
        self.stored = stored

    def __repr__(self, **options: Any) -> str:
        return f"HalfWeights({self.stored.dtype}, {[*self.shape]})"

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["stored"], None

    @staticmethod
    def __tensor_unflatten__(parts: dict[str, Any], *layout: Any) -> "HalfWeights":
        return HalfWeights(parts["stored"])

    @classmethod
    def __torch_dispatch__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        def call(convert: Any) -> Any:
            positional, named = tree_map_only(cls, convert, (args, kwargs or {}))
            return func(*positional, **named)

        for parameter, value in zip(func._schema.arguments, args, strict=False):
            if isinstance(value, cls) and parameter.alias_info and parameter.alias_info.is_write:
                raise RuntimeError(
                    f"the model changes its half-precision weights in place, by {func}; "
                    "save it in float32 first"
                )
        if func.overloadpacket in _MOVEMENTS and _share_one_type(args, kwargs or {}):
            return tree_map_only(torch.Tensor, cls, call(lambda each: each.stored))
        if func.overloadpacket in _LOOKUPS:
            return call(lambda each: each.stored).float()
        if func is aten.mm.default and isinstance(args[1], cls) and not is_fake(args[1]):
            pieces = args[1].stored.split(max(_PIECE // len(args[1]), 1), dim=1)
            return torch.cat([args[0] @ each.float() for each in pieces], dim=1)
        return call(lambda each: each.stored.float())


def _share_one_type(args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether all tensors hold the same kind of halves, and no argument asks for another type."""
    leaves = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor | torch.dtype)]
    kinds = {each.stored.dtype if isinstance(each, HalfWeights) else None for each in leaves}
    return len(kinds) == 1


def widen_lazily(tensor: Any) -> Any:
    """A half-precision tensor as float32. Only a matrix is worth keeping narrow."""
    if tensor.dtype not in (torch.float16, torch.bfloat16):
        return tensor
    return HalfWeights(tensor) if tensor.dim() > 1 else tensor.float()
