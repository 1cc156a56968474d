"""Writes a module that takes and gives named tensors as a file that the compiler reads."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..torch.capture import save, save_trace
from .job import Job

Tensors = dict[str, Any]
# The name of each open axis of each input.
OpenAxes = Mapping[str, Mapping[int, str]]


@dataclass(frozen=True)
class Exported:
    """`flags` give the inputs' types and sizes."""

    path: Path
    flags: list[str]


def _name_inputs(weights: Any, compute: Callable[[Tensors], Tensors], names: list[str]) -> Any:
    """A library's inputs take their names from the parameters of `forward`."""

    def forward(self: Any, *inputs: Any) -> Tensors:
        return compute(dict(zip(names, inputs, strict=True)))

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind) for name in ("self", *names)]
    forward.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    module = type("Network", (torch.nn.Module,), {"forward": forward})()
    module.model = weights
    return module.eval()


def export_module(
    job: Job,
    weights: Any,
    compute: Callable[[Tensors], Tensors],
    example: Tensors,
    open_axes: OpenAxes,
    *,
    only_traces: bool = False,
) -> Exported:
    """`weights` is the module that holds all the tensors that `compute` reads."""
    job.say("exporting")
    path = job.scratch / "model.pt"
    module = _name_inputs(weights, compute, list(example))
    shapes = tuple(open_axes.get(name, {}) for name in example)
    write = save_trace if only_traces else save
    return Exported(path, write(module, tuple(example.values()), shapes, path))
