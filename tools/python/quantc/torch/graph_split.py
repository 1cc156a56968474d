"""Splits a functional graph into what a library computes, and what PyTorch makes of its results.

A library writes each result densely into memory of its own. PyTorch's outputs may be views of an
input or of each other, have their axes in any order, or be sizes. For `y = x.relu()` and the
outputs `y.t(), x[0], x.size(0)`, the library computes only `y`, and the epilogue does the rest.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ..compiler.errors import CompileError

aten = torch.ops.aten


def _is_computed(node: Node) -> bool:
    """Whether the node gives a tensor with memory of its own, or several."""
    if node.op == "placeholder":
        return False
    if node.target is operator.getitem:
        return _is_computed(node.args[0])
    is_number = isinstance(node.meta.get("val"), (*torch.types.py_sym_types, int, float))
    return not (is_number or getattr(node.target, "is_view", False))


def _find_axis_order(tensor: Any) -> list[int]:
    """The axes as they lie in memory, from the outermost."""
    order = [*(range(tensor.dim()) if tensor.is_contiguous() else tensor.dim_order())]
    if not tensor.permute(order).is_contiguous() or tensor.storage_offset() != 0:
        raise CompileError("a result has gaps in its memory")
    return order


def _permute(graph: Graph, node: Node, order: Sequence[int]) -> Node:
    return (
        node if order == sorted(order) else graph.call_function(aten.permute.default, (node, order))
    )


class SplitGraph:
    """`epilogue` takes the graph's arguments and then the library's results.

    Make it while Dynamo compiles, since it may add to the guards on sizes.
    """

    def __init__(self, module: GraphModule) -> None:
        self._module = module
        self._arguments = module.graph.find_nodes(op="placeholder")
        nodes, output = module.graph.nodes, module.graph.output_node()
        needed = set(output.all_input_nodes)
        for node in reversed(nodes):
            if node in needed and not _is_computed(node):
                needed.update(node.all_input_nodes)
        self._axis_orders = {
            node: _find_axis_order(node.meta["val"])
            for node in nodes
            if node in needed and _is_computed(node)
        }

        graph = Graph()
        copies = {
            node: graph.placeholder(node.name) for node in (*self._arguments, *self._axis_orders)
        }
        for node, order in self._axis_orders.items():
            copies[node] = _permute(graph, copies[node], [*map(order.index, range(len(order)))])
        for node in nodes:
            if node in needed and node not in copies:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.node_copy(output, copies.__getitem__)
        self.epilogue = GraphModule(module, graph).forward

    @property
    def has_results(self) -> bool:
        return bool(self._axis_orders)

    def _find_size(self, number: Node) -> tuple[Node, int] | None:
        """An argument, and an axis of it whose size is this number."""
        for node in self._arguments:
            for axis, size in enumerate(getattr(node.meta["val"], "shape", ())):
                if (
                    isinstance(size, torch.SymInt)
                    and size.node.expr == number.meta["val"].node.expr
                ):
                    return node, axis
        return None

    def bind(self, weights: Mapping[int, Any]) -> tuple[GraphModule, list[int]]:
        """The library's graph, with these arguments as constants, and the arguments that it takes.

        It takes a number as a tensor without axes, unless that is the size of another argument.
        """
        graph, copies, taken = Graph(), {}, []
        attributes = {
            node.target: operator.attrgetter(node.target)(self._module)
            for node in self._module.graph.find_nodes(op="get_attr")
        }

        def take(node: Node, value: Any) -> Node:
            taken.append(self._arguments.index(node))
            placeholder = graph.placeholder(node.name)
            placeholder.meta["val"] = value
            return placeholder

        for index, node in enumerate(self._arguments):
            if index in weights:
                attributes[node.name] = weights[index]
                copies[node] = graph.get_attr(node.name)
            elif torch.is_tensor(node.meta["val"]):
                copies[node] = take(node, node.meta["val"])
        for node in self._arguments:
            if node in copies or not node.users:
                continue
            value = node.meta["val"]
            if not isinstance(value, torch.SymInt):
                raise CompileError(f"the graph takes a {type(value).__name__}")
            if found := self._find_size(node):
                copies[node] = graph.call_function(aten.sym_size.int, (copies[found[0]], found[1]))
            else:
                number = take(node, torch.tensor(0))
                copies[node] = graph.call_function(aten._local_scalar_dense.default, (number,))
        for node in self._module.graph.nodes:
            if node.op not in ("placeholder", "output"):
                copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([_permute(graph, copies[x], order) for x, order in self._axis_orders.items()])
        return GraphModule(attributes, graph), taken
