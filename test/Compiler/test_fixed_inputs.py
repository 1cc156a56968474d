"""--fix-input turns an input into a constant."""

import hashlib

import numpy as np
import pytest
import torch
from torch.jit._script import script

from harness import interpreted, loaded, quantc
from onnx_text import build

X = np.float32([[1, 2], [3, 4]])


@pytest.fixture
def branching(tmp_path):
    nodes = """wide = Equal(rate, high) both = And(wide, on) out = If(both) <
        then_branch = a () => (float[n,2] y) { y = Mul(x, gain) },
        else_branch = b () => (float[n,2] y) { y = Neg(x) }>"""
    inputs = "int32 rate, float[n,2] x, bool[1] on, float[k] gain"
    return build(tmp_path, inputs, "int32 high = {16000}", nodes)


def test_a_branch_folds(branching, tmp_path):
    assert "qc.if" in quantc("compile", branching, "--emit=qc", "-o", "-").stdout
    np.save(gain := tmp_path / "gain.npy", np.float32([10, 100]))
    flags = ["--fix-input=on=true", f"--fix-input=gain={gain}", "--input-shape=f32:2,2"]
    assert interpreted(branching, "--fix-input=rate=8000", *flags)(X)[0].tolist() == (-X).tolist()
    folded = quantc("compile", branching, "--fix-input=rate=1", *flags, "--emit=qc", "-o", "-")
    assert "qc.if" not in folded.stdout
    library = tmp_path / "model.so"
    quantc("compile", branching, "--fix-input=rate=16000", *flags, "-o", library)
    assert loaded(library)(X)[0].tolist() == [[10, 200], [30, 400]]
    report = quantc("inspect", library).stdout
    assert "--fix-input=rate=16000 --fix-input=on=true --fix-input=gain=gain.npy" in report
    assert hashlib.sha256(gain.read_bytes()).hexdigest() in report
    assert "do not apply" in quantc("inspect", library, "--fix-input=x=1", status=1).stderr


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["rate"], 2, "--fix-input takes NAME=NUMBER"),
        (["rate=1", "rate=2"], 2, "names 'rate' twice"),
        (["rat=1"], 1, "the model has no input named 'rat'"),
        (["rate=1.5"], 1, "has type i32, but --fix-input gives a float"),
        (["rate=3000000000"], 1, "cannot hold the 3000000000"),
        (["on=2"], 1, "cannot hold the 2"),
        (["gain=1"], 1, "has the open shape [k]"),
        (["gain=x.npy"], 1, "is f32[k], but --fix-input says f32[2, 2]"),
        (["gain=absent.npy"], 1, "absent.npy"),
    ],
)
def test_values_that_do_not_fit(branching, tmp_path, flags, status, message):
    np.save(tmp_path / "x.npy", X)
    flags = [f"--fix-input={each}" for each in flags]
    assert message in quantc("inspect", branching, *flags, status=status, cwd=tmp_path).stderr


def test_an_input_with_a_default(tmp_path):
    path = build(
        tmp_path, "float[n,2] x, float[2] gain", "float[2] gain = {1, 1}", "out = Mul(x, gain)"
    )
    assert interpreted(path, "--fix-input=gain=2")(X)[0].tolist() == (X * 2).tolist()


def test_a_qc_file_whose_input_may_broadcast(tmp_path):
    path = build(tmp_path, "float[n,2] gain, float[n,2] x", "", "out = Mul(x, gain)")
    quantc("compile", path, "--emit=qc", "-o", saved := tmp_path / "model.mlir")
    for rows in (X[:1], X):
        np.save(tmp_path / "gain.npy", rows)
        (result,) = interpreted(saved, f"--fix-input=gain={tmp_path}/gain.npy")(X)
        assert result.tolist() == (X * rows).tolist()


def test_quantize_and_compare(tmp_path):
    inputs, weights = "float gain, float[n,2] x", "float[2,2] w = {1, 2, 3, 4}"
    path = build(tmp_path, inputs, weights, "y = Mul(x, gain) out = MatMul(y, w)")
    np.savez(tmp_path / "sample.npz", x=X)
    fixed, saved = "--fix-input=gain=0.5", tmp_path / "model.mlirbc"
    quantc("quantize", path, fixed, "--calibration", tmp_path, "-o", saved)
    report = quantc("compare", saved, fixed, "--reference", path, "--data", tmp_path).stdout
    assert "out: 0.00" in report


class Scaled(torch.nn.Module):
    def forward(self, gain, x):
        return x * gain


class Switched(torch.nn.Module):
    def forward(self, x, rate: int):
        return x * 2 if rate == 16000 else -x


def test_pytorch_archives(tmp_path):
    exported = torch.export.export(Scaled(), (torch.ones(2), torch.ones(2, 2)))
    torch.export.save(exported, tmp_path / "model.pt2")
    (result,) = interpreted(tmp_path / "model.pt2", "--fix-input=gain=3")(X)
    assert result.tolist() == (X * 3).tolist()
    script(Switched()).save(tmp_path / "model.pt")
    for rate, expected in ((16000, X * 2), (8000, -X)):
        flags = "--input-shape=f32:n,2", f"--fix-input=rate={rate}"
        assert interpreted(tmp_path / "model.pt", *flags)(X)[0].tolist() == expected.tolist()
