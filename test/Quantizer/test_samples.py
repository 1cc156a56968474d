"""Folders of samples as users make them, and what `quantize` refuses."""

import os
import pty
import subprocess

import numpy as np
import pytest

import float_models as m
from harness import BIN, call, quantc

X = np.random.default_rng(0).standard_normal((5, m.WIDTH)).astype(np.float32)


@pytest.fixture
def model(tmp_path):
    return m.dense(tmp_path / "float.onnx")


def refusal(model, folder, *flags, status=1):
    output = model.with_name("kept.mlirbc")
    output.write_text("earlier")
    done = quantc("quantize", model, "--calibration", folder, *flags, "-o", output, status=status)
    assert output.read_text() == "earlier"
    (line,) = done.stderr.splitlines()
    return line


def test_every_layout_gives_the_same_model(model, tmp_path):
    expected = m.quantize(model, [{"x": X}, {"x": X[:2]}], warning="too few")[0].read_bytes()
    folder = tmp_path / "échantillons 1"
    (folder / "data_10").mkdir(parents=True)
    np.savez_compressed(folder / "data_9.npz", x=np.asfortranarray(X.astype(">f4")), label=1.5)
    np.save(folder / "data_10/input_0.npy", X[:2])
    for clutter in ("._data_9.npz", "notes.txt"):
        (folder / clutter).write_text("not a sample")
    quantc("quantize", model, "--calibration", folder, "-o", tmp_path / "again.mlirbc")
    assert (tmp_path / "again.mlirbc").read_bytes() == expected


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"y": X}, "input 'x' is missing"),
        ({"x": X.astype(np.int32)}, "input 'x' has type i32, expected f32"),
        ({"x": X.astype(np.complex64)}, "input 'x': error: type '<c8' is not supported"),
        ({"x": X[0]}, "input 'x' has rank 1, expected 2"),
        ({"x": X[:, 1:]}, "input 'x' has size 31 on axis 1, expected 32"),
        ({"x": np.where(X > 1, np.nan, X)}, "input 'x' holds NaN"),
    ],
)
def test_a_bad_sample_is_named(model, tmp_path, sample, message):
    line = refusal(model, m.save_samples(tmp_path / "samples", [{"x": X}, sample]))
    assert "1.npz" in line
    assert message in line


def test_bad_folders(model, tmp_path):
    folder = tmp_path / "samples"
    assert "cannot read the folder" in refusal(model, folder)
    folder.mkdir()
    assert "holds no samples" in refusal(model, folder)
    (folder / "data_0").mkdir()
    assert "data_0': input 'x' is missing; expected input_0.npy" in refusal(model, folder)
    (folder / "cut.npz").write_bytes(b"PK\x03\x04")
    assert "cut.npz': the zip archive is truncated" in refusal(model, folder)


def test_a_token_that_the_model_lacks(tmp_path):
    samples = m.sentences(0)
    samples[2]["ids"][0, 0] = m.VOCABULARY
    line = refusal(m.encoder(tmp_path / "float.onnx"), m.save_samples(tmp_path / "s", samples))
    assert "2.npz" in line
    assert "'ids'" in line


def test_models_that_cannot_be_quantized(model, tmp_path):
    quantized, _ = m.quantize(model, [{"x": X}], warning="too few")
    assert "already quantized" in refusal(quantized, tmp_path / "samples")
    plain = m.save(tmp_path / "plain.onnx", "float[n, 32] x", "out = Relu(x)", {})
    assert "no product" in refusal(plain, tmp_path / "samples")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--keep-float", "head"], 1, "matches no layer; the first is 'out'"),
        (["--keep-float", "[a"], 1, "--keep-float '[a'"),
        (["--max-error", 0.1], 1, "at least two samples"),
        (["--max-error", -1], 2, "--max-error takes"),
        (["--percentile", 0.99], 2, "--percentile takes"),
        (["--percentile", 99, "--ranges", "min-max"], 2, "goes with"),
        (["--dynamic", "--ranges", "min-max"], 2, "no ranges"),
        (["--weights", "int4", "--dynamic"], 2, "neither --dynamic"),
    ],
)
def test_bad_flags(model, tmp_path, flags, status, message):
    folder = m.save_samples(tmp_path / "samples", [{"x": X}])
    assert message in refusal(model, folder, *flags, status=status)


def test_a_terminal_shows_the_time_left(model, tmp_path):
    folder = m.save_samples(tmp_path / "samples", [{"x": X + shift} for shift in range(8)])
    command = [BIN / "quantc", "quantize", model, "--calibration", folder, "-o", tmp_path / "q"]
    screen, terminal = pty.openpty()
    subprocess.run(command, stderr=terminal, check=True)
    shown = b""
    while b"choosing ranges: sample 7 of 7" not in shown or not shown.endswith(b"\r\x1b[K"):
        os.set_blocking(screen, False)
        shown += os.read(screen, 4096)
    assert b" s left" in shown
    assert call(*command).stderr == ""
