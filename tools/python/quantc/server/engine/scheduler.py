"""Decides which choices run in each step, and from which states they start."""

import bisect
import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from operator import attrgetter

from ...runtime.library import RunError
from ...tasks.generator import TextGenerator
from ...tasks.reply import ReplyPlan
from .choice import BeamChoice, Choice
from .job import Job
from .limits import Closed, Limits, default_cache_bytes, log_fault
from .memory import Memory
from .prefixes import LEAST_WORTH_SHARING, Idle, Match, Prefixes


@dataclass
class Statistics:
    """`running` counts sequences, and `waiting` requests that have not begun.

    `computed_tokens` counts the tokens of prompts that ran, and all that ran again after a
    preemption. `cached_tokens` counts those of prompts that did not have to.
    """

    running: int = 0
    waiting: int = 0
    idle_prefixes: int = 0
    cache_bytes: int = 0
    cache_limit: int = 0
    steps: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    computed_tokens: int = 0
    generated_tokens: int = 0
    preemptions: int = 0


class Scheduler:
    """One thread calls `prepare` and `run` in turn. It has no clock, so a test can replay it."""

    def __init__(self, model: TextGenerator, limits: Limits) -> None:
        self._model, self._limits = model, limits
        self._prefixes = Prefixes(limits.idle_prefixes)
        self.memory = Memory(model, limits.cache_bytes or default_cache_bytes(), self._prefixes)
        # In the order of arrival. Nobody passes the first, so nobody starves.
        self._waiting: list[Choice] = []
        # In the order of admission, so a leader comes before its followers.
        self._running: list[Choice] = []
        # Whether the memory is known to hold all running choices at their reserved lengths.
        self._has_room = True
        self._ranks = itertools.count()
        self._news: set[Job] = set()
        self._counts = Statistics(cache_limit=self.memory.limit)

    @property
    def has_work(self) -> bool:
        return bool(self._running or self._waiting)

    def count(self) -> Statistics:
        return replace(
            self._counts,
            running=len(self._running),
            waiting=sum(x.index == 0 and not x.has_started for x in self._waiting),
            idle_prefixes=self._prefixes.idle_count,
            cache_bytes=self.memory.used,
        )

    def take_news(self) -> set[Job]:
        """The jobs that have gained an event or have ended since the last call."""
        news, self._news = self._news, set()
        return news

    def make_choices(self, plan: ReplyPlan, job: Job, n: int, score_prompt: bool) -> list[Choice]:
        """Checks a request, for `add`. Any thread may call this."""
        if n < 1:
            raise RunError(f"n is {n}; expected at least 1")
        kind = BeamChoice if plan.settings.beams else Choice
        first = kind(self._model, plan, job, 0, score_prompt)
        length, options = first.max_length, plan.settings.options
        # A reply that only the context limits will mostly end long before that, so it may try.
        if length == self._model.generator.context_length and not options["ignore_end_tokens"]:
            length = min(max(first.next_length, first.length + options["min_tokens"]), length)
        self.memory.check_alone(first, length)
        return [first, *(kind(self._model, plan, job, index, False) for index in range(1, n))]

    def add(self, choices: Iterable[Choice]) -> None:
        for choice in choices:
            choice.rank = next(self._ranks)
            self._waiting.append(choice)

    def prepare(self) -> list[Choice]:
        """Returns the choices for the next step, which may be none."""
        self._drop_ended()
        self._admit()
        self._reserve()
        return self._share_step()

    def run(self, batch: list[Choice]) -> None:
        advanced = self._advance(batch)
        self._counts.steps += 1
        self._counts.computed_tokens += sum(x.note_step() for x in advanced)
        # A leader may end in the very step that its followers have waited for.
        self._copy_prefixes()
        for choice in advanced:
            with self._blaming(choice):
                self._report(choice)

    def abandon(self, error: BaseException) -> None:
        """Ends all requests with this error, and frees all states."""
        for choice in self._running + self._waiting:
            self._fail(choice.job, error)
            choice.set_state(None)
        self._running, self._waiting = [], []
        self._prefixes.clear()

    # Endings.

    def _fail(self, job: Job, error: BaseException) -> None:
        """The next `prepare` drops the job's choices."""
        job.fail(error)
        self._news.add(job)

    @contextlib.contextmanager
    def _blaming(self, choice: Choice) -> Iterator[None]:
        """An error ends only this request. A panic of a Rust library is no `Exception`."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, RunError | MemoryError):
                log_fault(error)
            # The frames would keep states alive for as long as the client keeps the error.
            self._fail(choice.job, error.with_traceback(None))

    def _drop_ended(self) -> None:
        everyone = self._running + self._waiting
        gone = [x for x in everyone if x.job.is_cancelled or x.job.has_ended]
        for choice in gone:
            self._fail(choice.job, Closed("the request was cancelled"))
            if choice in self._running:
                self._retire(choice)
        if gone:
            self._waiting = [x for x in self._waiting if not x.job.has_ended]

    def _retire(self, choice: Choice) -> None:
        """Takes a choice out of the running ones, and keeps its state for later prompts.

        That holds for a cancelled one too: a user who stops a reply mostly goes on with the chat.
        """
        self._running.remove(choice)
        if self._model.shares_prefixes:
            self._prefixes.remove(choice)
            if choice.state:
                # Whoever has the whole prompt is the next turn, or asks the same again.
                idle = Idle(
                    choice.state, claim_length=min(choice.prompt_length - 1, choice.computed)
                )
                self._prefixes.add_idle(idle, choice.decoding.tokens[: choice.computed])
        choice.set_state(None)
        while follower := next((x for x in self._running if x.leader is choice), None):
            self._send_back(follower)

    def _send_back(self, choice: Choice) -> None:
        self._retire(choice)
        bisect.insort(self._waiting, choice, key=attrgetter("rank"))

    # Beginnings.

    def _admit(self) -> None:
        while self._waiting and len(self._running) < self._limits.sequences:
            choice = self._waiting[0]
            with self._blaming(choice):
                if not (choice.job.has_ended or self._try_to_start(choice)):
                    return
            del self._waiting[0]

    def _find_start(self, choice: Choice) -> Match:
        if choice.scores_prompt:
            return Match()
        # A request's choices share the logits after its prompt too, whatever the model.
        for other in () if choice.has_chosen else self._running:
            if other.job is choice.job and not other.has_chosen:
                return Match(other, choice.length, choice.length)
        # The last token must run, for its logits.
        return self._prefixes.match(choice.decoding.tokens[:-1])

    def _try_to_start(self, choice: Choice) -> bool:
        """Returns False if the choice must wait for memory."""
        choice.reserve()
        match = self._find_start(choice)
        source, length = match.source, match.length
        needed = self.memory.bound_start(choice, length)
        fits = self.memory.make_room(self._running, needed, spared=source)
        if self._running and not fits:
            return False
        choice.fork_length = length
        if isinstance(source, Choice):
            choice.leader = source
            if not self._follow(choice):
                return False
        elif source is None:
            choice.set_state(self._model.start(choice.plan))
        else:
            self._start_from_idle(choice, source, length, may_copy=fits)
        # Two prompts have parted here, and no state was left to go on from. More may come.
        is_branch = match.shared - length >= 2 * LEAST_WORTH_SHARING
        choice.checkpoint = match.shared if is_branch else 0
        self._running.append(choice)
        if self._model.shares_prefixes:
            self._prefixes.add_running(choice)
        self._has_room = False
        self._count_start(choice)
        return True

    def _start_from_idle(self, choice: Choice, idle: Idle, length: int, may_copy: bool) -> None:
        if may_copy and length < idle.claim_length:
            choice.set_state(self.memory.copy(choice, idle.state, length, spared=idle))
        if not choice.state:
            self._prefixes.remove(idle)
            idle.state.rewind(length)
            choice.set_state(idle.state)

    def _count_start(self, choice: Choice) -> None:
        """A follower counts once it has its state, since its leader may leave before that."""
        if choice.has_started or not choice.state:
            return
        choice.has_started = True
        if choice.index == 0:
            choice.job.usage.cached_tokens = choice.computed
            self._counts.cached_tokens += choice.computed
            self._counts.prompt_tokens += choice.job.usage.prompt_tokens

    def _follow(self, choice: Choice) -> bool:
        """Copies the leader's state, if that is ready. Returns False if there is no room for it."""
        leader = choice.leader
        if not (leader and leader.state and leader.computed >= choice.fork_length):
            return True
        choice.set_state(self.memory.copy(choice, leader.state, choice.fork_length))
        self._has_room = False
        self._count_start(choice)
        return choice.state is not None

    def _leave_checkpoint(self, choice: Choice) -> None:
        if not (choice.state and 0 < choice.checkpoint <= choice.computed):
            return
        length, choice.checkpoint, self._has_room = choice.checkpoint, 0, False
        fits = self.memory.make_room(self._running, self.memory.bound_copy(choice))
        if copy := fits and self.memory.copy(choice, choice.state, length):
            idle = Idle(copy, claim_length=math.inf)
            self._prefixes.add_idle(idle, choice.decoding.tokens[:length])

    def _copy_prefixes(self) -> None:
        for choice in [x for x in self._running if x.leader or x.checkpoint]:
            with self._blaming(choice):
                if not self._follow(choice):
                    self._send_back(choice)
                self._leave_checkpoint(choice)

    # Steps.

    def _reserve(self) -> None:
        """Makes room for the next tokens, and preempts the latest choices if it must."""
        if self._has_room and not any(x.is_short_of_memory for x in self._running):
            return
        for choice in self._running:
            choice.reserve()
        while not (has_room := self.memory.make_room(self._running)):
            victim = next((x for x in self._running[:0:-1] if x.can_restart), None)
            if victim is None:
                break
            self._counts.preemptions += victim.computed > 0
            self._send_back(victim)
        self._has_room = has_room
        if not has_room:
            self._prefixes.evict_all()
            for choice in self._running:
                with self._blaming(choice):
                    self.memory.check_alone(choice, choice.next_length)

    def _share_step(self) -> list[Choice]:
        """Each reply gets its token, and the prompts share a budget.

        The oldest prompt gets half of it first, so it never starves. Then the shortest come first,
        so that a long one delays them little.
        """
        ready = [x for x in self._running if x.state and not x.job.has_ended]
        work = {x: count for x in ready if (count := x.count_prompt_work())}
        batch = [x for x in ready if x not in work]
        for choice in batch:
            choice.decoding.max_chunk = 0
        if not work:
            return batch
        # A prompt pauses wherever a copy of its state is wanted.
        stops = [(x.leader, x.fork_length) for x in self._running if x.leader]
        stops += [(x, x.checkpoint) for x in work if x.checkpoint]
        for choice, length in stops:
            if choice in work and choice.is_causal:
                work[choice] = min(work[choice], length - choice.computed)
        left, chunks = self._limits.step_tokens, dict.fromkeys(work, 0)
        turns = [(x, left) for x in sorted(work, key=Choice.count_prompt_work)]
        for choice, most in (next(iter(work)), (left + 1) // 2), *turns:
            rest = work[choice] - chunks[choice]
            if left > 0:
                taken = min(rest, most, left) if choice.is_causal else rest
                chunks[choice] += taken
                left -= taken
        for choice, chunk in chunks.items():
            choice.decoding.max_chunk = chunk
        return batch + [x for x, chunk in chunks.items() if chunk]

    def _advance(self, batch: list[Choice]) -> list[Choice]:
        """Returns the choices that have moved."""

        def advance(choices: list[Choice]) -> None:
            # A search has left its decoding behind.
            self._model.generator.advance([x.decoding for x in choices if not x.decoding.ending])

        try:
            advance(batch)
            return batch
        except MemoryError:
            self._prefixes.evict_all()
        except Exception:
            pass
        # Nobody has moved, and the error does not say whose it is.
        for choice in batch:
            with self._blaming(choice):
                advance([choice])
        return [x for x in batch if not x.job.has_ended]

    def _report(self, choice: Choice) -> None:
        if event := choice.spell_step():
            choice.job.add(event)
            self._news.add(choice.job)
            self._counts.generated_tokens += len(event.tokens)
            if event.reply is not None:
                self._retire(choice)
