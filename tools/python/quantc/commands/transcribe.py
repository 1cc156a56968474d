"""Print the text of recordings: WAV, FLAC, MP3 or Ogg files of any length."""

import argparse
import html
import json
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..compiler.errors import ArgumentError
from ..tasks.folder import TaskKind
from ..tasks.speech.transcript import Segment, Transcript
from .flags import add_source_flags, open_model

EXAMPLES = (
    "openai/whisper-tiny speech.wav",
    "openai/whisper-base interview.mp3 --language fr --format srt",
)
_SUBTITLES = "srt", "vtt"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_source_flags(parser)
    parser.add_argument(
        "files",
        nargs="+",
        type=lambda name: Path("/dev/stdin" if name == "-" else name),
        metavar="FILE",
        help="a recording, or - for the standard input",
    )
    parser.add_argument("--language", help="a code such as fr, or a name; default: detect it")
    parser.add_argument("--task", help="transcribe (the default), or translate into English")
    parser.add_argument(
        "--format",
        choices=("text", *_SUBTITLES, "json"),
        default="text",
        help="json has a line for each file",
    )


def _format_time(seconds: float, decimal_mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    whole, fraction = divmod(milliseconds, 1000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{whole:02}{decimal_mark}{fraction:03}"


def _format_span(segment: Segment, decimal_mark: str) -> str:
    return " --> ".join(_format_time(x, decimal_mark) for x in (segment.start, segment.end))


def _to_line(text: str) -> str:
    """An empty line would end a subtitle, and a control character could steer the terminal."""
    return "".join(x for x in " ".join(text.split()) if x >= " " and not "\x7f" <= x <= "\x9f")


def format_lines(segments: Iterable[Segment], form: str, file: Path) -> Iterator[str]:
    if form == "json":
        text = Transcript.from_segments(segments)
        parts = [{"start": x.start, "end": x.end, "text": x.text.strip()} for x in text.segments]
        fields = {"file": str(file), "language": text.language, "text": text, "segments": parts}
        yield json.dumps(fields)
        return
    if form == "vtt":
        yield "WEBVTT\n"
    for number, segment in enumerate(segments, 1):
        line = _to_line(segment.text)
        if form == "srt":
            yield f"{number}\n{_format_span(segment, ',')}\n{line.replace('-->', '->')}\n"
        elif form == "vtt":
            yield f"{_format_span(segment, '.')}\n{html.escape(line, quote=False)}\n"
        else:
            yield line


def run(flags: argparse.Namespace) -> None:
    if flags.format in _SUBTITLES and len(flags.files) > 1:
        raise ArgumentError(f"--format {flags.format} takes one file; run it once for each")
    # A mistyped name is reported before the build, which may take minutes.
    for file in flags.files:
        file.stat()
    model = open_model(flags, TaskKind.TRANSCRIBER)
    options = {"language": flags.language, "task": flags.task, "timestamps": flags.format != "text"}
    for file in flags.files:
        if flags.format == "text" and len(flags.files) > 1:
            print(f"==> {file} <==")
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = lambda message, *_, file=file: print(
                f"quantc: warning: {file}: {message}", file=sys.stderr
            )
            for line in format_lines(model.stream(file, **options), flags.format, file):
                print(line, flush=True)
