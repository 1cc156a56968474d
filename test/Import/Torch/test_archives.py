"""PyTorch's files on the command line: those of PyTorch 2.10, and those that cannot be taken."""

import collections
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.jit._script import script
from torch.jit._trace import trace

import torch_models as m
from harness import BIN, TARGETS, assert_same_bits, call, compiled, distance, interpreted, quantc

FOLDER = Path(__file__).with_name("archives")
ARCHIVES = sorted(FOLDER.glob("*.pt*"))
SHAPES = {"tagger": "i64:batch,8", "classifier": "f32:batch,3,8,8"}


def refusal(path, *flags):
    (line,) = quantc("inspect", path, *flags, status=1).stderr.splitlines()
    return line


def rewritten(source, path, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(*change(name, old.read(name)))
    return path


def test_the_fixtures_are_there():
    assert len(ARCHIVES) == 5


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_archive_of_pytorch_2_10(tmp_path, archive):
    model, data = Path(shutil.copy(archive, tmp_path)), np.load(archive.with_suffix(".npz"))
    flags = ["--input-shape", SHAPES[archive.stem.split("-")[0]]]
    results = [compiled(model, target, *flags)(data["input"]) for target in TARGETS]
    for result in results:
        assert_same_bits(result, results[0])
    limit = 1.5 * distance(data["quantized"], data["float"])
    for (got,) in results[0], interpreted(model, *flags)(data["input"]):
        assert max(distance(got, data["quantized"]), distance(got, data["float"])) <= limit
    assert "warning" not in quantc("inspect", model, *flags).stderr


def test_the_passes_and_not_the_importer_resolve_module_state(tmp_path):
    model, flags = FOLDER / "tagger-scripted.pt", ["--input-shape", SHAPES["tagger"]]
    imported = tmp_path / "imported.mlir"
    quantc("compile", model, *flags, "--emit", "imported", "-o", imported)
    assert "qc.get_attr" in imported.read_text()
    assert "qc.get_attr" not in call(BIN / "quant-opt", imported, "--qc-inline-qparams").stdout
    x = np.load(model.with_suffix(".npz"))["input"]
    assert_same_bits(interpreted(imported)(x), interpreted(model, *flags)(x))


def test_an_example_input_and_a_folder_zipped_again(tmp_path):
    x = np.load(FOLDER / "tagger-scripted.npz")["input"]
    np.save(tmp_path / "x.npy", x)
    model = rewritten(
        FOLDER / "tagger-scripted.pt",
        tmp_path / "again.zip",
        lambda name, data: (f"outer/{name}", data),
    )
    summary = quantc("inspect", model, "--example-input", tmp_path / "x.npy").stdout
    assert "input    ids: i64[3, 8]" in summary


@pytest.mark.parametrize("form", ["static", "dynamic"])
def test_a_state_dict_over_the_float_model(tmp_path, form):
    model = m.fuse(m.create(m.Classifier))
    if form == "static":
        quantized = torch.ao.quantization.convert(m.calibrate(m.prepare_eager(model), model))
    else:
        quantized = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    script(model).save(str(tmp_path / "float.pt"))
    torch.save(quantized.state_dict(), tmp_path / "state.pth")
    flags = [
        "--input-shape",
        SHAPES["classifier"],
        "--quantized-state-dict",
        tmp_path / "state.pth",
    ]
    x = model.draw(5)
    (got,) = compiled(tmp_path / "float.pt", "native", *flags)(x.numpy())
    with torch.no_grad():
        assert distance(got, quantized(x).numpy()) < distance(
            model(x).numpy(), quantized(x).numpy()
        )

    if form == "static":
        script(m.create(m.Classifier)).save(str(tmp_path / "unfused.pt"))
        assert "the state dict lacks it" in refusal(tmp_path / "unfused.pt", *flags)
        trace(model, x).save(str(tmp_path / "traced.pt"))
        assert (
            "a trace drops a QuantStub" in quantc("inspect", tmp_path / "traced.pt", *flags).stderr
        )


def test_files_that_hold_no_graph(tmp_path):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "state.pth")
    assert "--quantized-state-dict" in refusal(tmp_path / "state.pth")
    torch.save(nn.Linear(2, 2), tmp_path / "whole.pth")
    assert "pickled whole; save it with torch.export.save" in refusal(tmp_path / "whole.pth")
    torch.save({"counts": collections.Counter("a")}, tmp_path / "other.pth")
    assert "needs Python code (collections.Counter)" in refusal(tmp_path / "other.pth")
    torch.save({}, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    assert "not an ONNX model, a PyTorch archive" in refusal(tmp_path / "old.pth")


@pytest.mark.parametrize("name", ["tagger-scripted.pt", "tagger-exported.pt2"])
def test_unknown_versions_and_damage(tmp_path, name):
    path, flags = tmp_path / name, ["--input-shape", SHAPES["tagger"]]

    def replacing(ending, make):
        return rewritten(
            FOLDER / name,
            path,
            lambda entry, data: (entry, make(data) if entry.endswith(ending) else data),
        )

    assert "archive version '99' is not supported" in refusal(
        replacing("version", lambda _: "99"), *flags
    )
    assert "is damaged" in refusal(
        replacing(("data.pkl", "model.json"), lambda data: data[:500]), *flags
    )
    weights = tuple(f"{stem}{index}" for index in range(50) for stem in ("data/", "weight_"))
    assert "larger than its storage" in refusal(replacing(weights, lambda data: data[:-1]), *flags)
    path.write_bytes((FOLDER / name).read_bytes()[:-30])
    assert "truncated" in refusal(path, *flags)


def test_missing_input_types():
    assert "for 'ids' pass --input-shape" in refusal(FOLDER / "tagger-scripted.pt")


class BranchingOnSize(nn.Module):
    def forward(self, x):
        assert x.size(0) < 5
        total = x
        for _ in range(x.dim() + 1):
            total = total + x
        return -total if x.size(1) > 2 else total


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls.add_(1)
        return x * self.calls


def test_control_flow_and_state_that_changes(tmp_path):
    path, flags = tmp_path / "model.pt", ["--input-shape", "f32:n,m"]
    script(BranchingOnSize()).save(str(path))
    program = compiled(path, "native", *flags)
    assert program(np.ones((4, 2), np.float32))[0].tolist() == [[4] * 2] * 4
    assert program(np.ones((4, 3), np.float32))[0].tolist() == [[-4] * 3] * 4
    assert "raises an exception" in program.refusal(np.ones((5, 3), np.float32))

    script(Counting()).save(str(path))
    assert (
        "'model.calls' changes while the model runs"
        in quantc("inspect", path, *flags, status=1).stderr
    )


class Extending(nn.Module):
    def forward(self, x):
        sizes = [1]
        same = sizes
        sizes += [2]
        return x * len(same)


def test_every_name_of_a_list_sees_it_grow(tmp_path):
    script(Extending()).save(str(tmp_path / "model.pt"))
    program = interpreted(tmp_path / "model.pt", "--input-shape", "f32:1")
    assert program(np.float32([3]))[0].tolist() == [6]


def test_state_dicts_of_other_flows(tmp_path):
    model = torch.ao.quantization.QuantWrapper(nn.Linear(4, 3))
    script(model).save(str(tmp_path / "float.pt"))
    flags = "--input-shape", "f32:n,4", "--quantized-state-dict", tmp_path / "state.pth"
    halved, x = (
        torch.ao.quantization.quantize_dynamic(model, dtype=torch.float16),
        torch.randn(5, 4),
    )
    torch.save(halved.state_dict(), flags[-1])
    (got,) = interpreted(tmp_path / "float.pt", *flags)(x.numpy())
    np.testing.assert_allclose(got, halved(x), atol=1e-5)

    for more, cause in [
        ({"quant.scale": torch.ones(1), "quant.zero_point": torch.tensor([-3])}, "no value of u8"),
        ({"module_input_scale_0": torch.ones(())}, "belongs to an FX graph"),
    ]:
        torch.save(model.state_dict() | more, flags[-1])
        assert cause in refusal(tmp_path / "float.pt", *flags, "--activation-type=quint8")


@pytest.mark.parametrize(
    ("dtype", "scheme", "shift", "needs_flag"),
    [
        ("qint8", torch.per_tensor_symmetric, 0, True),
        ("qint8", torch.per_tensor_affine, 2, False),
        ("quint8", torch.per_tensor_symmetric, 0, False),
        ("quint8", torch.per_tensor_affine, 2, True),
    ],
)
def test_the_type_of_a_state_dicts_activations(tmp_path, dtype, scheme, shift, needs_flag):
    torch.manual_seed(0)
    quantization, layer = torch.ao.quantization, nn.Linear(4, 4)
    nn.init.constant_(layer.bias, shift)
    model, x = quantization.QuantWrapper(layer).eval(), torch.randn(64, 4) + shift
    observer = quantization.MinMaxObserver.with_args(dtype=getattr(torch, dtype), qscheme=scheme)
    model.qconfig = quantization.QConfig(observer, quantization.default_weight_observer)
    prepared = quantization.prepare(model)
    prepared(x)
    torch.save(quantization.convert(prepared).state_dict(), tmp_path / "state.pth")
    script(model).save(str(tmp_path / "float.pt"))
    flags = ["--input-shape=f32:n,4", "--quantized-state-dict", tmp_path / "state.pth"]
    if needs_flag:
        assert "pass --activation-type" in refusal(tmp_path / "float.pt", *flags)
        flags.append(f"--activation-type={dtype}")
    (got,) = interpreted(tmp_path / "float.pt", *flags)(x.numpy())
    assert distance(got, model(x).detach().numpy()) < 0.03


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("gap", [0, 2**31, 2**32])
def test_zip64(tmp_path, monkeypatch, gap, method):
    """The gap is a hole in the file. Without one, the sizes are written in 64 bits too."""
    source, path = FOLDER / "tagger-exported.pt2", tmp_path / "large.pt2"
    with (
        monkeypatch.context() as patches,
        zipfile.ZipFile(source) as small,
        path.open("wb") as file,
        zipfile.ZipFile(file, "w", method) as large,
    ):
        patches.setattr(zipfile, "ZIP64_LIMIT", zipfile.ZIP64_LIMIT if gap else 100)
        large.writestr("padding", b"")
        large.start_dir += gap
        for name in small.namelist():
            large.writestr(name, small.read(name))
    x = np.load(source.with_suffix(".npz"))["input"]
    assert_same_bits(interpreted(path)(x), interpreted(Path(shutil.copy(source, tmp_path)))(x))


def test_a_changed_byte_and_an_unknown_compression(tmp_path):
    source, path = FOLDER / "tagger-exported.pt2", tmp_path / "model.pt2"
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert "compressed by method 12" in quantc("inspect", path, status=1).stderr
    rewritten(source, path, lambda name, data: (name, data))
    path.write_bytes(path.read_bytes().replace(b"aten.relu", b"aten.silu"))
    assert "model.json' is damaged" in refusal(path)
