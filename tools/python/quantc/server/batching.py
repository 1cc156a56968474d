"""Packs the texts of many requests into the runs of one encoder."""

import asyncio
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..tasks.text_encoder import Rows, TextEncoder
from .errors import refuse_load
from .turns import Turns

# A larger batch is no faster for each text, and makes new requests wait longer.
_TEXTS_IN_A_BATCH, _CHARACTERS_IN_A_BATCH = 64, 1 << 13
_CHARACTERS_PER_TOKEN = 4


@dataclass(slots=True, eq=False)
class _Job:
    """A request's texts. The first `taken` are done, or in the batch that runs."""

    texts: Sequence[Any]
    future: asyncio.Future[None]
    taken: int = 0
    rows: list[Rows] = field(default_factory=list)
    tokens: int = 0
    error: BaseException | None = None

    @property
    def has_ids(self) -> bool:
        return isinstance(self.texts[0], list)

    @property
    def has_ended(self) -> bool:
        return self.taken == len(self.texts) or self.error is not None


# Each job of a batch, with the number of its first text there.
_Batch = dict[_Job, int]


def _count_characters(text: Any) -> int:
    if isinstance(text, tuple):
        return sum(map(len, text))
    return len(text) * (_CHARACTERS_PER_TOKEN if isinstance(text, list) else 1)


def _wake(jobs: list[_Job]) -> None:
    for job in jobs:
        if not job.future.done():
            job.future.set_result(None)


class Batcher:
    """A batch is what came while the one before it ran, so a lone request never waits for others.

    Requests give a text each in turn, so a small one passes a huge one.
    """

    def __init__(self, encoder: TextEncoder, turns: Turns, max_queue: int) -> None:
        self._encoder, self._turns, self._max_queue = encoder, turns, max_queue
        self._queue: deque[_Job] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._is_closed = False
        self._figures = {"running": 0, "steps": 0, "texts": 0, "prompt_tokens": 0}
        self.thread = threading.Thread(target=self._work, name="quantc-encoder", daemon=True)
        self.thread.start()

    def measure(self) -> dict[str, int]:
        return {**self._figures, "waiting": len(self._queue)}

    async def run(self, texts: Sequence[Any]) -> tuple[Rows, int]:
        """Returns a row for each text, and the number of their tokens."""
        job = _Job(texts, asyncio.get_running_loop().create_future())
        with self._changed:
            if len(self._queue) >= self._max_queue:
                raise refuse_load("this model's queue is full")
            self._queue.append(job)
            self._changed.notify()
        try:
            await job.future
        except asyncio.CancelledError:
            with self._changed:
                if job in self._queue:
                    self._queue.remove(job)
            raise
        if job.error:
            raise job.error
        return job.rows[0] if len(job.rows) == 1 else np.concatenate(job.rows), job.tokens

    def _take_batch(self) -> _Batch:
        """Texts and token ids go in separate batches."""
        batch: _Batch = {}
        queue, characters, has_ids = self._queue, 0, self._queue[0].has_ids
        for _ in range(_TEXTS_IN_A_BATCH):
            if not queue or queue[0].has_ids != has_ids or characters >= _CHARACTERS_IN_A_BATCH:
                break
            job = queue.popleft()
            batch.setdefault(job, job.taken)
            characters += _count_characters(job.texts[job.taken])
            job.taken += 1
            if not job.has_ended:
                queue.append(job)
        return batch

    def _run_batch(self, batch: _Batch) -> None:
        texts = [text for job, first in batch.items() for text in job.texts[first : job.taken]]
        try:
            rows, lengths = self._encoder.run_batch(texts, next(iter(batch.values())))
        # A panic in the tokenizer is no Exception.
        except BaseException as error:
            # Each request runs again alone, so that only the one at fault fails.
            for job, first in batch.items():
                if len(batch) == 1:
                    job.error = error
                else:
                    self._run_batch({job: first})
            return
        end = 0
        for job, first in batch.items():
            start, end = end, end + job.taken - first
            job.rows.append(rows[start:end])
            job.tokens += sum(lengths[start:end])
        self._figures["steps"] += 1
        self._figures["texts"] += len(texts)
        self._figures["prompt_tokens"] += sum(lengths)

    def _serve_batch(self) -> None:
        with self._turns:
            with self._changed:
                if not self._queue:
                    return
                batch = self._take_batch()
            self._figures["running"] = len(batch)
            self._run_batch(batch)
            self._figures["running"] = 0
        ended = [job for job in batch if job.has_ended and not job.future.done()]
        with self._changed:
            for job in ended:
                if job.error and job in self._queue:
                    self._queue.remove(job)
        for loop in {job.future.get_loop() for job in ended}:
            loop.call_soon_threadsafe(_wake, [x for x in ended if x.future.get_loop() is loop])

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._is_closed)
                if not self._queue:
                    return
            self._serve_batch()

    def close(self) -> None:
        """Finishes what is in the queue."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self.thread.join()
