"""What a user may ask of a build."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from ..compiler.errors import ArgumentError
from ..tasks.folder import TaskKind

Weights = Literal["int8", "int4", "int16", "float"]
KVCache = Literal["float32", "float16", "int8"]


@dataclass(frozen=True)
class BuildOptions:
    """None leaves the choice to the build.

    `samples` is a file or a folder of inputs to measure on. `context` is a generator's most tokens.
    `target` and `kv_cache` are as in `quantc compile`.
    """

    weights: Weights | None = None
    samples: Path | None = None
    task: TaskKind | None = None
    context: int | None = None
    target: str = "native"
    kv_cache: KVCache | None = None

    def __post_init__(self) -> None:
        for name, choices in ("weights", get_args(Weights)), ("kv_cache", get_args(KVCache)):
            if (given := getattr(self, name)) not in (None, *choices):
                raise ArgumentError(f"{name} is {given!r}; expected one of {', '.join(choices)}")
        if self.task not in (None, *TaskKind):
            raise ArgumentError(f"task is {self.task!r}; expected one of {', '.join(TaskKind)}")
        if self.samples and not self.samples.exists():
            raise ArgumentError(f"cannot open the samples {str(self.samples)!r}: no such file")
        if self.context is not None and self.context < 1:
            raise ArgumentError(f"context is {self.context}; expected at least one token")
