"""A request as its client sees it: the engine's thread fills it, and an event loop reads it."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field

from ...runtime.sampling import Score
from ...tasks.reply import Reply


@dataclass
class Event:
    """What choice `index` has gained. Its last event has the whole `reply`."""

    index: int
    text: str = ""
    tokens: list[int] = field(default_factory=list)
    logprobs: list[Score] = field(default_factory=list)
    reply: Reply | None = None

    def extend(self, later: "Event") -> None:
        self.text += later.text
        self.tokens += later.tokens
        self.logprobs += later.logprobs
        self.reply = later.reply


@dataclass
class Usage:
    """The prompt counts once, however many choices there are. Its cached tokens did not run."""

    prompt_tokens: int
    cached_tokens: int = 0
    completion_tokens: int = 0


class Job:
    """Yields events to one reader. The engine never waits for it, so events may pile up.

    Those of one choice are then joined. A failure is raised after the events that came before it.
    """

    def __init__(self, prompt_tokens: int, choices: int, streams: bool) -> None:
        self.usage = Usage(prompt_tokens)
        self.prompt_logprobs: list[Score] = []
        self.streams = streams
        self.is_cancelled = False
        self._unfinished = choices
        self.error: BaseException | None = None
        # The reader sees the end only when it is woken, and by then the statistics show it too.
        self._is_over = False
        self._events: deque[Event] = deque()
        self._has_news = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def has_ended(self) -> bool:
        return not self._unfinished

    def cancel(self) -> None:
        """Ends the job at the next step. Any thread may call it, also after the end."""
        self.is_cancelled = True

    def add(self, event: Event) -> None:
        """For the engine's thread."""
        self._events.append(event)
        self.usage.completion_tokens += len(event.tokens)
        self._unfinished -= event.reply is not None

    def fail(self, error: BaseException) -> None:
        """For the engine's thread."""
        if not self.has_ended:
            self.error, self._unfinished = error, 0

    def take_events(self) -> list[Event]:
        """Returns at most one event for each choice, without waiting."""
        joined: dict[int, Event] = {}
        while self._events:
            event = self._events.popleft()
            if joined.setdefault(event.index, event) is not event:
                joined[event.index].extend(event)
        return list(joined.values())

    async def __aiter__(self) -> AsyncIterator[Event]:
        self._loop = asyncio.get_running_loop()
        while True:
            self._has_news.clear()
            # The last event is added before the end is marked, so it cannot be missed.
            is_over = self._is_over
            for event in self.take_events():
                yield event
            if self.error and is_over:
                raise self.error
            if is_over:
                return
            await self._has_news.wait()

    async def finish(self) -> list[Reply]:
        """Waits for the replies of all choices."""
        replies = {x.index: x.reply async for x in self if x.reply is not None}
        return [replies[index] for index in sorted(replies)]


def _set_all(flags: list[asyncio.Event]) -> None:
    for flag in flags:
        flag.set()


def wake_readers(jobs: Iterable[Job]) -> None:
    """Wakes each event loop once, however many of its jobs have news."""
    flags: dict[asyncio.AbstractEventLoop, list[asyncio.Event]] = {}
    for job in jobs:
        job._is_over = job.has_ended
        if job._loop and (job.streams or job.has_ended):
            flags.setdefault(job._loop, []).append(job._has_news)
    for loop, own in flags.items():
        # The loop may have been closed.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(_set_all, own)
