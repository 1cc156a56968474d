"""/v1/audio/transcriptions and /v1/audio/translations."""

import asyncio
import contextlib
import math
import shutil
import tempfile
import threading
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Annotated, Any, BinaryIO, ClassVar, Literal

from pydantic import ConfigDict, Field, InstanceOf
from starlette.datastructures import FormData, Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.responses import Response

from ..runtime.library import RunError
from ..tasks.speech.audio_files import read_file
from ..tasks.speech.subtitles import format_subtitles
from ..tasks.speech.transcript import Segment, Transcript
from ..tasks.transcriber import Transcriber
from .errors import ApiError, refuse_size
from .exchange import Exchange, format_event, respond_with_json
from .fields import Fields
from .service import Provisions, Service
from .workers import Workers

# So many recordings take turns, token by token, so a short one does not wait for a long one's end.
_RECORDINGS_AT_ONCE = 4
# A few compressed bytes can stand for any amount of sound. This is stereo at 96 kHz.
_MOST_SAMPLES_PER_SECOND = 192_000
_HIGHEST_RATE = 768_000
_MOST_FIELDS, _LONGEST_FIELD, _BYTES_PARSED_AT_A_TIME = 64, 1 << 16, 1 << 14


class TranscriptionFields(Fields):
    # Each value of a form is a string.
    model_config = ConfigDict(strict=False)
    lacking: ClassVar = {"chunking_strategy": ("auto",), "timestamp_granularities": ("segment",)}

    file: Annotated[InstanceOf[UploadFile], Field(description="an uploaded file")]
    language: str | None = None
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    stream: bool = False
    temperature: Annotated[
        float, Field(ge=0, le=0, description="0, since this server takes the likeliest token")
    ] = 0

    @classmethod
    def check_form(cls, form: FormData) -> "TranscriptionFields":
        given: dict[str, Any] = {}
        for name, value in form.multi_items():
            # The items of a list come one by one. No list of several is known.
            if value != "" and given.setdefault(name := name.removesuffix("[]"), value) != value:
                given[name] = [given[name], value]
        return cls.check(given)


async def read_form(exchange: Exchange) -> FormData:
    """The caller closes it."""
    headers = Headers(scope=exchange.scope)
    if not headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise ApiError("the body must be multipart/form-data, with the recording as its file")
    body = await exchange.read_body()

    async def cut_body() -> AsyncGenerator[bytes, None]:
        for start in range(0, len(body), _BYTES_PARSED_AT_A_TIME):
            yield body[start : start + _BYTES_PARSED_AT_A_TIME]
            await asyncio.sleep(0)

    parser = MultiPartParser(
        headers, cut_body(), max_files=1, max_fields=_MOST_FIELDS, max_part_size=_LONGEST_FIELD
    )
    try:
        return await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise ApiError(f"the form cannot be read: {error}") from None


class _AbandonedError(Exception):
    """Ends the work for a client that has left."""


def _describe_verbosely(text: Transcript, task: str, seconds: float) -> dict[str, Any]:
    segments = [
        {"id": number, "start": each.start, "end": each.end, "text": each.text, "temperature": 0}
        for number, each in enumerate(text.segments)
    ]
    language = text.language or ""
    return {"task": task, "language": language, "duration": seconds, "segments": segments}


def _format_answer(text: Transcript, form: str, task: str, seconds: float) -> Response:
    if form == "text":
        return Response(f"{text}\n", media_type="text/plain")
    if form in ("srt", "vtt"):
        lines = "".join(f"{each}\n" for each in format_subtitles(text.segments, form))
        return Response(lines, media_type="text/vtt" if form == "vtt" else "text/plain")
    answer = {"text": str(text), "usage": {"type": "duration", "seconds": math.ceil(seconds)}}
    details = _describe_verbosely(text, task, seconds) if form == "verbose_json" else {}
    return respond_with_json(answer | details)


