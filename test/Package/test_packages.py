"""What `tools/dev package` wrote. Run these with `tools/dev test -m packages`."""

import os
import platform
import re
import shutil
import sys

import pytest

from harness import ROOT, call
from manual import EXAMPLE
from notices import check_notices
from wheels import check_tag

pytestmark = pytest.mark.packages
DIST = ROOT / "build/dist"
SCRIPT = """
import sys, quantc
scores, = quantc.InferenceSession(sys.argv[1]).run(None, {"signals": [[-1, -0.5, 0.5, 1]]})
print(quantc.compiler.program.find_program().resolve(), scores.argmax())
"""


def check_prefix(prefix, folder):
    for program in "quantc", "quant-opt", "quantc-run":
        dynamic = call("readelf", "-d", prefix / "bin" / program).stdout
        needed = set(re.findall(r"NEEDED.*\[(\w+)", dynamic))
        assert {"libc"} <= needed <= {"libc", "libm", "ld"}
    check_notices(prefix)
    call("cmake", "-S", EXAMPLE, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", folder)
    assert call(folder / "classify").stdout.startswith("rises 0.939")

    assert (prefix / "include/quantc/libquantc.h").is_file()
    environment = {**os.environ, "PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
    lib = call("pkg-config", "--variable=libdir", "quantc", env=environment).stdout.strip()
    call(
        prefix / "bin/quantc",
        "compile",
        EXAMPLE / "classifier.mlir",
        "-o",
        folder / "classifier.so",
    )
    flags = "-L", lib, f"-Clink-arg=-Wl,-rpath,{lib}", "-o", folder / "classify_rs"
    call("rustc", EXAMPLE / "classify.rs", *flags)
    assert call(folder / "classify_rs", cwd=folder).stdout.startswith("[0.939")


def run_library(folder, path):
    """Runs `classifier.so` with the copy of the Python package that lies beside it."""
    code = "import quantc; print(quantc.load('classifier.so')([[-1, -0.5, 0.5, 1]]).argmax())"
    return call(sys.executable, "-c", code, cwd=folder, env={"PATH": path}).stdout


def test_the_wheel(tmp_path):
    (wheel,) = DIST.glob("*.whl")
    assert wheel.stat().st_size < 100e6
    prefix = tmp_path / "env"
    call(sys.executable, "-m", "venv", prefix)
    call(prefix / "bin/pip", "install", wheel)
    check_prefix(prefix, tmp_path / "build")
    environment = {"PATH": os.defpath, "HOME": str(tmp_path)}
    done = call(prefix / "bin/python", "-c", SCRIPT, EXAMPLE / "classifier.mlir", env=environment)
    assert done.stdout == f"{prefix / 'bin/quantc'} 0\n"

    # The package's folder alone runs a compiled model.
    (package,) = prefix.glob("lib/python*/site-packages/quantc")
    shutil.copytree(package, tmp_path / "build/quantc")
    assert run_library(tmp_path / "build", path=tmp_path) == "0\n"


def test_auditwheel_confirms_the_wheels_tag():
    (wheel,) = DIST.glob("*.whl")
    check_tag(wheel, platform.machine())


def test_the_debian_package(tmp_path):
    (package,) = DIST.glob("*.deb")
    call("dpkg-deb", "--extract", package, tmp_path)
    check_prefix(tmp_path / "usr", tmp_path / "build")
    shutil.copytree(ROOT / "tools/python/quantc", tmp_path / "build/quantc")
    assert run_library(tmp_path / "build", path=tmp_path / "usr/bin") == "0\n"
