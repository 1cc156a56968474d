"""Built speech models, beside transformers."""

import itertools
import json
import os
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import quantc
from harness import BIN, ROOT, call
from quantc.builder.building import build
from quantc.builder.options import BuildOptions
from quantc.builder.source import find_source
from quantc.builder.speech.features import make_features
from quantc.builder.speech.settings import read_token_rules
from quantc.builder.speech.sounds import make_up_sound, read_clips
from quantc.commands.main import run_command
from quantc.commands.transcribe import format_lines
from quantc.tasks.speech.ctc import CtcDecoder, CtcSettings, find_seam
from quantc.tasks.speech.recording import Recording
from quantc.tasks.speech.transcript import Segment
from quantc.tasks.speech.windows import Reply
from tiny_speech import (
    RATE,
    WINDOW_SECONDS,
    write_ctc,
    write_moonshine,
    write_recording,
    write_whisper,
)

WINDOW = WINDOW_SECONDS * RATE


def build_and_open(source, **options):
    built = source.with_name(f"{source.name}-built")
    build(find_source(source), BuildOptions(**options), built, say=print)
    return quantc.from_pretrained(built, threads=1)


@pytest.fixture(scope="module")
def whisper_folder(tmp_path_factory):
    return write_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def whisper(whisper_folder):
    return build_and_open(whisper_folder, weights="float")


@pytest.fixture(scope="module")
def ctc_folder(tmp_path_factory):
    return write_ctc(tmp_path_factory.mktemp("ctc"))


@pytest.fixture(scope="module")
def ctc(ctc_folder):
    return build_and_open(ctc_folder, weights="float")


def generate(folder, samples, **options):
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    is_short = len(samples) <= WINDOW
    whole = {} if is_short else {"truncation": False, "padding": "longest"}
    features = processor(samples, sampling_rate=RATE, return_tensors="pt", **whole).input_features
    if is_short:
        tokens = model.generate(features, force_unique_generate_call=True, **options)[0]
        return processor.decode(tokens, skip_special_tokens=True)
    segments = model.generate(features, return_segments=True, **options)["segments"][0]
    texts = [processor.decode(x["tokens"], skip_special_tokens=True) for x in segments]
    return [(float(x["start"]), text) for x, text in zip(segments, texts, strict=True)]


@pytest.mark.parametrize("options", [{}, {"language": "French"}, {"task": "translate"}])
def test_a_short_recording_has_the_text_of_transformers(whisper_folder, whisper, options):
    samples = make_up_sound(RATE, RATE, seed=1)
    expected = generate(whisper_folder, samples, **options)
    text = whisper.transcribe(samples, **options)
    assert text == expected.strip() != ""
    assert [(x.start, x.end) for x in text.segments] == [(0, 1)]
    assert text.language == "fr" or "language" not in options
    assert pickle.loads(pickle.dumps(text)).segments == text.segments


@pytest.mark.parametrize("seed", range(3))
def test_the_window_moves_as_in_transformers(whisper_folder, whisper, seed):
    # The loudest part limits the spectrogram's range in all windows, also in those before it.
    samples = make_up_sound(9 * RATE, RATE, seed) / np.float32([100, 1, 10]).repeat(3 * RATE)
    expected = [x for x in generate(whisper_folder, samples) if x[1].strip()]
    segments = whisper.transcribe(samples).segments
    assert len(segments) > 5
    assert [x.text for x in segments] == [text for _, text in expected]
    # transformers starts a window's only phrase with the window, and not at its first timestamp.
    assert [x.start for x in segments] == pytest.approx([min(x, 9) for x, _ in expected], abs=0.21)
    assert all(x.start <= x.end <= y.start for x, y in itertools.pairwise(segments))


def script_replies(monkeypatch, whisper, *replies):
    """A reply is texts and times in seconds. One that ends with ... has filled the context."""
    tokenizer, asked = whisper.decoder._generator.tokenizer, []

    def reply(samples, request):
        asked.append((len(samples) / RATE, request.timestamps))
        parts = replies[min(len(asked), len(replies)) - 1]
        text = "".join(x if isinstance(x, str) else f"<|{x:.2f}|>" for x in parts if x != ...)
        return Reply(
            "en", [], tokenizer.encode(text, add_special_tokens=False).ids, ... not in parts
        )

    monkeypatch.setattr(whisper.decoder, "reply", reply)
    return asked


def test_a_full_context_loses_no_speech(monkeypatch, whisper):
    replies = ["one", ...], [0, "one", 0.5, ...], [" two"]
    asked = script_replies(monkeypatch, whisper, *replies)
    assert whisper.transcribe(np.ones(WINDOW)) == "one two"
    assert asked == [(2, False), (2, True), (1.5, False)]


