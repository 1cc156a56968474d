"""A recording as a model hears it: one channel at the model's rate, a stretch at a time."""

import contextlib
import itertools
import math
import numbers
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from ...runtime.element_types import from_tensor
from ...runtime.library import RunError
from .audio_files import BLOCK_FRAMES, read_file

Samples = NDArray[np.float32]

_MOST_CHANNELS = 64
# A lower rate holds no speech, and is most likely given in kHz.
_LOWEST_RATE = 1000
# Lossy decoders and mixers overshoot a little. Floats beyond this are on the scale of integers.
_LOUDEST_SAMPLE = 16
# Channels cancel if their mean has less than this share of what unrelated channels would leave.
_CANCELLED_ENERGY = 0.1


def _read_array(audio: Any) -> Generator[Samples, None, None]:
    """Yields blocks of [frames, channels]."""
    is_tensor = hasattr(audio, "__dlpack__") and not isinstance(audio, np.ndarray)
    array = from_tensor(audio) if is_tensor else np.asarray(audio)
    if array.ndim not in (1, 2):
        found = f"an array of shape {array.shape}" if array.ndim else type(audio).__name__
        raise RunError(f"a recording is a path, or samples with one or two axes; got {found}")
    if array.dtype.kind != "f" and array.dtype.name not in ("int16", "int32"):
        raise RunError(
            f"the samples have type {array.dtype}; pass floats from -1 to 1, int16 or int32, "
            "and one recording at a time"
        )
    if not array.size:
        return
    array = array.reshape(len(array), -1)
    # Libraries disagree on which axis holds the channels.
    if array.shape[0] < array.shape[1]:
        array = array.T
    if array.shape[1] > _MOST_CHANNELS:
        raise RunError(f"the samples have {array.shape[1]} channels; pass one recording's waveform")
    scale = 1 if array.dtype.kind == "f" else -1 / np.iinfo(array.dtype).min
    for start in range(0, len(array), BLOCK_FRAMES):
        yield array[start : start + BLOCK_FRAMES].astype(np.float32) * np.float32(scale)


def _mix_down(block: Samples) -> Samples:
    """Takes the mean of the channels, or the loudest one where they are wired in opposite phase."""
    if (count := block.shape[1]) == 1:
        return block[:, 0]
    channels = np.ascontiguousarray(block.T)
    mean, energies = channels.mean(axis=0), np.square(channels).sum(axis=1)
    cancel = np.square(mean).sum() < _CANCELLED_ENERGY * energies.sum() / count**2
    mixed: Samples = channels[energies.argmax()] if cancel else mean
    return mixed


def _read_blocks(audio: Any, given_rate: float | None, rate: int) -> Generator[Samples, None, None]:
    blocks: Iterator[tuple[Samples, float]]
    if isinstance(audio, str | os.PathLike):
        if given_rate is not None:
            raise RunError("a file has its own sampling rate; pass sampling_rate only with samples")
        name, blocks = os.fspath(audio), read_file(audio)
    else:
        own_rate = rate if given_rate is None else given_rate
        name, blocks = "the recording", ((block, own_rate) for block in _read_array(audio))
    resampler = None
    for block, own_rate in blocks:
        if not (isinstance(own_rate, numbers.Real) and _LOWEST_RATE <= own_rate < math.inf):
            raise RunError(f"{name} has a sampling rate of {own_rate!r}; expected one in Hz")
        if not np.isfinite(block).all():
            raise RunError(f"{name} has samples that are NaN or infinite; replace them with zeros")
        if (peak := np.abs(block).max()) > _LOUDEST_SAMPLE:
            raise RunError(
                f"{name} has a sample of {peak:g}; scale the samples to lie from -1 to 1"
            )
        if own_rate != rate and not resampler:
            resampler = soxr.ResampleStream(own_rate, rate, num_channels=1)
        mixed = _mix_down(block)
        yield resampler.resample_chunk(mixed) if resampler else mixed
    if resampler:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


class Recording:
    """`audio` is a path, or samples at `given_rate`. It is read from its start to its end."""

    def __init__(self, audio: Any, rate: int, given_rate: float | None = None) -> None:
        self._audio, self._rates = audio, (rate, given_rate)
        self._blocks = _read_blocks(audio, given_rate, rate)
        self._start, self._held = 0, np.zeros(0, np.float32)

    def read(self, start: int, count: int) -> tuple[Samples, bool]:
        """Returns up to `count` samples, and whether they are the last. Earlier ones are freed."""
        pieces, end = [self._held], self._start + len(self._held)
        while end <= start + count and (block := next(self._blocks, None)) is not None:
            pieces.append(block)
            end += len(block)
        self._start, self._held = start, np.concatenate(pieces)[start - self._start :]
        return self._held[:count], len(self._held) <= count

    @property
    def is_pipe(self) -> bool:
        return isinstance(self._audio, str | os.PathLike) and not Path(self._audio).is_file()

    def scan(self, length: int) -> Iterator[Samples]:
        """Reads it anew in stretches of `length` samples, and leaves this reading where it is."""
        with contextlib.closing(Recording(self._audio, *self._rates)) as again:
            reads = (again.read(start, length)[0] for start in itertools.count(0, length))
            yield from itertools.takewhile(len, reads)

    def close(self) -> None:
        self._blocks.close()
