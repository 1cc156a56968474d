"""Opens a built folder as the task that it was built for."""

import importlib

from ..runtime.extras import require_extra
from .folder import BuiltFolder, TaskKind
from .task import Task

# Each class is in the module that has its task's name.
_CLASSES = {
    TaskKind.EMBEDDER: "Embedder",
    TaskKind.CLASSIFIER: "Classifier",
    TaskKind.GENERATOR: "TextGenerator",
    TaskKind.TRANSCRIBER: "Transcriber",
    TaskKind.LIBRARY: "PlainModel",
}


def open_task(folder: BuiltFolder, threads: int) -> Task:
    """A task's module is imported only now, since it needs packages that others do not."""
    folder.check_is_whole()
    if folder.task != TaskKind.LIBRARY:
        require_extra("text", "running a built folder")
    module = importlib.import_module(f"{__package__}.{folder.task}")
    task: Task = getattr(module, _CLASSES[folder.task])(folder, threads)
    return task
