"""Progress, which only a terminal is shown."""

import contextlib
import itertools
import sys
import threading
from collections.abc import Iterator

_CLEAR_LINE = "\r\033[K"


@contextlib.contextmanager
def showing_progress(activity: str) -> Iterator[None]:
    """Counts the seconds on one line, which is cleared in the end."""
    terminal, finished = sys.stderr, threading.Event()
    if not (terminal and terminal.isatty()):
        yield
        return

    def count() -> None:
        for seconds in itertools.count():
            print(
                f"{_CLEAR_LINE}quantc: {activity}: {seconds} s", end="", file=terminal, flush=True
            )
            if finished.wait(1):
                break
        print(_CLEAR_LINE, end="", file=terminal, flush=True)

    counter = threading.Thread(target=count, daemon=True)
    counter.start()
    try:
        yield
    finally:
        finished.set()
        counter.join()
