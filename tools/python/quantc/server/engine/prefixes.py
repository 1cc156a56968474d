"""Keeps track of the states that a new prompt may start from."""

from collections import OrderedDict
from dataclasses import dataclass

from ...runtime.state import State
from .choice import Choice
from .prefix_index import PrefixIndex, Tokens

# Fewer tokens are computed sooner than a state is copied, or than a leader is waited for.
LEAST_WORTH_SHARING = 16


@dataclass(eq=False)
class Idle:
    """A state that no reply uses. A prompt with its first `claim_length` tokens may take it.

    Any other gets a copy, so that the later tokens stay for whoever may want them.
    """

    state: State
    claim_length: float


@dataclass
class Match:
    """The `source` has, or will have, the first `length` tokens ready to go on from.

    Some source has `shared` of them. That is more if a window or a recurrent state has moved on.
    """

    source: Choice | Idle | None = None
    length: int = 0
    shared: int = 0


class Prefixes:
    """Knows each running choice by the tokens that it began with, and owns the idle states."""

    def __init__(self, most_idle: int) -> None:
        self._most_idle = most_idle
        self._index: PrefixIndex[Choice | Idle] = PrefixIndex()
        # The least recently used comes first.
        self._idle: OrderedDict[Idle, None] = OrderedDict()

    @property
    def idle_count(self) -> int:
        return len(self._idle)

    def add_running(self, choice: Choice) -> None:
        self._index.add(choice.decoding.tokens, choice)

    def add_idle(self, idle: Idle, tokens: Tokens) -> None:
        if len(tokens) >= LEAST_WORTH_SHARING:
            self._index.add(tokens, idle)
            self._idle[idle] = None
        if len(self._idle) > self._most_idle:
            self.evict()

    def remove(self, source: Choice | Idle) -> None:
        self._index.remove(source)
        if isinstance(source, Idle):
            del self._idle[source]

    def evict(self, spared: Choice | Idle | None = None) -> bool:
        """Frees the idle state that was least recently used. Returns whether there was one."""
        if idle := next((x for x in self._idle if x is not spared), None):
            self.remove(idle)
        return idle is not None

    def clear(self) -> None:
        self._index, self._idle = PrefixIndex(), OrderedDict()

    def evict_all(self) -> None:
        while self.evict():
            pass

    def match(self, tokens: Tokens) -> Match:
        """Finds the best start for these tokens, and marks it as used."""
        best, best_gain = Match(), LEAST_WORTH_SHARING - 1
        for shared, source in self._index.search(tokens):
            if shared <= best_gain:
                break
            best.shared = max(best.shared, shared)
            if isinstance(source, Choice) and source.computed < shared:
                # A follower will not compute these tokens. Its leader is among the sources.
                if source.leader and shared <= source.fork_length:
                    continue
                # To wait for a few more tokens than are ready elsewhere does not pay.
                length, gain = shared, max(shared - LEAST_WORTH_SHARING, LEAST_WORTH_SHARING)
            else:
                assert source.state
                length = gain = source.state.count_reusable(shared)
            if gain > best_gain:
                best.source, best.length, best_gain = source, length, gain
        if isinstance(best.source, Idle):
            self._idle.move_to_end(best.source)
        return best
