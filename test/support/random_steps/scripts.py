"""Writes the scripts that test/Runtime/play_steps.c plays."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

Command = IntEnum(
    "Command", "START APPEND JOIN STEP READ REWIND COPY COPY_PREFIX ASSIGN DROP", start=0
)
MOST_SEQUENCES = 40
# These lie around the heights of tiles, and around the pieces in which a prompt runs.
BATCH_SIZES = 1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 25, 32, 33
PROMPT_LENGTHS = 2, 3, 5, 8, 15, 16, 17, 31, 47, 64, 65, 127, 128, 129, 140


@dataclass(frozen=True, order=True)
class History:
    """All that a sequence's logits may depend on: its encoder's tokens, and its own appends."""

    source: tuple = ()
    appends: tuple = ()

    def __len__(self):
        return sum(map(len, self.appends))

    def then(self, *appends):
        return replace(self, appends=(*self.appends, *map(tuple, appends)))

    def cut(self, length):
        """What a rewind leaves: as if no later token had ever come."""
        kept = []
        for tokens in self.appends:
            if length > 0:
                kept.append(tokens[:length])
            length -= len(tokens)
        return replace(self, appends=tuple(kept))

    def one_by_one(self):
        return replace(self, appends=tuple((x,) for tokens in self.appends for x in tokens))

    def leads_to(self, other):
        return self.source == other.source and self.appends == other.appends[: len(self.appends)]


class Script:
    """`words` is for the player. `rows` has, for each row of logits, its history and its origin."""

    def __init__(self, vocabulary):
        self.vocabulary, self.words, self.rows = vocabulary, [vocabulary], []

    def add(self, command, slot, *operands):
        self.words += command, slot
        for operand in operands:
            self.words += (len(operand), *operand) if isinstance(operand, tuple) else [operand]

    def read(self, slot, history, origin):
        self.add(Command.READ, slot)
        self.rows.append((history, origin))


def write_plain_script(vocabulary, histories):
    """Gives each history's logits from one state at a time, with nothing but appends."""
    script, latest = Script(vocabulary), None
    for history in sorted(set(histories)):
        if latest is None or not latest.leads_to(history):
            latest = History(history.source)
            script.add(Command.DROP, 0)
            script.add(Command.START, 0, history.source)
        for tokens in history.appends[len(latest.appends) :]:
            script.add(Command.APPEND, 0, tokens)
        script.read(0, history, "alone")
        latest = history
    return script


