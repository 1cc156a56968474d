"""Moves the steps of a graph into branches and loops, where some of their sizes become late.

The graph still gives the same bits, so the plain one is its reference.
"""

import random
from dataclasses import replace
from itertools import count

import numpy as np
from onnx import ValueInfoProto, helper

from .graph import Graph, Value


class Rewriter:
    def __init__(self, graph):
        self.random, self.numbers = random.Random(len(graph.constants)), count()
        self.graph = Graph([], [*graph.inputs], dict(graph.feeds), dict(graph.constants))

    def name(self):
        return f"r{next(self.numbers)}"

    def given(self, value):
        array, name = np.asarray(value), self.name()
        self.graph.inputs.append(Value(name, array.dtype, array.shape))
        self.graph.feeds[name] = array
        return name

    def node(self, nodes, kind, *operands, result=None, **attributes):
        nodes.append(helper.make_node(kind, operands, [result or self.name()], **attributes))
        return nodes[-1].output[0]

    def constant(self, nodes, value):
        array = np.asarray(value)
        tensor = helper.make_tensor(
            "", helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array
        )
        return self.node(nodes, "Constant", value=tensor)

    def subgraph(self, nodes, outputs, inputs=()):
        inputs, outputs = ([ValueInfoProto(name=x) for x in names] for names in (inputs, outputs))
        return helper.make_graph(nodes, self.name(), inputs, outputs)

    def in_branch(self, nodes, values):
        """Wraps the nodes in an If. The branch that is not taken may give other sizes."""
        others, spares = [], []
        for value in values:
            shape = [self.random.choice([size, size, size + 1]) for size in value.shape]
            one = self.constant(others, np.ones((), value.dtype))
            spares.append(self.node(others, "Expand", one, self.constant(others, np.int64(shape))))
        names, is_then = [value.name for value in values], self.random.random() < 0.5
        sides = [self.subgraph(nodes, names), self.subgraph(others, spares)][
            :: 1 if is_then else -1
        ]
        branches = dict(zip(("then_branch", "else_branch"), sides, strict=True))
        return [helper.make_node("If", [self.given(is_then)], names, **branches)]

    def in_loop(self, nodes, values):
        """Wraps the nodes in a Loop that stacks their results, and takes the last step's."""
        step, condition = self.name(), self.name()
        more = self.node(nodes, "Less", step, self.constant(nodes, np.int64(1)))
        body = self.subgraph(nodes, [more, *(value.name for value in values)], [step, condition])
        limits = [self.given(np.int64(2)), self.given(True) if self.random.random() < 0.5 else ""]
        stacks = [self.name() for _ in values]
        after = [helper.make_node("Loop", limits, stacks, body=body)]
        for value, stack in zip(values, stacks, strict=True):
            self.node(after, "Gather", stack, self.constant(after, np.int64(-1)), result=value.name)
        return after

    def rewrite(self, steps, needed, depth=0):
        """`needed` names what is read after these steps."""
        nodes = []
        while steps:
            length = self.random.randint(1, 6)
            run, steps = steps[:length], steps[length:]
            later = needed.union(*(step.operands for step in steps))
            values = [step.result for step in run if step.result.name in later]
            if depth < 2 and values and self.random.random() < 0.5:
                wrap = self.random.choice([self.in_branch, self.in_loop])
                nodes += wrap(self.rewrite(run, later, depth + 1), values)
            else:
                nodes += [node for step in run for node in step.nodes]
        return nodes


def put_in_regions(graph):
    """Returns the ONNX model and its inputs."""
    rewriter = Rewriter(graph)
    nodes = rewriter.rewrite(graph.steps, set(graph.leaves))
    model = replace(rewriter.graph, steps=graph.steps).to_onnx(graph.leaves)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model, list(rewriter.graph.feeds.values())
