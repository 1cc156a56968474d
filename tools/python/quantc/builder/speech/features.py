"""A feature extractor as a PyTorch module, so that it is compiled into the library."""

import math
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn

from ...compiler.errors import CompileError
from ...tasks.speech.recording import Samples
from ..source import Source
from .sounds import make_up_sound

# Features are about 1 in size. Rounding moves the faintest bands of a spectrum by far less.
_TOLERANCE = 0.01
_LOWEST_POWER, _DECADES = 1e-10, 8


class LogMel(nn.Module):  # type: ignore[misc]
    """The log-mel spectrogram of up to a window of samples, within 80 dB of its peak.

    transformers computes a long recording's at once, and then cuts windows from it. To give the
    same, the input may also be an excerpt: a window with `margin` more samples on each side, then
    how many of the window's samples lie past the recording's end, and then the recording's floor.
    """

    # The names of its two products in an exported graph, where each is the first of its kind.
    layers = "conv1d", "matmul"

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        size, self.hop, self.window = extractor.n_fft, extractor.hop_length, extractor.n_samples
        self.margin = size // 2
        # The Fourier transform is a convolution with a cosine and a sine for each frequency.
        angles = 2 * np.pi / size * np.outer(np.arange(size // 2 + 1), np.arange(size))
        waves = np.concatenate([np.cos(angles), np.sin(angles)]) * np.hanning(size + 1)[:-1]
        self.register_buffer("waves", torch.tensor(waves[:, None], dtype=torch.float32))
        self.register_buffer("filters", torch.tensor(extractor.mel_filters, dtype=torch.float32))

    def _mirror(self, window: torch.Tensor) -> torch.Tensor:
        return nn.functional.pad(window[:, None], (self.margin, self.margin), "reflect")[:, 0]

    def _measure_power(self, with_margins: torch.Tensor) -> torch.Tensor:
        """Returns [1, frames, bands]."""
        spectrum = nn.functional.conv1d(with_margins[:, None], self.waves, stride=self.hop)
        real, imaginary = spectrum.transpose(1, 2)[:, :-1].chunk(2, dim=-1)
        return (real * real + imaginary * imaginary) @ self.filters

    def measure_floor(self, window: torch.Tensor) -> torch.Tensor:
        """The least power that this window's peak allows, as a multiple of the least of all."""
        peak = self._measure_power(self._mirror(window)).amax(dim=(1, 2))
        return (peak * (10.0**-_DECADES / _LOWEST_POWER)).clamp(min=1)

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        sizes = self.window + 2 * self.margin, 1, 1
        torch._check(samples.shape[1] <= sum(sizes))
        padded = torch.cat([samples, samples.new_zeros((1, sum(sizes)))], dim=1)[:, : sum(sizes)]
        excerpt, missing, floor = padded.split(sizes, dim=1)
        sound = torch.where(floor >= 1, excerpt, self._mirror(padded[:, : self.window]))
        power = torch.maximum(self._measure_power(sound), floor.clamp(min=1) * _LOWEST_POWER)
        level = power.log() / math.log(10)
        level = torch.maximum(level, level.amax(dim=(1, 2), keepdim=True) - _DECADES)
        frame_ends = torch.arange(1, self.window // self.hop + 1)[:, None] * self.hop
        is_present = frame_ends <= self.window - missing.floor()
        return torch.where(is_present, (level + 4) / 4, 0).transpose(1, 2)


class Waveform(nn.Module):  # type: ignore[misc]
    """Any number of samples as they are, or with zero mean and unit variance."""

    window, margin, layers = None, 0, ()

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.normalizes = bool(getattr(extractor, "do_normalize", False))

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        if not self.normalizes:
            return samples
        centered = samples - samples.mean(dim=-1, keepdim=True)
        return centered / ((centered * centered).mean(dim=-1, keepdim=True) + 1e-7).sqrt()


def load_extractor(source: Source) -> Any:
    if not any(map(source.read_json, ("preprocessor_config.json", "processor_config.json"))):
        raise CompileError(f"{source.name} has no feature extractor; save one into its folder")
    return transformers.AutoFeatureExtractor.from_pretrained(
        source.folder, **source.loading_options
    )


def extract(extractor: Any, samples: Samples) -> torch.Tensor:
    """The features that transformers would give the model."""
    features = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="pt")
    return features[extractor.model_input_names[0]]


def make_features(extractor: Any) -> LogMel | Waveform:
    """Returns a module from samples of [1, n] to what the extractor gives, or refuses."""
    is_mel = all(hasattr(extractor, x) for x in ("mel_filters", "n_fft", "hop_length", "n_samples"))
    module = LogMel(extractor) if is_mel else Waveform(extractor)
    rate = extractor.sampling_rate
    sound = make_up_sound(min(module.window or rate, rate), rate)
    # Faint sound reaches the floors that keep a logarithm or a division finite.
    for samples in sound + np.float32(0.01), sound * np.float32(1e-3):
        ours, theirs = module(torch.from_numpy(samples)[None]), extract(extractor, samples)
        if ours.shape != theirs.shape or not (ours - theirs).abs().max() <= _TOLERANCE:
            raise CompileError(
                f"quantc cannot compute the features of this model's {type(extractor).__name__}: "
                "it has only waveforms, and log-mel spectrograms of a fixed window without dither; "
                "build it with --task library, and pass it the extractor's features"
            )
    return module
