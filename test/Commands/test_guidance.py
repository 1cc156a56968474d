"""What the command line tells its user: help, suggestions, progress and a model's origin."""

import hashlib
import json
import os
import pty
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from harness import ALL_TARGETS, BIN, call, quantc, save_inputs
from onnx_text import parse

GRAPH = """(float[batch,4] features, int64[batch,length] token_ids)
    => (float[batch,4] y, float[batch,length,4] z)
    { y = Relu(features) z = Gather(table, token_ids) }"""


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proto = parse(GRAPH)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((2, 4), "f4"), "table"))
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return quantc("compile", "m.onnx", "--dim=batch=1..9", "--target=x86-avx2", "-o", "m.so")


def test_help_has_only_our_flags():
    assert re.findall(r"^ +(-\S+)", quantc("--help").stdout, re.MULTILINE) == [
        "--help",
        "--version",
    ]
    for flag in "--debug-pass=Details", "--x86-asm-syntax=intel":
        quantc("inspect", "m.so", flag, status=2)


def test_help_puts_what_is_required_first():
    text = quantc("compile", "--help").stdout
    assert text == quantc("help", "compile").stdout == quantc("compile", "m.onnx", "-h").stdout
    parts = "usage: quantc compile MODEL -o FILE", "ONNX", "Required:\n  -o", "--target", "--dim"
    assert sorted(parts, key=text.index) == list(parts)
    assert all(target in text for target in ALL_TARGETS) and "--emulate" not in text
    assert ".npz" in quantc("quantize", "--help").stdout


@pytest.mark.parametrize(
    ("command", "missing"),
    [("compile", "a MODEL and -o"), ("compare m.onnx --data d", "--reference")],
)
def test_what_is_missing_comes_with_the_usage(command, missing):
    name, *flags = command.split()
    message = quantc(name, *flags, status=2).stderr
    assert f"{name} needs {missing}\nusage: quantc {name} MODEL" in message


def test_the_help_of_quant_opt_is_short_and_true():
    text = call(BIN / "quant-opt", "--help").stdout
    everything = call(BIN / "quant-opt", "--help-hidden").stdout
    assert len(text.splitlines()) < 25
    assert all(flag in everything for flag in re.findall(r"--[a-z][a-z-]+", text))


def test_an_unknown_size_gets_the_real_names():
    for command in ["quantc", "inspect", "m.onnx"], ["quantc-run", "m.so", "--bench=1"]:
        message = call(BIN / command[0], *command[1:], "--dim=rows=2", status=1).stderr
        assert "no open size named 'rows'; it has batch, length\n" in message


def test_a_run_that_writes_nothing_says_so():
    inputs = save_inputs(Path(), [np.ones((2, 4), "f4"), np.ones((2, 3), int)])
    text = call(BIN / "quantc-run", "m.so", *inputs).stdout
    assert "output 1 is f32[2, 3, 4]" in text and "--output-dir" in text


def test_the_programs_agree_on_the_version():
    version = json.loads(quantc("inspect", "m.so", "--json").stdout)["built"]["version"]
    assert quantc("--version").stdout.startswith(f"quantc {version}\nnative target: x86-")
    assert call(BIN / "quantc-run", "--version").stdout == f"quantc-run {version}\n"


@pytest.mark.parametrize(
    ("command", "status", "meant"),
    [
        ("quantc compil", 2, "compile"),
        ("quantc compile m.onnx -o m.so --traget=native", 2, "--target=native"),
        ("quantc compile m.onnx -o m.so --target x86_64", 2, "x86-64"),
        ("quantc compile m.onnx -o m.so --input-shape Feature=f32:1,4", 1, "features"),
        ("quantc eval m.onnx --input tokenids=a.npy --output-dir out", 1, "token_ids"),
        ("quantc-run m.so --input tokens=a.npy", 1, "token_ids"),
        ("quantc-run m.so --treads=2", 2, "--threads"),
        ("quantc-run m.so --bench 1 --dim lenght=3", 1, "length"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(command, status, meant):
    program, *arguments = command.split()
    message = call(BIN / program, *arguments, status=status).stderr
    assert re.search(f"[Dd]id you mean '{meant}'", message)


def test_a_name_like_no_other_gets_none():
    assert (
        "did you mean"
        not in quantc("compile", "m.onnx", "-o", "m.so", "--target=z80", status=2).stderr
    )


def test_progress_is_for_terminals(model, tmp_path):
    size = (tmp_path / "m.so").stat().st_size / 1e6
    closing = f"m.so: {size:.2f} MB for x86-avx2, with 0.0% of the multiply-adds in int8\n"
    assert (model.stdout, model.stderr) == (closing, "")
    screen, terminal = pty.openpty()
    subprocess.run([BIN / "quantc", "compile", "m.onnx", "-o", "m.so"], stderr=terminal, check=True)
    shown = os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    assert b"generating code for x86-" in shown
    assert shown.endswith(b"\r\033[K")


def test_a_library_records_its_origin(tmp_path):
    built = json.loads(quantc("inspect", "m.so", "--json").stdout)["built"]
    assert built["sources"] == [
        {"name": name, "sha256": hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()}
        for name in ("m.onnx", "m.data")
    ]
    assert built["sources"][1]["sha256"] in quantc("inspect", "m.so").stdout
    (tmp_path / "again").mkdir()
    quantc("compile", tmp_path / "m.onnx", *built["options"], "-o", "again/m.so")
    assert (tmp_path / "again/m.so").read_bytes() == (tmp_path / "m.so").read_bytes()


def test_no_output_replaces_a_side_file():
    message = quantc("compile", "m.onnx", "-o", "m.data", status=1).stderr
    assert "would replace the model's file 'm.data'" in message


def test_timing_makes_its_own_inputs():
    run = [BIN / "quantc-run", "m.so", "--dim", "batch=2"]
    report = call(*run, "--dim", "length=5", "--bench", 2, "--output-dir", "out").stdout
    assert json.loads(report)["min_ms"] > 0
    assert np.load("out/output_0.npy").std() > 0
    assert np.load("out/output_1.npy").shape == (2, 5, 4)
    assert "needs --dim length=N" in call(*run, "--bench", 2, status=1).stderr
    assert "goes with --bench" in call(*run, status=2).stderr
