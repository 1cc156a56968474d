"""Flags that are meant for all of a program's models, and so may not apply to one of them."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import ArgumentError, CompileError
from .program import collect_warnings

_CONSTANT = re.compile(r"true|false|[-+]?(inf(inity)?|nan|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", re.I)
# Such a failure says nothing of the model or its flags.
_LACK_OF_RESOURCES = re.compile("ended by a signal|out of memory|No space left|quota exceeded")


@dataclass(frozen=True)
class Flag:
    name: str
    value: str | None = None

    def __str__(self) -> str:
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"

    def _split(self) -> tuple[str, str, str]:
        """As the compiler does: a path may hold an equals sign, and so may a size's name."""
        value = self.value or ""
        return value.partition("=") if self.name == "fix-input" else value.rpartition("=")

    @property
    def subject(self) -> str:
        """The input or the size that it speaks of."""
        subject, _, setting = self._split()
        return subject or setting

    @property
    def setting(self) -> str:
        """What follows the subject."""
        return self._split()[2]

    @property
    def file(self) -> Path | None:
        """The array that fixes an input. A number is never a file's name."""
        if self.name != "fix-input" or not self.setting or _CONSTANT.fullmatch(self.setting):
            return None
        path = Path(self.setting)
        return path if path.exists() else None

    def make_absolute(self) -> "Flag":
        """The program may change its folder before the flag is used again."""
        return Flag(self.name, f"{self.subject}={self.file.absolute()}") if self.file else self


def parse_flags(words: Sequence[str]) -> list[Flag]:
    """A word without a dash is the value of the flag before it."""
    flags: list[Flag] = []
    for word in words:
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            flags.append(Flag(name, value if equals else None))
        elif flags and flags[-1].value is None:
            flags[-1] = Flag(flags[-1].name, word)
        else:
            raise ArgumentError(f"expected a flag of quantc compile, got {word!r}")
    return flags


def read_environment_flags() -> list[Flag]:
    try:
        return parse_flags(shlex.split(os.environ.get("QUANTC_FLAGS", "")))
    except ValueError as error:
        raise ArgumentError(f"QUANTC_FLAGS: {error}") from None


def _find_culprit(message: str, flags: Sequence[Flag]) -> Flag:
    """The compiler's message most often names the flag that it cannot follow, or its subject."""

    def weigh(flag: Flag) -> int:
        names_flag = bool(re.search(f"--{re.escape(flag.name)}(?![\\w-])", message))
        return names_flag + bool(flag.subject and f"'{flag.subject}'" in message)

    return max(flags, key=weigh)


def compile_with_those_that_apply(
    source: Path, required: Sequence[Flag], optional: Sequence[Flag], library: Path
) -> list[str]:
    """Returns a warning for each optional flag that was passed over, and then the compiler's.

    A misspelled flag is an error.
    """
    kept = list(optional)
    notes: list[str] = []
    while True:
        try:
            words = map(str, [*required, *kept])
            return notes + collect_warnings("compile", source, *words, "-o", library)
        except ArgumentError:
            raise
        except CompileError as error:
            # The cache would keep a library without the flag long after the machine has recovered.
            if not kept or _LACK_OF_RESOURCES.search(str(error)):
                raise
            culprit = _find_culprit(str(error), kept)
            kept.remove(culprit)
            cause = str(error).splitlines()[0].removeprefix("error: ")
            notes.append(f"{culprit} is passed over: {cause}")
