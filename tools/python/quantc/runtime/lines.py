"""Reads lines of text as editors and shells save them."""

import codecs
import io
from collections.abc import Iterator

from .library import RunError

_MOST_BYTES_IN_A_READ = 1 << 16


def read_lines(file: io.BufferedIOBase, name: str) -> Iterator[list[str]]:
    """Gives the lines that have arrived so far, so that a pipe's writer can wait for an answer.

    The text is UTF-8, or UTF-16 with a byte order mark. A line ends with LF or CRLF.
    """
    data = file.read1(_MOST_BYTES_IN_A_READ)
    marks = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
    if len(data) == 1 and any(mark.startswith(data) for mark in marks):
        data += file.read1(_MOST_BYTES_IN_A_READ)
    decoder = codecs.getincrementaldecoder("utf-16" if data.startswith(marks) else "utf-8-sig")()
    unfinished, count = "", 0
    while True:
        try:
            text = decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            number = count + error.object[: error.start].count(b"\n") + 1
            raise RunError(f"line {number} of {name} is not UTF-8; save it as that") from None
        *lines, unfinished = (unfinished + text).split("\n")
        if not data and unfinished:
            lines.append(unfinished)
        if lines:
            count += len(lines)
            yield [line.removesuffix("\r") for line in lines]
        if not data:
            return
        data = file.read1(_MOST_BYTES_IN_A_READ)
