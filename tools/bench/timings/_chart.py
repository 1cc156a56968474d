"""Draws the README's chart."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np


def draw(ratios: Mapping[str, Mapping[str, float]], title: str, path: Path) -> None:
    """`ratios` gives, for each model and peer, the peer's time divided by quantc's."""
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "quantc"}
    peers = list(dict.fromkeys(peer for row in ratios.values() for peer in row))
    figure, axes = plt.subplots(figsize=(8, 1.5 + 0.5 * len(ratios)), layout="constrained")
    height = 0.8 / len(peers)
    for index, peer in enumerate(peers):
        values = [row.get(peer, np.nan) for row in ratios.values()]
        bars = axes.barh(np.arange(len(ratios)) + index * height, values, height, label=peer)
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.set_yticks(np.arange(len(ratios)) + 0.4 - height / 2, list(ratios))
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=1)
    axes.margins(x=0.08)
    axes.set(xlabel="quantc is this many times as fast", title=title)
    figure.legend(loc="outside lower center", ncols=len(peers), fontsize=8)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
