"""Hashes of files, which are read whole each time.

A file's times cannot stand for its content: a write through a memory map may leave them unchanged.
To keep a start short, a large file is cut into pieces, which several threads hash at once.
"""

import contextlib
import hashlib
import json
import os
import threading
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

# A piece stays in the processor's cache between its reading and its hashing.
_PIECE_BYTES = 512 << 10
_MIN_PIECES_PER_THREAD = 4
# More would only wait for memory, and for the GIL.
_MAX_THREADS = 8


def hash_texts(texts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(list(texts)).encode()).hexdigest()[:32]


def _hash_pieces(path: Path, hash_piece: Callable[[memoryview], str]) -> str:
    """The result does not depend on the number of threads."""
    with path.open("rb") as file:
        offsets = range(0, os.fstat(file.fileno()).st_size, _PIECE_BYTES)
        hashes: dict[int, str] = {}

        def take(pending: Iterable[int]) -> None:
            buffer = memoryview(bytearray(_PIECE_BYTES))
            for offset in pending:
                hashes[offset] = hash_piece(buffer[: os.preadv(file.fileno(), [buffer], offset)])

        def assist() -> None:
            with contextlib.suppress(OSError):
                take(shared)

        shared, processors = iter(offsets), len(os.sched_getaffinity(0))
        count = min(len(offsets) // _MIN_PIECES_PER_THREAD, processors, _MAX_THREADS)
        # A pool of concurrent.futures would refuse to work once the main thread has ended.
        assistants = [threading.Thread(target=assist) for _ in range(count - 1)]
        for thread in assistants:
            thread.start()
        take(shared)
        for thread in assistants:
            thread.join()
        # A piece that an assistant could not read raises its error here.
        take(offset for offset in offsets if offset not in hashes)
    return hash_texts(hashes[offset] for offset in offsets)


def hash_file(path: Path) -> str:
    """Nobody can make two files with the same hash."""
    return _hash_pieces(path, lambda piece: hashlib.sha256(piece).hexdigest())


def checksum_file(path: Path) -> str:
    """Is faster than `hash_file`, but shows only accidental damage."""
    return _hash_pieces(path, lambda piece: f"{len(piece)} {zlib.crc32(piece)}")
