"""Decides whether a request may be served at all."""

import hmac
from collections.abc import Mapping
from http import HTTPStatus

from starlette.types import Scope

from .errors import ApiError
from .settings import Settings

_LOOPBACK_NAMES = "localhost", "127.0.0.1", "::1"


def _drop_port(host: str) -> str:
    """An IPv6 address loses its brackets too."""
    name, colon, port = host.lower().rpartition(":")
    has_port = colon and port.isdecimal() and (name.endswith("]") or ":" not in name)
    return (name if has_port else host.lower()).removeprefix("[").removesuffix("]")


class Access:
    """With a key, that alone decides.

    Without one, any web page that the user opens could reach the server: directly, which its
    `Origin` shows, or by pointing its own name at this machine, which its `Host` shows.
    """

    def __init__(self, settings: Settings) -> None:
        self._key = settings.api_key and settings.api_key.encode()
        self._hosts = {*_LOOPBACK_NAMES, *map(_drop_port, settings.allowed_hosts)}
        self.origins = [each.lower().rstrip("/") for each in settings.allowed_origins]

    def check_source(self, scope: Scope, headers: Mapping[bytes, bytes]) -> None:
        if self._key:
            return
        host = headers.get(b"host", b"").decode("latin-1")
        own_address, _ = scope.get("server") or (None, None)
        if (name := _drop_port(host)) not in self._hosts and name != own_address:
            message = (
                f"the Host {name!r} is foreign; start the server with a key or with --allow-host"
            )
            raise ApiError(message, HTTPStatus.FORBIDDEN, code="foreign_host")
        if b"origin" not in headers or "*" in self.origins:
            return
        origin = headers[b"origin"].decode("latin-1")
        if origin not in self.origins and origin.partition("://")[2] != host:
            message = f"pages from {origin!r} are refused; start the server with --allow-origin"
            raise ApiError(message, HTTPStatus.FORBIDDEN, code="foreign_origin")

    def check_key(self, headers: Mapping[bytes, bytes]) -> None:
        if not self._key:
            return
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if not (hmac.compare_digest(key.strip(), self._key) and scheme.lower() == b"bearer"):
            raise ApiError(
                "the API key is wrong or missing; send it as 'Authorization: Bearer KEY'",
                HTTPStatus.UNAUTHORIZED,
                code="invalid_api_key",
                headers={"WWW-Authenticate": "Bearer"},
            )
