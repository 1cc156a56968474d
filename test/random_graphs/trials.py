"""From a seed to a graph, and from a failure to a small file."""

import tempfile
from pathlib import Path

import numpy as np

from harness import save_inputs

from . import movements, pointwise, products, quantization, reductions
from .builder import Builder
from .checks import CHECKS, interpret, save

STEPS = pointwise.STEPS | movements.STEPS | reductions.STEPS | quantization.STEPS | products.STEPS


def generate(seed):
    """It has 5 to 30 steps, so at least as many nodes."""
    builder = Builder(seed)
    count = builder.between(5, 30)
    while len(builder.graph.steps) < count:
        (add,) = builder.random.choices(list(STEPS), list(STEPS.values()))
        add(builder)
    return builder.graph.with_steps(builder.graph.steps[:count], {})


def find_failure(check, graph):
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        try:
            CHECKS[check](graph, Path(folder))
        except AssertionError as error:
            return str(error) or "a command crashed"
    return None


def shrink(graph, fails, folder):
    """Drops each step that the failure does not need. What it gave to others becomes an input."""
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
    """Returns what failed, if anything, and leaves the model and its inputs under `findings`."""
    graph = generate(seed)
    if not find_failure(check, graph):
        return None
    folder = findings / f"{check}-{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    graph = shrink(graph, lambda smaller: find_failure(check, smaller), folder)
    save(graph, graph.leaves, folder)
    save_inputs(folder, graph.feeds.values())
    return f"{folder}: {find_failure(check, graph)}"