def test_a_reply_that_repeats_itself_is_tried_on_less_sound(monkeypatch, whisper):
    replies = [0, "la la la", ...], [0, "one", 0.9], [0, " two", 1]
    asked = script_replies(monkeypatch, whisper, *replies)
    assert whisper.transcribe(np.ones(WINDOW), timestamps=True) == "one two"
    assert [seconds for seconds, _ in asked] == [2, 0.95, 1.05]


def test_a_reply_that_never_ends_is_reported(monkeypatch, whisper):
    script_replies(monkeypatch, whisper, [0, "la la", ...])
    with pytest.warns(UserWarning, match=r"text for 0\.0 s to 2\.0 s does not end"):
        assert whisper.transcribe(np.ones(WINDOW), timestamps=True) == "la la"


def test_without_timestamps_windows_end_at_pauses(tmp_path, monkeypatch):
    folder = write_moonshine(tmp_path / "moonshine")
    model, samples = build_and_open(folder, weights="float"), make_up_sound(RATE, RATE)
    reference = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
    expected = reference.generate(torch.tensor(samples)[None], max_length=16)[0].tolist()
    reply = model.decoder.reply(samples, model.decoder.make_request(None, None, False))
    assert reply.prompt + reply.tokens == expected
    asked = script_replies(monkeypatch, model, ["one"], ["two"])
    long = np.ones(40 * RATE)
    long[26 * RATE : 27 * RATE] = 0
    assert model.transcribe(long) == "one two"
    assert [seconds for seconds, _ in asked] == [26.95, 13.05]


def test_silence_and_very_short_recordings(whisper, ctc):
    assert whisper.transcribe(np.zeros(5 * RATE)) == whisper.transcribe([]) == ""
    assert ctc.transcribe([]) == ""
    sound = make_up_sound(3 * RATE, RATE)
    late = whisper.transcribe(np.concatenate([np.zeros(WINDOW), sound]))
    assert late == whisper.transcribe(sound) and late.segments[0].start >= WINDOW_SECONDS
    for model in whisper, ctc:
        assert isinstance(model.transcribe([0.5]), str)


def test_unknown_languages_and_tasks_are_refused(whisper, ctc):
    for model, options, message in (
        (whisper, {"language": "Danish"}, "no language 'Danish'; it has de, en, fr"),
        (whisper, {"task": "sing"}, "can only transcribe or translate"),
        (ctc, {"language": "en"}, "no choice of languages"),
        (ctc, {"task": "translate"}, "can only transcribe"),
    ):
        with pytest.raises(quantc.RunError, match=message):
            model.transcribe([], **options)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ([1], None, "transcribe")),
        ({"forced_decoder_ids": [[1, 3], [2, 5], [3, 6]]}, ([1], "de", "translate")),
        ({"forced_decoder_ids": [[1, 2]], "language": "German"}, ([1], "de", "transcribe")),
        ({"forced_decoder_ids": [[1, 6]], "is_multilingual": False}, ([1], None, "transcribe")),
        ({"forced_decoder_ids": [[1, 3]], "lang_to_id": None}, ([1, 3], None, "transcribe")),
    ],
)
def test_the_prompt_follows_the_generation_configuration(settings, expected):
    common = {
        "decoder_start_token_id": 1,
        "eos_token_id": 0,
        "lang_to_id": {"<|en|>": 2, "<|de|>": 3},
        "task_to_id": {"transcribe": 4, "translate": 5},
        "no_timestamps_token_id": 6,
    }
    generation = SimpleNamespace(**common | settings)
    model = SimpleNamespace(generation_config=generation, config=transformers.WhisperConfig())
    rules = read_token_rules(model)
    assert (rules.start_tokens, rules.default_language, rules.default_task) == expected


def test_ctc_has_the_text_of_transformers(ctc_folder, ctc):
    samples = make_up_sound(4 * RATE, RATE)
    pipeline = transformers.pipeline("automatic-speech-recognition", str(ctc_folder))
    assert ctc.transcribe(samples) == pipeline(samples)["text"] != ""


@pytest.mark.parametrize("seconds", [29.98, 30, 30.02, 55, 55.02, 83])
def test_ctc_chunks_give_each_frame_once(seconds):
    def run(inputs, on_pause):
        return [np.eye(4)[inputs[0][:, :-80][:, 319::320].astype(int)]]

    tokens = np.random.default_rng(0).integers(4, size=round(seconds * 50))
    pieces = ["", " ", "a", "b"]
    decoder = CtcDecoder(SimpleNamespace(run=run), CtcSettings(RATE, 320, pieces))
    recording = Recording(tokens.repeat(320).astype(np.float32), RATE)
    segments = list(decoder.decode(recording, None, None, timestamps=False))
    expected = "".join(pieces[token] for token, _ in itertools.groupby(tokens[:-1]))
    assert "".join(x.text for x in segments).strip() == expected.strip()
    assert segments[-1].end == pytest.approx(seconds, abs=0.2)
    assert all(x.text.endswith(" ") for x in segments[:-1])


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_letter_that_two_chunks_place_apart_comes_once(shift):
    for place in range(95, 105):
        earlier, later = np.eye(200, dtype=int)[[place, place + shift]]
        seam = find_seam(earlier, later)
        assert earlier[:seam].sum() + later[seam:].sum() == 1


