"""A bare HTTP client. It takes little of the cores that it shares with a server, and it can stop
in the middle of a request or an answer."""

import asyncio
import contextlib
import json
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from common.servers import HOST


@dataclass(frozen=True)
class Request:
    path: str
    body: bytes
    content_type: str = "application/json"

    @classmethod
    def of_json(cls, path: str, **fields: Any) -> "Request":
        return cls(path, json.dumps(fields).encode())

    def encode(self) -> bytes:
        head = f"POST {self.path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: {self.content_type}\r\n"
        return f"{head}Content-Length: {len(self.body)}\r\n\r\n".encode() + self.body


@dataclass
class Response:
    """The headers' names are in lower case."""

    status: int
    headers: dict[str, str]
    body: bytes = b""


@dataclass
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def read_head(self) -> Response:
        first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().splitlines()
        pairs = (line.partition(":") for line in lines)
        return Response(int(first.split()[1]), {x.lower(): y.strip() for x, _, y in pairs})

    async def read_pieces(self, response: Response) -> AsyncIterator[bytes]:
        if "content-length" in response.headers:
            yield await self.reader.readexactly(int(response.headers["content-length"]))
            return
        while size := int(await self.reader.readuntil(b"\r\n"), 16):
            yield (await self.reader.readexactly(size + 2))[:-2]
        await self.reader.readexactly(2)

    async def ask(self, request: Request, pause: float = 0) -> Response:
        """Waits `pause` seconds after each piece of the answer."""
        self.writer.write(request.encode())
        response = await self.read_head()
        async for piece in self.read_pieces(response):
            response.body += piece
            if pause:
                await asyncio.sleep(pause)
        return response


@contextlib.asynccontextmanager
async def connect(port: int, is_narrow: bool = False) -> AsyncIterator[Connection]:
    """A connection that `is_narrow` buffers little, so that the server notices a slow reader."""
    with socket.socket() as channel:
        if is_narrow:
            channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        channel.setblocking(False)
        await asyncio.get_running_loop().sock_connect(channel, (HOST, port))
        reader, writer = await asyncio.open_connection(sock=channel.dup(), limit=2048)
    try:
        yield Connection(reader, writer)
    finally:
        writer.transport.abort()
