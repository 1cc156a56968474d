"""Runs the quantc program on a file, or on a live model that it saves."""

import csv
import functools
import os
import shutil
import signal
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any

from ._model import Model, load

_EMPTY_MODEL = "func.func @main(%x: tensor<1xf32>) -> tensor<1xf32> { return %x : tensor<1xf32> }"
_EXIT_USAGE = 2


class CompileError(RuntimeError):
    """The message is the compiler's, or says why the model could not be given to it."""


class ArgumentError(CompileError):
    """The fault is in the caller's arguments or flags, so no other engine takes over."""


class CompileWarning(UserWarning):
    """The message is the compiler's."""


def find_program() -> Path:
    """The one that came with this package, in a checkout or a wheel, or else the one on PATH."""
    package = Path(__file__).resolve().parent
    candidates = [package / "../../../build/bin/quantc"]
    # Importing importlib.metadata would take longer than all the rest of a small session's start.
    for record in package.parent.glob("quantc-*.dist-info/RECORD"):
        names = [row[0] for row in csv.reader(record.read_text("utf-8").splitlines()) if row]
        candidates += [package.parent / name for name in names if name.endswith("/quantc")]
        # `pip install --target` moves the programs here, and does not record that.
        candidates.append(package.parent / "bin/quantc")
    program = next(filter(Path.is_file, candidates), None) or shutil.which("quantc")
    if not program:
        raise CompileError("the quantc program is not on PATH")
    return Path(program)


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


def compile(
    model: Any,
    example_inputs: Any = (),
    dynamic_shapes: Any = None,
    output: str | os.PathLike[str] | None = None,
    *,
    target: str = "native",
    quantize_dynamically: bool = False,
    unquantize_indices: bool = False,
    threads: int = 0,
) -> Model:
    """Compiles a module, GraphModule, ScriptModule or ExportedProgram, and loads the result.

    `example_inputs` is a tuple of tensors, or a dictionary of them by name. `dynamic_shapes` is as
    in torch.export, and also takes names: `({0: "batch"},)`. The library is kept at `output`, if
    that is given. The other options are the compiler's flags, and the threads of `load`.
    """
    from ._failures import check_is_live, reporting  # It imports this module.

    check_is_live(model)
    from ._capture import save  # Imports PyTorch.

    with reporting(model, "compile"), tempfile.TemporaryDirectory(prefix="quantc-") as folder:
        source = Path(folder, "model.pt")
        flags = save(model, example_inputs, dynamic_shapes, source)
        flags += ["--quantize-dynamically"] * quantize_dynamically
        flags += ["--unquantize-indices"] * unquantize_indices
        library = Path(output or Path(folder, "model.so"))
        run_compiler("compile", source, make_target_flag(target), *flags, "-o", library)
        return load(library, threads=threads)
