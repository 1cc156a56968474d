"""Writes segments as SubRip or WebVTT subtitles."""

import html
from collections.abc import Iterable, Iterator

from .transcript import Segment


def _format_time(seconds: float, decimal_mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    whole, fraction = divmod(milliseconds, 1000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{whole:02}{decimal_mark}{fraction:03}"


def _format_span(segment: Segment, decimal_mark: str) -> str:
    return " --> ".join(_format_time(x, decimal_mark) for x in (segment.start, segment.end))


def to_line(text: str) -> str:
    """An empty line would end a subtitle, and a control character could steer the terminal."""
    return "".join(x for x in " ".join(text.split()) if x >= " " and not "\x7f" <= x <= "\x9f")


def format_subtitles(segments: Iterable[Segment], form: str) -> Iterator[str]:
    """`form` is "srt" or "vtt". Each block needs a newline after it."""
    if form == "vtt":
        yield "WEBVTT\n"
    for number, segment in enumerate(segments, 1):
        line = to_line(segment.text)
        if form == "srt":
            yield f"{number}\n{_format_span(segment, ',')}\n{line.replace('-->', '->')}\n"
        else:
            yield f"{_format_span(segment, '.')}\n{html.escape(line, quote=False)}\n"
