"""Transcribes with an encoder and a decoder, which hear one window of a recording at a time."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...runtime.callers import warn_caller
from ...runtime.contexts import OnPause
from ...runtime.generation import Generator, State
from ...runtime.model import Model
from .recording import Recording, Samples
from .rules import Phrase, TokenChooser, TokenRules, split_phrases
from .transcript import Segment

# Two steps of 16-bit sound, which dither alone reaches. Given no more, a decoder makes words up.
_SILENCE = 2.0**-14
# A window whose reply fills the context is tried again at these shares of its length.
_RETRY_SHARES = 0.5, 0.25
# A pause is looked for in stretches of this length.
_PAUSE_SECONDS = 0.1
# An encoder of open length needs enough samples for its convolutions.
_SHORTEST_SECONDS = 0.25


@dataclass(frozen=True)
class WindowSettings:
    """`window` is the most samples that the encoder takes.

    A spectrogram's frames reach `margin` samples past each end. It is zero for a plain waveform.
    """

    rate: int
    window: int
    samples_per_timestamp: int
    margin: int


@dataclass(frozen=True)
class Reply:
    """`tokens` lack the end token. A reply that has not ended has filled the context."""

    language: str | None
    prompt: list[int]
    tokens: list[int]
    has_ended: bool


@dataclass(frozen=True)
class _Reading:
    """The phrases in the first `length` samples of a window. The next window starts after those."""

    language: str | None
    phrases: list[Phrase]
    length: int
    is_cut_off: bool = False


def _cut_at_pause(samples: Samples, rate: int) -> Samples:
    """Ends the samples in the quietest stretch of their last third, so as to cut no word in two."""
    width = round(_PAUSE_SECONDS * rate)
    if not (count := len(samples) // 3 // width):
        return samples
    stretches = samples[len(samples) - count * width :].reshape(count, width)
    from_end = int(np.square(stretches).sum(axis=1)[::-1].argmin())
    return samples[: len(samples) - from_end * width - width // 2]


@dataclass(frozen=True)
class Surroundings:
    """What a window's spectrogram takes from the rest of a recording, whose peak sets a `floor`."""

    before: Samples
    after: Samples
    floor: float


@dataclass(frozen=True)
class Request:
    """`task` is its part of the prompt. A recording that fits one window has nothing `around`."""

    language: str | None
    task: list[int]
    timestamps: bool
    around: Surroundings | None = None
    on_pause: OnPause = None

    def pause(self) -> None:
        if self.on_pause:
            self.on_pause()


