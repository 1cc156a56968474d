"""Compiled models, kept by what they were compiled from.

A folder stands for a model file's content, the compiler, the target and the flags. Side files may
differ under one model file, so the folder lists their names, and holds a library for each state
that they had. A library's name has three hashes: of where the side files lie, of what they hold,
and of the library itself, which shows any damage. Beside it stand the time of its last use, and the
warnings that compiling it gave.
"""

import contextlib
import errno
import fcntl
import functools
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..runtime.callers import warn_caller
from ..runtime.library import read_summary
from ..runtime.model import Model, load
from .cache_folder import (
    PRIVATE_FILE,
    close_to_others,
    find_root,
    is_trusted,
    mark_used,
    opening_folder,
    read_limit,
    trim,
)
from .errors import ArgumentError, CompileError, CompileWarning
from .flags import Flag, compile_with_those_that_apply
from .hashes import checksum_file, hash_file, hash_texts
from .program import describe_compiler, find_program, lower_to_usable
from .progress import showing_progress
from .provenance import read_provenance

_FLAGS_WITH_FILES = ("quantized-state-dict", "example-input")
_SIDE_FILES = "side_files.json"


def _hash_build_id() -> str:
    """The linker puts a hash of the whole program in its first page."""
    with find_program().open("rb") as program:
        return hashlib.sha256(program.read(4096)).hexdigest()


def _choose_target(flags: Sequence[Flag]) -> tuple[str, list[Flag]]:
    """What the processor adds to the key, and a flag for the target if one is needed.

    With named targets the processor plays no part, so one machine can fill another's cache.
    """
    native = describe_compiler()[1]
    if targets := [flag.setting for flag in flags if flag.name == "target"]:
        emulates = any(flag.name == "emulate" for flag in flags)
        return native if emulates or "native" in "".join(targets) else "", []
    if not native.startswith(("x86", "aarch64")):
        raise CompileError("this processor runs none of quantc's targets")
    usable = lower_to_usable(native)
    return usable, [] if usable == native else [Flag("target", usable)]


def _identify_flag(flag: Flag) -> str:
    return f"--{flag.name}={flag.subject}={hash_file(flag.file)}" if flag.file else str(flag)


def _was_written_since(path: Path, start: float) -> bool:
    return any(start < status.st_ctime <= time.time() for status in (path.stat(), path.lstat()))


@dataclass(frozen=True)
class _Built:
    """`prefix` starts the library's name in the cache. It is None if that cannot be known."""

    library: Path
    warnings: list[str]
    side_files: list[str]
    prefix: str | None


class _Request:
    """A model with its flags. It is compiled at most once, into the folder `scratch`."""

    def __init__(
        self, source: Path, required: Sequence[Flag], optional: Sequence[Flag], scratch: Path
    ) -> None:
        self._flags = [*required, *optional]
        if any(flag.name in _FLAGS_WITH_FILES for flag in self._flags):
            raise ArgumentError(
                "the cache does not follow a state dict or an example input;"
                " pass the compiled library"
            )
        for flag in self._flags:
            if flag.file and not flag.file.is_file():
                raise ArgumentError(f"the cache cannot follow {flag}, which is no regular file")
        self._processor, target = _choose_target(self._flags)
        # A target applies to any model, and the key relies on that.
        self._required = [*required, *(x for x in optional if x.name == "target"), *target]
        self._optional = [flag for flag in optional if flag.name != "target"]
        self._source, self._scratch = source, scratch
        self.key = self._compute_key()

    def _compute_key(self) -> str:
        compiler = describe_compiler()[0], _hash_build_id(), self._processor
        required, optional = (map(_identify_flag, x) for x in (self._required, self._optional))
        return hash_texts([hash_file(self._source), *compiler, *required, "optional", *optional])

    def hash_places(self, side_files: Sequence[str]) -> str:
        """Whether the compiler reads a side file depends on where its links and the model's lead.

        So a library is found, and its side files are read, only at places that the compiler took.
        """
        folder = os.path.realpath(self._source.parent)
        paths = [self._source, *(self._source.parent / name for name in side_files)]
        model, *others = (Path(os.path.relpath(os.path.realpath(x), folder)) for x in paths)
        return hash_texts([self.key, *(f"{model.parent}\0{each}" for each in others)])

    def hash_contents(self, side_files: Sequence[str]) -> str:
        paths = [self._source.parent / name for name in side_files]
        return hash_texts(hash_file(path) if path.is_file() else "" for path in paths)

    @functools.cached_property
    def built(self) -> _Built:
        source, library, start = self._source, self._scratch / "model.so", time.time()
        with showing_progress(f"compiling {source.name!r} for its first use"):
            warnings = compile_with_those_that_apply(
                source, self._required, self._optional, library
            )
        files = read_provenance(read_summary(library), source, self._flags).side_files
        names = [each.name for each in files]
        prefix = f"{self.hash_places(names)}-{self.hash_contents(names)}"
        if self._compute_key() != self.key:
            raise CompileError(f"{source} or an array of its flags changed while it was compiled")
        # Side files are known only afterwards, so their hashes may be of newer contents.
        is_settled = all(x.is_unchanged() and not _was_written_since(x.path, start) for x in files)
        return _Built(library, warnings, names, prefix if is_settled else None)


