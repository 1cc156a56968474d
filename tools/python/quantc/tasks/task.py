"""What the objects that `from_pretrained` returns have in common."""

from typing import TYPE_CHECKING, ClassVar, NoReturn

from .folder import BuiltFolder

_TASK_METHODS = "encode", "predict", "chat", "complete", "transcribe"


class Task:
    """`folder` is the built folder's path, and `report` says how near it is to the float model."""

    # Completes "this model is ...".
    description: ClassVar[str]

    def __init__(self, folder: BuiltFolder, threads: int) -> None:
        self.folder, self.report = folder.path, folder.report

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name not in _TASK_METHODS:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            own = " and ".join(x for x in _TASK_METHODS if hasattr(type(self), x))
            advice = f"it has {own}" if own else "call it with arrays"
            raise AttributeError(f"this model is {self.description}, and has no {name}; {advice}")
