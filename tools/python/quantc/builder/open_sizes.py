"""Finds which sizes of its inputs a model lets vary, by running it on others."""

from collections.abc import Callable, Collection

import numpy as np

from .array_samples import AXES
from .ladder import Feed

# The name of each axis of each input.
AxisNames = dict[str, dict[int, str]]

PICTURE_AXES = "height", "width"
# A picture grows by a multiple of the usual strides. A model may need both sides to grow alike.
_GROWTHS = ({"height": 32, "width": 64}, {"height": 32, "width": 32})


def name_axes(feed: Feed) -> AxisNames:
    length = feed["input_ids"].shape[1] if "input_ids" in feed else None

    def name_axis(name: str, axis: int) -> str:
        if axis == 0:
            return "batch"
        if name == "attention_mask" and "input_values" in feed:
            return "samples"
        if len(AXES.get(name, ())) == feed[name].ndim:
            return AXES[name][axis]
        return "length" if axis == 1 and feed[name].shape[1] == length else f"{name}_{axis}"

    return {name: {at: name_axis(name, at) for at in range(x.ndim)} for name, x in feed.items()}


def grow(feed: Feed, axes: AxisNames, growth: dict[str, int]) -> Feed:
    """The last element along an axis repeats, so a mask stays a run of ones and then zeros."""
    return {
        name: np.pad(array, [(0, growth.get(axis, 0)) for axis in axes[name].values()], "edge")
        for name, array in feed.items()
    }


def find_growth(feed: Feed, axes: AxisNames, runs: Callable[[Feed], bool]) -> dict[str, int]:
    """Says by how much each axis that may vary was seen to grow."""
    names = dict.fromkeys(axis for each in axes.values() for axis in each.values())
    trials = [{name: 1 if name == "batch" else 7} for name in names if name not in PICTURE_AXES]
    growth: dict[str, int] = {}
    for trial in *trials, *_GROWTHS:
        is_new = trial.keys() <= names.keys() - growth.keys()
        if is_new and runs(grow(feed, axes, growth | trial)):
            growth |= trial
    return growth


def keep_axes(axes: AxisNames, kept: Collection[str]) -> AxisNames:
    return {name: {at: x for at, x in each.items() if x in kept} for name, each in axes.items()}
