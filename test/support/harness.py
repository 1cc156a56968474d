"""Drives quantc through its command line, on every target that this machine can run or emulate."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / "build/bin"

X86_FLAGS = {
    "x86-amx": "amx_int8",
    "x86-avx512vnni": "avx512_vnni",
    "x86-avxvnni": "avx_vnni",
    "x86-avx512": "avx512bw",
    "x86-avx2": "avx2",
}
ARM_CPUS = {"aarch64-i8mm": "max", "aarch64-dotprod": "neoverse-n1", "aarch64-neon": "cortex-a53"}
ALL_TARGETS = [*X86_FLAGS, *ARM_CPUS]
# Tests of anything but integer products need only these: each other target is otherwise like one.
TARGETS = ["x86-avx512vnni", "x86-avx512", "x86-avx2", "aarch64-dotprod", "aarch64-neon"]
HOST_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
EMULATED = [target for target, flag in X86_FLAGS.items() if flag not in HOST_FLAGS]


def on_each_target(cases):
    """Pairs every case with each of TARGETS, and only the first case with the other targets."""
    return [
        (target, *case)
        for target in ALL_TARGETS
        for case in (cases if target in TARGETS else cases[:1])
    ]


def call(*command, status=0, **options):
    """Runs a command, which must end with the given status."""
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, errors="replace", **options
    )
    assert done.returncode == status, done.stderr
    return done


def quantc(*arguments, **options):
    return call(BIN / "quantc", *arguments, **options)


def arm_runner(cpu, runner="quantc-run"):
    return ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu, BIN / f"{runner}-aarch64"]


def save_inputs(folder, arrays):
    """Returns the flags that pass the arrays."""
    flags = []
    for index, array in enumerate(arrays):
        np.save(folder / f"input_{index}.npy", array)
        flags += ["--input", folder / f"input_{index}.npy"]
    return flags


@dataclass
class Program:
    """A command that takes --input and --output-dir."""

    command: list

    def __call__(self, *arrays, flags=()):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            call(*self.command, *flags, *save_inputs(folder, arrays), "--output-dir", folder)
            count = len(list(folder.glob("output_*")))
            return [np.load(folder / f"output_{index}.npy") for index in range(count)]

    def refusal(self, *arrays):
        """Returns the one line with which the inputs are refused."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            inputs = save_inputs(folder, arrays)
            done = call(*self.command, *inputs, "--output-dir", folder, status=1)
            assert not list(folder.glob("output_*"))
        (line,) = done.stderr.splitlines()
        return line


def interpreted(model, *flags):
    return Program([BIN / "quantc", "eval", model, *flags])


def optimized(model, *flags):
    """Writes the `qc` file whose interpretation has the very bits of compiled code."""
    path = model.with_name(f"{model.stem}-optimized.mlirbc")
    quantc("compile", model, *flags, "--emit", "qc", "-o", path)
    return path


def loaded(library, target="native", checked=False):
    """With `checked`, a run fails on an access out of bounds or a race; see docs/testing.md."""
    runner = "quantc-run-guarded" if checked else "quantc-run"
    if target in ARM_CPUS:
        return Program([*arm_runner(ARM_CPUS[target], runner), library])
    return Program([BIN / runner, library])


def compiled(model, target="native", *flags, emulate=False, checked=False):
    emulate = emulate or target in EMULATED
    library = model.with_name(f"{model.stem}-{target}.so")
    quantc("compile", model, "--target", target, *["--emulate"] * emulate, *flags, "-o", library)
    return loaded(library, "native" if emulate else target, checked)


def assert_same_bits(actual, expected, context=""):
    assert len(actual) == len(expected) > 0
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        where = f"output {index} {context}"
        np.testing.assert_array_equal(got, want, where, strict=True)
        assert got.tobytes() == want.tobytes(), where


def distance(actual, expected):
    return np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected)
