"""Finds, among many sequences of tokens, those that begin most like a given one."""

import bisect
import heapq
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

_Value = TypeVar("_Value")
Tokens = Sequence[int] | NDArray[Any]


def _make_key(tokens: Tokens) -> bytes:
    return np.asarray(tokens, np.int32).tobytes()


def _count_shared(first: bytes, second: bytes) -> int:
    a, b = np.frombuffer(first, np.int32), np.frombuffer(second, np.int32)
    length = min(a.size, b.size)
    differences = np.flatnonzero(a[:length] != b[:length])
    return int(differences[0]) if differences.size else length


class PrefixIndex(Generic[_Value]):
    """Keeps the sequences sorted, and knows how many tokens each shares with the one before it.

    Two sequences share the least of those counts between them. So a search compares tokens only to
    find its place in the order, and with the two neighbors there:

        sorted     a b c | a b d e | a b d f | a x
        overlaps   0       2         3         1

    `a b d g` belongs after the third, and shares 3, 3, 2 tokens leftwards and 1 rightwards.
    """

    def __init__(self) -> None:
        self._keys: list[bytes] = []
        self._values: list[_Value] = []
        # The last entry follows the last sequence. Like the first, it is zero.
        self._overlaps = [0]

    def _locate(self, key: bytes) -> tuple[int, int, int]:
        """The key's place, and the tokens that it shares with its left and right neighbors."""
        keys = self._keys
        at = bisect.bisect(keys, key)
        left = _count_shared(keys[at - 1], key) if at else 0
        return at, left, _count_shared(keys[at], key) if at < len(keys) else 0

    def add(self, tokens: Tokens, value: _Value) -> None:
        at, left, right = self._locate(key := _make_key(tokens))
        self._keys.insert(at, key)
        self._values.insert(at, value)
        self._overlaps[at : at + 1] = left, right

    def remove(self, value: _Value) -> None:
        at = self._values.index(value)
        del self._keys[at], self._values[at]
        self._overlaps[at : at + 2] = [min(self._overlaps[at : at + 2])]

    def _walk(self, at: int, shared: int, step: int) -> Iterator[tuple[int, _Value]]:
        while shared:
            yield shared, self._values[at]
            shared = min(shared, self._overlaps[max(at, at + step)])
            at += step

    def search(self, tokens: Tokens) -> Iterator[tuple[int, _Value]]:
        """Yields how many tokens each sequence shares with these, and its value: the most first."""
        at, left, right = self._locate(_make_key(tokens))
        sides = self._walk(at - 1, left, -1), self._walk(at, right, 1)
        return iter(heapq.merge(*sides, key=itemgetter(0), reverse=True))
