"""Builds a source into a folder, or into the cache. PyTorch is imported only if there is work."""

import dataclasses
import hashlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from ..compiler.errors import CompileError
from ..compiler.program import run_program
from ..runtime.extras import require_extra
from ..runtime.installation import PACKAGE
from ..runtime.library import RunError
from ..tasks.folder import BuiltFolder
from .options import BuildOptions
from .source import Source
from .staging import stage

Say = Callable[[str], None]


def say_on_stderr(text: str) -> None:
    print(f"quantc: {text}", file=sys.stderr, flush=True)


def describe_report(folder: BuiltFolder) -> list[str]:
    agreement = folder.report["agreement"]
    verdict = "" if agreement["is_close"] else "; that is further than a default build allows"
    lines = [f"{folder.task} in {folder.report['weights']}: {agreement['text']}{verdict}"]
    return lines + [f"speed: {agreement['speed']}"] * bool(agreement["speed"])


def _fill(source: Source, options: BuildOptions, folder: Path, scratch: Path, say: Say) -> None:
    require_extra("build", f"building {source.name}")
    say(f"reading {source.name}")
    from .pipeline import fill_folder

    fill_folder(source, options, folder, scratch, say)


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


def _make_key(source: Source, options: BuildOptions) -> str:
    """The compiler adds its own build and this processor's target."""
    files = sorted(x for x in PACKAGE.rglob("*") if x.suffix in (".py", ".txt"))
    if options.samples:
        files += options.samples, *sorted(options.samples.rglob("*"))
    model = source if source.is_snapshot else (source.name, _hash_files(source.list_files()))
    parts = model, dataclasses.replace(options, samples=None), _hash_files(files)
    return hashlib.sha256(repr(parts).encode(errors="surrogateescape")).hexdigest()


def _find_whole(path: Path) -> BuiltFolder | None:
    try:
        folder = BuiltFolder.read(path)
        folder.check_is_whole()
    except (RunError, OSError):
        return None
    return folder


def build_cached(source: Source, options: BuildOptions, say: Say) -> BuiltFolder:
    """Of the processes that ask for one model at once, one builds it and the others wait."""
    key = _make_key(source, options)
    locate = "cache", "locate", f"--key={key}", "--diagnostics=json"
    destination = Path(run_program(locate).output.removesuffix("\n"))
    if found := _find_whole(destination):
        return found
    with stage(destination, is_own=True) as (folder, scratch):
        if found := _find_whole(destination):
            return found
        _fill(source, options, folder, scratch, say)
        if _make_key(source, options) != key:
            raise CompileError(f"a file of {source.name} changed while it was built")
    # This also removes older entries, if the cache is now past its limit.
    run_program(locate)
    built = BuiltFolder.read(destination)
    for line in describe_report(built):
        say(line)
    return built