class _Scheduler:
    """Does at random what a server or a beam search does with its states."""

    def __init__(self, seed, vocabulary, context, has_encoder):
        self.script, self._context = Script(vocabulary), context
        self._rng = np.random.default_rng(seed)
        self._text = self._draw_tokens(context)
        lengths = (1, 5, 5, 18, 37) if has_encoder else (0,)
        self._sources = list(map(self._draw_tokens, lengths))
        # The history of the state in each slot, and the slots whose states have logits.
        self._histories, self._scored = {}, set()

    def _pick(self, options):
        return options[self._rng.integers(len(options))]

    def _happens(self, probability):
        return self._rng.random() < probability

    def _draw_tokens(self, count):
        return tuple(self._rng.integers(self.script.vocabulary, size=count).tolist())

    def _draw_next(self, slot, count):
        """Many sequences follow one text, so equal tokens meet after unequal appends or inputs."""
        length = len(self._histories[slot])
        count = min(count, self._context - length)
        return self._draw_tokens(count) if self._happens(0.3) else self._text[length:][:count]

    def _draw_length(self, slot):
        length = len(self._histories[slot])
        return self._pick([int(self._rng.integers(length + 1)), max(length - 3, 0), length // 2])

    def _set(self, slot, history, has_logits):
        self._histories[slot] = history
        (self._scored.add if has_logits else self._scored.discard)(slot)

    def _read(self, slot, origin):
        if slot in self._scored:
            self.script.read(slot, self._histories[slot], origin)

    def _free_slot(self):
        if len(self._histories) == MOST_SEQUENCES:
            self.drop()
        return min(set(range(MOST_SEQUENCES)) - set(self._histories))

    def _rewind(self, slot, length):
        self.script.add(Command.REWIND, slot, length)
        self._set(slot, self._histories[slot].cut(length), has_logits=False)

    def _make_room(self, slot):
        if len(self._histories[slot]) == self._context:
            self._rewind(slot, min(self._draw_length(slot), self._context - 1))

    def start(self):
        slot, source = self._free_slot(), self._pick(self._sources)
        self.script.add(Command.START, slot, source)
        self._set(slot, History(source), has_logits=False)

    def drop(self):
        if len(self._histories) > 1:
            slot = self._pick(list(self._histories))
            self.script.add(Command.DROP, slot)
            del self._histories[slot]

    def rewind(self):
        slot = self._pick(list(self._histories))
        self._rewind(slot, self._draw_length(slot))

    def fork(self):
        """Makes one copy or several, of a whole state or of a prefix."""
        for _ in range(self._pick([1, 1, 3, 8])):
            slot, source = self._free_slot(), self._pick(list(self._histories))
            history, length = self._histories[source], self._draw_length(source)
            if self._happens(0.5):
                self.script.add(Command.COPY, slot, source)
                self._set(slot, history, source in self._scored)
                self._read(slot, "of a copy")
            else:
                self.script.add(Command.COPY_PREFIX, slot, source, length)
                self._set(slot, history.cut(length), has_logits=False)

    def assign(self):
        slot, source = (self._pick(list(self._histories)) for _ in range(2))
        self.script.add(Command.ASSIGN, slot, source)
        self._set(slot, self._histories[source], source in self._scored)
        self._read(slot, "after an assignment")

    def append(self):
        slot = self._pick(list(self._histories))
        self._make_room(slot)
        tokens = self._draw_next(slot, self._pick([1, *PROMPT_LENGTHS]))
        self.script.add(Command.APPEND, slot, tokens)
        self._set(slot, self._histories[slot].then(tokens), has_logits=True)
        self._read(slot, f"after an append of {len(tokens)}")

    def _join(self, slot, share_of_singles, origin):
        """Adds a single token, a draft or a prompt to the step. Returns its `logit_rows`."""
        is_draft = self._happens(0.5)
        count = int(self._rng.integers(2, 9)) if is_draft else self._pick(PROMPT_LENGTHS)
        tokens = self._draw_next(slot, 1 if self._happens(share_of_singles) else count)
        rows = min(len(tokens), count if is_draft else self._pick([0, 0, 0, 1, 2, 19]))
        self.script.add(Command.JOIN, slot, rows, tokens)
        # The tokens before those with rows of their own are one append.
        first = len(tokens) - max(rows - 1, 0)
        history = self._histories[slot]
        for row, piece in enumerate([tokens[:first], *([x] for x in tokens[first:])]):
            history = history.then(piece)
            if rows:
                self.script.rows.append((history, f"in row {row} of {rows}, {origin}"))
        self._set(slot, history, has_logits=True)
        return rows

    def step(self, size=None):
        slots = self._rng.permutation(list(self._histories))[: size or self._pick(BATCH_SIZES)]
        share_of_singles = self._pick([1, 1, 0.8, 0.8, 0.3 if len(slots) < 10 else 0.7])
        origin = f"in a step of {len(slots)} states"
        for slot in slots:
            self._make_room(slot)
        rows = {int(slot): self._join(slot, share_of_singles, origin) for slot in slots}
        self.script.add(Command.STEP, 0)
        for slot, count in rows.items():
            self._read(slot, origin)
            # Speculation keeps only a part of its draft.
            if count > 1 and self._happens(0.7):
                self._rewind(slot, len(self._histories[slot]) - int(self._rng.integers(1, count)))
        self._read(self._pick(list(self._histories)), "after a step that it may not be in")


def write_random_script(seed, vocabulary, context, has_encoder, actions):
    scheduler = _Scheduler(seed, vocabulary, context, has_encoder)
    weights = {"step": 9, "fork": 4, "start": 2, "rewind": 2, "assign": 2, "append": 2, "drop": 1}
    names = [name for name, weight in weights.items() for _ in range(weight)]
    for name in ["start"] * 3 + ["step", *np.random.default_rng([seed, 1]).choice(names, actions)]:
        getattr(scheduler, name)()
    # What an action did to the cache of another state shows only when that one goes on.
    scheduler.step(MOST_SEQUENCES)
    return scheduler.script
