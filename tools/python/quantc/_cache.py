"""Compiled models, kept by what they were compiled from.

A folder stands for a model file's content, the compiler, its native target and the flags. Side
files may differ under one model file, so the folder lists their names, and holds a library for each
content that they had. A library's name ends in its own hash, which shows any damage.
"""

import fcntl
import hashlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from ._compiler import CompileError, find_program, run_compiler
from ._model import Model, load


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_texts(texts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(list(texts)).encode()).hexdigest()[:32]


def _find_root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("QUANTC_CACHE") or Path(home, "quantc"))


def _describe_compiler() -> str:
    """Two builds may share a version."""
    program = find_program()
    build = program.stat()
    version = subprocess.check_output([program, "--version"], text=True)
    return f"{version} {build.st_size} {build.st_mtime_ns}"


def _find_library(folder: Path, source: Path) -> Path | None:
    try:
        names = json.loads((folder / "side_files.json").read_bytes())
        key = _hash_texts(_hash_file(source.parent / name) for name in names)
    except (OSError, ValueError, TypeError):
        return None
    for library in folder.glob(f"{key}-*.so"):
        if library.stem.endswith(_hash_file(library)):
            return library
        library.unlink()
    return None


def _add_library(folder: Path, source: Path, content: str, flags: Sequence[str]) -> Path:
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        library = Path(staging, "model.so")
        run_compiler("compile", source, *flags, "-o", library)
        model, *side_files = load(library, threads=1).summary["built"]["sources"]
        if model["sha256"] != content:
            raise CompileError(f"{source} changed while it was compiled")
        (folder / "side_files.json").write_text(json.dumps([each["name"] for each in side_files]))
        key = _hash_texts(each["sha256"] for each in side_files)
        return library.rename(folder / f"{key}-{_hash_file(library)}.so")


def load_cached(source: Path, flags: Sequence[str], threads: int) -> Model:
    """Of the processes that ask for one model at once, one compiles it and the others wait."""
    content = _hash_file(source)
    folder = _find_root() / _hash_texts([content, _describe_compiler(), *flags])
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        # The lock would last as long as a forked child that holds the file, if it were not ended.
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            library = _find_library(folder, source) or _add_library(folder, source, content, flags)
            return load(library, threads=threads)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)
