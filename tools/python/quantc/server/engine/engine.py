"""Runs a scheduler on a thread of its own, and takes requests from any other."""

import asyncio
import contextlib
import itertools
import math
import threading
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from ...tasks.generator import TextGenerator
from ...tasks.reply import ReplyPlan
from .choice import Choice
from .job import Job, wake_readers
from .limits import Closed, Limits, Overloaded, log_fault
from .scheduler import Scheduler, Statistics

_MOST_SECONDS_TO_RETRY = 60
_STOPPING = "the server is shutting down"


class Engine:
    """Each request gets the reply that it gets from the model alone, whatever else runs.

    The engine holds `turns` while it computes, so that several models can take turns on the cores.
    """

    def __init__(
        self,
        model: TextGenerator,
        limits: Limits | None = None,
        turns: AbstractContextManager[Any] | None = None,
    ) -> None:
        self._model, self._limits = model, limits or Limits()
        self._turns = turns or contextlib.nullcontext()
        self._scheduler = Scheduler(model, self._limits)
        # This guards all that follows.
        self._changed = threading.Condition()
        self._arrivals: list[list[Choice]] = []
        # The requests that have arrived, and that the statistics do not count yet.
        self._uncounted = 0
        self._statistics = self._scheduler.count()
        self._is_draining = self._is_closed = False
        # A moving average of the time between the ends of two requests.
        self._seconds_per_job = 1.0
        self._busy_seconds = 0.0
        self._thread = threading.Thread(target=self._serve, name="quantc-engine", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def statistics(self) -> Statistics:
        with self._changed:
            return replace(self._statistics, waiting=self._statistics.waiting + self._uncounted)

    def submit(
        self, plan: ReplyPlan, n: int = 1, *, stream: bool = True, score_prompt: bool = False
    ) -> Job:
        """Asks for `n` replies. If the plan has a seed, choice i takes that seed plus i.

        Unless it is to `stream`, the job's reader is woken only at the end. `score_prompt` fills
        `job.prompt_logprobs`. Raises `Overloaded`, `Closed`, `TooLarge` or another `RunError`.
        """
        with self._changed:
            self._check_open()
        job = Job(len(plan.prompt), n, stream)
        choices = self._scheduler.make_choices(plan, job, n, score_prompt)
        with self._changed:
            self._check_open()
            self._arrivals.append(choices)
            self._uncounted += 1
            self._changed.notify()
        return job

    async def drain(self) -> None:
        """Refuses new requests, finishes the others, and ends the thread."""
        with self._changed:
            self._is_draining = True
            self._changed.notify()
        await asyncio.to_thread(self._thread.join)

    def close(self) -> None:
        """Waits for the current step, and ends all requests with `Closed`."""
        with self._changed:
            self._is_draining = self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _check_open(self) -> None:
        if self._is_draining:
            raise Closed(_STOPPING)
        counts = self._statistics
        # If some wait although places are free, they wait for memory.
        free = 0 if counts.waiting else self._limits.sequences - counts.running
        waiting = counts.waiting + self._uncounted - free
        if waiting >= self._limits.queue:
            # By then half of the queue should have gone, so that not all come back for one place.
            seconds = math.ceil(self._seconds_per_job * (waiting / 2 + 1))
            raise Overloaded(min(max(seconds, 1), _MOST_SECONDS_TO_RETRY))

    def _serve(self) -> None:
        try:
            while (arrived := self._wait_for_work()) is not None:
                self._step(arrived)
        finally:
            with self._changed:
                self._is_draining = True
                arrived = self._take_arrivals()
            self._scheduler.abandon(Closed(_STOPPING))
            self._publish(arrived)

    def _take_arrivals(self) -> int:
        arrivals, self._arrivals = self._arrivals, []
        self._scheduler.add(itertools.chain(*arrivals))
        return len(arrivals)

    def _wait_for_work(self) -> int | None:
        """Returns how many requests have arrived, or None if the thread is to end."""
        with self._changed:
            while not self._is_closed:
                if (arrived := self._take_arrivals()) or self._scheduler.has_work:
                    return arrived
                if self._is_draining:
                    break
                self._changed.wait()
        return None

    def _step(self, arrived: int) -> None:
        started = time.monotonic()
        try:
            try:
                batch = self._scheduler.prepare()
            finally:
                # The readers get the last step's tokens only now. Woken sooner, they would take the
                # GIL at each of `prepare`'s calls into C, and the cores would idle.
                self._publish(arrived)
            if batch:
                with self._turns:
                    self._scheduler.run(batch)
        except Exception as error:
            log_fault(error)
            self._scheduler.abandon(error.with_traceback(None))
        self._busy_seconds += time.monotonic() - started
        if not self._scheduler.has_work:
            self._publish(0)

    def _publish(self, arrived: int) -> None:
        news, counts = self._scheduler.take_news(), self._scheduler.count()
        with self._changed:
            self._statistics = counts
            self._uncounted -= arrived
            for _ in range(sum(job.has_ended for job in news)):
                self._seconds_per_job += (self._busy_seconds - self._seconds_per_job) / 16
                self._busy_seconds = 0
        wake_readers(news)
