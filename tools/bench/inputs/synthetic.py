"""Synthetic speech and images, since the benchmarks download no data set."""

import subprocess
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

SAMPLE_RATE = 16000


def _synthesize(text: str, effects: str) -> NDArray[np.float32]:
    wave = subprocess.check_output(["espeak-ng", "-v", "en-us", "-s", "160", "--stdout", text])
    to_samples = f"sox -V1 -t wav - -t f32 - vol 0.8 rate {SAMPLE_RATE} {effects}"
    return np.frombuffer(subprocess.check_output(to_samples.split(), input=wave), np.float32)


def read_aloud(texts: Sequence[str], seconds: int) -> tuple[NDArray[np.float32], str]:
    """Speaks whole texts until the time is reached. Returns the samples, and what was said."""
    parts: list[NDArray[np.float32]] = []
    while sum(map(len, parts)) < seconds * SAMPLE_RATE:
        parts.append(_synthesize(texts[len(parts)], "pad 0.2"))
    return np.concatenate(parts), " ".join(texts[: len(parts)])


def speak(text: str, seconds: int = 5) -> NDArray[np.float32]:
    """The text as eSpeak NG says it, padded with silence, at zero mean and unit variance."""
    samples = _synthesize(text, f"pad 0.2 {seconds}")[: seconds * SAMPLE_RATE]
    normal: NDArray[np.float32] = (samples - samples.mean()) / samples.std()
    return normal


def draw_images(count: int, seed: int, size: int = 224) -> NDArray[np.float32]:
    """Random images whose spectrum falls off as that of photographs does."""
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)) + 1 / size
    noise = np.random.default_rng(seed).standard_normal((count, 4, size, size))
    layers = np.fft.irfft2(np.fft.rfft2(noise) / frequency**1.2)
    images = layers[:, :1] + 0.4 * layers[:, 1:]
    clipped: NDArray[np.float32] = np.clip(images / images.std(), -2, 2).astype(np.float32)
    return clipped


def draw_text(lines: Sequence[str], height: int, width: int) -> NDArray[np.float32]:
    """Black print on white, as three channels from -1 to 1."""
    page = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(page).multiline_text((8, 6), "\n".join(lines), "black", font_size=28, spacing=16)
    return np.ascontiguousarray(np.asarray(page, np.float32).transpose(2, 0, 1) / 127.5 - 1)
