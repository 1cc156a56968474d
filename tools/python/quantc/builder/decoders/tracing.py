"""Traces a function of a model, and keeps only those conditions on sizes that its result needs."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.export import Dim, ShapesCollection
from torch.utils._sympy.printers import PythonPrinter

from ...torch import aten_graph
from ...torch.guards import recording_branches
from .layers import copying_frequencies


class _Function(torch.nn.Module):  # type: ignore[misc]
    """Export finds the weights that the function reads in `model`."""

    def __init__(self, model: Any, names: Sequence[str], function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self._names, self._function = model, names, function

    def forward(self, *tensors: Any) -> Any:
        with copying_frequencies(self.model):
            return self._function(**dict(zip(self._names, tensors, strict=True)))


class Trace:
    """The graph of `function(**inputs)`. With `may_fix_sizes`, an open size may become a constant.

    Export takes each open size to be at least 2, and the graph is used for 0 and 1 all the same.
    Models test for those only to take shortcuts, and the check against the float model runs both.
    """

    def __init__(
        self,
        model: Any,
        function: Callable[..., Any],
        inputs: Mapping[str, Any],
        open_axes: Mapping[str, Sequence[int]],
        *,
        may_fix_sizes: bool = False,
    ) -> None:
        shapes = ShapesCollection()
        for name, axes in open_axes.items():
            shapes[inputs[name]] = dict.fromkeys(axes, Dim.AUTO if may_fix_sizes else Dim.DYNAMIC)
        module = _Function(model, [*inputs], function)
        with recording_branches() as branches:
            program = torch.export.export(
                module, (*inputs.values(),), dynamic_shapes=shapes, strict=False
            )
        self._graph = program.module(check_guards=False)
        values = [node.meta["val"] for node in self._graph.graph.find_nodes(op="placeholder")]
        self._inputs = dict(zip(inputs, values, strict=True))
        environment = values[0].fake_mode.shape_env
        tests = {environment.replace(each) for each in branches}
        # PyTorch's operators ask whether a slice is whole, only to choose a layout. That would rule
        # out the one length at which a sequence fills a table of positions.
        self._conditions = [
            condition
            for condition in (environment.replace(guard.expr) for guard in environment.guards)
            if not isinstance(condition, sympy.Ne) or condition in tests
        ]

    def allows(self, axes: Sequence[tuple[str, int]], samples: Sequence[Sequence[int]]) -> bool:
        """Whether the graph holds for each sample, which gives a size to each of these axes."""
        sizes = [self._inputs[name].shape[axis] for name, axis in axes]
        symbols = [x.node.expr if isinstance(x, torch.SymInt) else sympy.Integer(x) for x in sizes]
        if not all(each.is_symbol for each in symbols):
            return False
        conditions = [x for x in self._conditions if x.free_symbols <= set(symbols)]
        holds = sympy.lambdify(symbols, conditions, ["math", {"torch": torch}], PythonPrinter)
        return all(all(holds(*sample)) for sample in samples)

    def prefix_layers(self, prefix: str) -> None:
        """Each graph numbers its layers from zero, so flags could not tell two graphs apart."""
        for node in self._graph.graph.nodes:
            if node.op == "call_function":
                node.name = prefix + node.name

    def save(self, path: Path, output_names: Sequence[str]) -> None:
        names = [*self._inputs]
        aten_graph.save(
            self._graph, path, names, conditions=self._conditions, output_names=output_names
        )
