"""Runs the quantc program on a file, or on a live model that it saves."""

import functools
import os
import signal
import subprocess
import tempfile
import warnings
from pathlib import Path

from ..runtime.installation import find_installed
from ..runtime.model import load
from .errors import ArgumentError, CompileError, CompileWarning

_EMPTY_MODEL = "func.func @main(%x: tensor<1xf32>) -> tensor<1xf32> { return %x : tensor<1xf32> }"
_EXIT_USAGE = 2


def find_program() -> Path:
    """The one that came with this package, in a checkout or a wheel, or else the one on PATH."""
    if not (program := find_installed("quantc")):
        raise CompileError("the quantc program is not on PATH")
    return program


def _call_program(*words: str | Path, hiding: str = "") -> tuple[str, str]:
    """Returns what it printed, and its messages without the text `hiding`."""
    done = subprocess.run(
        [find_program(), *words], capture_output=True, text=True, errors="replace"
    )
    messages = done.stderr.replace(hiding, "").strip()
    if done.returncode < 0:
        cause = signal.strsignal(-done.returncode)
        raise CompileError(f"the compiler was ended by a signal ({cause})\n{messages}".strip())
    if done.returncode:
        raise (ArgumentError if done.returncode == _EXIT_USAGE else CompileError)(messages)
    return done.stdout, messages


def collect_warnings(command: str, source: Path, *flags: str | Path) -> list[str]:
    """Runs the compiler, and returns its warnings."""
    _, messages = _call_program(command, source, *flags, hiding=f"{source}: ")
    return [line.removeprefix("warning: ") for line in messages.splitlines()]


def run_compiler(command: str, source: Path, *flags: str | Path) -> None:
    """Its warnings point at the caller's caller."""
    for warning in collect_warnings(command, source, *flags):
        warnings.warn(warning, CompileWarning, stacklevel=3)


@functools.cache
def _ask_version(program: Path, changed: int) -> str:
    """The arguments only key the cache."""
    return _call_program("--version")[0]


def describe_compiler() -> tuple[str, str]:
    """Its identity, and its native target.

    Two builds may share a version. A container's image keeps only whole seconds of a time.
    """
    build = (program := find_program()).stat()
    version, _, native = _ask_version(program, build.st_ctime_ns).partition("native target:")
    return f"{version} {build.st_size} {int(build.st_mtime)}", native.strip()


@functools.cache
def _find_usable_target(family: str, cap: str | None) -> str:
    """The runtime's own choice among all targets, in this process. `cap` only keys the cache."""
    with tempfile.TemporaryDirectory(prefix="quantc-") as folder:
        source, library = Path(folder, "empty.mlir"), Path(folder, "empty.so")
        source.write_text(_EMPTY_MODEL)
        run_compiler("compile", source, f"--target={family}", "-o", library)
        return load(library, threads=1).target


def lower_to_usable(native: str) -> str:
    """QUANTC_MAX_TARGET, or Linux's refusal of AMX, can put the native target out of reach."""
    cap = os.environ.get("QUANTC_MAX_TARGET")
    family = "aarch64" if native.startswith("aarch64") else "x86-64"
    return _find_usable_target(family, cap) if cap or native == "x86-amx" else native


def make_target_flag(target: str) -> str:
    """For a library that this process is about to load."""
    return f"--target={lower_to_usable(describe_compiler()[1]) if target == 'native' else target}"
