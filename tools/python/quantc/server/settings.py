"""Who may use a server, and how much it takes on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..compiler.errors import ArgumentError


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `quantc serve`. Sizes are in bytes, and `max_audio` is in seconds.

    `max_queue` and `max_sequences` hold for each model, and `cache_memory` for all together.
    """

    threads: int = 0
    api_key: str | None = field(default=None, repr=False)
    allowed_hosts: Sequence[str] = ()
    allowed_origins: Sequence[str] = ()
    max_body: int = 32 << 20
    max_queue: int = 256
    max_sequences: int = 32
    max_audio: int = 7200
    cache_memory: int | None = None

    def __post_init__(self) -> None:
        if self.threads < 0:
            raise ArgumentError("threads cannot be negative")
        for name in "max_body", "max_queue", "max_sequences", "max_audio", "cache_memory":
            if (limit := getattr(self, name)) is not None and limit < 1:
                raise ArgumentError(f"{name} is {limit}; expected at least 1")
        for name in "allowed_hosts", "allowed_origins":
            if isinstance(getattr(self, name), str):
                raise ArgumentError(f"{name} is one string; pass a list")
        # An empty key is most likely a variable that was not set, and must not open the server.
        key = self.api_key
        if key is not None and not (key and all("!" <= each <= "~" for each in key)):
            raise ArgumentError("the API key must be ASCII, with no spaces, and cannot be empty")
