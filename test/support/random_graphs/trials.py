"""Generates a graph from a seed, checks it, and shrinks it if it fails."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from harness import save_inputs

from . import (
    extremes,
    guards,
    movements,
    pointwise,
    products,
    quantization,
    reductions,
    selections,
    sizes,
)
from .builder import Builder
from .checks import CHECKS, interpret, save
from .regions import put_in_regions

STEPS = pointwise.STEPS | movements.STEPS | reductions.STEPS | quantization.STEPS | products.STEPS
STEPS |= sizes.STEPS | selections.STEPS | guards.STEPS | extremes.STEPS
# Inside a region, an open size of 1 does not broadcast, so the step that needs that is left out.
STEPS_IN_REGIONS = STEPS | {sizes.broadcast_open_one: 0}


def generate(seed, steps=STEPS):
    """Returns a graph of 5 to 30 steps, each of one or more nodes."""
    builder = Builder(seed)
    count = builder.between(5, 30)
    while len(builder.graph.steps) < count:
        (add,) = builder.random.choices(list(steps), list(steps.values()))
        add(builder)
    return builder.graph.with_steps(builder.graph.steps[:count], {})


class Outcome(NamedTuple):
    failure: str | None
    # For each comparison, whether it could be made.
    compared: list


def run_check(check, graph):
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        try:
            return Outcome(None, CHECKS[check](graph, Path(folder)))
        except AssertionError as error:
            return Outcome(str(error) or "a command crashed", [])


def shrink(graph, fails, folder):
    """Drops each step that the failure does not need. Its result becomes an input of the graph."""
    try:
        arrays = interpret(graph, graph.results, folder)
    except AssertionError:
        values = (step.result for step in graph.steps)
        arrays = {value.name: np.ones(value.shape, value.dtype) for value in values}
    for step in graph.steps[::-1] * 2:
        others = [other for other in graph.steps if other is not step]
        if 0 < len(others) < len(graph.steps) and fails(
            smaller := graph.with_steps(others, arrays)
        ):
            graph = smaller
    return graph


def run_trial(check, seed, findings):
    """Returns the outcome. After a failure, the model and its inputs are under `findings`."""
    graph = generate(seed, STEPS_IN_REGIONS if check == "regions" else STEPS)
    if not (outcome := run_check(check, graph)).failure:
        return outcome
    folder = findings / f"{check}-{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    graph = shrink(graph, lambda smaller: run_check(check, smaller).failure, folder)
    save(graph, graph.leaves, folder)
    save_inputs(folder, graph.feeds.values())
    if check == "regions":
        model, inputs = put_in_regions(graph)
        onnx.save(model, folder / "regions.onnx")
        save_inputs(folder, inputs)
    return Outcome(f"{folder}: {run_check(check, graph).failure or outcome.failure}", [])
