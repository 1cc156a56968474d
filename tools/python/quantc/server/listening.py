"""Runs the application in uvicorn, on a socket of its own, until a signal comes."""

import asyncio
import gc
import logging
import signal
import socket
import warnings
from collections.abc import Callable
from http import HTTPStatus
from types import FrameType

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .allocator import return_free_pages, return_large_blocks
from .errors import ApiError
from .exchange import STALL_SECONDS, encode_json

_BACKLOG = 2048
# Clients drop an idle connection sooner. Otherwise they could send on one that is just closing.
_KEEP_ALIVE_SECONDS = 75
_LONGEST_HEAD_BYTES = 1 << 20


class _Protocol(HttpToolsProtocol):
    """uvicorn sets no limit on the size or the time of headers, and refuses in plain text."""

    _head_bytes: int | None = None
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_head_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_head_timer()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._stop_head_timer()
        super().on_headers_complete()

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        # Any byte stops uvicorn's timer for an idle connection, even one that begins no request.
        if not self.cycle or self.cycle.response_complete:
            self._start_head_timer()
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > _LONGEST_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response("the request's headers are too long")

    def send_400_response(self, msg: str) -> None:
        self._refuse(ApiError(msg))

    def _start_head_timer(self) -> None:
        """Further bytes do not restart it, so headers cannot trickle in for ever."""
        if not self._head_timer:
            self._head_timer = self.loop.call_later(STALL_SECONDS, self._drop_stalled)

    def _stop_head_timer(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None

    def _drop_stalled(self) -> None:
        if self._head_bytes is None or self.transport.is_closing():
            self.transport.close()
        else:
            self._refuse(ApiError("the headers did not arrive", HTTPStatus.REQUEST_TIMEOUT))

    def _refuse(self, error: ApiError) -> None:
        body = encode_json(error.describe())
        self.transport.write(
            b"HTTP/1.1 %d %b\r\n" % (error.status, error.status.phrase.encode())
            + b"content-type: application/json\r\n"
            + b"content-length: %d\r\nconnection: close\r\n\r\n%b" % (len(body), body)
        )
        self.transport.close()


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second Ctrl-C ends the process. uvicorn would print a traceback for each request."""
        if self.should_exit and sig == signal.SIGINT:
            signal.signal(sig, signal.SIG_DFL)
            signal.raise_signal(sig)
        super().handle_exit(sig, frame)


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0].lower()
        raise OSError(
            f"cannot listen on port {port} of {host}: {reason}; choose another --port or --host"
        ) from None
    # Connections inherit this. The system then drops a client that has stopped reading.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALL_SECONDS * 1000)
    return listener


def make_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        loop="uvloop",
        http=_Protocol,
        ws="none",
        lifespan="on",
        interface="asgi3",
        log_config=None,
        log_level=logging.ERROR,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    return _Server(config)


def serve(app: ASGIApp, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Returns after a signal, once the requests that had begun are answered."""
    logging.basicConfig(format="quantc: %(message)s", level=logging.ERROR)
    # Python would remember each different warning, so as to show it once.
    warnings.simplefilter("always", UserWarning)
    server = make_server(app)
    # uvicorn raises the signal again as it ends. With this handler, that does not fail the process.
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, server.handle_exit)
    # All that was loaded stays, so the collector need not stop requests to look through it.
    gc.freeze()
    return_large_blocks()
    return_free_pages()
    try:
        on_ready()
        server.run([listener])
    finally:
        # Otherwise libraries that a build has loaded report their objects as leaks at the exit.
        gc.unfreeze()
