"""The flags that several commands share."""

import argparse
from pathlib import Path
from typing import Any, get_args

from ..builder.options import BuildOptions, Weights
from ..compiler.errors import ArgumentError
from ..pretrained import find_built
from ..tasks.folder import TaskKind
from ..tasks.opening import open_task


def add_source_flags(parser: argparse.ArgumentParser, *, takes_built: bool = True) -> None:
    kinds = "a name on the hub, a model's folder, a GGUF file"
    parser.add_argument("source", metavar="SOURCE", help=kinds + " or a built folder" * takes_built)
    add_build_flags(parser, runs=takes_built)


def add_build_flags(parser: argparse.ArgumentParser, *, runs: bool) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("how to build it")
    group.add_argument(
        "--weights",
        choices=get_args(Weights),
        help="default: the fastest that agrees with the float model",
    )
    group.add_argument(
        "--samples", type=Path, metavar="PATH", help="inputs of your own, to measure that on"
    )
    if runs:
        parser.add_argument("--threads", type=int, default=0, metavar="N", help="default: all")
    return group


def open_model(flags: argparse.Namespace, task: TaskKind | None, source: str | None = None) -> Any:
    """Builds the source, by default that of the flags, for this task, unless it is built."""
    if flags.threads < 0:
        raise ArgumentError("--threads cannot be negative")
    options = BuildOptions(flags.weights, flags.samples, task, getattr(flags, "context", None))
    return open_task(find_built(source or flags.source, options), flags.threads)
