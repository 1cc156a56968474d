"""A fixed slice of what `tools/dev check graphs` runs."""

import numpy as np
import pytest

from random_graphs.builder import Builder
from random_graphs.checks import compare_step
from random_graphs.quantization import Grid, finish_quantized
from random_graphs.trials import generate, run_trial, shrink

SLICE = {"import": 200, "passes": 200, "native": 40, "targets": 4}
PARTS = 4


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("check", SLICE)
def test_random_graphs(tmp_path, check, part):
    for seed in range(part, SLICE[check], PARTS):
        assert run_trial(check, seed, tmp_path) is None


def test_only_a_value_at_a_tie_may_move_and_only_by_one_step():
    b = Builder(0)
    x = b.input(np.array([1.25, 1.3], np.float32), (2,))
    q = finish_quantized(b, x, Grid(b.constant(0.5, np.float32), b.constant(0, np.int8)))
    arrays = b.graph.feeds | b.graph.constants | {q.name: np.array([2, 3], np.int8)}
    compare_step(b.graph.steps[0], np.array([3, 3], np.int8), arrays, "")
    for wrong in [4, 3], [2, 2]:
        with pytest.raises(AssertionError, match="QuantizeLinear"):
            compare_step(b.graph.steps[0], np.array(wrong, np.int8), arrays, "")


def test_a_failure_shrinks_to_the_steps_that_it_needs(tmp_path):
    graph = generate(0)
    needed = graph.results[1::4]
    small = shrink(graph, lambda smaller: set(needed) <= set(smaller.results), tmp_path)
    assert small.results == needed
    assert small.operands <= {*small.feeds, *small.constants, *needed}
