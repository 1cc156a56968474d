"""Progress, which only a terminal is shown."""

import itertools
import sys
import threading
from typing import Self

_CLEAR_LINE = "\r\033[K"


class Progress:
    """From the first call of `show`, it counts the seconds on one line. Leaving it clears that."""

    def __init__(self, activity: str) -> None:
        self._activity, self._terminal = activity, sys.stderr
        self._counter: threading.Thread | None = None
        self._finished = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()
        if self._counter:
            self._counter.join()

    def show(self) -> None:
        if not self._counter and self._terminal and self._terminal.isatty():
            self._counter = threading.Thread(target=self._count, daemon=True)
            self._counter.start()

    def _count(self) -> None:
        for seconds in itertools.count():
            self._replace_line(f"quantc: {self._activity}: {seconds} s")
            if self._finished.wait(1):
                break
        self._replace_line("")

    def _replace_line(self, text: str) -> None:
        print(_CLEAR_LINE + text, end="", file=self._terminal, flush=True)
