"""Folders of samples as users make them, and what `quantize` refuses."""

import os
import pty
import subprocess

import numpy as np
import onnx
import pytest

import float_models as m
from float_models import refusal
from harness import BIN, call, quantc

X = np.random.default_rng(0).standard_normal((5, m.WIDTH)).astype(np.float32)


@pytest.fixture
def model(tmp_path):
    return m.dense(tmp_path / "float.onnx")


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


def save(path, array=None, **named):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if path.suffix == ".pb":
            file.write(onnx.numpy_helper.from_array(array).SerializeToString())
        elif named:
            np.savez(file, **named)
        else:
            np.save(file, array)


def quantize_folder(model, folder):
    done = quantc("quantize", model, "--calibration", folder, "-o", model.with_name("again.mlirbc"))
    return model.with_name("again.mlirbc").read_bytes(), done.stderr


ROWS = np.float32(np.random.default_rng(1).standard_normal((12, 1, m.WIDTH)))
# Each saves one of ROWS, given its number.
FORMS_OF_ONE_INPUT = {
    "subfolders": lambda to, i, x: save(to / f"{'day' if i < 5 else 'night/late'}/{i}.npz", x=x),
    "arrays": lambda to, i, x: save(to / f"{i}.NPY", x),
    "series": lambda to, i, x: save(to / f"input_{i}.npy", x),
    "no names": lambda to, i, x: save(to / f"{i}.NPZ", arr_0=x),
    "no batch": lambda to, i, x: save(to / f"{i}.npy", x[0]),
    "folders": lambda to, i, x: save(to / f"take {i}/x.npy", x),
    "test data": lambda to, i, x: [
        save(to / f"test_data_set_{i}/{name}_0.pb", x) for name in ("input", "output")
    ],
    "one batch": lambda to, i, x: save(to / "all.npy", ROWS[:, 0]),
    "one stack": lambda to, i, x: save(to / "all.npz", x=ROWS),
}


@pytest.mark.parametrize("form", FORMS_OF_ONE_INPUT)
def test_forms_of_samples_for_one_input(tmp_path, form):
    weights = {"w": m.matrix(np.random.default_rng(0))}
    model = m.save(tmp_path / "float.onnx", "float[1, 32] x", "out = MatMul(x, w)", weights)
    expected, folder = m.quantize(model, [{"x": x} for x in ROWS])[0].read_bytes(), tmp_path / "s"
    for index, x in enumerate(ROWS):
        FORMS_OF_ONE_INPUT[form](folder, index, x)
    for clutter in ".DS_Store", "Thumbs.db", "__MACOSX/0.npz", ".ipynb_checkpoints/0.npy":
        save(folder / clutter, X)
    (folder / "loop").symlink_to(folder)
    assert quantize_folder(model, folder) == (expected, "")


@pytest.mark.parametrize(
    "pattern", ["{key}/{i}.npy", "{i}_{key}.npy", "{i}/{key}.npy", "{i}/input_{at}.pb"]
)
def test_forms_of_samples_for_two_inputs(tmp_path, pattern):
    model, samples = m.encoder(tmp_path / "float.onnx", layers=1), m.sentences(0)
    expected = m.quantize(model, samples)[0].read_bytes()
    for index, sample in enumerate(samples):
        arrays = {"ids": np.int32(sample["ids"]), "mask": np.float32(sample["mask"])}
        for at, (key, array) in enumerate(arrays.items()):
            save(tmp_path / "s" / pattern.format(key=key, i=index, at=at), array)
    assert quantize_folder(model, tmp_path / "s") == (expected, "")


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_a_single_file_of_other_floats(model, tmp_path, dtype):
    values = np.float16(ROWS[:, 0])
    expected = m.quantize(model, [{"x": np.float32(values)}])[0].read_bytes()
    save(tmp_path / "all.npy", dtype(values))
    assert quantize_folder(model, tmp_path / "all.npy")[0] == expected


def test_files_that_are_not_read_are_named(model, tmp_path):
    folder = m.save_samples(tmp_path / "samples", [{"x": x} for x in ROWS])
    for name in "labels.csv", "3.png":
        (folder / name).touch()
    warning = quantize_folder(model, folder)[1]
    assert f"not read as samples: '{folder}/3.png', '{folder}/labels.csv'" in warning
    (folder / "12.pt").touch()
    assert f"cannot read '{folder}/12.pt' as samples" in refusal(model, folder)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"y": X}, "input 'x' is missing"),
        ({"x": X.astype(np.int32)}, "input 'x' has type i32, expected f32"),
        ({"x": X.astype(np.complex64)}, "input 'x': error: type '<c8' is not supported"),
        ({"x": X[None, None]}, "input 'x' has rank 4, expected 2"),
        ({"arr_0": X, "arr_1": X}, "input 'x' is missing"),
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
