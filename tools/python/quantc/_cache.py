"""Compiled models, kept by what they were compiled from.

A folder stands for a model file's content, the compiler, the target and the flags. Side
files may differ under one model file, so the folder lists their names, and holds a library for each
content that they had. A library's name ends in its own hash, which shows any damage. Beside it
stand the time of its last use, and notes on the flags that did not apply.
"""

import contextlib
import errno
import fcntl
import functools
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ._cache_folder import find_root, mark_used, read_limit, trim
from ._compiler import (
    ArgumentError,
    CompileError,
    CompileWarning,
    describe_compiler,
    lower_to_usable,
)
from ._errors import warn_caller
from ._flags import Flag, compile_with_those_that_apply, parse_flags
from ._hashes import hash_file, hash_texts
from ._library import read_note
from ._model import Model, load
from ._progress import showing_progress

_FLAGS_WITH_FILES = ("quantized-state-dict", "example-input")


def _describe_build(
    required: Sequence[Flag], optional: Sequence[Flag]
) -> tuple[list[str], list[Flag]]:
    """All but the model that decides what is built, and a flag for the target if one is needed.

    With named targets the processor plays no part, so one machine can fill another's cache.
    """
    flags = [*required, *optional]
    if any(flag.name in _FLAGS_WITH_FILES for flag in flags):
        raise ArgumentError(
            "the cache does not follow a state dict or an example input; pass the compiled library"
        )
    compiler, native = describe_compiler()
    key = [compiler, *map(str, required), "optional", *map(str, optional)]
    key += [hash_file(flag.file) for flag in flags if flag.file]
    if targets := [flag.setting for flag in flags if flag.name == "target"]:
        is_portable = "native" not in "".join(targets) and Flag("emulate") not in flags
        return key if is_portable else [*key, native], []
    if not native.startswith(("x86", "aarch64")):
        raise CompileError("this processor runs none of quantc's targets")
    usable = lower_to_usable(native)
    return [*key, usable], [] if usable == native else [Flag("target", usable)]


def _read_sources(library: Path) -> list[dict[str, str]]:
    """The name and the hash of the model's file, and then those of its side files."""
    with library.open("rb") as file:
        built = read_note(file)[1]["built"]
    # The arrays that fix inputs are listed too, but the folder's name already stands for them.
    arrays = {flag.setting for flag in parse_flags(built["options"]) if flag.name == "fix-input"}
    model, *others = built["sources"]
    return [model, *(each for each in others if each["name"] not in arrays)]


def _read_notes(library: Path) -> list[str]:
    notes = library.with_suffix(".notes")
    return notes.read_text(errors="replace").splitlines() if notes.exists() else []


def _find_library(folder: Path, source: Path) -> Path | None:
    """Writes nothing and takes no lock, so it works in a folder that is read-only."""
    try:
        names = json.loads((folder / "side_files.json").read_bytes())
        key = hash_texts(hash_file(source.parent / name) for name in names)
        return next((x for x in folder.glob(f"{key}-*.so") if x.stem.endswith(hash_file(x))), None)
    except (OSError, ValueError, TypeError):
        return None


def _add_library(folder: Path, library: Path) -> Path:
    """A damaged library has the name of the whole one, which so replaces it."""
    _, *side_files = _read_sources(library)
    key = hash_texts(each["sha256"] for each in side_files)
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        staged = Path(shutil.copy(library, staging))
        (folder / "side_files.json").write_text(json.dumps([each["name"] for each in side_files]))
        added = folder / f"{key}-{hash_file(staged)}.so"
        if notes := _read_notes(library):
            added.with_suffix(".notes").write_text("\n".join(notes))
        return staged.rename(added)


@contextlib.contextmanager
def _locking(folder: Path) -> Iterator[None]:
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # The lock would last as long as a forked child that holds the file, if not ended.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _find_or_add_library(folder: Path, source: Path, build: Callable[[], Path]) -> Path:
    """Of the processes that ask for one model at once, one compiles it and the others wait."""
    folder.mkdir(parents=True, exist_ok=True)
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        raise OSError(errno.EPERM, "Its file system is mounted noexec", str(folder))
    if library := _find_library(folder, source):
        return library
    limit = read_limit()
    with _locking(folder):
        # Another process may have cleared the cache while this one waited.
        folder.mkdir(exist_ok=True)
        library = _find_library(folder, source) or _add_library(folder, build())
    # In a cache that several users share, the libraries of the others may have to stay.
    with contextlib.suppress(PermissionError):
        trim(limit, keep=library)
    return library


def _load(library: Path, name: str, threads: int) -> Model:
    model = load(library, threads=threads)
    for note in _read_notes(library):
        warn_caller(f"{name}: {note}", CompileWarning)
    return model


def load_cached(
    source: Path, required: Sequence[Flag], optional: Sequence[Flag], threads: int
) -> Model:
    """A cache that cannot be used costs a warning, and a compile each time."""
    content = hash_file(source)
    key, target = _describe_build(required, optional)
    with tempfile.TemporaryDirectory(prefix="quantc-") as temporary:

        @functools.cache
        def build() -> Path:
            library = Path(temporary, "model.so")
            with showing_progress(f"compiling {source.name!r} for its first use"):
                notes, warnings = compile_with_those_that_apply(
                    source, [*required, *target], optional, library
                )
            for warning in warnings:
                warn_caller(f"{source.name}: {warning}", CompileWarning)
            if _read_sources(library)[0]["sha256"] != content:
                raise CompileError(f"{source} changed while it was compiled")
            library.with_suffix(".notes").write_text("\n".join(notes))
            return library

        try:
            library = _find_or_add_library(find_root() / hash_texts([content, *key]), source, build)
            mark_used(library)
            return _load(library, source.name, threads)
        except OSError as error:
            warn_caller(
                f"cannot use the cache ({error}), so the model is compiled into a temporary folder;"
                " set QUANTC_CACHE to a folder that can be written"
            )
            return _load(build(), source.name, threads)
