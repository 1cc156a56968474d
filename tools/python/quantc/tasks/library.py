"""A built folder of any other model, which takes and gives arrays."""

from ..runtime.model import Model
from .folder import BuiltFolder
from .task import Task


class PlainModel(Task, Model):
    """`labels` names the classes of a model that has any."""

    description = "a plain library"

    def __init__(self, folder: BuiltFolder, threads: int) -> None:
        Task.__init__(self, folder, threads)
        Model.__init__(self, folder.library, threads)
        self.labels: list[str] = list(folder.settings["labels"])
