"""A compile that is cut short, or that meets another, leaves only whole files."""

import os
import resource
import signal
import subprocess
from functools import partial

import numpy as np
import onnx
import pytest

import quantc as package
from harness import BIN, call, quantc
from onnx_text import parse

X = np.ones((1, 600), np.float32)


def save_scaling(path, factor):
    """Its weights make the library larger than any object of code."""
    model = parse("(float[n,600] x) => (float[n,600] y) { y = MatMul(x,w) }")
    weights = np.eye(600, dtype=np.float32) * factor
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path)
    return path


@pytest.fixture
def output(tmp_path):
    (tmp_path / "out").mkdir()
    quantc("compile", save_scaling(tmp_path / "old.onnx", 1), "-o", tmp_path / "out/model.so")
    return tmp_path / "out/model.so"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("share", [0.01, 0.5, 0.999])
def test_a_disk_that_fills_up(tmp_path, output, share):
    before, limit = contents(output.parent), int(output.stat().st_size * share)
    (tmp_path / "temporary").mkdir()

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    done = quantc(
        *["compile", save_scaling(tmp_path / "new.onnx", 2), "-o", output],
        status=1,
        preexec_fn=limit_files,
        env={"TMPDIR": tmp_path / "temporary"},
    )
    assert "File too large" in done.stderr
    assert contents(output.parent) == before
    assert not contents(tmp_path / "temporary")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_kill_just_before_the_output_is_replaced(tmp_path, output, number):
    """The header is a pipe that nobody reads, so the compiler waits there."""
    before, header = output.read_bytes(), output.with_suffix(".h")
    header.unlink()
    os.mkfifo(header)
    command = [BIN / "quantc", "compile", save_scaling(tmp_path / "new.onnx", 2), "-o", output]
    (temporary := tmp_path / "temporary").mkdir()
    # A shell's background job ignores SIGINT, and the compiler would inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, env={"TMPDIR": temporary}, preexec_fn=heed) as process:
        while not any(path.stat().st_size for path in output.parent.glob("*.partial")):
            assert process.poll() is None
        modes = {path.stat().st_mode & 0o777 for path in temporary.iterdir()}
        process.send_signal(number)
    assert 0o600 in modes
    assert process.returncode == -number
    assert output.read_bytes() == before
    # Nothing can act on SIGKILL.
    assert len(list(output.parent.glob("*.partial"))) == (number == signal.SIGKILL)
    assert any(temporary.iterdir()) == (number == signal.SIGKILL)


def test_compiles_that_race_leave_one_whole_library(tmp_path, output):
    sources = [save_scaling(tmp_path / f"{factor}.onnx", factor) for factor in (2, 3, 4)]
    processes = [subprocess.Popen([BIN / "quantc", "compile", x, "-o", output]) for x in sources]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert sorted(contents(output.parent)) == ["model.h", "model.so"]
    assert set(package.load(output)(X).flat) in ({2}, {3}, {4})


def test_compiling_over_a_library_in_use(tmp_path, output):
    in_use = package.load(output)
    quantc("compile", save_scaling(tmp_path / "new.onnx", 2), "-o", output)
    assert (in_use(X) == 1).all()
    assert (package.load(output)(X) == 2).all()


def test_a_compiler_that_runs_out_of_memory(tmp_path, output):
    before, model = contents(output.parent), tmp_path / "large.mlir"
    model.write_text("""!t = tensor<1000000000xf32>
        func.func @main() -> !t { %c = qc.constant dense<1.0> : !t  return %c : !t }""")
    command = ["prlimit", f"--as={1 << 30}", BIN / "quantc", "compile", model, "-o", output]
    assert call(*command, status=1).stderr == "quantc: error: out of memory\n"
    assert contents(output.parent) == before
