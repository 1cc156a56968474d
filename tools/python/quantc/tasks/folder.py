"""The folder that `quantc build` writes. docs/models.md describes its format."""

import enum
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..runtime.library import RunError

FORMAT = 1
MANIFEST = "quantc.json"
LIBRARY = "model.so"
TOKENIZER = "tokenizer.json"


class TaskKind(enum.StrEnum):
    """The values are stored in manifests."""

    EMBEDDER = "embedder"
    CLASSIFIER = "classifier"
    GENERATOR = "generator"
    TRANSCRIBER = "transcriber"
    LIBRARY = "library"


def is_built(path: Path) -> bool:
    return (path / MANIFEST).is_file()


@dataclass(frozen=True)
class BuiltFolder:
    """`settings` belong to the task. `report` says how it was built, and no result depends on it.

    `files` has the size of each file other than the manifest.
    """

    path: Path
    task: TaskKind
    settings: dict[str, Any]
    report: dict[str, Any] = field(default_factory=dict)
    files: dict[str, int] = field(default_factory=dict)

    @property
    def library(self) -> Path:
        return self.path / LIBRARY

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = json.loads((path / MANIFEST).read_text("utf-8-sig"))
            if fields["format"] > FORMAT:
                raise RunError(f"{path} was built by a later release of quantc; upgrade quantc")
            settings, report, files = (dict(fields[x]) for x in ("settings", "report", "files"))
            if any(Path(name).name != name for name in files):
                raise ValueError("it lists a file outside the folder")
            return cls(path, TaskKind(fields["task"]), settings, report, files)
        except RunError:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise RunError(f"{path / MANIFEST} is damaged ({error!r}); build it again") from None

    def check_is_whole(self) -> None:
        """A copy that was cut short is the usual damage."""
        for name in self.files:
            if not (self.path / name).is_file():
                raise RunError(f"{self.path / name} is missing; copy or build the folder again")
            if (self.path / name).stat().st_size < self.files[name]:
                raise RunError(f"{self.path / name} is truncated; copy or build the folder again")

    def write_manifest(self) -> None:
        """Lists the files that the folder has now."""
        paths = sorted(x for x in self.path.iterdir() if x.name != MANIFEST)
        fields = {
            "format": FORMAT,
            "task": self.task,
            "settings": self.settings,
            "report": self.report,
            "files": {x.name: x.stat().st_size for x in paths},
        }
        (self.path / MANIFEST).write_text(json.dumps(fields, indent=2) + "\n", "utf-8")
