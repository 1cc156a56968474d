"""Turns recordings into text."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from ..runtime.contexts import OnPause
from ..runtime.generation import Generator
from ..runtime.library import RunError
from ..runtime.model import Model
from .folder import TOKENIZER, BuiltFolder
from .speech.ctc import CtcDecoder, CtcSettings
from .speech.recording import Recording
from .speech.rules import TokenRules
from .speech.transcript import Segment, Transcript
from .speech.windows import WindowDecoder, WindowSettings
from .task import Task

FLOOR_LIBRARY = "floor.so"


class Transcriber(Task):
    """Any number of threads may share it. `sampling_rate` is the model's own."""

    description = "a transcriber"

    def __init__(self, folder: BuiltFolder, threads: int) -> None:
        super().__init__(folder, threads)
        settings = folder.settings
        self.decoder: CtcDecoder | WindowDecoder
        if "ctc" in settings:
            self.decoder = CtcDecoder(
                Model(folder.library, threads), CtcSettings(**settings["ctc"])
            )
        else:
            generator = Generator(folder.library, folder.path / TOKENIZER, threads=threads)
            windows, rules = WindowSettings(**settings["windows"]), TokenRules(**settings["rules"])
            # A build for another processor is checked before this library could be loaded.
            load_floor = partial(Model, (folder.path / FLOOR_LIBRARY).absolute(), threads)
            self.decoder = WindowDecoder(generator, load_floor, windows, rules)
        self.sampling_rate = self.decoder.settings.rate

    def stream(
        self,
        audio: Any,
        *,
        sampling_rate: float | None = None,
        language: str | None = None,
        task: str | None = None,
        timestamps: bool = False,
        on_pause: OnPause = None,
    ) -> Iterator[Segment]:
        """As `transcribe`, but yields each segment as soon as it is known.

        It calls `on_pause` between pieces of its work, and ends if that raises.
        """
        if timestamps not in (True, False, None):
            raise RunError(f"timestamps is {timestamps!r}; expected True, which times each phrase")
        with contextlib.closing(Recording(audio, self.sampling_rate, sampling_rate)) as recording:
            yield from self.decoder.decode(recording, language, task, bool(timestamps), on_pause)

    def transcribe(
        self,
        audio: Any,
        *,
        sampling_rate: float | None = None,
        language: str | None = None,
        task: str | None = None,
        timestamps: bool = False,
    ) -> Transcript:
        """Returns the text of an audio file, or of samples at `sampling_rate`.

        `language` is a code or an English name, and is detected if it is left out. `task` may be
        "translate". `timestamps` divides even a short recording into segments.
        """
        segments = self.stream(
            audio, sampling_rate=sampling_rate, language=language, task=task, timestamps=timestamps
        )
        return Transcript.from_segments(segments)
