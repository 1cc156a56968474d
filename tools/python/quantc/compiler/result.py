"""What `quantc compile --json` prints."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .program import Outcome


def _to_path(value: str | list[int]) -> Path:
    """A path that is not UTF-8 comes as a list of bytes."""
    return Path(os.fsdecode(value.encode() if isinstance(value, str) else bytes(value)))


@dataclass(frozen=True)
class SourceFile:
    """A side file holds an ONNX model's external data."""

    path: Path
    sha256: str
    is_side_file: bool

    def is_unchanged(self) -> bool:
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256


@dataclass(frozen=True)
class Flag:
    """`subject` is the input or the size that it names."""

    name: str
    subject: str
    text: str
    is_optional: bool


class CompileResult:
    """`flags` holds those that were applied, and `files` starts with the model.

    `fixed_inputs` gives each one's number, or the path of its array. `identity` is the device, the
    inode and the owner that a library in the cache must have.
    """

    def __init__(self, outcome: Outcome) -> None:
        fields = json.loads(outcome.output)
        self.warnings, self.library = outcome.warnings, _to_path(fields["output"])
        self.summary: dict[str, Any] = fields["summary"]
        self.flags = [
            Flag(x["name"], x["subject"], x["text"], x["optional"])
            for x in fields["flags"]
            if x["applied"]
        ]
        self.files = [
            SourceFile(_to_path(file["path"]), source["sha256"], file["side"])
            for file, source in zip(fields["files"], self.summary["built"]["sources"], strict=True)
        ]
        self.fixed_inputs: dict[str, Path | float] = {}
        for name, fixed in fields["fixed_inputs"].items():
            value = _to_path(fixed["file"]) if "file" in fixed else fixed["value"]
            # Infinity and NaN come as text.
            self.fixed_inputs[name] = float(value) if isinstance(value, str) else value
        identity = fields["identity"]
        self.identity = identity and (identity["device"], identity["inode"], identity["owner"])
