"""Keeps the memory of a model's states within a limit."""

from collections.abc import Iterable

from ...runtime.state import State
from ...tasks.generator import TextGenerator
from .choice import Choice
from .limits import TooLarge
from .prefixes import Idle, Prefixes


class Memory:
    """The runtime counts what the states hold. To that, this adds what running choices may take."""

    def __init__(self, model: TextGenerator, limit: int, prefixes: Prefixes) -> None:
        self._model, self.limit, self._prefixes = model, limit, prefixes
        # An empty state, to ask for sizes. With an encoder, they depend on the request.
        self._gauge = None if model.generator.inputs else model.generator.start()
        self._gauge_bytes = self._gauge.nbytes if self._gauge else 0

    @property
    def used(self) -> int:
        return self._model.generator.state_bytes - self._gauge_bytes

    def _bound_unshared(self, choice: Choice, length: int) -> int:
        gauge = self._gauge or self._model.start(choice.plan)
        return gauge.nbytes_for(length) * (1 + choice.beams)

    def check_alone(self, choice: Choice, length: int) -> None:
        """Raises unless so many of its tokens fit when nothing else runs."""
        if (needed := self._bound_unshared(choice, length)) > self.limit:
            raise TooLarge(
                f"a sequence of {length} tokens may take {needed:,} bytes, and the caches' memory "
                f"is limited to {self.limit:,}; shorten the prompt, or lower max_tokens"
            )

    def bound_start(self, choice: Choice, shared: int) -> int:
        """The most that a choice adds, from a copy of `shared` tokens to its reserved length."""
        whole = self._bound_unshared(choice, choice.reserved)
        if choice.beams or not shared:
            return whole
        own = self._bound_unshared(choice, choice.reserved - shared)
        return min(whole, own + self.bound_copy(choice))

    def bound_copy(self, choice: Choice) -> int:
        """A copy has pages of its own where the shared tokens begin and end."""
        return max(self._bound_unshared(choice, 1), choice.copied_bytes)

    def copy(
        self, choice: Choice, state: State, length: int, spared: Idle | None = None
    ) -> State | None:
        """Returns None if the copy does not fit after all.

        The runtime shares pages only where that pays and the system allows it. So a copy's cost is
        known only afterwards, and the choice keeps it in mind for its next try.
        """
        before, copy = self.used, state.copy(length)
        choice.copied_bytes = max(choice.copied_bytes, self.used - before)
        return copy if self.make_room((), spared=spared) else None

    def _bound_growth(self, choice: Choice) -> int:
        if choice.state and not choice.beams:
            return choice.state.nbytes_to_reach(choice.reserved)
        return self.bound_start(choice, choice.fork_length)

    def make_room(
        self, running: Iterable[Choice], extra: int = 0, spared: Choice | Idle | None = None
    ) -> bool:
        """Frees idle states until these choices can grow, and `extra` bytes remain, if it can."""
        needed = extra + sum(map(self._bound_growth, running))
        # Otherwise the idle states would be lost in vain.
        if needed > self.limit:
            return False
        while self.used + needed > self.limit:
            if not self._prefixes.evict(spared):
                return False
        return True
