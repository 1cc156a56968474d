"""Transcribes with a CTC model, which gives a token or a blank for each frame of about 20 ms."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...runtime.contexts import OnPause
from ...runtime.library import RunError
from ...runtime.model import Model
from .recording import Recording, Samples
from .transcript import Segment

# Attention's cost grows with the square of the length, and models are trained on about this much.
CHUNK_SECONDS = 30
_OVERLAP_SECONDS = 5
# A model's convolutions need a few frames of samples.
_FEWEST_FRAMES = 5
# Two chunks are joined where they agree on this many frames to each side.
_SEAM_FRAMES = 10
# A segment ends at a pause between words, or when it fills two lines of a subtitle.
_PAUSE_SECONDS, _SEGMENT_CHARACTERS = 0.3, 80

Tokens = NDArray[np.intp]


@dataclass(frozen=True)
class CtcSettings:
    """`pieces` has the text of each token. That of the blank is empty."""

    rate: int
    samples_per_frame: int
    pieces: list[str]


def find_seam(earlier: Tokens, later: Tokens) -> int:
    """Chooses the frame at which to pass from one chunk's tokens to the next's, in their overlap.

    A letter may come a frame sooner in one chunk than in the other. A seam just there would drop
    or double it. Of the frames around which both agree best, this is the nearest to the middle.
    """
    count = min(len(earlier), len(later))
    differs = earlier[:count] != later[:count]
    conflicts = np.convolve(differs, np.ones(2 * _SEAM_FRAMES, int), "same")
    from_middle = abs(np.arange(count) - count // 2)
    # Near its end a chunk lacks context, so only the middle half is considered.
    return int(np.lexsort((from_middle, conflicts, from_middle > count // 4))[0])


def spell(tokens: Iterable[int], pieces: list[str]) -> Iterator[tuple[int, int, str]]:
    """Yields each piece of text with its range of frames. A run of one token counts once."""
    end = 0
    for token, run in itertools.groupby(tokens):
        start, end = end, end + sum(1 for _ in run)
        if pieces[token]:
            yield start, end, pieces[token]


def _form_segments(pieces: Iterable[tuple[int, int, str]], per_second: float) -> Iterator[Segment]:
    text, first, last = "", 0, 0
    for start, end, piece in pieces:
        if piece.strip():
            # A script without spaces has no gaps between words, so there any place will do.
            is_gap = (
                text[-1:].isspace() or piece[0].isspace() or len(text) > 2 * _SEGMENT_CHARACTERS
            )
            is_due = start - last >= _PAUSE_SECONDS * per_second or len(text) >= _SEGMENT_CHARACTERS
            if text.strip() and is_gap and is_due:
                yield Segment(first / per_second, last / per_second, text)
                text = ""
            first, last = first if text.strip() else start, end
        text += piece
    if text.strip():
        yield Segment(first / per_second, last / per_second, text)


class CtcDecoder:
    """Runs a long recording in chunks that overlap."""

    def __init__(self, model: Model, settings: CtcSettings) -> None:
        self._model, self.settings = model, settings

    def pad(self, samples: Samples) -> Samples:
        """Adds silence to samples that are too few for the model."""
        lacking = _FEWEST_FRAMES * self.settings.samples_per_frame - len(samples)
        return np.pad(samples, (0, max(lacking, 0)))

    def score(self, samples: Samples, on_pause: OnPause = None) -> NDArray[np.float32]:
        """Returns logits of [frames, tokens]."""
        outputs = self._model.run([self.pad(samples)[None]], on_pause=on_pause)
        logits: NDArray[np.float32] = outputs[0][0]
        return logits

    def _read_tokens(self, recording: Recording, on_pause: OnPause) -> Iterator[int]:
        rate, stride = self.settings.rate, self.settings.samples_per_frame
        # Each chunk starts on a frame, so that the frames of all chunks line up.
        step = (CHUNK_SECONDS - _OVERLAP_SECONDS) * rate // stride
        overlap: Tokens = np.zeros(0, np.intp)
        for frame in itertools.count(0, step):
            if on_pause:
                on_pause()
            samples, is_last = recording.read(frame * stride, CHUNK_SECONDS * rate)
            if not len(samples):
                return
            tokens = self.score(samples, on_pause).argmax(axis=-1)
            if frame:
                seam = find_seam(overlap, tokens)
                tokens[:seam] = overlap[:seam]
            if is_last:
                yield from tokens.tolist()
                return
            yield from tokens[:step].tolist()
            overlap = tokens[step:]

    def decode(
        self,
        recording: Recording,
        language: str | None,
        task: str | None,
        timestamps: bool,
        on_pause: OnPause = None,
    ) -> Iterator[Segment]:
        """The times come with the tokens, so `timestamps` changes nothing."""
        if language is not None:
            raise RunError("this model has no choice of languages; leave the language out")
        if task not in (None, "transcribe"):
            raise RunError(f"the task is {task!r}, and this model can only transcribe")
        pieces = spell(self._read_tokens(recording, on_pause), self.settings.pieces)
        return _form_segments(pieces, self.settings.rate / self.settings.samples_per_frame)