class TranscriptionService(Service):
    def __init__(self, transcriber: Transcriber, provisions: Provisions) -> None:
        super().__init__(provisions)
        self._transcriber, self._turns = transcriber, provisions.turns
        self._most_seconds, self._seconds_done = provisions.settings.max_audio, 0.0
        self._workers = Workers(_RECORDINGS_AT_ONCE, provisions.settings.max_queue)

    def measure(self) -> Mapping[str, float]:
        return {
            "running": self._workers.running,
            "waiting": self._workers.waiting,
            "audio_seconds": self._seconds_done,
        }

    def close(self) -> None:
        self._workers.close()

    def _measure_seconds(self, path: str, on_pause: Callable[[], None]) -> float:
        """Decodes the file, since its header may state any length."""
        frames, samples, rate = 0, 0, 1
        for block, rate in read_file(path):
            frames, samples = frames + len(block), samples + block.size
            if rate > _HIGHEST_RATE:
                raise ApiError(f"the file's rate is {rate} Hz; resample it", param="file")
            if max(frames / rate, samples / _MOST_SAMPLES_PER_SECOND) > self._most_seconds:
                message = f"the file holds more than {self._most_seconds} s; see --max-audio"
                raise refuse_size(message, "file")
            on_pause()
        return frames / rate

    def _decode(
        self,
        upload: BinaryIO,
        options: Mapping[str, Any],
        emit: Callable[[Segment], object],
        has_left: threading.Event,
    ) -> float:
        """Runs on a worker, and returns the recording's length."""

        def pause() -> None:
            self._turns.offer()
            if has_left.is_set():
                raise _AbandonedError

        with tempfile.NamedTemporaryFile(prefix="quantc-") as file:
            shutil.copyfileobj(upload, file)
            file.flush()
            try:
                with self._turns:
                    seconds = self._measure_seconds(file.name, pause)
                    for segment in self._transcriber.stream(file.name, on_pause=pause, **options):
                        emit(segment)
                    self._seconds_done += seconds
            except RunError as error:
                raise ApiError(str(error).replace(file.name, "FILE")) from None
        return seconds

    async def transcribe(self, exchange: Exchange, fields: TranscriptionFields, task: str) -> None:
        form = fields.response_format
        has_times = form not in ("json", "text")
        if fields.stream and has_times:
            raise ApiError(f"the format {form} cannot be streamed", param="stream")
        options = {"language": fields.language, "task": task, "timestamps": has_times}
        loop, has_left = asyncio.get_running_loop(), threading.Event()
        arrivals: asyncio.Queue[Segment | None] = asyncio.Queue()

        def emit(segment: Segment) -> None:
            loop.call_soon_threadsafe(arrivals.put_nowait, segment)

        work = self._workers.start(lambda: self._decode(fields.file.file, options, emit, has_left))
        work.add_done_callback(lambda _: arrivals.put_nowait(None))
        try:
            if fields.stream:
                await exchange.stream(_stream_text(arrivals, work))
                return
            segments = []
            while segment := await arrivals.get():
                segments.append(segment)
            text = Transcript.from_segments(segments)
            await exchange.respond(_format_answer(text, form, task, await work))
        finally:
            has_left.set()
            # Otherwise asyncio would log a failure that came just as the client left.
            with contextlib.suppress(asyncio.CancelledError):
                work.cancel() or work.exception()


async def _stream_text(
    arrivals: asyncio.Queue[Segment | None], work: asyncio.Future[float]
) -> AsyncGenerator[bytes, None]:
    sent, spaces = "", ""
    while segment := await arrivals.get():
        # The pieces must add up to the transcript, which has no spaces at its ends.
        piece = spaces + segment.text if sent else segment.text.lstrip()
        delta = piece.rstrip()
        sent, spaces = sent + delta, piece[len(delta) :]
        yield format_event({"type": "transcript.text.delta", "delta": delta})
    await work
    yield format_event({"type": "transcript.text.done", "text": sent})
