"""A fixed slice of what `tools/dev check graphs` runs."""

import numpy as np
import pytest

from random_graphs.builder import Builder
from random_graphs.checks import compare_step
from random_graphs.products import pick_image
from random_graphs.quantization import Grid, finish_quantized
from random_graphs.trials import generate, run_trial, shrink

SLICE = {"import": 200, "passes": 200, "native": 40, "regions": 40, "targets": 4}
PARTS = 4


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("check", SLICE)
def test_random_graphs(tmp_path, check, part):
    compared = []
    for seed in range(part, SLICE[check], PARTS):
        outcome = run_trial(check, seed, tmp_path)
        assert outcome.failure is None
        compared += outcome.compared
    assert sum(compared) > 0.85 * len(compared)


def test_channels_and_rows_have_each_length_of_tail():
    channels, rows = set(), set()
    for seed in range(2000):
        b = Builder(seed)
        channels.add(pick_image(b).shape[1])
        rows.add(b.shape(2)[-1])
    wanted = {*range(1, 71), 127, 128, 129, 255, 256, 257}
    assert wanted - channels == wanted - rows == set()


def test_a_step_too_large_to_compare_says_so():
    b = Builder(0)
    x = b.input(np.array([1.0], np.float32), (1,))
    y = b.finish(b.node("Exp", x), magnitude=lambda arrays: 1)
    for value, is_compared in (1, True), (1e30, False):
        arrays = dict.fromkeys((x.name, y.name), np.array([value], np.float32))
        assert compare_step(b.graph.steps[0], arrays[y.name], arrays, "") == is_compared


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
