"""Which tokens a speech decoder starts from and may choose, as its generation configuration says.

With timestamps, a reply has the form `<0.00> text <2.40><2.40> text <5.10>`: each phrase lies
between two timestamp tokens, which count from the start of the window.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...runtime.library import RunError


@dataclass(frozen=True)
class TokenRules:
    """A prompt is `start_tokens`, a language, a task and `no_timestamps`, of those the model has.

    `languages` has the token for each code, such as "fr", and `language_names` the code for each
    name. The timestamps are all tokens after `no_timestamps`.
    """

    start_tokens: list[int]
    end_tokens: list[int]
    suppressed: list[int]
    suppressed_first: list[int]
    languages: dict[str, int]
    language_names: dict[str, str]
    default_language: str | None
    tasks: dict[str, int]
    default_task: str
    no_timestamps: int | None
    max_initial_timestamp: int | None

    def find_language(self, language: str | None) -> str | None:
        """Returns a code, or None if it is to be detected or the model has none."""
        if language is None:
            return self.default_language
        if not self.languages:
            raise RunError("this model has no choice of languages; leave the language out")
        name = str(language).lower()
        if (code := self.language_names.get(name, name)) not in self.languages:
            known = ", ".join(sorted(self.languages))
            raise RunError(f"this model has no language {language!r}; it has {known}")
        return code

    def find_task(self, task: str | None) -> list[int]:
        """Returns the task's part of a prompt."""
        task = self.default_task if task is None else task
        if task not in (known := list(self.tasks or ["transcribe"])):
            raise RunError(f"the task is {task!r}, and this model can only {' or '.join(known)}")
        return [self.tasks[task]] if self.tasks else []

    def detect_language(self, logits: NDArray[np.float32]) -> str:
        """`logits` are those after the start tokens."""
        return max(self.languages, key=lambda code: float(logits[self.languages[code]]))


class TokenChooser:
    """Chooses the tokens of one reply, each the likeliest that the rules allow."""

    def __init__(self, rules: TokenRules, timestamps: bool) -> None:
        self._rules, self._suppressed = rules, np.array(rules.suppressed, np.intp)
        self._no_timestamps = rules.no_timestamps if timestamps else None
        self._tokens: list[int] = []
        # Time may not run backwards. This counts from the first timestamp token.
        self._latest_time = -1

    def _apply_timestamp_rules(self, logits: NDArray[np.float32], no_timestamps: int) -> None:
        logits[no_timestamps] = -np.inf
        others, times = logits[: no_timestamps + 1], logits[no_timestamps + 1 :]
        were_times = [token > no_timestamps for token in self._tokens[-2:]]
        if not were_times:
            others[:] = -np.inf
            if (latest := self._rules.max_initial_timestamp) is not None:
                times[latest + 1 :] = -np.inf
        elif all(were_times):
            # A phrase has just opened, and needs text.
            times[:] = -np.inf
        elif were_times[-1]:
            # A phrase has just closed. The next may open at the same time, or the reply may end.
            others[: min(self._rules.end_tokens)] = -np.inf
            times[: self._latest_time] = -np.inf
        else:
            times[: self._latest_time + 1] = -np.inf
        # Neighbouring times share their probability, so all together compete with each other token.
        if (best := times.max()) > -np.inf:
            together = best + np.log(np.exp(times - best, dtype=np.float64).sum())
            if together > others.max():
                others[:] = -np.inf

    def choose(self, logits: NDArray[np.float32]) -> int:
        """Overwrites `logits`."""
        logits[self._suppressed] = -np.inf
        if not self._tokens:
            logits[self._rules.suppressed_first] = -np.inf
        if self._no_timestamps is not None:
            self._apply_timestamp_rules(logits, self._no_timestamps)
        token = int(logits.argmax())
        if self._no_timestamps is not None and token > self._no_timestamps:
            self._latest_time = token - self._no_timestamps - 1
        self._tokens.append(token)
        return token


@dataclass(frozen=True)
class Phrase:
    """The times count timestamp tokens. `end` is None if no timestamp closed the phrase."""

    start: int
    end: int | None
    tokens: list[int]


def split_phrases(reply: Sequence[int], first_timestamp: int) -> list[Phrase]:
    """`reply` starts with a timestamp, and has no end token. Only the last phrase may be open."""
    phrases: list[Phrase] = []
    for index, token in enumerate(reply):
        if token < first_timestamp:
            phrases[-1].tokens.append(token)
        elif index and reply[index - 1] < first_timestamp:
            phrases[-1] = Phrase(phrases[-1].start, token - first_timestamp, phrases[-1].tokens)
        else:
            phrases.append(Phrase(token - first_timestamp, None, []))
    return phrases
