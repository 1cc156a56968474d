"""What a release wrote, and programs written against it, keep working.

A folder's files never change. A new format, or a new interface, gets a new folder.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import BIN, ROOT, Program, call, compiled, interpreted, quantc

RELEASES = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def check(program, release):
    results = dict(np.load(release / "results.npz"))
    for got, want in zip(program(results.pop("x")), results.values(), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6, strict=True)


def check_printed(done, release):
    scores = np.load(release / "results.npz")["arr_0"]
    np.testing.assert_allclose(np.array(done.stdout.split(), float), scores[0], 1e-4)


@pytest.mark.parametrize("name", ["source.mlir", "imported.mlirbc", "optimized.mlir"])
def test_qc_files(tmp_path, release, name):
    model = Path(shutil.copy(release / name, tmp_path))
    check(interpreted(model), release)
    check(compiled(model), release)


def test_a_compiled_model(release):
    check(Program([BIN / "quantc-run", release / "stored.so"]), release)
    assert "output   scores: f32[n, 4]" in quantc("inspect", release / "stored.so").stdout


@pytest.mark.parametrize("rebuilt", [[], ["stored.so"], ["stored.h"], ["stored.so", "stored.h"]])
def test_a_c_program_with_the_old_or_a_new_library_and_header(tmp_path, release, rebuilt):
    quantc("compile", release / "source.mlir", "-o", tmp_path / "stored.so")
    for name in {"client.c", "stored.so", "stored.h"} - set(rebuilt):
        shutil.copy(release / name, tmp_path)
    call("gcc", "-Wall", "-Werror", "client.c", "./stored.so", "-o", "client", cwd=tmp_path)
    check_printed(call("./client", cwd=tmp_path), release)


@pytest.mark.parametrize(("emit", "suffix"), [("static", ".a"), ("so", ".so")])
@pytest.mark.parametrize(("compiler", "order"), [("gcc", 1), ("gcc", -1), ("clang++-22", 1)])
def test_models_of_two_versions_in_one_program(tmp_path, emit, suffix, compiler, order):
    """The order is that of the libraries on the command line, and that of their headers."""
    release = RELEASES[0]
    libraries = [release / f"stored{suffix}", tmp_path / f"fresh{suffix}"][::order]
    quantc("compile", release / "source.mlir", "--emit", emit, "-o", tmp_path / f"fresh{suffix}")
    headers = [f"-include{library.with_suffix('.h')}" for library in libraries]
    flags = ["-Wall", "-Werror", "-I", ROOT / "python-free-runtime/include", *headers]
    source = ["-xc++" if "++" in compiler else "-xc", release.with_name("two_versions.c"), "-xnone"]
    call(compiler, *flags, *source, *libraries, "-o", tmp_path / "client")
    rows = np.array(call(tmp_path / "client").stdout.split(), float).reshape(2, -1)
    np.testing.assert_allclose(rows, np.load(release / "results.npz")["arr_0"][[0, 0]], 1e-4)


def test_a_python_program(tmp_path, release):
    environment = {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "PYTHONPATH": ROOT / "tools/python",
        "QUANTC_CACHE": tmp_path,
    }
    done = call(sys.executable, release / "client.py", cwd=tmp_path, env=environment)
    check_printed(done, release)


def test_a_later_format_is_refused_as_such(tmp_path):
    message = "by a later quantc, with format 3"
    for name in "saved.mlir", "saved.mlirbc":
        quantc("compile", RELEASES[0] / "source.mlir", "--emit", "qc", "-o", tmp_path / name)
        saved = (tmp_path / name).read_bytes()
        later = saved.replace(b"#qc.format<2>", b"#qc.format<3>").replace(b"softmax", b"unknown")
        (tmp_path / name).write_bytes(later)
        assert message in quantc("inspect", tmp_path / name, status=1).stderr
    library = (RELEASES[0] / "stored.so").read_bytes()
    (tmp_path / "later.so").write_bytes(library.replace(b"quantc\0\0\1", b"quantc\0\0\3"))
    assert message in quantc("inspect", tmp_path / "later.so", status=1).stderr
