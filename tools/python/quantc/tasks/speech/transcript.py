"""What a transcriber returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Segment:
    """A phrase, with its times in seconds. `language` is None if the model names none.

    The text keeps the spaces around it, since not every language puts one between phrases.
    """

    start: float
    end: float
    text: str
    language: str | None = None


class Transcript(str):
    """The text of a recording. `language` is None if the model names none, or heard nothing."""

    segments: tuple[Segment, ...]
    language: str | None

    @classmethod
    def from_segments(cls, segments: Iterable[Segment]) -> Self:
        segments = tuple(segments)
        transcript = cls("".join(each.text for each in segments).strip())
        transcript.segments = segments
        transcript.language = segments[0].language if segments else None
        return transcript
