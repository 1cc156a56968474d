"""One request's dealings with its client: the body, the answer, and the client's leaving."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from http import HTTPStatus
from typing import Any

from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from .errors import ApiError, refuse_load, refuse_size, to_api_error

# A client that sends or reads nothing for this long is dropped.
STALL_SECONDS = 60
# The bodies of all open requests may take this many times the limit of one.
_BODIES_IN_MEMORY = 8
# Smaller bodies are bounded by the queues, and are taken even while large ones fill the budget.
_SMALL_BODY_BYTES = 1 << 16
# Watching for the client to leave takes a task. A request that ends sooner than this saves that.
_UNWATCHED_SECONDS = 0.05


def encode_json(content: Any) -> bytes:
    return to_json(content, inf_nan_mode="null")


def respond_with_json(
    content: Any, status: int = HTTPStatus.OK, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(encode_json(content), status, headers, "application/json")


def format_event(content: Any) -> bytes:
    return b"data: %b\n\n" % encode_json(content)


class BodyBudget:
    def __init__(self, max_body: int) -> None:
        self.max_body, self.held = max_body, 0

    def check(self, size: int) -> None:
        if size > self.max_body:
            raise refuse_size(f"the body has more than {self.max_body} bytes; see --max-body")
        if size > _SMALL_BODY_BYTES and self.held > _BODIES_IN_MEMORY * self.max_body:
            raise refuse_load("the server holds too many large requests")


class Exchange:
    """`model` is the served name that the request turned out to be for."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, budget: BodyBudget) -> None:
        self.scope, self._receive, self._send, self._budget = scope, receive, send, budget
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self._started_at = time.perf_counter()
        self.model = ""
        self.status: int | None = None
        self.has_left = False
        self.body_bytes = 0
        self._watch: asyncio.TimerHandle | asyncio.Task[None] | None = None

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started_at

    async def read_body(self) -> bytes:
        """From then on, the calling task is cancelled if the client leaves."""
        if (declared := self.headers.get(b"content-length", b"")).isdigit():
            self._budget.check(int(declared))
        pieces, has_more = [], True
        while has_more:
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                raise ApiError("the body did not arrive", HTTPStatus.REQUEST_TIMEOUT) from None
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            pieces.append(piece := message.get("body", b""))
            self.body_bytes += len(piece)
            self._budget.held += len(piece)
            self._budget.check(self.body_bytes)
            has_more = message.get("more_body", False)
        loop, request = asyncio.get_running_loop(), asyncio.current_task()
        assert request
        self._watch = loop.call_later(_UNWATCHED_SECONDS, self._begin_watch, request)
        return b"".join(pieces)

    def _begin_watch(self, request: asyncio.Task[Any]) -> None:
        self._watch = asyncio.create_task(self._cancel_when_left(request))

    async def _cancel_when_left(self, request: asyncio.Task[Any]) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.has_left = True
        request.cancel()

    def _end_watch(self) -> None:
        if self._watch:
            self._watch.cancel()

    async def respond(self, response: Response) -> None:
        self._end_watch()
        self.status = response.status_code
        await response(self.scope, self._receive, self._send)

    async def stream(
        self, events: AsyncGenerator[bytes, None], on_first: Callable[[float], None] | None = None
    ) -> None:
        """Sends server-sent events. The status waits for the first, so it can still be an error.

        `on_first` gets the seconds that the first took.
        """

        def carry(body: bytes, has_more: bool = True) -> Message:
            return {"type": "http.response.body", "body": body, "more_body": has_more}

        headers = [
            (b"content-type", b"text/event-stream; charset=utf-8"),
            (b"cache-control", b"no-cache"),
            # Otherwise nginx holds the events back.
            (b"x-accel-buffering", b"no"),
        ]
        async with aclosing(events):
            first, last = await anext(events), b""
            if on_first:
                on_first(self.seconds)
            self.status = HTTPStatus.OK.value
            start = {"type": "http.response.start", "status": self.status, "headers": headers}
            await self._send(start)
            await self._send(carry(first))
            try:
                async for event in events:
                    await self._send(carry(event))
            except Exception as error:
                failure = to_api_error(error)
                self.status, last = failure.status.value, format_event(failure.describe())
        self._end_watch()
        await self._send(carry(last, has_more=False))

    def close(self) -> None:
        self._end_watch()
        self._budget.held -= self.body_bytes
