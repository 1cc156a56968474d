"""Spells an operator that the compiler lacks in others, by PyTorch's own decomposition of it."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

from ..compiler.program import list_torch_operators


def is_missing(target: Any) -> bool:
    """Whether this is an operator, or a name such as `aten::add_`, that the compiler lacks."""
    name = target._schema.name if isinstance(target, OpOverload) else target
    if not isinstance(name, str) or "::" not in name:
        return False
    return list_torch_operators().isdisjoint(
        (name, name.removesuffix("_"), name.replace("::__i", "::__"))
    )


def _without_recursion(function: Callable[..., Any]) -> Callable[..., Any]:
    """An operator and its primitive may each be spelled in the other."""
    is_running = False

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_running
        if is_running:
            return NotImplemented
        is_running = True
        try:
            return function(*args, **kwargs)
        finally:
            is_running = False

    return call


def make_table() -> dict[Any, Callable[..., Any]]:
    """Many decompositions end in PyTorch's primitives, which know their spelling in ATen."""
    packets = (getattr(torch.ops.prims, name) for name in torch.ops.prims)
    primitives = (each.default for each in packets if hasattr(each, "default"))
    table = {each: each.impl_aten for each in primitives if hasattr(each, "impl_aten")}
    table |= {each: function for each, function in decomposition_table.items() if is_missing(each)}
    return {each: _without_recursion(function) for each, function in table.items()}


def _find_value(node: Any, owner: Any, mode: Any) -> Any:
    """A tensor without data, or a size. The nodes that a quantizer adds do not record theirs."""
    if node.op == "get_attr":
        return mode.from_tensor(operator.attrgetter(node.target)(owner), static_shapes=True)
    if "val" in node.meta:
        return node.meta["val"]
    args, kwargs = map_arg((node.args, node.kwargs), lambda each: _find_value(each, owner, mode))
    return args[0] if node.op == "call_module" else node.target(*args, **kwargs)


def decompose(node: Any, owner: Any) -> tuple[Any, list[Any]] | None:
    """A graph that stands for a node, and its operands. None if the node needs or has none."""
    if not isinstance(node.target, OpOverload) or not is_missing(node.target):
        return None
    operands = node.all_input_nodes

    def call(*values: Any) -> Any:
        given = dict(zip(operands, values, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), given.__getitem__)
        return node.target(*args, **kwargs)

    try:
        mode = detect_fake_mode(
            [each.meta.get("val") for each in node.graph.find_nodes(op="placeholder")]
        )
        mode = mode or detect_fake_mode(node.meta["val"])
        with torch.no_grad(), mode:
            # Each operand needs a tensor of its own, and an operator may change it in place.
            values = [_find_value(each, owner, mode) for each in operands]
            values = [each.clone() if torch.is_tensor(each) else each for each in values]
            body = make_fx(call, make_table())(*values)
    except Exception:
        # The compiler then refuses the operator by its name.
        return None
    return None if any(is_missing(each.target) for each in body.graph.nodes) else (body, operands)
