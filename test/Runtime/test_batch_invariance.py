"""A sequence's logits have the same bits alone and in any batch, order, cut or shared prefix.

These are the first seeds of `tools/dev check steps`, which also takes --decoder and --target.
"""

from dataclasses import replace

import pytest

from harness import ALL_TARGETS
from random_steps.subjects import SUBJECTS
from random_steps.trials import Trials

# One of each kind. The long run has the other forms in which exporters write them.
KINDS = [
    "transformer",
    "floats",
    "int16",
    "packed weights in floats",
    "float16 cache",
    "int8 cache",
    "quantize_dynamic",
    "translator",
    "t5",
    "state: plain",
    "state: grouped float16",
    "state: hybrid",
    "state: delta rule",
    "state: router that reads other tokens' scores",
    "state: lstm",
    "state: window",
    "mask: window",
    "switch: if",
    "whole: mean of the run",
]


@pytest.fixture(scope="module")
def every_layer(tmp_path_factory):
    return Trials(SUBJECTS["every layer"], tmp_path_factory.mktemp("every_layer"))


def test_every_layer_on_every_target(every_layer, product_target):
    seed = ALL_TARGETS.index(product_target)
    assert every_layer.find_difference(seed, product_target, actions=25) is None


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_decoder(tmp_path, name):
    trials = Trials(SUBJECTS[name], tmp_path)
    for seed in range(3):
        assert trials.find_difference(seed) is None


@pytest.mark.parametrize("name", ["quantize_dynamic", "translator", "switch: if"])
def test_the_runtime_for_aarch64(tmp_path, name):
    trials = Trials(SUBJECTS[name], tmp_path)
    assert trials.find_difference(0, "aarch64-dotprod", actions=25) is None


def test_logits_that_depend_on_the_cuts_are_found(tmp_path):
    """Dynamic quantization takes one range from all tokens of a run, so it is not causal."""
    trials = Trials(replace(SUBJECTS["quantize_dynamic"], is_causal=True), tmp_path)
    assert "rows differ" in trials.find_difference(0)
