"""Builds a source into a folder, or into the cache. PyTorch is imported only if there is work."""

import dataclasses
import hashlib
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType

from ..compiler.errors import CompileError
from ..compiler.program import run_program
from ..runtime.extras import require_extra
from ..runtime.installation import PACKAGE
from ..runtime.library import RunError
from ..tasks.folder import BuiltFolder, TaskKind
from .options import BuildOptions
from .source import Source
from .staging import stage

Say = Callable[[str], None]


def say_on_stderr(text: str) -> None:
    print(f"quantc: {text}", file=sys.stderr, flush=True)


def describe_report(folder: BuiltFolder) -> list[str]:
    agreement = folder.report["agreement"]
    verdict = "" if agreement["is_close"] else "; that is further than a default build allows"
    form = folder.report["weights"]
    if kv_cache := folder.report.get("kv_cache"):
        form += f", with a KV cache of {kv_cache}"
    lines = [f"{folder.task} in {form}: {agreement['text']}{verdict}"]
    return lines + [f"speed: {agreement['speed']}"] * bool(agreement["speed"])


def _import_pipeline(source: Source) -> ModuleType:
    require_extra("build", f"building {source.name}")
    from . import pipeline

    return pipeline


def _fill(source: Source, options: BuildOptions, folder: Path, scratch: Path, say: Say) -> None:
    say(f"reading {source.name}")
    _import_pipeline(source).fill_folder(source, options, folder, scratch, say)


def build(source: Source, options: BuildOptions, destination: Path, say: Say) -> BuiltFolder:
    with stage(destination) as (folder, scratch):
        _fill(source, options, folder, scratch, say)
    return BuiltFolder.read(destination)


def _hash_files(paths: Iterable[Path]) -> list[tuple[str, str]]:
    """A file's times cannot stand for its content: a write through a memory map may keep them."""
    hashes = []
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            hashes.append((path.name, hashlib.file_digest(file, "sha256").hexdigest()))
    return hashes


def _identify_inputs(source: Source, samples: Path | None) -> str:
    """Changes with each file that a build reads, quantc's own too."""
    files = sorted(x for x in PACKAGE.rglob("*") if x.suffix in (".py", ".txt"))
    if samples:
        files += samples, *sorted(samples.rglob("*"))
    model = source if source.is_snapshot else (source.name, _hash_files(source.list_files()))
    return repr((model, _hash_files(files)))


def _locate(inputs: str, options: BuildOptions) -> Path:
    """The compiler adds its own build and this processor's target to the key.

    If the folder is there, this also removes older entries until the cache is within its limit.
    """
    # `inputs` has the content of the samples, whose path plays no part.
    text = json.dumps([inputs, *dataclasses.astuple(dataclasses.replace(options, samples=None))])
    key = hashlib.sha256(text.encode()).hexdigest()
    printed = run_program(["cache", "locate", f"--key={key}", "--diagnostics=json"]).output
    return Path(printed.removesuffix("\n"))


def _find_whole(path: Path) -> BuiltFolder | None:
    try:
        folder = BuiltFolder.read(path)
        folder.check_is_whole()
    except (RunError, OSError):
        return None
    return folder


def find_task(source: Source, options: BuildOptions) -> TaskKind:
    """Needs no PyTorch if the cache has the build, with or without the options of a decoder."""
    inputs = _identify_inputs(source, options.samples)
    no_context = dataclasses.replace(options, context=None)
    for each in dict.fromkeys(
        [options, no_context, dataclasses.replace(no_context, kv_cache=None)]
    ):
        if found := _find_whole(_locate(inputs, each)):
            return found.task
    return TaskKind(_import_pipeline(source).read_task(source))


def build_cached(source: Source, options: BuildOptions, say: Say) -> BuiltFolder:
    """Of the processes that ask for one model at once, one builds it and the others wait."""
    inputs = _identify_inputs(source, options.samples)
    # Naming the task that the model has anyway must not cost a second build.
    unnamed = dataclasses.replace(options, task=None)
    for each in dict.fromkeys([unnamed, options]):
        if (found := _find_whole(_locate(inputs, each))) and options.task in (None, found.task):
            return found
    if options.task and options.task == _import_pipeline(source).read_task(source):
        options = unnamed
    destination = _locate(inputs, options)
    with stage(destination, is_own=True) as (folder, scratch):
        if found := _find_whole(destination):
            return found
        _fill(source, options, folder, scratch, say)
        if _identify_inputs(source, options.samples) != inputs:
            raise CompileError(f"a file of {source.name} changed while it was built")
    built = BuiltFolder.read(_locate(inputs, options))
    for line in describe_report(built):
        say(line)
    return built
