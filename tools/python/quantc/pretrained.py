"""From a model's name to an object that answers."""

import os
from pathlib import Path
from typing import Any

from .builder.building import build_cached, say_on_stderr
from .builder.options import BuildOptions, KVCache, Weights
from .builder.source import find_source
from .compiler.errors import ArgumentError
from .tasks.folder import BuiltFolder, TaskKind, is_built
from .tasks.opening import open_task


def find_built(source: str | os.PathLike[str], options: BuildOptions) -> BuiltFolder:
    """Returns the source itself if it is a built folder, and else its build in the cache."""
    if not (os.fspath(source) and is_built(path := Path(source).expanduser())):
        return build_cached(find_source(source), options, say_on_stderr)
    folder = BuiltFolder.read(path)
    if options.weights or options.samples or options.context:
        raise ArgumentError(f"{path} is built already, so it takes no weights, samples or context")
    if options.kv_cache not in (None, stored := folder.report.get("kv_cache", "float32")):
        raise ArgumentError(f"{path} is built already, with a KV cache of {stored}")
    if options.task not in (None, folder.task):
        raise ArgumentError(f"{path} was built for the task '{folder.task}', not '{options.task}'")
    return folder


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
