"""What is often given in place of a model gets a message that says what it is, and what to do."""

import gzip
import io
import json
import lzma
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import harness
import quantc
from harness import BIN, call
from onnx_text import parse

PROTO = parse("(float[n,2] x) => (float[n,2] y) { a = Relu(x) b = Neg(a) y = Add(a,b) }")
MODEL = PROTO.SerializeToString()
BOM = b"\xef\xbb\xbf"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4000\n"
QC = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {\n  return %x : tensor<2xf32>\n}\n"


def safetensors(header_length):
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}})
    return header_length.to_bytes(8, "little") + header.encode().ljust(header_length) + bytes(4)


def tar(form):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=form) as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return file.getvalue()


def zipped(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return file.getvalue()


CONTENTS = {
    "empty": (b"", "the file is empty"),
    "safetensors": (safetensors(96), "safetensors file, which holds weights and no graph; export"),
    "safetensors-like-onnx": (safetensors(0x108), "safetensors file"),
    "safetensors-like-a-pickle": (safetensors(0x80), "safetensors file"),
    "gguf": (b"GGUF\3\0\0\0", "GGUF file"),
    "tflite": (b"\x1c\0\0\0TFL3", "TFLite model; convert"),
    "hdf5": (b"\x89HDF\r\n\x1a\n", "as Keras saves"),
    "keras": (zipped("metadata.json", "config.json", "model.weights.h5"), "a Keras model"),
    "npz": (zipped("x.npy"), ".npz file"),
    "pickle": (pickle.dumps({}), "a bare pickle"),
    "gzip": (gzip.compress(MODEL), "gzip; unpack"),
    "xz": (lzma.compress(MODEL), "xz; unpack"),
    "gnu-tar": (tar(tarfile.GNU_FORMAT), "tar archive; unpack"),
    "posix-tar": (tar(tarfile.PAX_FORMAT), "tar archive; unpack"),
    "html": (b"\n\n<!doctype html>\n<p>func.func", "HTML page"),
    "xml-error": (b'<?xml version="1.0"?>\n<Error>', "XML, such as a server's error"),
    "openvino": (b'<?xml version="1.0"?>\n<net name="m">', "OpenVINO model"),
    "json-error": (b'{\n  "error": "Repository not found"}', "JSON"),
    "text-error": (b"Entry not found", "check the address"),
    "pointer": (POINTER, "git lfs pull"),
    "pointer-from-windows": (BOM + POINTER.replace(b"\n", b"\r\n"), "git lfs pull"),
    "onnx-as-text": (onnx.printer.to_text(PROTO).encode(), "ONNX model as text"),
    "onnx-with-crlf": (MODEL.replace(b"\n", b"\r\n"), "converted to CRLF"),
    "onnx-with-bom": (BOM + MODEL, "byte order mark"),
    "utf-16": (QC.encode("utf-16"), "UTF-16"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QUANTC_CACHE", str(tmp_path / "cache"))
    Path("good.onnx").write_bytes(MODEL)


def refusal(program, *arguments):
    (line,) = call(BIN / program, *arguments, status=1).stderr.splitlines()
    return line


@pytest.mark.parametrize("name", CONTENTS)
def test_content(name):
    content, cause = CONTENTS[name]
    Path("model.onnx").write_bytes(content)
    assert cause in refusal("quantc", "compile", "model.onnx", "-o", "model.so")
    assert cause in refusal("quantc-run", "model.onnx")


def write_ort():
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "model.ort", 3
    onnxruntime.InferenceSession(MODEL, options)
    return "model.ort"


def write_repository(*names):
    for name in ("config.json", ".git/hidden.onnx", *names):
        Path("repository", name).parent.mkdir(parents=True, exist_ok=True)
        Path("repository", name).touch()
    return "repository"


@pytest.mark.parametrize(
    ("make", "cause", "error"),
    [
        (write_ort, ".ort format; pass the .onnx", (quantc.RunError, quantc.CompileError)),
        (lambda: "Qwen/Qwen2.5-0.5B", "hf download Qwen/Qwen2.5-0.5B", FileNotFoundError),
        (
            lambda: write_repository("onnx/b.onnx", "onnx/a.onnx", "z.pt2", "model.safetensors"),
            "model files in it: z.pt2, onnx/a.onnx, onnx/b.onnx",
            IsADirectoryError,
        ),
    ],
    ids=["ort", "hub-name", "folder"],
)
def test_every_way_in_explains(make, cause, error):
    path = make()
    for arguments in [
        ("compile", path, "-o", "model.so"),
        ("inspect", path),
        ("eval", path, "--output-dir", "out"),
        ("quantize", path, "--dynamic", "-o", "model.mlirbc"),
        ("compare", path, "--reference", "good.onnx", "--data", "."),
        ("compare", "good.onnx", "--reference", path, "--data", "."),
    ]:
        assert cause in refusal("quantc", *arguments), arguments
    assert cause in refusal("quantc-run", path)
    for function, kind in [
        (quantc.load, error),
        (quantc.InferenceSession, error),
        (quantc.compile, quantc.CompileError),
        (lambda path: quantc.quantize(path, []), quantc.CompileError),
    ]:
        with pytest.raises(kind, match=cause):
            function(path)


def test_a_folder_of_weights_or_of_many_models():
    assert "only model.safetensors; export" in refusal(
        "quantc", "inspect", write_repository("model.safetensors")
    )
    many = write_repository(*(f"snapshots/0/onnx/{index:02}.onnx" for index in range(20)))
    assert refusal("quantc", "inspect", many).endswith("snapshots/0/onnx/11.onnx and 8 more")


def test_paths_that_lead_nowhere():
    Path("models").mkdir()
    Path("link.onnx").symlink_to("../blobs/0")
    assert "on a hub" in refusal("quantc", "inspect", "bert-base-uncased")
    assert "a URL" in refusal("quantc", "inspect", "https://example.invalid/model.onnx")
    assert "a link whose target is missing" in refusal("quantc", "inspect", "link.onnx")
    for mistyped in "modle.onnx", "models/absent", "./absent":
        assert refusal("quantc", "inspect", mistyped).endswith("No such file or directory")


def test_a_pointer_in_place_of_external_data():
    proto = parse("(float[1000] x) => (float[1000] y) { y = Add(x,w) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1000, "f4"), "w"))
    onnx.save(proto, "model.onnx", save_as_external_data=True, location="model.data")
    Path("model.data").write_bytes(POINTER)
    assert "git lfs pull" in refusal("quantc", "inspect", "model.onnx")


def test_safetensors_in_place_of_a_state_dict():
    shutil.copy(harness.ROOT / "test/Import/Torch/archives/tagger-scripted.pt", "model.pt")
    Path("state").write_bytes(safetensors(96))
    flags = "--input-shape=i64:1,8", "--quantized-state-dict=state"
    assert "safetensors file" in refusal("quantc", "inspect", "model.pt", *flags)


def test_qc_text_from_a_windows_editor():
    Path("clean.mlir").write_text(QC)
    Path("windows.mlir").write_bytes(BOM + QC.replace("\n", "\r\n").encode())
    clean, windows = (harness.quantc("inspect", f"{x}.mlir").stdout for x in ("clean", "windows"))
    assert "f32[2]" in clean
    assert windows == clean
