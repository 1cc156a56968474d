"""What export assumed of the open sizes of a graph's inputs."""

import contextlib
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx.experimental.sym_node import SymNode
from torch.utils._sympy.printers import PythonPrinter

# The modules on the stack between a test of a size and the making of its guard.
_GUARD_MODULES = (
    "torch",
    "torch.fx.experimental.sym_node",
    "torch.fx.experimental.symbolic_shapes",
)
_LIBRARIES = ("torch", "torchao")


def _is_test_of_the_model() -> bool:
    """Whether the model's own code is testing a size.

    PyTorch's operators test sizes too, but only to choose a layout or a shortcut.
    """
    stack = traceback.walk_stack(sys._getframe(2))
    modules = (frame.f_globals.get("__name__", "") for frame, _ in stack)
    module: str = next(each for each in modules if each not in _GUARD_MODULES)
    # In a strict export, Dynamo makes the model's tests for it.
    return module.startswith("torch._dynamo.variables") or module.split(".")[0] not in _LIBRARIES


@contextlib.contextmanager
def recording_branches() -> Iterator[list[Any]]:
    """Collects the conditions on sizes that a model tests while it is exported.

    Export takes each open size to be at least 2, so `if size == 1` leaves no guard of its own.
    """
    conditions = []
    decide = SymNode.guard_bool

    def record(node: Any, *args: Any) -> Any:
        holds = decide(node, *args)
        if _is_test_of_the_model():
            conditions.append(node.expr if holds else sympy.Not(node.expr))
        return holds

    with mock.patch.object(SymNode, "guard_bool", record):
        yield conditions


def describe(
    module: Any,
    inputs: Mapping[str, Any],
    branches: Sequence[Any],
    conditions: Sequence[Any] | None,
) -> dict[str, Any]:
    """The ranges and guards of the sizes, in the JSON of an export archive.

    If there are `conditions`, they are the only guards besides `branches`, and there is no range.
    """
    sizes = [size.node for x in inputs.values() for size in x.shape if not isinstance(size, int)]
    if not sizes:
        return {}
    if hasattr(module, "_guards_fn"):
        # A program from a file has its guards only as code. Running that on symbols records them.
        module._guards_fn(*(node.meta["val"] for node in module.graph.find_nodes(op="placeholder")))
    environment = sizes[0].shape_env
    symbols = {symbol for size in sizes for symbol in size.expr.free_symbols}
    # A symbol that only formulas have, such as `n` for `2 * n`, keeps its name.
    names: dict[Any, Any] = {}
    for name, tensor in inputs.items():
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, torch.SymInt) and size.node.expr.is_symbol:
                names.setdefault(size.node.expr, sympy.Symbol(f"L['{name}'].size()[{axis}]"))
    ranges = {}
    if conditions is None:
        conditions = [guard.expr for guard in environment.guards]
        ranges = {str(symbol): environment.var_to_range[symbol] for symbol in symbols}
    guards = [
        PythonPrinter().doprint(guard.xreplace(names))
        for guard in dict.fromkeys(map(environment.replace, (*conditions, *branches)))
        if guard.free_symbols and guard.free_symbols <= symbols
    ]
    return {
        "range_constraints": {
            name: {
                "min_val": int(bounds.lower),
                "max_val": int(bounds.upper) if bounds.upper.is_Integer else None,
            }
            for name, bounds in ranges.items()
        },
        "guards_code": guards,
    }
