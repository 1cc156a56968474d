"""Keeps a server's memory from creeping up to the sum of each thread's largest request."""

import ctypes
import threading
import time

# The value of M_MMAP_THRESHOLD in glibc's malloc.h.
_MMAP_THRESHOLD = -3
_LARGE_BLOCK_BYTES = 1 << 20
_SECONDS_BETWEEN_TRIMS = 5


def return_large_blocks() -> None:
    """From now on, freeing a large block gives its memory back to the system.

    Unless its threshold is set, glibc raises that to the largest block that was freed, and keeps
    smaller ones in the arena of each thread. Other C libraries lack the function.
    """
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)


def return_free_pages(seconds: float = _SECONDS_BETWEEN_TRIMS) -> None:
    """From now on, a thread gives the pages of freed small blocks back at this interval.

    By itself glibc returns only the end of an arena, which one live block holds in place.
    """

    def trim_forever() -> None:
        while True:
            time.sleep(seconds)
            libc.malloc_trim(ctypes.c_size_t(0))

    if hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        threading.Thread(target=trim_forever, name="quantc-trim", daemon=True).start()
