"""Runs the quantc program, and turns its diagnostics into exceptions and warnings."""

import functools
import json
import os
import signal
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..runtime.installation import find_installed
from .errors import ArgumentError, CacheError, CompileError, CompileWarning

Words = Sequence[str | Path]

_ERRORS = {"usage": ArgumentError, "cache": CacheError}


@dataclass(frozen=True)
class Diagnostic:
    """One without a severity is a line of plain text, such as a crash prints."""

    message: str
    severity: str = ""
    kind: str = ""
    file: str = ""
    node: str = ""
    notes: tuple["Diagnostic", ...] = ()

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        texts = {key: fields[key] for key in ("message", "severity", "kind", "file", "node")}
        return cls(**texts, notes=tuple(map(cls.from_json, fields["notes"])))

    @classmethod
    def from_line(cls, line: str) -> Self:
        try:
            return cls.from_json(json.loads(line))
        except (ValueError, TypeError, KeyError):
            return cls(line.rstrip())

    def describe(self, model: Path | None) -> str:
        """As the compiler prints it, but without the model's path, and without "warning"."""
        file = "" if self.file == str(model) else self.file
        severity = "" if self.severity == "warning" else self.severity
        text = ": ".join(filter(None, [file, severity, self.node, self.message]))
        # A name from a model must not steer the terminal.
        lines = text.splitlines() if self.kind == "usage" else [text]
        lines = ["".join(x if x >= " " and x != "\x7f" else "?" for x in line) for line in lines]
        return "\n".join([*lines, *(note.describe(model) for note in self.notes)])


@dataclass(frozen=True)
class Outcome:
    """What a command that succeeded has printed."""

    output: str
    warnings: list[Diagnostic]


def find_program() -> Path:
    """The one that came with this package, in a checkout or a wheel, or else the one on PATH."""
    if not (program := find_installed("quantc")):
        raise CompileError("the quantc program is not on PATH")
    return program


def _raise_failure(status: int, diagnostics: Sequence[Diagnostic], model: Path | None) -> None:
    if status < 0:
        cause = Diagnostic(f"the compiler was ended by a signal ({signal.strsignal(-status)})")
        diagnostics = [cause, *diagnostics]
    error = next((x for x in diagnostics if x.severity == "error"), Diagnostic(""))
    if (kind := _ERRORS.get(error.kind, CompileError)) is CacheError:
        raise CacheError(error.message)
    raise kind("\n".join(each.describe(model) for each in diagnostics))


def run_program(
    words: Words,
    model: Path | None = None,
    *,
    on_progress: Callable[[], None] | None = None,
    folder: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> Outcome:
    """Runs it in `folder`, with further environment `variables`. Raises CompileError if it fails.

    An error does not repeat the path `model`, which is often that of a temporary file.
    """
    diagnostics = []
    # With a second pipe, the compiler could wait for room in it while this waits on the first.
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output,
        subprocess.Popen(
            [find_program(), *words],
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            cwd=folder,
            env={**os.environ, **(variables or {})},
        ) as process,
    ):
        try:
            for diagnostic in map(Diagnostic.from_line, process.stderr or ()):
                if diagnostic.kind != "progress":
                    diagnostics.append(diagnostic)
                elif on_progress:
                    on_progress()
        except BaseException:
            process.terminate()
            raise
        if status := process.wait():
            _raise_failure(status, diagnostics, model)
        output.seek(0)
        return Outcome(output.read(), diagnostics)


def run_on_model(command: str, model: Path, flags: Words, **options: Any) -> Outcome:
    """The options are those of `run_program`."""
    return run_program([command, model, "--diagnostics=json", *flags], model, **options)


def issue_warnings(diagnostics: Sequence[Diagnostic], model: Path) -> None:
    """They point at the caller's caller."""
    for each in diagnostics:
        warnings.warn(each.describe(model), CompileWarning, stacklevel=3)


def get_version() -> str:
    return str(json.loads(run_program(["--version", "--json"]).output)["version"])


@functools.cache
def list_torch_operators() -> frozenset[str]:
    """Names such as `aten::add`, without the in-place forms."""
    return frozenset(json.loads(run_program(["operators", "--json"]).output)["pytorch"])
