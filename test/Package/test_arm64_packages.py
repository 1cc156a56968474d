"""What `tools/dev package arm64` wrote, in QEMU. `tools/dev test -m arm64_packages` runs these."""

import os
import shlex
import shutil
import sys

import numpy as np
import pytest
from onnxruntime import quantization

import float_models
from harness import ARM_CPUS, ROOT, Program, assert_same_bits, call, interpreted, quantc
from wheels import check_tag

pytestmark = pytest.mark.arm64_packages
DIST, SYSROOT = ROOT / "build/arm64/dist", ROOT / "build/arm64/sysroot"
QEMU = ["qemu-aarch64", "-L", str(SYSROOT), "-cpu", "neoverse-n1"]
INPUTS = list(float_models.sentences(0)[0].values())
SESSION = """
import sys, numpy, quantc
session = quantc.InferenceSession(sys.argv[1])
feed = dict(numpy.load("inputs.npz"))
numpy.save("output.npy", session.run(None, feed)[0])
print(session._model.target, end="")
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Holds the wheel and NumPy, as pip installs them for AArch64."""
    folder, (wheel,) = tmp_path_factory.mktemp("prefix"), DIST.glob("*.whl")
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in (28, 34)]
    flags = "--only-binary=:all:", "--python-version=3.11", "--no-compile", "--target", folder
    call(sys.executable, "-m", "pip", "install", *platforms, *flags, wheel)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    original = float_models.encoder(folder / "float.onnx", layers=1)
    quantization.quantize_dynamic(original, folder / "model.onnx")
    return folder / "model.onnx"


def test_auditwheel_confirms_the_wheels_tag():
    (wheel,) = DIST.glob("*.whl")
    assert wheel.stat().st_size < 100e6
    check_tag(wheel, "aarch64")


@pytest.mark.parametrize("target", [*ARM_CPUS, "x86-avx2"])
def test_both_compilers_write_the_same_bytes(prefix, model, tmp_path, target):
    libraries = [tmp_path / name / "model.so" for name in ("arm", "x86")]
    for library in libraries:
        library.parent.mkdir()
    words = "compile", model, "--target", target, "-o"
    call(*QEMU, prefix / "bin/quantc", *words, libraries[0])
    quantc(*words, libraries[1])
    assert libraries[0].read_bytes() == libraries[1].read_bytes()


@pytest.mark.parametrize(("cap", "target"), [("", "aarch64-dotprod"), ("aarch64-neon",) * 2])
def test_a_session_compiles_and_runs(prefix, model, tmp_path, cap, target):
    # A child of QEMU is not emulated, so a script must start QEMU again.
    installed = shutil.copytree(prefix, tmp_path / "installed")
    (program := installed / "bin/quantc").unlink()
    program.write_text(f'#!/bin/sh\nexec {shlex.join([*QEMU, f"{prefix}/bin/quantc"])} "$@"\n')
    program.chmod(0o755)
    np.savez(tmp_path / "inputs.npz", **float_models.sentences(0)[0])
    environment = {"PATH": os.defpath, "PYTHONPATH": installed, "QUANTC_CACHE": tmp_path}
    python = *QEMU, "-E", f"QUANTC_MAX_TARGET={cap}", SYSROOT / "usr/bin/python3"
    assert call(*python, "-c", SESSION, model, cwd=tmp_path, env=environment).stdout == target
    assert_same_bits([np.load(tmp_path / "output.npy")], interpreted(model)(*INPUTS))


def test_the_debian_package(model, tmp_path):
    (package,) = DIST.glob("*.deb")
    assert call("dpkg-deb", "--field", package, "Architecture").stdout == "arm64\n"
    call("dpkg-deb", "--extract", package, tmp_path)
    programs, library = tmp_path / "usr/bin", tmp_path / "model.so"
    call(*QEMU, programs / "quantc", "compile", model, "-o", library)
    expected = interpreted(model)(*INPUTS)
    assert_same_bits(Program([*QEMU, programs / "quantc-run", library])(*INPUTS), expected)
    assert_same_bits(Program([*QEMU, programs / "quantc", "eval", model])(*INPUTS), expected)
