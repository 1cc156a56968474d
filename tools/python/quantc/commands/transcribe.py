"""Print the text of recordings: WAV, FLAC, MP3 or Ogg files of any length."""

import argparse
import json
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..compiler.errors import ArgumentError
from ..tasks.folder import TaskKind
from ..tasks.speech.subtitles import format_subtitles, to_line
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


def format_lines(segments: Iterable[Segment], form: str, file: Path) -> Iterator[str]:
    if form == "json":
        text = Transcript.from_segments(segments)
        parts = [{"start": x.start, "end": x.end, "text": x.text.strip()} for x in text.segments]
        fields = {"file": str(file), "language": text.language, "text": text, "segments": parts}
        yield json.dumps(fields)
    elif form in _SUBTITLES:
        yield from format_subtitles(segments, form)
    else:
        yield from (to_line(segment.text) for segment in segments)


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
