"""Compiled models, kept by what they were compiled from.

A folder stands for a model file's content, the compiler, its native target and the flags. Side
files may differ under one model file, so the folder lists their names, and holds a library for each
content that they had. A library's name ends in its own hash, which shows any damage.
"""

import contextlib
import errno
import fcntl
import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ._compiler import CompileError, find_program, run_compiler
from ._library import read_note
from ._model import Model, load

_EMPTY_MODEL = "func.func @main(%x: tensor<1xf32>) -> tensor<1xf32> { return %x : tensor<1xf32> }"


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_texts(texts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(list(texts)).encode()).hexdigest()[:32]


def _find_root() -> Path:
    if root := os.environ.get("QUANTC_CACHE"):
        return Path(root)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "quantc")
    except RuntimeError as error:
        raise OSError("this user has no home folder") from error


def _describe_compiler() -> str:
    """Two builds may share a version. A container's image keeps only whole seconds of a time."""
    program = find_program()
    build = program.stat()
    version = subprocess.check_output([program, "--version"], text=True)
    return f"{version} {build.st_size} {int(build.st_mtime)}"


@functools.cache
def _find_usable_target(cap: str | None) -> str:
    """The runtime's own choice among all targets, in this process. `cap` only keys the cache."""
    with tempfile.TemporaryDirectory(prefix="quantc-") as folder:
        source, library = Path(folder, "empty.mlir"), Path(folder, "empty.so")
        source.write_text(_EMPTY_MODEL)
        run_compiler("compile", source, "--target=x86-64", "-o", library)
        return load(library, threads=1).target


def _add_target(flags: Sequence[str], compiler: str) -> Sequence[str]:
    """QUANTC_MAX_TARGET, or Linux's refusal of AMX, can put the native target out of reach."""
    cap = os.environ.get("QUANTC_MAX_TARGET")
    names_target = any(re.match("--?target(=|$)", flag) for flag in flags)
    if names_target or not (cap or "x86-amx" in compiler.split()):
        return flags
    target = _find_usable_target(cap)
    return flags if target in compiler.split() else [*flags, f"--target={target}"]


def _read_sources(library: Path) -> list[dict[str, str]]:
    """The name and the hash of the model's file, and then those of its side files."""
    with library.open("rb") as file:
        return list(read_note(file)[1]["built"]["sources"])


def _find_library(folder: Path, source: Path) -> Path | None:
    """Writes nothing and takes no lock, so it works in a folder that is read-only."""
    try:
        names = json.loads((folder / "side_files.json").read_bytes())
        key = _hash_texts(_hash_file(source.parent / name) for name in names)
        return next((x for x in folder.glob(f"{key}-*.so") if x.stem.endswith(_hash_file(x))), None)
    except (OSError, ValueError, TypeError):
        return None


def _add_library(folder: Path, library: Path) -> Path:
    """A damaged library has the name of the whole one, which so replaces it."""
    _, *side_files = _read_sources(library)
    key = _hash_texts(each["sha256"] for each in side_files)
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        staged = Path(shutil.copy(library, staging))
        (folder / "side_files.json").write_text(json.dumps([each["name"] for each in side_files]))
        return staged.rename(folder / f"{key}-{_hash_file(staged)}.so")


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
    with _locking(folder):
        return _find_library(folder, source) or _add_library(folder, build())


def load_cached(source: Path, flags: Sequence[str], threads: int) -> Model:
    """A cache that cannot be used costs a warning, and a compile each time."""
    content, compiler = _hash_file(source), _describe_compiler()
    flags = _add_target(flags, compiler)
    with tempfile.TemporaryDirectory(prefix="quantc-") as temporary:

        @functools.cache
        def build() -> Path:
            library = Path(temporary, "model.so")
            run_compiler("compile", source, *flags, "-o", library)
            if _read_sources(library)[0]["sha256"] != content:
                raise CompileError(f"{source} changed while it was compiled")
            return library

        try:
            folder = _find_root() / _hash_texts([content, compiler, *flags])
            library = _find_or_add_library(folder, source, build)
        except OSError as error:
            warnings.warn(
                f"cannot use the cache ({error}), so the model is compiled into a temporary folder;"
                " set QUANTC_CACHE to a folder that can be written",
                stacklevel=4,
            )
            library = build()
        return load(library, threads=threads)
