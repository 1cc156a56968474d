"""What a recipe is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..compiler.program import Outcome, Words, run_on_model
from ..tasks.folder import LIBRARY, BuiltFolder, TaskKind
from ..tasks.opening import open_task
from .options import BuildOptions
from .source import Source


@dataclass(frozen=True)
class Job:
    """A recipe fills `folder`, and keeps all other files in `scratch`, which is on the same disk.

    `config` is transformers' configuration of the model. `say` tells the user what happens next.
    """

    source: Source
    options: BuildOptions
    task: TaskKind
    config: Any
    folder: Path
    scratch: Path
    say: Callable[[str], None]

    @property
    def library(self) -> Path:
        return self.folder / LIBRARY

    def run_compiler(self, command: str, model: Path, flags: Words) -> Outcome:
        """Runs a command such as `quantize`. Raises CompileError if it fails."""
        return run_on_model(command, model, flags)

    def open(self, settings: dict[str, Any], threads: int = 0) -> Any:
        """Opens the folder as it is now, so that a check runs the very code that users will."""
        return open_task(BuiltFolder(self.folder, self.task, settings), threads)


@dataclass(frozen=True)
class Agreement:
    """How near a library is to the float model. The texts are for people, the figures for programs.

    For example, `text` is "mean cosine 0.9984 over 64 texts", and `speed` "412 texts a second".
    """

    is_close: bool
    text: str
    speed: str = ""
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Choice:
    """`weights` describes the candidate that was kept, such as "int8"."""

    weights: str
    agreement: Agreement


@dataclass(frozen=True)
class Built:
    """`settings` go into the manifest as JSON, for the task's class to read."""

    settings: dict[str, Any]
    choice: Choice
