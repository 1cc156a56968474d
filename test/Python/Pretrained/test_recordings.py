"""Audio files and arrays, as a transcriber reads them."""

import os
import struct
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import soxr

from quantc import RunError
from quantc.tasks.speech.recording import Recording

RATE = 16000
FORMATS = {
    **{suffix: {} for suffix in ("wav", "flac", "ogg", "mp3", "aiff", "au", "w64", "rf64")},
    "opus": {"format": "OGG", "subtype": "OPUS"},
}


def make_sound(seconds=6, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (200 + 90 * time) * time)).astype(np.float32)


def write(folder, suffix, sound=None, rate=RATE):
    path = folder / f"sound.{suffix}"
    soundfile.write(path, make_sound() if sound is None else sound, rate, **FORMATS[suffix])
    return path


def read_all(audio, given_rate=None):
    samples, is_last = Recording(audio, RATE, given_rate).read(0, 10**9)
    assert is_last
    return samples


@pytest.mark.parametrize("suffix", FORMATS)
def test_blocks_join_to_the_whole_file(tmp_path, suffix):
    sound = make_sound(3, 48000)
    path = write(tmp_path, suffix, np.stack([sound, sound / 2], axis=1), 48000)
    whole = soundfile.read(path, dtype="float32")[0].mean(axis=1)
    np.testing.assert_allclose(read_all(path), soxr.resample(whole, 48000, RATE), atol=1e-5)


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_truncated_file_is_refused(tmp_path, suffix):
    path = write(tmp_path, suffix)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(RunError, match=r"is (truncated|damaged).*ffmpeg -i"):
        read_all(path)


def test_an_mp3_file_that_states_no_length_is_read_whole(tmp_path):
    # The noise gives the first frames a high bit rate, from which the file would seem short.
    noise = np.random.default_rng(0).normal(0, 0.2, RATE).astype(np.float32)
    path = write(tmp_path, "mp3", np.concatenate([noise, make_sound() / 100]))
    content = path.read_bytes()
    frames = content[content.index(content[:2], 30) :]
    path.write_bytes(frames)
    assert soundfile.info(path).duration < 6
    picture = b"ID3\3\0\0\0\x10\0\0" + b"p" * (1 << 18)
    path.write_bytes(picture + bytes(9) + frames + b"TAG" + b" " * 125)
    assert len(read_all(path)) >= 7 * RATE


@pytest.mark.parametrize("suffix", ["mp3", "flac", "ogg", "opus", "rf64"])
def test_joined_files_are_refused(tmp_path, suffix):
    path = write(tmp_path, suffix, make_sound() + np.random.default_rng(0).normal(0, 0.1, 6 * RATE))
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(RunError, match=r"goes on after 6\.0 s"):
        read_all(path)


def test_a_wav_header_that_was_never_finished_is_refused(tmp_path):
    path = write(tmp_path, "wav")
    content = path.read_bytes()
    path.write_bytes(content[:40] + struct.pack("<I", 2 * RATE) + content[44:])
    with pytest.raises(RunError, match=r"goes on after 1\.0 s"):
        read_all(path)


@pytest.mark.parametrize("size", [0x7FFFF000, 0xFFFFFFFF])
def test_a_wav_file_of_unknown_size_is_read_also_from_a_pipe(tmp_path, size):
    path = write(tmp_path, "wav")
    expected, content = read_all(path), path.read_bytes()
    path.write_bytes(content[:40] + struct.pack("<I", size) + content[44:])
    np.testing.assert_array_equal(read_all(path), expected)
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        pool.submit(pipe.write_bytes, path.read_bytes())
        np.testing.assert_array_equal(read_all(pipe), expected)


@pytest.mark.parametrize(
    ("suffix", "tag"), [("wav", b"id3 \0\x20\0\0"), ("mp3", b"APETAGEX"), ("flac", b"TAG")]
)
def test_a_tag_after_the_sound_is_passed_over(tmp_path, suffix, tag):
    path = write(tmp_path, suffix)
    path.write_bytes(path.read_bytes() + tag + bytes(0x2000))
    assert len(read_all(path)) == 6 * RATE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\0\0\0\x20ftypM4A \0\0\0\0" + bytes(500), "convert it: ffmpeg -i .*/a b'"),
        (b"RIFF\x24\0", "convert it"),
    ],
)
def test_other_files_are_refused(tmp_path, content, message):
    (path := tmp_path / "a b").write_bytes(content)
    with pytest.raises(RunError, match=message):
        read_all(path)


def test_memory_does_not_grow_with_the_length(tmp_path):
    recording = Recording(write(tmp_path, "wav", np.zeros(400 * RATE, np.int16)), RATE)
    tracemalloc.start()
    lengths = [len(recording.read(start * RATE, 2 * RATE)[0]) for start in range(400)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert lengths == [2 * RATE] * 399 + [RATE]
    assert peak < 4e6


def test_arrays_of_each_layout_and_type():
    sound = make_sound(1)
    both = np.stack([sound * 1.5, sound * 0.5])
    for audio in sound.tolist(), both, both.T, sound[None], (sound * 2**15).astype(np.int16):
        np.testing.assert_allclose(read_all(audio), sound, atol=1e-4)
    assert len(read_all(sound, 8000)) == 2 * RATE
    assert len(read_all([])) == 0


def test_channels_in_opposite_phase_do_not_cancel():
    sound = make_sound(1)
    np.testing.assert_array_equal(read_all(np.stack([sound, -sound])), sound)


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        ([0.0, np.nan], None, "NaN"),
        ([0.0, -9000.0], None, "sample of 9000; scale"),
        ([0.0], 16, "rate of 16; expected one in Hz"),
        (np.zeros((80, 3000)), None, "80 channels"),
        (np.zeros((1, 80, 3000)), None, r"shape \(1, 80, 3000\)"),
        (b"RIFF", None, "got bytes"),
        (["a.wav", "b.wav"], None, "one recording at a time"),
        ("a.wav", 8000, "has its own sampling rate"),
    ],
)
def test_bad_samples_are_refused(audio, rate, message):
    with pytest.raises(RunError, match=message):
        read_all(audio, rate)
