"""Hashes of files. Those of large files are remembered, since a start would else read them whole.

A record holds while the file's inode, size and times do. No program can set the time of the last
change back. The records take turns in a fixed number of slots, so they need no trimming.
"""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path

from ._cache_folder import RECORD_PATTERN, find_root

_MIN_REMEMBERED_BYTES = 1 << 20
# Some file systems count in steps this long, so a newer file could change and keep its times.
_MIN_REMEMBERED_AGE_SECONDS = 2


def hash_texts(texts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(list(texts)).encode()).hexdigest()[:32]


def _identify(file: os.stat_result) -> str:
    facts = file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns
    return hash_texts(map(str, facts))


def _find_slot(identity: str) -> Path:
    return find_root() / RECORD_PATTERN.replace("??", identity[:2])


def _make_record(identity: str, digest: str) -> str:
    """The second word shows a record that is damaged, or is another file's."""
    return f"{digest} {hash_texts([identity, digest])}"


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        identity = _identify(status)
        with contextlib.suppress(OSError, ValueError):
            record = _find_slot(identity).read_text()
            if record == _make_record(identity, digest := record.partition(" ")[0]):
                return digest
        is_settled = time.time() - status.st_ctime >= _MIN_REMEMBERED_AGE_SECONDS
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if is_settled and status.st_size >= _MIN_REMEMBERED_BYTES:
        with contextlib.suppress(OSError):
            _find_slot(identity).write_text(_make_record(identity, digest))
    return digest
