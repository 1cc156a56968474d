"""From a model's name to an object that answers."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .builder.building import build_cached, find_task, say_on_stderr
from .builder.options import BuildOptions, KVCache, Weights
from .builder.source import find_source
from .compiler.errors import ArgumentError
from .tasks.folder import BuiltFolder, TaskKind, is_built
from .tasks.opening import open_task


def _read_if_built(source: str | os.PathLike[str]) -> BuiltFolder | None:
    path = Path(source).expanduser()
    return BuiltFolder.read(path) if os.fspath(source) and is_built(path) else None


def find_built(source: str | os.PathLike[str], options: BuildOptions) -> BuiltFolder:
    """Returns the source itself if it is a built folder, and else its build in the cache."""
    if not (folder := _read_if_built(source)):
        return build_cached(find_source(source), options, say_on_stderr)
    path, advice = Path(source).expanduser(), "leave that out, or build the model again"
    if options.weights or options.samples or options.context:
        raise ArgumentError(
            f"{path} is built already, so it takes no weights, samples or context; {advice}"
        )
    if options.kv_cache not in (None, stored := folder.report.get("kv_cache", "float32")):
        raise ArgumentError(
            f"{path} is built already, with a KV cache of {stored}; "
            f"build the model again to get {options.kv_cache}"
        )
    if options.task not in (None, folder.task):
        raise ArgumentError(f"{path} was built for the task '{folder.task}', not '{options.task}'")
    return folder


def divide_options(sources: Sequence[str], options: BuildOptions) -> list[BuildOptions]:
    """Gives each source the options that are meant for it.

    An option that suits no source goes to all, so that `find_built` refuses it.
    """
    folders = list(map(_read_if_built, sources))
    are_unbuilt = [not folder for folder in folders]
    takers = {"weights": are_unbuilt, "samples": are_unbuilt}
    if len(sources) > 1 and (options.context or options.kv_cache):
        tasks = [
            folder.task if folder else options.task or find_task(find_source(source), options)
            for source, folder in zip(sources, folders, strict=True)
        ]
        decoder = TaskKind.GENERATOR if TaskKind.GENERATOR in tasks else TaskKind.TRANSCRIBER
        takers["context"] = [task == TaskKind.GENERATOR for task in tasks]
        takers["kv_cache"] = [task == decoder for task in tasks]
    divided = []
    for index in range(len(sources)):
        unmeant = [name for name, takes in takers.items() if any(takes) and not takes[index]]
        cleared: dict[str, Any] = dict.fromkeys(unmeant)
        divided.append(dataclasses.replace(options, **cleared))
    return divided


def from_pretrained(
    source: str | os.PathLike[str],
    *,
    threads: int = 0,
    weights: Weights | None = None,
    samples: str | os.PathLike[str] | None = None,
    task: TaskKind | None = None,
    context: int | None = None,
    kv_cache: KVCache | None = None,
) -> Any:
    """Opens a hub name, a model's folder, a GGUF file or a built folder. See docs/models.md.

    All but the last are built once, into the cache. A call runs on up to `threads` threads; zero
    means all. The other options are the flags of `quantc build`.
    """
    options = BuildOptions(
        weights, Path(samples) if samples else None, task, context, kv_cache=kv_cache
    )
    return open_task(find_built(source, options), threads)
