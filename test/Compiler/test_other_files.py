"""What is often given in place of a model gets a message that says what it is, and what to do."""

import gzip
import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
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


CONTENTS = {
    "empty": (b"", "the file is empty"),
    "safetensors": (
        safetensors(96),
        "safetensors file, which holds weights and no graph; pass its",
    ),
    "safetensors-like-onnx": (safetensors(0x108), "safetensors file"),
    "gguf": (b"GGUF\3\0\0\0", "GGUF file"),
    "ort": (b"\x14\0\0\0ORTM\0\0", "take the .onnx file"),
    "html": (b"\n\n<!doctype html>\n<p>func.func", "HTML page"),
    "pointer": (POINTER, "git lfs pull"),
    "pointer-from-windows": (BOM + POINTER.replace(b"\n", b"\r\n"), "git lfs pull"),
}
OTHER_CONTENTS = {
    "gzip": gzip.compress(MODEL),
    "json": b'{\n  "error": "Repository not found"}',
    "onnx-as-text": onnx.printer.to_text(PROTO).encode(),
    "onnx-with-bom": BOM + MODEL,
    "utf-16": QC.encode("utf-16"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QUANTC_CACHE", str(tmp_path / "cache"))
    Path("good.onnx").write_bytes(MODEL)


def refusal(program, *arguments):
    (line,) = call(BIN / program, *arguments, status=1).stderr.splitlines()
    return line


def test_quant_opt_says_how_to_import_a_model():
    assert "--emit imported" in refusal("quant-opt", "good.onnx")


@pytest.mark.parametrize("name", CONTENTS)
def test_content(name):
    content, cause = CONTENTS[name]
    Path("model.onnx").write_bytes(content)
    assert cause in refusal("quantc", "compile", "model.onnx", "-o", "model.so")
    assert cause in refusal("quantc-run", "model.onnx")


@pytest.mark.parametrize("name", OTHER_CONTENTS)
def test_any_other_content_gets_the_list_of_formats(name):
    Path("model.onnx").write_bytes(OTHER_CONTENTS[name])
    assert refusal("quantc", "inspect", "model.onnx").endswith(
        "not an ONNX model, a PyTorch archive or a qc file (bytecode or UTF-8 text)"
    )


def test_a_model_whose_line_ends_were_converted():
    Path("model.onnx").write_bytes(MODEL.replace(b"\n", b"\r\n"))
    assert "truncated or damaged" in refusal("quantc", "inspect", "model.onnx")


def test_a_library_where_a_model_is_wanted_and_the_reverse():
    for emit, cause in [("so", "compiled library; run"), ("static", "static"), ("kernels", "plan")]:
        harness.quantc("compile", "good.onnx", "--emit", emit, "-o", emit)
        assert f"this is a {cause}" in refusal("quantc", "compile", emit, "-o", "model.so")
    assert "make one with quantc compile" in refusal("quantc-run", "good.onnx")


def write_pointer():
    Path("model.onnx").write_bytes(POINTER)
    return "model.onnx"


def write_repository(*names):
    for name in ("config.json", ".git/hidden.onnx", *names):
        Path("repository", name).parent.mkdir(parents=True, exist_ok=True)
        Path("repository", name).touch()
    return "repository"


@pytest.mark.parametrize(
    ("make", "cause", "error"),
    [
        (write_pointer, "git lfs pull", (quantc.RunError, quantc.CompileError)),
        (
            lambda: "Qwen/Qwen2.5-0.5B",
            "name on the hub, pass it to 'quantc build'",
            FileNotFoundError,
        ),
        (
            lambda: write_repository("onnx/b.onnx", "onnx/a.onnx", "z.pt2", "model.safetensors"),
            "model files in it: .*z.pt2, .*onnx/a.onnx, .*onnx/b.onnx",
            IsADirectoryError,
        ),
    ],
    ids=["pointer", "hub-name", "folder"],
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
        assert re.search(cause, refusal("quantc", *arguments)), arguments
    assert re.search(cause, refusal("quantc-run", path))
    for function, kind in [
        (quantc.load, error),
        (quantc.InferenceSession, error),
        (quantc.compile, quantc.CompileError),
        (lambda path: quantc.quantize(path, []), quantc.CompileError),
    ]:
        with pytest.raises(kind, match=cause):
            function(path)


def test_a_folder_of_weights():
    assert "quantc build" in refusal("quantc", "inspect", write_repository("model.safetensors"))


def test_paths_that_lead_nowhere():
    Path("models").mkdir()
    Path("link.onnx").symlink_to("../blobs/0")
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
