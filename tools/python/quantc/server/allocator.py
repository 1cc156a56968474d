"""Keeps a server's memory from creeping up to the sum of each thread's largest request."""

import ctypes

# The value of M_MMAP_THRESHOLD in glibc's malloc.h.
_MMAP_THRESHOLD = -3
_LARGE_BLOCK_BYTES = 1 << 20


def return_large_blocks() -> None:
    """From now on, freeing a large block gives its memory back to the system.

    Unless its threshold is set, glibc raises that to the largest block that was freed, and keeps
    smaller ones in the arena of each thread. Other C libraries lack the function.
    """
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)