class WindowDecoder:
    """Moves the window to the end of the last whole phrase, or without timestamps to a pause.

    `load_floor` gives the library that measures a spectrogram's floor, if the model has one.
    """

    def __init__(
        self,
        generator: Generator,
        load_floor: Callable[[], Model],
        settings: WindowSettings,
        rules: TokenRules,
    ) -> None:
        self._generator, self._load_floor = generator, functools.cache(load_floor)
        self.settings, self.rules, self.context_length = settings, rules, generator.context_length

    def pad(self, samples: Samples) -> Samples:
        """Adds silence to samples that are too few for an encoder."""
        lacking = round(_SHORTEST_SECONDS * self.settings.rate) - len(samples)
        return np.pad(samples, (0, max(lacking, 0)))

    def _measure_floor(self, windows: Iterable[Samples], request: Request) -> float:
        def measure(samples: Samples) -> float:
            request.pause()
            padded = np.pad(samples, (0, self.settings.window - len(samples)))
            return float(self._load_floor()(padded[None]).item())

        return max(map(measure, windows), default=1)

    def _make_excerpt(self, samples: Samples, around: Surroundings) -> Samples:
        """Gives the form that `builder.speech.features.LogMel` describes."""
        margin, missing = self.settings.margin, self.settings.window - len(samples)
        after = around.after[: 0 if missing else None]
        sound = np.concatenate([around.before, samples, after])
        sound = np.pad(sound, (margin - len(around.before), margin - len(after)), "reflect")
        return np.concatenate([sound, np.zeros(missing), [missing, around.floor]], dtype=np.float32)

    def start(self, samples: Samples, around: Surroundings | None = None) -> State:
        """Runs the encoder, and the decoder on its start tokens."""
        if around:
            samples = self._make_excerpt(samples, around)
        state = self._generator.start(self.pad(samples)[None])
        state.append(self.rules.start_tokens)
        return state

    def reply(self, samples: Samples, request: Request) -> Reply:
        rules, state, language = self.rules, self.start(samples, request.around), request.language
        if rules.languages:
            language = language or rules.detect_language(state.logits)
            state.append([rules.languages[language]])
        if request.task:
            state.append(request.task)
        if rules.no_timestamps is not None and not request.timestamps:
            state.append([rules.no_timestamps])
        chooser, prompt = TokenChooser(rules, request.timestamps), state.tokens
        tokens: list[int] = []
        for _ in range(self.context_length - len(prompt)):
            request.pause()
            if tokens:
                state.append(tokens[-1:])
            if (token := chooser.choose(state.logits)) in rules.end_tokens:
                return Reply(language, prompt, tokens, has_ended=True)
            tokens.append(token)
        return Reply(language, prompt, tokens, has_ended=False)

    def _read_once(self, samples: Samples, request: Request) -> _Reading:
        reply = self.reply(samples, request)
        phrases = [Phrase(0, None, reply.tokens)]
        if request.timestamps and self.rules.no_timestamps is not None:
            phrases = split_phrases(reply.tokens, self.rules.no_timestamps + 1)
        closed = [each for each in phrases if each.end is not None]
        # A reply that ends on a closed phrase says that no speech follows in this window.
        if not closed or (reply.has_ended and closed == phrases):
            return _Reading(reply.language, phrases, len(samples), not reply.has_ended)
        # The last phrase runs past the window, so the next window hears it again.
        length = (closed[-1].end or 0) * self.settings.samples_per_timestamp
        return _Reading(reply.language, closed, min(length, len(samples)))

    def _try_readings(
        self, samples: Samples, is_last: bool, request: Request
    ) -> Iterator[_Reading]:
        rate, has_timestamps = self.settings.rate, self.rules.no_timestamps is not None
        if not (request.timestamps and has_timestamps):
            yield self._read_once(samples if is_last else _cut_at_pause(samples, rate), request)
        request = replace(request, timestamps=True)
        if has_timestamps:
            yield self._read_once(samples, request)
        for share in _RETRY_SHARES:
            if (length := int(share * len(samples))) >= _SHORTEST_SECONDS * rate:
                yield self._read_once(_cut_at_pause(samples[:length], rate), request)

    def _read(self, samples: Samples, is_last: bool, request: Request) -> _Reading:
        """Returns the first reading that is not cut off, or else the very first."""
        readings = self._try_readings(samples, is_last, request)
        first = next(readings)
        return next((x for x in readings if not x.is_cut_off), first) if first.is_cut_off else first

    def _make_segments(self, reading: _Reading, position: int) -> Iterator[Segment]:
        def to_seconds(time: int | None) -> float:
            offset = reading.length if time is None else time * self.settings.samples_per_timestamp
            return (position + min(offset, reading.length)) / self.settings.rate

        assert self._generator.tokenizer
        for phrase in reading.phrases:
            text = self._generator.tokenizer.decode(phrase.tokens, skip_special_tokens=True)
            # Such a decoder starts each reply as a text of its own, with no space.
            if position and self.rules.no_timestamps is None and not text[:1].isspace():
                text = f" {text}"
            if text.strip():
                times = to_seconds(phrase.start), to_seconds(phrase.end)
                yield Segment(*times, text, reading.language)

    def _decode(self, recording: Recording, request: Request) -> Iterator[Segment]:
        position, floor, settings = 0, 1.0, self.settings
        _, is_short = recording.read(0, settings.window)
        request = replace(request, timestamps=request.timestamps or not is_short)
        has_surroundings = settings.margin and not is_short
        if has_surroundings and not recording.is_pipe:
            floor = self._measure_floor(recording.scan(settings.window), request)
        while True:
            request.pause()
            lead = min(position, settings.margin)
            sound, _ = recording.read(position - lead, lead + settings.window + settings.margin + 1)
            before, samples, after = np.split(sound, [lead, lead + settings.window])
            # A timestamp at the recording's end is rounded, and may leave a sliver after it.
            if len(samples) < (settings.samples_per_timestamp if position else 1):
                return
            if has_surroundings:
                # A pipe cannot be read twice, so its floor is that of the sound so far.
                unmeasured = [samples] if recording.is_pipe else []
                floor = max(floor, self._measure_floor(unmeasured, request))
                around = Surroundings(before, after[: settings.margin], floor)
                request = replace(request, around=around)
            reading = _Reading(request.language, [], len(samples))
            if abs(samples).max() > _SILENCE:
                reading = self._read(samples, not len(after), request)
            if reading.is_cut_off:
                start, end = (x / settings.rate for x in (position, position + reading.length))
                warn_caller(
                    f"the model's text for {start:.1f} s to {end:.1f} s does not end, so it was "
                    "cut off and may lack words"
                )
            yield from self._make_segments(reading, position)
            position += reading.length
            request = replace(request, language=reading.language)

    def make_request(self, language: str | None, task: str | None, timestamps: bool) -> Request:
        return Request(self.rules.find_language(language), self.rules.find_task(task), timestamps)

    def decode(
        self,
        recording: Recording,
        language: str | None,
        task: str | None,
        timestamps: bool,
        on_pause: OnPause = None,
    ) -> Iterator[Segment]:
        """A recording longer than a window has timestamps in any case, if the model has them."""
        request = self.make_request(language, task, timestamps)
        return self._decode(recording, replace(request, on_pause=on_pause))