def _find_library(folder: Path, request: _Request) -> Path | None:
    """Writes nothing and takes no lock, so it works in a folder that is read-only."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        side_files = json.loads((folder / _SIDE_FILES).read_bytes())
        if any(folder.glob(f"{(places := request.hash_places(side_files))}-*.so")):
            for library in folder.glob(f"{places}-{request.hash_contents(side_files)}-*.so"):
                if is_trusted(library.lstat()) and library.stem.endswith(checksum_file(library)):
                    return library
    return None


def _add_library(folder: Path, built: _Built) -> Path | None:
    """A damaged library has the name of the whole one, which so replaces it."""
    if not built.prefix:
        return None
    added = folder / f"{built.prefix}-{checksum_file(built.library)}.so"
    with tempfile.TemporaryDirectory(dir=folder) as name:
        staging = Path(name)
        (staging / _SIDE_FILES).write_text(json.dumps(built.side_files))
        notes = added.with_suffix(".notes")
        (staging / notes.name).write_text(json.dumps(built.warnings))
        shutil.copy(built.library, staging / added.name)
        # Readers take no lock, so the library comes last.
        for name in _SIDE_FILES, notes.name, added.name:
            (staging / name).chmod(PRIVATE_FILE)
            (staging / name).rename(folder / name)
    return added


@contextlib.contextmanager
def _locking(folder: Path) -> Iterator[None]:
    (folder / "lock").touch(PRIVATE_FILE)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # The lock would last as long as a forked child that holds the file, if not ended.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _find_entry(folder: Path, request: _Request) -> tuple[Path, list[str]] | None:
    """A library with its warnings. One whose warnings are lost counts as damaged."""
    if library := _find_library(folder, request):
        with contextlib.suppress(OSError, ValueError):
            return library, json.loads(library.with_suffix(".notes").read_bytes())
    return None


def _find_or_add_entry(folder: Path, request: _Request) -> tuple[Path, list[str]] | None:
    """Of the processes that ask for one model at once, one compiles it and the others wait."""
    if entry := _find_entry(folder, request):
        return entry
    limit = read_limit()
    with _locking(folder):
        if entry := _find_entry(folder, request):
            return entry
        library = _add_library(folder, request.built)
    if not library:
        return None
    with contextlib.suppress(PermissionError):
        trim(limit, keep=library.name)
    return library, request.built.warnings


def _load_from_cache(
    request: _Request, threads: int, may_add: bool
) -> tuple[Model, list[str]] | None:
    close_to_others()
    # Another process that trims or clears the cache may remove the folder at any time.
    for _ in range(2):
        with (
            contextlib.suppress(FileNotFoundError),
            opening_folder(request.key, creates=may_add) as folder,
        ):
            if os.statvfs(folder).f_flag & os.ST_NOEXEC:
                raise OSError(errno.EPERM, "Its file system is mounted noexec")
            if not (entry := (_find_or_add_entry if may_add else _find_entry)(folder, request)):
                return None
            library, warnings = entry
            mark_used(library)
            return load(library, threads=threads), warnings
    if may_add:
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
    return None


def load_cached(
    source: Path, required: Sequence[Flag], optional: Sequence[Flag], threads: int, *, may_add: bool
) -> Model:
    """Without `may_add` the cache is only read. One that cannot be used costs a warning."""
    with tempfile.TemporaryDirectory(prefix="quantc-") as scratch:
        request, loaded = _Request(source, required, optional, Path(scratch)), None
        try:
            loaded = _load_from_cache(request, threads, may_add)
        except OSError as error:
            cause = f"{find_root()}: {error.strerror}" if error.strerror else error
            warn_caller(
                f"cannot use the cache ({cause}), so the model is compiled into a temporary folder;"
                " set QUANTC_CACHE to a folder of your own"
            )
        if not loaded:
            loaded = load(request.built.library, threads=threads), request.built.warnings
    model, warnings = loaded
    for warning in warnings:
        warn_caller(f"{source.name}: {warning}", CompileWarning)
    return model
