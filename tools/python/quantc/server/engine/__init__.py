"""Generates many replies at once with one model. docs/architecture.md describes the design."""

from .engine import Engine
from .job import Event, Job, Usage
from .limits import Closed, Limits, Overloaded, TooLarge, default_cache_bytes
from .scheduler import Statistics

__all__ = [
    "Closed",
    "Engine",
    "Event",
    "Job",
    "Limits",
    "Overloaded",
    "Statistics",
    "TooLarge",
    "Usage",
    "default_cache_bytes",
]