@pytest.mark.parametrize(
    "extractor",
    [
        lambda: transformers.WhisperFeatureExtractor(dither=0.01, chunk_length=1),
        transformers.SeamlessM4TFeatureExtractor,
    ],
)
def test_an_extractor_that_differs_is_refused(extractor):
    with pytest.raises(quantc.CompileError, match="cannot compute the features"):
        make_features(extractor())


def test_a_pipe_is_read_once(tmp_path, whisper):
    file = write_recording(tmp_path / "a.wav", 5)
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        pool.submit(pipe.write_bytes, file.read_bytes())
        assert whisper.transcribe(pipe).segments[-1].end > 4


def test_the_libraries_take_samples(whisper, ctc):
    generator = quantc.Generator(whisper.folder / "model.so")
    assert [x.name for x in generator.inputs] == ["samples"]
    with pytest.raises(quantc.RunError):
        generator.start(np.zeros((1, 2 * WINDOW), np.float32)).append([0])
    assert quantc.load(ctc.folder / "model.so").input_names == ["samples"]


def test_without_samples_the_encoder_takes_int16(tmp_path, capsys, whisper_folder, ctc_folder):
    for folder, weights in (whisper_folder, "int16 and int8"), (ctc_folder, "int16"):
        report = build_and_open(shutil.copytree(folder, tmp_path / folder.name)).report
        assert report["weights"].startswith("int16")
        assert "made-up sound" in report["agreement"]["text"]
        assert f"exporting\ncompiling in {weights}\nchecking" in capsys.readouterr().out


def test_with_samples_int8_is_tried_first(tmp_path, capsys, whisper_folder):
    samples = write_recording(tmp_path / "a.flac", 3)
    copy = shutil.copytree(whisper_folder, tmp_path / "whisper")
    for folder in write_ctc(tmp_path / "hubert", "hubert"), copy:
        report = build_and_open(folder, samples=samples).report
        assert "3 s of samples" in report["agreement"]["text"]
        assert "compiling in int8\nchecking" in capsys.readouterr().out


def test_the_spectrogram_is_never_rounded(tmp_path, whisper_folder):
    model = build_and_open(shutil.copytree(whisper_folder, tmp_path / "whisper"), weights="int8")
    listing = call(BIN / "quantc", "inspect", model.folder / "model.so").stdout
    assert "float    aten::conv1d 'encoder.conv1d'" in listing
    assert "float    aten::matmul 'encoder.matmul'" in listing


def test_samples_are_recordings(tmp_path):
    (tmp_path / "notes.txt").write_text("words")
    with pytest.raises(quantc.CompileError, match="hold no sound"):
        read_clips(tmp_path, RATE, RATE)
    with pytest.raises(quantc.CompileError, match="samples are recordings"):
        read_clips(tmp_path / "notes.txt", RATE, RATE)
    write_recording(tmp_path / "a.wav", 1.5)
    assert list(map(len, read_clips(tmp_path, RATE, RATE))) == [RATE, RATE // 2]


def test_the_command_needs_no_pytorch(tmp_path, whisper, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tools/python"))
    file = write_recording(tmp_path / "a.mp3", 5, 44100)
    script = f"""
import sys
from quantc.commands.main import run_command
assert not run_command("transcribe", [{str(whisper.folder)!r}, {str(file)!r}, "--format=json"])
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    fields, text = json.loads(call(sys.executable, "-c", script).stdout), whisper.transcribe(file)
    assert (fields["text"], fields["language"]) == (text, text.language)
    assert [x["end"] for x in fields["segments"]] == [x.end for x in text.segments]


def test_the_command_prints_text_and_errors(tmp_path, capsys, monkeypatch, ctc):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    good, bad = write_recording(tmp_path / "a.wav"), tmp_path / "b.m4a"
    bad.write_bytes(b"")
    assert run_command("transcribe", list(map(str, (ctc.folder, good, bad)))) == 1
    output = capsys.readouterr()
    assert output.out.split()[3:-3] == ctc.transcribe(good).split()
    assert f"{bad} is empty" in output.err


def test_subtitles():
    segments = [Segment(0.5, 59.9996, " a <b>\n\nc"), Segment(3661.25, 3662, "d --> \x1be")]
    assert "\n".join(format_lines(segments, "srt", "")) == (
        "1\n00:00:00,500 --> 00:01:00,000\na <b> c\n\n2\n01:01:01,250 --> 01:01:02,000\nd -> e\n"
    )
    assert "\n".join(format_lines(segments[:1], "vtt", "")) == (
        "WEBVTT\n\n00:00:00.500 --> 00:01:00.000\na &lt;b&gt; c\n"
    )
