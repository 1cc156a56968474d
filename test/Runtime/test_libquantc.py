"""libquantc: what it exports, how it opens a model, and how programs and Python find it."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from harness import ROOT, call, quantc
from onnx_text import save
from quantc import RunError, load
from quantc.runtime import library

LIBRARY = ROOT / "build/lib/libquantc.so"
INCLUDE = ROOT / "python-free-runtime/include"
CLIENT = Path(__file__).with_name("libquantc_client.c")
STORED = ROOT / "test/Compatibility/format-2"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name, added, flags in [
        ("first", 1, []),
        ("second", 2, []),
        ("foreign", 1, ["--target=aarch64-neon"]),
    ]:
        graph = f"(float[2] x) => (float[2] y) <float k = {{{added}}}> {{ y = Add(x,k) }}"
        quantc("compile", save(folder, graph), *flags, "-o", folder / f"{name}.so")
    content = (folder / "first.so").read_bytes()
    (folder / "truncated.so").write_bytes(content[: len(content) // 2])
    os.mkfifo(folder / "pipe")
    source = "#include <stdlib.h>\n__attribute__((constructor)) void start(void) { abort(); }"
    call("clang-22", "-shared", "-fPIC", "-xc", "-", "-o", folder / "aborts.so", input=source)
    return folder


def test_it_needs_only_libc_and_exports_what_its_header_declares():
    dynamic = call("readelf", "-d", LIBRARY).stdout
    assert re.findall(r"(?:NEEDED|SONAME).*\[(.*)\]", dynamic) == ["libc.so.6", "libquantc.so.0"]
    header = call("clang-22", "-E", "-P", "-I", INCLUDE, INCLUDE / "quantc/libquantc.h").stdout
    assert "inline" not in header
    declared = set(re.findall(r"(qc_\w+)\(", header))
    exported = call("llvm-nm-22", "-DU", "--just-symbol-name", LIBRARY).stdout.split()
    assert {"qc_library_open", "qc_context_run", "qc_state_append"} <= declared == set(exported)


def test_a_client_that_pkg_config_builds(models, installed, tmp_path):
    environment = {**os.environ, "PKG_CONFIG_PATH": installed / "lib/pkgconfig"}
    flags = call("pkg-config", "--cflags", "--libs", "quantc", env=environment).stdout.split()
    call("gcc", CLIENT, *flags, f"-Wl,-rpath,{installed}/lib", "-o", tmp_path / "client")
    assert call(tmp_path / "client", cwd=models).stdout == "all expectations met\n"


def test_a_client_that_cmake_builds(models, installed, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(client C)
        find_package(quantc REQUIRED)
        add_executable(client {CLIENT})
        target_link_libraries(client PRIVATE quantc::libquantc)""")
    call("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={installed}", cwd=tmp_path)
    call("cmake", "--build", tmp_path / "build")
    assert call(tmp_path / "build/client", cwd=models).stdout == "all expectations met\n"


@pytest.mark.parametrize("compiler", [["gcc", "-xc", "-std=c99"], ["clang++-22", "-xc++"]])
def test_its_header_goes_with_a_models_in_either_order(models, compiler):
    ours, flags = INCLUDE / "quantc/libquantc.h", ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    for theirs in models / "first.h", STORED / "stored.h":
        for headers in (ours, theirs), (theirs, ours):
            source = "".join(f'#include "{each}"\n' for each in headers)
            call(*compiler, *flags, "-fsyntax-only", "-I", INCLUDE, "-", input=source)


def test_python_loads_a_path_again_after_it_is_compiled_again(models, tmp_path):
    # The system's loader would expand this name.
    path = Path(shutil.copy(models / "first.so", tmp_path / "$LIB.so"))
    earlier = load(path)
    Path(shutil.copy(models / "second.so", tmp_path / "new")).replace(path)
    x = np.zeros(2, np.float32)
    assert (earlier(x)[0], load(path)(x)[0]) == (1, 2)


def test_python_raises_what_open_would(models):
    with pytest.raises(FileNotFoundError, match=r"absent\.so"):
        load(models / "absent.so")
    with pytest.raises(ValueError, match="null byte"):
        load(f"{models}/first.so\0.txt")
    with pytest.raises(RunError, match="not compiled by quantc"):
        load(models / "aborts.so")


def test_python_finds_it_beside_the_programs_or_on_the_systems_path(models, installed, tmp_path):
    shutil.copytree(ROOT / "tools/python/quantc", tmp_path / "quantc")
    command = (
        sys.executable,
        "-c",
        f"import quantc; print(quantc.load('{models}/first.so')([0, 1]))",
    )
    assert call(*command, cwd=tmp_path, env={"PATH": installed / "bin"}).stdout == "[1. 2.]\n"
    without_programs = {"PATH": tmp_path, "LD_LIBRARY_PATH": installed / "lib"}
    assert call(*command, cwd=tmp_path, env=without_programs).stdout == "[1. 2.]\n"


def test_python_says_what_to_do_without_it(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "list_libquantc_paths", lambda: [tmp_path / "libquantc.so.0"])
    with pytest.raises(RunError, match=r"cannot load .*libquantc\.so\.0: .*; install quantc"):
        library.load_api.__wrapped__()
