"""Reads an audio file in blocks, and refuses one of which a part would be missed.

libsndfile gives no error where a file is cut short, or goes on past the end that its header gives.
"""

import contextlib
import os
import re
import shlex
import socket
import threading
from collections.abc import Iterator
from io import FileIO
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from ...runtime.library import RunError

BLOCK_FRAMES = 1 << 16

# How libsndfile's log gives a size from a header, and the one that the file's length implies.
_WRONG_SIZE = re.compile(r"(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)")
_CUT_OGG_PAGE = "lacks an end-of-stream bit", "Junk after the last page"
# A program that writes to a pipe cannot know the size, and gives one near 2^31 or 2^32.
_UNKNOWN_SIZES = range(0x7F000000, 0x80001000), range(0xFFFF0000, 1 << 32)
_UNKNOWN_FRAMES, _LARGEST_SAMPLE_BYTES = 1 << 60, 8
# A tag or a chunk of notes starts with a name. These names start another recording.
_NOTES = re.compile(rb"(?!RIFF|RF64|FORM|OggS|caff|fLaC)[\w ]{4}")
_ID3V1_BYTES, _ID3V2_HEADER_BYTES = 128, 10
# A decoder may leave this much unread, such as the frames that pad an MP3 file.
_SLACK_BYTES = 4096


class _SequentialFile(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile would seek after each block, which resets an MP3 decoder and garbles the sound."""

    def seekable(self) -> bool:
        return False


def _refuse(name: str, fault: str, advice: str) -> RunError:
    return RunError(f"{name} {fault}; {advice}: ffmpeg -i {shlex.quote(name)} converted.flac")


def _refuse_damage(name: str, fault: str) -> RunError:
    return _refuse(name, fault, "copy it again, or recover what it holds")


def _seek_mp3_frames(file: FileIO) -> bool:
    """Moves past an MP3 file's tags and their padding, or else stays at the start."""
    start = 0
    while (head := os.pread(file.fileno(), _SLACK_BYTES, start)).startswith(b"ID3"):
        # The tag's size has 7 bits in each byte.
        size = sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
        start += _ID3V2_HEADER_BYTES + size
    if found := re.match(rb"(\0*)\xff[\xe0-\xff]", head):
        file.seek(start + found.end(1))
    return bool(found)


@contextlib.contextmanager
def _as_stream(file: FileIO) -> Iterator[int]:
    """Gives a descriptor with the rest of the file, whose length cannot be asked.

    libsndfile would guess the length of an MP3 file that states none from the bit rate of its
    first frame, and stop there.
    """
    errors: list[OSError] = []

    def send(source: FileIO, writer: socket.socket) -> None:
        with source, writer:
            try:
                while content := source.read(BLOCK_FRAMES):
                    writer.sendall(content, socket.MSG_NOSIGNAL)
                writer.shutdown(socket.SHUT_WR)
            except ConnectionError:
                pass  # The reader has left early.
            except OSError as error:
                errors.append(error)

    reader, writer = socket.socketpair()
    with reader:
        # A program's default timeout for sockets must not apply here.
        reader.setblocking(True)
        writer.setblocking(True)
        ends = FileIO(os.dup(file.fileno())), writer
        threading.Thread(target=send, args=ends, daemon=True).start()
        yield reader.fileno()
    if errors:
        raise errors[0]


def _is_truncated(log: str) -> bool:
    sizes = (map(int, each) for each in _WRONG_SIZE.findall(log))
    return all(each in log for each in _CUT_OGG_PAGE) or any(
        given > actual + 1 and not any(given in each for each in _UNKNOWN_SIZES)
        for given, actual in sizes
    )


def _states_length(sound: _SequentialFile) -> bool:
    """In a pipe, a WAV file's unknown size passes for a great many frames."""
    most_bytes = int(sound.frames * sound.channels * _LARGEST_SAMPLE_BYTES)
    return most_bytes < (_UNKNOWN_SIZES[0].start if "WAV" in sound.format else _UNKNOWN_FRAMES)


def _has_more_sound(descriptor: int) -> bool:
    """Whether the unread bytes are more than padding or notes."""
    rest = b""
    while len(rest) <= _SLACK_BYTES and (content := os.read(descriptor, BLOCK_FRAMES)):
        rest = (rest + content).lstrip(b"\0")
    rest = rest[_ID3V1_BYTES:] if rest.startswith(b"TAG") else rest
    return len(rest) > _SLACK_BYTES - _ID3V1_BYTES and not _NOTES.match(rest)


def _decode(name: str, descriptor: int) -> Iterator[tuple[NDArray[np.float32], int]]:
    try:
        # libsndfile closes the descriptor of a file that it refuses, whatever it is told.
        sound = _SequentialFile(os.dup(descriptor))
    except soundfile.LibsndfileError as error:
        fault = f"is no WAV, FLAC, MP3 or Ogg file, or is damaged ({error.error_string.strip('.')})"
        raise _refuse(name, fault, "convert it") from None
    with sound:
        if _is_truncated(sound.extra_info):
            raise _refuse_damage(name, "is truncated")
        done, rate = 0, sound.samplerate
        try:
            while len(block := sound.read(min(BLOCK_FRAMES, sound.frames - done), "float32", True)):
                done += len(block)
                yield block, rate
        except soundfile.LibsndfileError:
            raise _refuse_damage(
                name, f"is damaged or truncated after {done / rate:.1f} s"
            ) from None
        if done < sound.frames and _states_length(sound):
            lengths = f"it has {done / rate:.1f} s of {sound.frames / rate:.1f} s"
            raise _refuse_damage(name, f"is truncated or damaged: {lengths}")
        if _has_more_sound(descriptor):
            fault = f"goes on after {done / rate:.1f} s, where its header says that it ends"
            raise _refuse(
                name, fault, "if it was joined from several or never finished, convert it"
            )


def read_file(path: str | os.PathLike[str]) -> Iterator[tuple[NDArray[np.float32], int]]:
    """Yields blocks of [frames, channels], each with the sampling rate. The path may be a pipe."""
    name = os.fspath(path)
    with FileIO(name) as file:
        if Path(name).is_file() and not Path(name).stat().st_size:
            raise RunError(f"{name} is empty; record or copy it again")
        is_mp3 = file.seekable() and _seek_mp3_frames(file)
        with _as_stream(file) if is_mp3 else contextlib.nullcontext(file.fileno()) as descriptor:
            yield from _decode(name, descriptor)
