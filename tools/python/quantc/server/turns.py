"""Lets the threads that run models take turns on the processors."""

import threading
from collections import deque


class Turns:
    """A lock that is granted in the order of asking.

    Each model has a pool of threads that wait for each other by spinning. Two pools that ran at
    once on the same processors would spend their time on that. A plain lock would go back to the
    thread that has just released it, and starve the others.
    """

    def __init__(self) -> None:
        self._changing = threading.Lock()
        # The first has the turn. Each of the others sleeps on its own lock.
        self._line: deque[threading.Lock] = deque()

    def __enter__(self) -> None:
        gate = threading.Lock()
        with self._changing:
            if self._line:
                gate.acquire()
            self._line.append(gate)
        gate.acquire()

    def __exit__(self, *_: object) -> None:
        with self._changing:
            self._line.popleft()
            if self._line:
                self._line[0].release()

    def offer(self) -> None:
        """The holder lets those who wait go first."""
        if len(self._line) > 1:
            self.__exit__()
            self.__enter__()
