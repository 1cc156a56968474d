"""Compiles a model's file, and loads the library into this process."""

import os
import tempfile
from pathlib import Path
from typing import Any

from ..runtime.callers import warn_caller
from ..runtime.library import RunError
from ..runtime.model import Model, load
from .errors import CacheError, CompileWarning
from .program import Words, run_on_model
from .progress import Progress
from .result import CompileResult


def make_target_flag(target: str) -> str:
    """A library that this process is about to load must keep to QUANTC_MAX_TARGET."""
    return f"--target={'usable' if target == 'native' else target}"


def _load(result: CompileResult, threads: int) -> Model:
    if not result.identity:
        return load(result.library, threads=threads)
    # Loading runs the library's code, so this must be the very file that the compiler checked.
    try:
        descriptor = os.open(result.library, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise CacheError(f"cannot use the cache ({error})") from None
    try:
        status = os.fstat(descriptor)
        if (status.st_dev, status.st_ino, status.st_uid) != result.identity:
            raise CacheError(f"cannot use the cache ({result.library} has been replaced)")
        return load(f"/proc/self/fd/{descriptor}", threads=threads)
    finally:
        os.close(descriptor)


def compile_and_load(
    source: Path, flags: Words, threads: int, **options: Any
) -> tuple[Model, CompileResult]:
    """The flags name an output or the cache. The options are those of `run_program`."""
    flags = ["--json", *flags]
    result = CompileResult(run_on_model("compile", source, flags, **options))
    try:
        return _load(result, threads), result
    except RunError:
        if result.summary["targets"] != ["x86-amx"]:
            raise
    # Linux may refuse AMX to this process alone, which the compiler cannot see.
    cap = {"QUANTC_MAX_TARGET": "x86-avx512vnni"}
    result = CompileResult(run_on_model("compile", source, flags, variables=cap, **options))
    return _load(result, threads), result


def load_cached(
    source: Path, flags: Words, threads: int, *, may_add: bool, folder: Path | None = None
) -> tuple[Model, CompileResult]:
    """Without `may_add` the cache is only read. Relative paths in the flags start at `folder`."""

    def compile_with(*own: str | Path) -> tuple[Model, CompileResult]:
        with Progress(f"compiling {source.name!r} for its first use") as progress:
            return compile_and_load(
                source, [*own, *flags], threads, on_progress=progress.show, folder=folder
            )

    try:
        model, result = compile_with("--cache" if may_add else "--cache-read-only")
    except CacheError as error:
        if may_add:
            warn_caller(
                f"{error}, so the model is compiled into a temporary folder;"
                " set QUANTC_CACHE to a folder of your own"
            )
        # With an output, a cache that is only read fails in silence, and the target stays the same.
        with tempfile.TemporaryDirectory(prefix="quantc-") as scratch:
            model, result = compile_with("--cache-read-only", "-o", Path(scratch, "model.so"))
    for warning in result.warnings:
        warn_caller(f"{source.name}: {warning.describe(source)}", CompileWarning)
    return model, result
