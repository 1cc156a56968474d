"""No command loses a file: not an input, not another model, and not the mode of its own output."""

import os
import shutil
import subprocess
import zipfile

import numpy as np
import pytest

import float_models as m
from harness import BIN, call, quantc
from onnx_text import save

X = np.random.default_rng(0).standard_normal((8, m.WIDTH)).astype(np.float32)
COMPARE = "quantc compare model.mlir --reference model.onnx --data samples --report"
# Each ends with the flag that names its output.
WRITERS = {
    "library": "quantc compile model.onnx -o",
    "archive": "quantc compile model.onnx --emit static -o",
    "qc": "quantc compile model.onnx --emit qc -o",
    "plan": "quantc compile model.onnx --emit kernels -o",
    "depfile": "quantc compile model.onnx --emit qc -o - --depfile",
    "quantize": "quantc quantize model.onnx --calibration samples -o",
    "report": COMPARE,
    "quant-opt": "quant-opt model.mlir -o",
}
RUNNERS = ["quantc eval {}.onnx", "quantc-run {}.so"]


def run(line, *more, **options):
    program, *words = line.split()
    return call(BIN / program, *words, *more, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    m.dense(tmp_path / "model.onnx")
    m.save_samples(tmp_path / "samples", [{"x": X}])
    quantc("compile", "model.onnx", "--emit", "qc", "-o", "model.mlir")


@pytest.mark.parametrize("writer", WRITERS)
def test_models_and_data_stay_under_any_name(tmp_path, writer):
    m.dense(tmp_path / "other")
    with zipfile.ZipFile("traced.pt", "w") as archive:
        archive.writestr("traced/data.pkl", "")
    X.tofile("weights.data")
    np.save("x.npy", X)
    (tmp_path / "config.json").write_text('{\n  "n_positions": 4\n}')
    os.link("other", "linked.a")
    (tmp_path / "alias").symlink_to("model.onnx")
    shutil.copyfile(BIN / "quantc-run", "program")
    (tmp_path / "foreign.a").write_bytes(b"!<arch>\n")
    before = contents(tmp_path)
    others = "other", "traced.pt", "weights.data", "x.npy", "config.json", "linked.a"
    for name in (*others, "program", "foreign.a", "alias", "samples/0.npz"):
        assert "would replace" in run(WRITERS[writer], name, status=1).stderr
    assert contents(tmp_path) == before


def test_a_library_and_a_qc_file_do_not_replace_each_other(tmp_path):
    run(WRITERS["library"], "compiled")
    before = contents(tmp_path)
    assert "would replace a qc file" in run(WRITERS["library"], "model.mlir", status=1).stderr
    assert "a compiled library" in run(WRITERS["quantize"], "compiled", status=1).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("writer", WRITERS)
def test_an_output_replaces_its_own_kind_and_keeps_the_mode(tmp_path, writer):
    output = tmp_path / "output.mlirbc"
    output.write_bytes(b"\0\1 damaged")
    for mode in 0o600, 0o775:
        output.chmod(mode)
        run(WRITERS[writer], output)
        assert output.stat().st_mode & 0o777 == mode


def test_a_header_keeps_its_mode(tmp_path):
    run(WRITERS["library"], "model.so")
    (tmp_path / "model.h").chmod(0o640)
    run(WRITERS["library"], "model.so")
    assert (tmp_path / "model.h").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("depfile", ["./new.so", "samples/../new.h"])
def test_a_depfile_does_not_replace_another_output(depfile):
    done = run(WRITERS["library"], "new.so", "--depfile", depfile, status=1)
    assert "--depfile would replace" in done.stderr


def test_a_redirected_stream_is_written_to(tmp_path):
    with (tmp_path / "printed").open("w") as file:
        command = [BIN / "quantc", "compile", "model.onnx", "--emit", "qc", "-o", "/dev/fd/1"]
        subprocess.run(command, stdout=file, check=True)
    assert (tmp_path / "printed").read_text() == (tmp_path / "model.mlir").read_text()


def test_quant_opt_keeps_its_input_and_an_earlier_output(tmp_path):
    (tmp_path / "broken.mlir").write_text("func.func")
    before = contents(tmp_path)
    assert "replace the input" in run(WRITERS["quant-opt"], "./model.mlir", status=1).stderr
    run("quant-opt broken.mlir -o model.mlir", status=1)
    assert contents(tmp_path) == before


@pytest.fixture(params=RUNNERS)
def write_outputs(tmp_path, request):
    """Runs the model "one" or "two", which has that many outputs."""
    np.save("x.npy", X[0])
    for name, graph in {
        "one": "(float[n] x) => (float[n] y) { y = Abs(x) }",
        "two": "(float[n] x) => (float[n] y, float[n] z) { y = Neg(x)  z = Relu(x) }",
    }.items():
        (tmp_path / name).mkdir()
        quantc("compile", save(tmp_path / name, graph).rename(f"{name}.onnx"), "-o", f"{name}.so")

    def write(name, array="x.npy", **options):
        return run(request.param.format(name), "--input", array, "--output-dir", "out", **options)

    return write


def test_a_folder_holds_the_outputs_of_one_run(tmp_path, write_outputs):
    write_outputs("two")
    (tmp_path / "out/output_0.npy").chmod(0o600)
    (tmp_path / "out/output_1.txt").write_text("notes")
    write_outputs("one")
    assert sorted(path.name for path in tmp_path.glob("out/*")) == ["output_0.npy", "output_1.txt"]
    np.testing.assert_array_equal(np.load("out/output_0.npy"), abs(X[0]))
    assert (tmp_path / "out/output_0.npy").stat().st_mode & 0o777 == 0o600


def test_outputs_replace_no_input_and_no_array_of_the_users(tmp_path, write_outputs):
    write_outputs("two")
    np.save("out/output_7.npy", X)
    before = contents(tmp_path)
    assert "quantc did not write it" in write_outputs("one", status=1).stderr
    assert contents(tmp_path) == before
    (tmp_path / "out/output_7.npy").unlink()
    before = contents(tmp_path)
    for array in "out/output_0.npy", "x=out/../out/output_1.npy":
        assert "would replace this input" in write_outputs("one", array, status=1).stderr
    assert contents(tmp_path) == before


def test_the_results_of_passes_do_not_outlive_their_run(tmp_path):
    np.save("x.npy", X)
    for folder in "out/03-qc-fold-constants", "out/01-mine", "out":
        run("quantc eval model.onnx --input x.npy --output-dir", folder)
    assert sorted(path.name for path in tmp_path.glob("out/*")) == ["01-mine", "output_0.npy"]
