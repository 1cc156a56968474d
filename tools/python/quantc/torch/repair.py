"""Undoes what a PT2E quantizer does to integer arithmetic."""

import operator
from typing import Any


def repair_index_paths(prepared: Any) -> Any:
    """Makes the integer arithmetic of a prepared graph integer again, and returns the graph.

    XNNPACKQuantizer turns the number in each `x + 1` or `x * 2` into a float tensor, also where `x`
    is an index. Export recorded the type of each result, which tells where that happened.
    """
    for node in prepared.graph.nodes:
        result = node.meta.get("val")
        if not hasattr(result, "dtype") or result.is_floating_point():
            continue
        for operand in node.all_input_nodes if _is_arithmetic(node) else ():
            source = operand.args[0] if operand.op == "call_module" else operand
            if source.op != "get_attr":
                continue
            value = operator.attrgetter(source.target)(prepared)
            if value.is_floating_point() and value.dim() == 0 and float(value).is_integer():
                node.args = tuple(int(value) if each is operand else each for each in node.args)
                for unused in dict.fromkeys((operand, source)):
                    if not unused.users:
                        prepared.graph.erase_node(unused)
    prepared.recompile()
    return prepared


def _is_arithmetic(node: Any) -> bool:
    return str(node.target).startswith(("aten.add", "aten.mul", "aten.sub"))
