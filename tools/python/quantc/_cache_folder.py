"""The cache as a whole: where it is, what it holds, and what leaves when it is full.

`_cache` describes one model's folder. Other files under the root are never touched.
"""

import contextlib
import fcntl
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from ._compiler import ArgumentError

_DEFAULT_LIMIT = "10G"
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_FOLDER_PATTERN = "[0-9a-f]" * 32
# The files of `_hashes`.
RECORD_PATTERN = "remembered-hash-??"


@dataclass(frozen=True, order=True)
class Entry:
    last_used: float
    library: Path
    bytes: int


def find_root() -> Path:
    if root := os.environ.get("QUANTC_CACHE"):
        return Path(root)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "quantc")
    except RuntimeError as error:
        raise OSError("this user has no home folder") from error


def read_limit() -> int:
    text = os.environ.get("QUANTC_CACHE_LIMIT") or _DEFAULT_LIMIT
    if not (size := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)B?", text.upper())):
        raise ArgumentError(f"QUANTC_CACHE_LIMIT takes a size such as 500M or 20G, not {text!r}")
    return int(float(size[1]) * _UNITS[size[2]])


def mark_used(library: Path) -> None:
    """The library's own times stay as they are, so that a container's layer is not copied."""
    with contextlib.suppress(OSError):
        library.with_suffix(".used").touch()


def list_entries() -> list[Entry]:
    """The least recently used comes first."""
    entries = []
    for library in find_root().glob(f"{_FOLDER_PATTERN}/*.so"):
        # Another process may be removing it.
        with contextlib.suppress(FileNotFoundError):
            mark = library.with_suffix(".used")
            last_used = (mark if mark.exists() else library).stat().st_mtime
            entries.append(Entry(last_used, library, library.stat().st_size))
    return sorted(entries)


def _remove_empty_folders() -> None:
    """A folder whose lock is held is about to get a library."""
    for lock_path in find_root().glob(f"{_FOLDER_PATTERN}/lock"):
        folder = lock_path.parent
        with contextlib.suppress(OSError), lock_path.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not any(folder.glob("*.so")):
                shutil.rmtree(folder)


def trim(limit: int, keep: Path | None = None) -> None:
    """A process that has loaded a library goes on running it after its removal."""
    entries = list_entries()
    excess = sum(entry.bytes for entry in entries) - limit
    for entry in entries:
        if (excess > 0 or not limit) and entry.library != keep:
            for suffix in ".so", ".used", ".notes":
                entry.library.with_suffix(suffix).unlink(missing_ok=True)
            excess -= entry.bytes
    _remove_empty_folders()


def clear() -> None:
    trim(0)
    for record in find_root().glob(RECORD_PATTERN):
        record.unlink(missing_ok=True)
