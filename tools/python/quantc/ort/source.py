"""The model that a session was given, which it may need again long after its start."""

import contextlib
import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from ..compiler.result import SourceFile
from ..runtime.library import RunError, open_model


class Source:
    """A file is held open, since programs often remove it once they have their session.

    Once `files` lists what the compiler read, the model is given out only if they are unchanged.
    """

    def __init__(self, path_or_bytes: str | os.PathLike[str] | bytes) -> None:
        self.files: list[SourceFile] = []
        self._content = b""
        self._path: Path | None = None
        if isinstance(path_or_bytes, bytes):
            self._content, start = path_or_bytes, path_or_bytes[:4]
        else:
            self._file = open_model(path_or_bytes)
            weakref.finalize(self, self._file.close)
            self._path, start = Path(path_or_bytes).absolute(), self._file.read(4)
        self.is_compiled = start == b"\x7fELF"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def get(self) -> Path | bytes:
        """The path while it leads to the same content, or else what its file held."""
        if not self.files:
            return self._path or self._content
        model, *others = self.files
        for file in others:
            if not file.is_unchanged():
                raise RunError(f"{file.path} has changed since the session was made")
        if self._path is None:
            return self._content
        if model.is_unchanged():
            return self._path
        content = Path(f"/proc/self/fd/{self._file.fileno()}").read_bytes()
        # Bytes have no folder, so other files might be taken for their side files.
        has_side_files = any(file.is_side_file for file in others)
        if has_side_files or hashlib.sha256(content).hexdigest() != model.sha256:
            raise RunError(f"{self._path} has changed since the session was made")
        return content

    @contextlib.contextmanager
    def as_path(self) -> Iterator[Path]:
        if isinstance(model := self.get(), Path):
            yield model
            return
        with tempfile.TemporaryDirectory(prefix="quantc-") as folder:
            path = Path(folder, "model")
            path.write_bytes(model)
            yield path
