"""An engine's limits, and the errors with which it turns a request away."""

import contextlib
import logging
import os
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ...runtime.library import RunError


@dataclass(frozen=True)
class Limits:
    """At most `sequences` run at once, and `queue` requests wait for a place among them.

    `cache_bytes` bounds the memory of all states, and None stands for `default_cache_bytes()`. A
    step takes `step_tokens` tokens of prompts, besides those of the replies. The states of at most
    `idle_prefixes` finished replies are kept for later requests.
    """

    sequences: int = 32
    queue: int = 256
    cache_bytes: int | None = None
    step_tokens: int = 256
    idle_prefixes: int = 64

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least = 0 if name in ("queue", "idle_prefixes") else 1
            if value is not None and value < least:
                raise ValueError(f"the limit `{name}` is {value}; expected at least {least}")


class Overloaded(Exception):
    """The queue is full. It may have room again in `retry_after` seconds."""

    def __init__(self, retry_after: int) -> None:
        super().__init__(f"too many requests are waiting; try again in {retry_after} s")
        self.retry_after = retry_after


class TooLarge(RunError):
    """The request would not fit the caches' memory even if it ran alone."""


class Closed(Exception):
    """The engine has stopped, or the request was cancelled."""


def log_fault(error: BaseException) -> None:
    """An error's message may quote a prompt, so only its type and its place are logged."""
    place = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger(__package__).error("%s in the engine, at\n%s", type(error).__name__, place)


def _read_cgroup_limits(root: Path) -> Iterator[int]:
    """The limits of this process's group and of those above it. cgroups(7) gives the formats."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        # A container sees its own group at the mount's top, so the folders below may be missing.
        path = PurePosixPath(group).relative_to("/")
        for folder in path, *path.parents:
            with contextlib.suppress(OSError, ValueError):
                yield int((root / "sys/fs/cgroup" / mount / folder / name).read_text())


def default_cache_bytes(root: Path = Path("/")) -> int:
    """A quarter of the memory that this process may use. The weights need most of the rest."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *_read_cgroup_limits(root)]) // 4
