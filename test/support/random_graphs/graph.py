"""A graph as a list of steps, each a few nodes that round at most once to integers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper


class Open(int):
    """A size that the model leaves open, with the value that the inputs give it."""

    def __new__(cls, value, name):
        size = super().__new__(cls, value)
        size.name = name
        return size


class Late(Open):
    """An open size that is computed from a region's result."""


def is_fixed(*sizes):
    return not any(isinstance(size, Open) for size in sizes)


@dataclass(frozen=True)
class Value:
    name: str
    dtype: np.dtype
    shape: tuple
    # An estimate of its elements' typical magnitude, from which scales are chosen.
    spread: float = 1.0

    @property
    def rank(self):
        return len(self.shape)

    def declare(self, name=None):
        sizes = [getattr(size, "name", size) for size in self.shape]
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(name or self.name, element, sizes)


@dataclass
class Step:
    nodes: list = field(default_factory=list)
    result: Value = None
    # The three functions take the graph's arrays by name. This one returns the magnitude of the
    # numbers that the step rounds, which sets its tolerance. It is None if the step is exact.
    magnitude: Callable | None = None
    # For a step that ends in a quantization, returns the real values and their scale.
    rounds: Callable | None = None
    # Whether a pass may change its rounding.
    is_rewritten: bool = False
    # Returns ONNX Runtime's result, corrected for its known faults.
    corrected: Callable | None = None

    @property
    def defined(self):
        return [name for node in self.nodes for name in node.output]

    @property
    def operands(self):
        return {name for node in self.nodes for name in node.input if name} - set(self.defined)


@dataclass
class Graph:
    steps: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    # The arrays of the inputs, and of the constants.
    feeds: dict = field(default_factory=dict)
    constants: dict = field(default_factory=dict)

    @property
    def results(self):
        return [step.result.name for step in self.steps]

    @property
    def operands(self):
        return set().union(*(step.operands for step in self.steps))

    @property
    def leaves(self):
        used = self.operands
        return [name for name in self.results if name not in used]

    def to_onnx(self, outputs):
        used = self.operands
        graph = helper.make_graph(
            [node for step in self.steps for node in step.nodes],
            "random",
            [value.declare() for value in self.inputs],
            [ValueInfoProto(name=name) for name in outputs],
            [
                numpy_helper.from_array(x, name)
                for name, x in self.constants.items()
                if name in used
            ],
        )
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])

    def with_steps(self, steps, arrays):
        """Returns a graph of only these steps. What they read of the others becomes inputs."""
        kept = Graph(steps, constants=self.constants)
        missing = kept.operands - set(kept.results)
        values = [*self.inputs, *(step.result for step in self.steps)]
        kept.inputs = [value for value in values if value.name in missing]
        kept.feeds = {value.name: (arrays | self.feeds)[value.name] for value in kept.inputs}
        return kept

    def cut(self, arrays):
        """A graph whose steps read these arrays, in place of the results with their names."""
        cut = replace(self, steps=[], inputs=list(self.inputs), feeds=dict(self.feeds))
        used = self.operands
        for step in self.steps:
            nodes = [type(node).FromString(node.SerializeToString()) for node in step.nodes]
            for node in nodes:
                node.input[:] = [name + "_given" * (name in arrays) for name in node.input]
            cut.steps.append(replace(step, nodes=nodes))
            if (name := step.result.name) in arrays and name in used:
                cut.inputs.append(replace(step.result, name=f"{name}_given"))
                cut.feeds[f"{name}_given"] = arrays[name]
        return cut
