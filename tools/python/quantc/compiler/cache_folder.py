"""The cache as a whole: where it is, who may touch it, what it holds, and what leaves when full.

A library holds a model's weights, and loading it runs its code. So no other user may read one, and
none is loaded that another user could have written. The root may be a shared folder, such as /tmp,
so this rests on each model's folder alone. `_cache` describes such a folder. Other files under the
root are never touched.
"""

import contextlib
import errno
import fcntl
import os
import re
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .errors import ArgumentError
from .hashes import hash_texts

_DEFAULT_LIMIT = "10G"
_UNITS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_HASH_PATTERN = "[0-9a-f]" * 32
_OTHERS_ACCESS = stat.S_IRWXG | stat.S_IRWXO
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH
PRIVATE_FILE, _PRIVATE_FOLDER = 0o600, 0o700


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


def is_trusted(status: os.stat_result) -> bool:
    """Only this user and root can have written it. A link never is, since its mode is 777."""
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & _OTHERS_WRITE


def _list_own_folders() -> dict[Path, int]:
    """Each with its mode."""
    folders = {}
    for folder in find_root().glob(_HASH_PATTERN):
        # Another process may be removing it.
        with contextlib.suppress(FileNotFoundError):
            status = folder.lstat()
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
                folders[folder] = status.st_mode
    return folders


def close_to_others() -> None:
    """Mends a cache that was made or copied with wider modes, unless it is read-only."""
    root, folders = find_root(), _list_own_folders()
    with contextlib.suppress(OSError):
        # Release 0.1.0 kept the hashes of models in the root, for all to read.
        for record in root.glob("remembered-hash-??"):
            record.unlink()
        mode = root.stat().st_mode
        # A root that also holds other things is not the cache's to close.
        is_dedicated = not mode & stat.S_ISVTX and all(x in folders for x in root.iterdir())
        if mode & _OTHERS_ACCESS and is_dedicated and root.stat().st_uid == os.geteuid():
            root.chmod(mode & _PRIVATE_FOLDER)
    for folder, mode in folders.items():
        with contextlib.suppress(OSError):
            if mode & _OTHERS_ACCESS:
                folder.chmod(mode & _PRIVATE_FOLDER)
            if mode & _OTHERS_WRITE:
                shutil.rmtree(folder)


@contextlib.contextmanager
def opening_folder(key: str, *, creates: bool) -> Iterator[Path]:
    """Gives a path that leads to the folder that was checked, whatever happens in the root later.

    If another user has taken the key's name, this user's folder gets a second one.
    """
    root = find_root()
    for folder in root / key, root / hash_texts([key, str(os.geteuid())]):
        if creates:
            with contextlib.suppress(FileExistsError):
                root.mkdir(_PRIVATE_FOLDER, parents=True)
            with contextlib.suppress(FileExistsError):
                folder.mkdir(_PRIVATE_FOLDER)
        descriptor = os.open(folder, os.O_PATH | os.O_NOFOLLOW)
        try:
            opened = Path(f"/proc/self/fd/{descriptor}")
            if is_trusted(os.fstat(descriptor)) and os.access(opened, os.R_OK | os.X_OK):
                yield opened
                return
        finally:
            os.close(descriptor)
    raise OSError(errno.EPERM, "Other users own the model's folder, or can write to it")


def mark_used(library: Path) -> None:
    """The library's own times stay as they are, so that a container's layer is not copied."""
    with contextlib.suppress(OSError):
        library.with_suffix(".used").touch(PRIVATE_FILE)


def list_entries() -> list[Entry]:
    """This user's. The least recently used comes first."""
    entries = []
    for folder in _list_own_folders():
        # Another process may be removing a library.
        with contextlib.suppress(FileNotFoundError):
            for library in folder.glob(f"{_HASH_PATTERN}-*.so"):
                mark = library.with_suffix(".used")
                last_used = (mark if mark.exists() else library).stat().st_mtime
                entries.append(Entry(last_used, library, library.stat().st_size))
    return sorted(entries)


def _remove_empty_folders() -> None:
    """A folder whose lock is held is about to get a library."""
    for folder in _list_own_folders():
        with contextlib.suppress(OSError), (folder / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not any(folder.glob("*.so")):
                shutil.rmtree(folder)


def trim(limit: int, keep: str = "") -> None:
    """`keep` is a library's name. A process that has loaded one runs it after its removal too."""
    entries = list_entries()
    excess = sum(entry.bytes for entry in entries) - limit
    for entry in entries:
        if (excess > 0 or not limit) and entry.library.name != keep:
            for suffix in ".so", ".used", ".notes":
                entry.library.with_suffix(suffix).unlink(missing_ok=True)
            excess -= entry.bytes
    _remove_empty_folders()
