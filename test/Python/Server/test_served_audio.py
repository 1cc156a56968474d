"""/v1/audio/transcriptions, beside `transcribe`."""

import tempfile

import numpy as np
import pytest
import soundfile

from quantc.commands.transcribe import format_lines
from servers import check_error, read_answer, serve_in_thread, wait_until
from tiny_speech import RATE, write_recording


@pytest.fixture(scope="module")
def server(transcriber):
    with serve_in_thread({"hear": transcriber}, max_queue=1, max_audio=60) as client:
        yield client


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("sound") / "speech.flac", seconds=4.5)


def upload(server, content, **fields):
    return server.http.post("/v1/audio/transcriptions", files={"file": content}, data=fields)


def test_each_format_has_the_text_of_transcribe(server, transcriber, recording):
    def transcribe(**fields):
        return server.openai.audio.transcriptions.create(model="hear", file=recording, **fields)

    text, timed = (transcriber.transcribe(recording, timestamps=x) for x in (False, True))
    assert transcribe(temperature=0, prompt="").text == text != ""
    assert transcribe(response_format="text") == f"{text}\n"
    for form in "srt", "vtt":
        lines = format_lines(timed.segments, form, recording)
        assert transcribe(response_format=form) == "\n".join(lines) + "\n"
    verbose = transcribe(response_format="verbose_json", timestamp_granularities=["segment"])
    assert (verbose.text, verbose.language, verbose.duration) == (timed, timed.language, 4.5)
    assert [(x.start, x.end, x.text) for x in verbose.segments] == [
        (x.start, x.end, x.text) for x in timed.segments
    ]
    *deltas, done = transcribe(stream=True)
    assert "".join(each.delta for each in deltas) == done.text == text
    assert transcribe(language="fr").text == transcriber.transcribe(recording, language="fr")
    translation = server.openai.audio.translations.create(model="hear", file=recording)
    assert translation.text == transcriber.transcribe(recording, task="translate")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": "Names"}, "prompt"),
        ({"temperature": "0.5"}, "temperature"),
        ({"temperature": "nan"}, "temperature"),
        ({"timestamp_granularities[]": ["segment", "word"]}, "timestamp_granularities"),
        ({"response_format": "diarized_json"}, "response_format"),
        ({"response_format": "srt", "stream": "true"}, "stream"),
        ({"language": "klingon", "stream": "true"}, None),
    ],
)
def test_what_is_lacking_is_refused(server, recording, fields, param):
    check_error(upload(server, recording.read_bytes(), **fields), 400, param)


def test_a_bad_file_or_form_is_refused(server, recording):
    for content in b"", b"RIFF" + bytes(99), recording.read_bytes()[:9000]:
        assert tempfile.gettempdir() not in check_error(upload(server, content), 400)
    path = "/v1/audio/transcriptions"
    check_error(server.http.post(path, json={"file": str(recording)}), 400)
    check_error(server.http.post(path, files={"file": (None, str(recording))}), 400, "file")
    for kind in "multipart/form-data", "multipart/form-data; boundary=b":
        for body in b"", b"junk", b"--b\r\nContent-Disposition: form-data\r\n\r\n":
            check_error(server.http.post(path, content=body, headers={"Content-Type": kind}), 400)


def test_a_file_that_inflates_is_refused(server, tmp_path):
    soundfile.write(tmp_path / "long.flac", np.zeros(61 * RATE, np.int16), RATE)
    check_error(upload(server, (tmp_path / "long.flac").read_bytes()), 413, "file")


def test_the_queue_is_bounded_and_clients_that_leave_are_dropped(server, recording):
    files, seconds = {"file": recording.read_bytes()}, server.measure("audio_seconds_total")
    with server.turns:
        connections = [server.begin("audio/transcriptions", files=files) for _ in range(5)]
        wait_until(lambda: server.measure("waiting") == 1)
        check_error(refused := upload(server, files["file"]), 429)
        assert "Retry-After" in refused.headers
        for connection in connections[1:]:
            connection.close()
        wait_until(lambda: server.measure("requests_total", status="499") == 4)
    assert read_answer(connections[0])[0] == 200
    assert server.measure("audio_seconds_total") == seconds + 4.5
