"""What the objects that `from_pretrained` returns have in common."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from ..runtime.library import RunError
from .folder import BuiltFolder

_TASK_METHODS = "encode", "predict", "chat", "complete", "transcribe"


def _reopen(kind: type["Task"], folder: BuiltFolder, threads: int) -> "Task":
    if BuiltFolder.read(folder.path) != folder:
        raise RunError(f"{folder.path} was built again after this model was opened")
    return kind(folder, threads)


class Task:
    """`folder` is the built folder's path, and `report` says how near it is to the float model."""

    # Completes "this model is ...".
    description: ClassVar[str]

    def __init__(self, folder: BuiltFolder, threads: int) -> None:
        self.folder, self.report = folder.path, folder.report
        self._opened_with = replace(folder, path=folder.path.absolute()), threads

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the folder again, and takes over the settings that a user may change."""
        settings = {
            name: value
            for name, value in vars(self).items()
            if not name.startswith("_") and isinstance(value, int | str | dict | None)
        }
        return _reopen, (type(self), *self._opened_with), settings

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name not in _TASK_METHODS:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            own = " and ".join(x for x in _TASK_METHODS if hasattr(type(self), x))
            advice = f"it has {own}" if own else "call it with arrays"
            raise AttributeError(f"this model is {self.description}, and has no {name}; {advice}")
