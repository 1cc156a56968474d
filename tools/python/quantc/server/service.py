"""What the server needs of each model that it serves."""

import abc
from collections.abc import Mapping
from dataclasses import dataclass

from .metrics import Metrics
from .settings import Settings
from .turns import Turns


@dataclass(frozen=True)
class Provisions:
    """What the server gives to one model. `cache_bytes` is a generator's share of the memory."""

    name: str
    settings: Settings
    turns: Turns
    metrics: Metrics
    cache_bytes: int


class Service(abc.ABC):
    def __init__(self, provisions: Provisions) -> None:
        self.name = provisions.name

    @property
    def is_alive(self) -> bool:
        return True

    @abc.abstractmethod
    def measure(self) -> Mapping[str, float]:
        """The present values of some of the figures that `metrics` names."""

    @abc.abstractmethod
    def close(self) -> None:
        """Ends its threads."""
