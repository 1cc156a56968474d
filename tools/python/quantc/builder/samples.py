"""Finds a user's samples, and divides samples into those that calibrate and those that check."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from ..compiler.errors import ArgumentError
from .ladder import FEWEST_TO_CALIBRATE

_Sample = TypeVar("_Sample")


def list_sample_files(path: Path, suffixes: Sequence[str]) -> list[Path]:
    """The file itself, or those in a folder and its subfolders that are not hidden."""
    paths = sorted(path.rglob("*")) if path.is_dir() else [path]
    files = [
        each
        for each in paths
        if each.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in each.relative_to(path).parts)
    ]
    if not files:
        raise ArgumentError(f"{path} holds no samples for this model; give {' or '.join(suffixes)}")
    return files


def split_samples(samples: Sequence[_Sample], most: int) -> tuple[list[_Sample], list[_Sample]]:
    """Returns up to `most` that calibrate, and as many others. If they are few, all check."""
    chosen = random.Random(0).sample(samples, min(len(samples), 2 * most))
    if len(chosen) < 2 * FEWEST_TO_CALIBRATE:
        return [], chosen
    return chosen[::2], chosen[1::2]
