"""The model that a session was given, which it may need again long after its start."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from ._library import RunError
from ._other_files import open_model


def _identify(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class Source:
    """A file is held open, since programs often remove it once they have their session."""

    def __init__(self, path_or_bytes: str | os.PathLike[str] | bytes) -> None:
        self._content = b""
        self._path: Path | None = None
        if isinstance(path_or_bytes, bytes):
            self._content, start = path_or_bytes, path_or_bytes[:4]
        else:
            self._file = open_model(path_or_bytes)
            weakref.finalize(self, self._file.close)
            self._path = Path(path_or_bytes).absolute()
            self._identity, start = _identify(os.fstat(self._file.fileno())), self._file.read(4)
        self.is_compiled = start == b"\x7fELF"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def get(self) -> Path | bytes:
        """The path while it leads to the same file, or else what that file held."""
        if self._path is None:
            return self._content
        with contextlib.suppress(OSError):
            if _identify(self._path.stat()) == self._identity:
                return self._path
        if _identify(os.fstat(self._file.fileno())) != self._identity:
            raise RunError(f"{self._path} has changed since the session was made")
        return Path(f"/proc/self/fd/{self._file.fileno()}").read_bytes()

    @contextlib.contextmanager
    def as_path(self) -> Iterator[Path]:
        if isinstance(model := self.get(), Path):
            yield model
            return
        with tempfile.TemporaryDirectory(prefix="quantc-") as folder:
            path = Path(folder, "model")
            path.write_bytes(model)
            yield path
