"""The files that a library was compiled from, as its summary lists them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .flags import Flag, parse_flags


@dataclass(frozen=True)
class SourceFile:
    name: str
    path: Path
    sha256: str

    def is_unchanged(self) -> bool:
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256


@dataclass(frozen=True)
class Provenance:
    """`arrays` fix inputs, and `side_files` hold the model's external data."""

    model: SourceFile
    arrays: list[SourceFile]
    side_files: list[SourceFile]


def read_provenance(summary: Mapping[str, Any], model: Path, flags: Sequence[Flag]) -> Provenance:
    """A summary holds no folders, so those come from `model` and the `flags` that were tried."""
    built = summary["built"]
    given = {flag.subject: flag.file for flag in flags if flag.file}
    fixed = [flag.subject for flag in parse_flags(built["options"]) if flag.name == "fix-input"]
    paths = [model, *(given[name] for name in fixed if name in given)]
    first_side_file = len(paths)
    paths += [model.parent / each["name"] for each in built["sources"][first_side_file:]]
    files = [
        SourceFile(each["name"], path, each["sha256"])
        for each, path in zip(built["sources"], paths, strict=True)
    ]
    return Provenance(files[0], files[1:first_side_file], files[first_side_file:])
