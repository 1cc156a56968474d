"""Threads for work that would hold up the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from .errors import refuse_load

_Result = TypeVar("_Result")


class Workers:
    """Up to `max_queue` calls wait for one of `count` threads. Use it from the event loop."""

    def __init__(self, count: int, max_queue: int) -> None:
        self._pool = ThreadPoolExecutor(count, "quantc-worker")
        self._count, self._max_queue, self._calls = count, max_queue, 0

    @property
    def running(self) -> int:
        return min(self._calls, self._count)

    @property
    def waiting(self) -> int:
        return self._calls - self.running

    def start(self, work: Callable[[], _Result]) -> asyncio.Future[_Result]:
        """Cancelling the future drops the work, unless that has begun."""
        if self.waiting >= self._max_queue:
            raise refuse_load("this model's queue is full")
        future = asyncio.get_running_loop().run_in_executor(self._pool, work)
        self._calls += 1
        future.add_done_callback(self._count_end)
        return future

    def _count_end(self, _: object) -> None:
        self._calls -= 1

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
