"""The flags that several commands share."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from ..builder.options import BuildOptions, KVCache, Weights
from ..compiler.errors import ArgumentError
from ..pretrained import divide_options, find_built
from ..tasks.folder import TaskKind
from ..tasks.opening import open_task


def add_source_flags(
    parser: argparse.ArgumentParser, *, takes_built: bool = True, has_decoder: bool = True
) -> None:
    kinds = "a name on the hub, a model's folder, a GGUF file"
    parser.add_argument("source", metavar="SOURCE", help=kinds + " or a built folder" * takes_built)
    add_build_flags(parser, runs=takes_built, has_decoder=has_decoder)


def add_build_flags(
    parser: argparse.ArgumentParser, *, runs: bool, has_decoder: bool = True
) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("how to build it")
    group.add_argument(
        "--weights",
        choices=get_args(Weights),
        help="default: the fastest that agrees with the float model",
    )
    group.add_argument(
        "--samples", type=Path, metavar="PATH", help="inputs of your own, to measure that on"
    )
    if has_decoder:
        group.add_argument(
            "--kv-cache",
            choices=get_args(KVCache),
            help="the type of a decoder's keys and values; default: float32",
        )
    if runs:
        parser.add_argument("--threads", type=int, default=0, metavar="N", help="default: all")
    return group


def open_model(flags: argparse.Namespace, task: TaskKind) -> Any:
    return open_models(flags, task, [flags.source])[0]


def open_models(
    flags: argparse.Namespace, task: TaskKind | None, sources: Sequence[str]
) -> list[Any]:
    """Builds each source for this task, unless it is built."""
    if flags.threads < 0:
        raise ArgumentError("--threads cannot be negative")
    context, kv_cache = getattr(flags, "context", None), getattr(flags, "kv_cache", None)
    options = BuildOptions(flags.weights, flags.samples, task, context, kv_cache=kv_cache)
    return [
        open_task(find_built(source, own), flags.threads)
        for source, own in zip(sources, divide_options(sources, options), strict=True)
    ]
