"""Compares a built transcriber's logits with those of transformers' extractor and model."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...tasks.speech.ctc import CtcDecoder
from ...tasks.speech.recording import Samples
from ...tasks.speech.windows import WindowDecoder
from ..job import Agreement
from ..options import BuildOptions
from .features import extract

# The mean KL divergence of a token's probabilities. Whisper-tiny's 8-bit decoder has about 0.002.
_MOST_DIVERGENCE = 0.004
# A model that is unsure of every token has a small divergence even if its logits are wrong.
_MOST_DISTANCE, _MOST_DISTANCE_IN_FLOAT = 0.1, 0.005
_MOST_TOKENS = 128
# A decoder finds few words in made-up sound, so it is also made to read these.
_TEXT = " Well, the ferry left at 7:45, an hour late. Où est la gare ? Das weiß ich leider nicht."


@dataclass
class _Tally:
    """Sums over positions. A blank that both predict is easy, so it is not counted as a token."""

    tokens: int = 0
    changed: int = 0
    divergence: float = 0
    squared_error: float = 0
    squared_spread: float = 0

    def add(self, logits: Any, expected: torch.Tensor, blank: int = -1) -> None:
        ours, theirs = torch.from_numpy(logits).log_softmax(-1), expected.log_softmax(-1)
        our_best, their_best = ours.argmax(-1), theirs.argmax(-1)
        self.tokens += int(((our_best != blank) | (their_best != blank)).sum())
        self.changed += int((our_best != their_best).sum())
        self.divergence += float((theirs.exp() * (theirs - ours)).sum())
        self.squared_error += float((ours - theirs).var(-1).sum())
        self.squared_spread += float(theirs.var(-1).sum())

    def conclude(self, sound: str, speed: str, most_distance: float) -> Agreement:
        divergence = max(self.divergence, 0) / max(self.tokens, 1)
        distance = (self.squared_error / (self.squared_spread or 1)) ** 0.5
        text = (
            f"{self.tokens - self.changed} of {self.tokens} tokens agree on {sound}, with a mean "
            f"KL divergence of {divergence:.2g} and a distance of {distance:.2g}"
        )
        figures = {"error": divergence, "distance": distance}
        is_close = divergence <= _MOST_DIVERGENCE and distance <= most_distance
        return Agreement(is_close, text, speed, figures)


class Check:
    """PyTorch runs each clip once, however many candidates are measured."""

    def __init__(
        self,
        model: Any,
        extractor: Any,
        tokenizer: Any,
        clips: Sequence[Samples],
        options: BuildOptions,
    ) -> None:
        self._model, self._extractor, self._tokenizer = model, extractor, tokenizer
        self._clips, self._is_made_up = clips, not options.samples
        self._most_distance = (
            _MOST_DISTANCE_IN_FLOAT if options.weights == "float" else _MOST_DISTANCE
        )
        self._seconds = sum(map(len, clips)) / extractor.sampling_rate
        self._sound = (
            f"{self._seconds:.0f} s of {'samples' if options.samples else 'made-up sound'}"
        )
        self._references: dict[int, tuple[list[int], torch.Tensor]] = {}

    def measure(self, decoder: CtcDecoder | WindowDecoder) -> Agreement:
        if isinstance(decoder, CtcDecoder):
            return self._measure_frames(decoder)
        return self._measure_replies(decoder)

    def _measure_frames(self, decoder: CtcDecoder) -> Agreement:
        tally, elapsed = _Tally(), 0.0
        for index, clip in enumerate(map(decoder.pad, self._clips)):
            if index not in self._references:
                self._references[index] = [], self._model(extract(self._extractor, clip)).logits[0]
            start = time.perf_counter()
            logits = decoder.score(clip)
            elapsed += time.perf_counter() - start
            blank = -1 if self._is_made_up else self._tokenizer.pad_token_id
            tally.add(logits, self._references[index][1], blank)
        speed = f"{self._seconds / elapsed:.0f} times real time"
        return tally.conclude(self._sound, speed, self._most_distance)

    def _make_reference(self, decoder: WindowDecoder, clip: Samples) -> tuple[list[int], Any]:
        """All candidates read the first one's reply, so that one changed token counts only once."""
        rules = decoder.rules
        reply = decoder.reply(clip, decoder.make_request(None, None, timestamps=True))
        more = self._tokenizer.encode(_TEXT, add_special_tokens=False) if self._is_made_up else []
        tokens = reply.prompt + reply.tokens[: len(more) or None] + more
        tokens = tokens[: min(_MOST_TOKENS, decoder.context_length)]
        features = extract(self._extractor, decoder.pad(clip))
        logits = self._model(features, decoder_input_ids=torch.tensor([tokens])).logits[0]
        return tokens[len(rules.start_tokens) :], logits[len(rules.start_tokens) - 1 :]

    def _measure_replies(self, decoder: WindowDecoder) -> Agreement:
        tally, encoding, decoding = _Tally(), 0.0, 0.0
        for index, clip in enumerate(self._clips):
            if index not in self._references:
                self._references[index] = self._make_reference(decoder, clip)
            tokens, expected = self._references[index]
            start = time.perf_counter()
            state = decoder.start(clip)
            logits, encoded = [state.logits], time.perf_counter()
            for token in tokens:
                state.append([token])
                logits.append(state.logits)
            encoding += encoded - start
            decoding += time.perf_counter() - encoded
            tally.add(np.stack(logits), expected)
        speed = (
            f"{encoding / len(self._clips):.2f} s to hear a window, and then "
            f"{tally.tokens / decoding:.0f} tokens a second"
        )
        return tally.conclude(self._sound, speed, self._most_distance)
