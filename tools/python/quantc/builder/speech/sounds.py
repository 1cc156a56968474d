"""The sound on which a transcriber is checked: the user's recordings, or else made-up babble."""

import itertools
from pathlib import Path

import numpy as np

from ...compiler.errors import CompileError
from ...runtime.library import RunError
from ...tasks.speech.recording import Recording, Samples

_MOST_CLIPS = 8
_SYLLABLE_SECONDS = 0.22
# The ranges of a vowel's first three resonances, and their width, in Hz.
_FORMANTS, _FORMANT_WIDTH = ((300, 900, 2300), (800, 2200, 3000)), 90
# Notes and transcripts often lie beside recordings.
_TEXT_SUFFIXES = ".csv", ".json", ".jsonl", ".md", ".srt", ".tsv", ".txt", ".vtt"


def make_up_sound(length: int, rate: int, seed: int = 0) -> Samples:
    """Syllables of a hiss and a vowel, with pauses. It has the spectrum and rhythm of speech."""
    random = np.random.default_rng(seed)
    time = np.arange(round(_SYLLABLE_SECONDS * rate)) / rate
    progress = time / _SYLLABLE_SECONDS
    syllables = []
    for _ in range(length // len(time) + 1):
        pitch = random.uniform(100, 180)
        harmonics = pitch * np.arange(1, min(4000, rate / 2) // pitch)[:, None]
        gains = (1 / (1 + ((harmonics - random.uniform(*_FORMANTS)) / _FORMANT_WIDTH) ** 2)).sum(1)
        waves = np.sin(2 * np.pi * harmonics * time * (1 - 0.05 * progress))
        vowel = (gains / np.sqrt(harmonics[:, 0] / pitch)) @ waves * np.sin(np.pi * progress) ** 2
        hiss = random.normal(0, random.uniform(0, 0.2), len(time)) * (progress < 0.25)
        syllables.append((vowel + hiss) * random.uniform(0.05, 0.2) * (random.random() > 0.15))
    return np.concatenate(syllables)[:length].astype(np.float32)


def _list_recordings(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    shown = (x for x in path.rglob("*") if "/." not in f"/{x.relative_to(path)}")
    return sorted(x for x in shown if x.is_file() and x.suffix.lower() not in _TEXT_SUFFIXES)


def read_clips(path: Path, length: int, rate: int) -> list[Samples]:
    """Takes a few clips of up to `length` samples from a recording, or a folder of them."""
    files = _list_recordings(path)
    files = files[:: -(-len(files) // _MOST_CLIPS) or 1]
    clips: list[Samples] = []
    for file in files:
        audible = filter(np.any, Recording(file, rate).scan(length))
        try:
            clips += itertools.islice(audible, _MOST_CLIPS // len(files))
        except RunError as error:
            raise CompileError(f"a transcriber's samples are recordings, but {error}") from None
    if not clips:
        raise CompileError(f"the samples {str(path)!r} hold no sound; pass recordings of speech")
    return clips
