"""Runs the application in uvicorn, on a socket of its own, until a signal comes."""

import gc
import logging
import signal
import socket
import warnings
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .errors import ApiError
from .exchange import STALL_SECONDS, encode_json

_BACKLOG = 2048
# Clients drop an idle connection sooner. Otherwise they could send on one that is just closing.
_KEEP_ALIVE_SECONDS = 75
_LONGEST_HEAD_BYTES = 1 << 20


class _Protocol(HttpToolsProtocol):
    """uvicorn would gather a request's line and headers without limit, and refuse in plain text."""

    _head_bytes: int | None = None

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > _LONGEST_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response("the request's headers are too long")

    def send_400_response(self, msg: str) -> None:
        body = encode_json(ApiError(msg).describe())
        self.transport.write(
            b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\n"
            b"content-length: %d\r\nconnection: close\r\n\r\n%b" % (len(body), body)
        )
        self.transport.close()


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
    return uvicorn.Server(config)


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
    on_ready()
    server.run([listener])
