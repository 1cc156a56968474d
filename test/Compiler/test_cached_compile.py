"""`quantc compile --cache`, and `quantc cache`. Sessions test more of it, in test/Python."""

import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from harness import BIN, call, loaded, quantc
from onnx_text import parse

CHUNK_BYTES = 512 << 10
# Each of these makes the C library report a fault that a test could otherwise cause only as root.
FAULTS = {
    "noexec": """#define _GNU_SOURCE
        #include <sys/statvfs.h>
        int fstatvfs(int file, struct statvfs *to) { to->f_flag = ST_NOEXEC; return 0; }""",
    "no home folder": """#include <pwd.h>
        int getpwuid_r(uid_t user, struct passwd *to, char *text, size_t bytes,
                       struct passwd **found) { *found = 0; return 0; }""",
    "No space left": """#include <errno.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        ssize_t write(int file, const void *data, size_t bytes) {
          char link[32], path[4096] = "";
          sprintf(link, "/proc/self/fd/%d", file);
          if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/kept/"))
            return errno = ENOSPC, -1;
          return syscall(SYS_write, file, data, bytes);
        }""",
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QUANTC_CACHE", str(tmp_path / "kept"))
    model = parse("(float[n,3] x) => (float[n,3] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(3, 2, "f4"), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    return tmp_path / "kept"


def compile_cached(*flags, **options):
    return json.loads(quantc("compile", "m.onnx", "--cache", "--json", *flags, **options).stdout)


def get_factor(result):
    return loaded(result["output"])(np.ones((1, 3), "f4"))[0][0, 0]


def read_diagnostics(text):
    return [x for x in map(json.loads, text.splitlines()) if x["kind"] != "progress"]


def test_a_hit_gives_what_compiling_gave():
    np.save("x.npy", np.ones((1, 3), "f4"))
    flags = "--cache", "--json", "--optional", "--dim=rows=1", "--fix-input=x=x.npy"
    first, second = (quantc("compile", "m.onnx", *flags) for _ in range(2))
    assert json.loads(first.stdout) | {"cache_hit": True} == json.loads(second.stdout)
    assert not json.loads(first.stdout)["cache_hit"]
    assert first.stderr == second.stderr and "--dim=rows=1 is passed over" in first.stderr


def test_an_output_is_the_same_with_and_without_the_cache():
    def write(*flags):
        quantc("compile", "m.onnx", "-o", "m.so", "--depfile", "m.d", "--target=x86-avx2", *flags)
        files = [Path(f"m.{kind}") for kind in ("so", "h", "d")]
        written = [(path.read_bytes(), path.stat().st_mode) for path in files]
        for path in files:
            path.unlink()
        return written

    assert write() == write("--cache") == write("--cache") == write("--cache-read-only")
    assert (
        "would replace" in quantc("compile", "m.onnx", "--cache", "-o", "weights", status=1).stderr
    )


def test_an_output_does_not_name_another_copy_of_the_model():
    shutil.copy("m.onnx", "secret.onnx")
    for name in "secret.onnx", "m.onnx":
        quantc("compile", name, "--cache", "-o", "m.so")
    assert b"secret" not in Path("m.so").read_bytes()


def test_an_optional_generate_is_passed_over():
    done = quantc("compile", "m.onnx", "--cache", "--optional", "--generate", "--context=8")
    assert "--generate is passed over" in done.stderr


def test_the_key_holds_each_flag_that_changes_the_library():
    np.save("x.npy", np.ones((5, 3), "f4"))
    choices = [
        [],
        ["--name=other"],
        ["--target=aarch64-neon"],
        ["--target=aarch64-neon", "--emulate"],
        ["--dim=n=2"],
        ["--optional", "--dim=n=2"],
        ["--example-input=x.npy"],
        ["--zero-subnormal-weights"],
    ]
    assert len({compile_cached(*flags)["output"] for flags in choices}) == len(choices)


def test_a_named_target_does_not_depend_on_the_processor(monkeypatch):
    compile_cached("--target=x86-64")
    monkeypatch.setenv("QUANTC_MAX_TARGET", "x86-avx2")
    assert compile_cached("--target=x86-64")["cache_hit"]
    assert compile_cached()["summary"]["targets"] == ["x86-avx2"]


def test_the_key_covers_each_chunk_of_a_file_on_any_number_of_threads():
    chunks = [bytes([index]) * CHUNK_BYTES for index in range(9)]
    content = Path("weights").read_bytes().ljust(CHUNK_BYTES) + b"".join(chunks) + b"end"
    Path("weights").write_bytes(content)
    compile_cached()
    one = {min(os.sched_getaffinity(0))}
    assert compile_cached(preexec_fn=lambda: os.sched_setaffinity(0, one))["cache_hit"]
    places = [0, CHUNK_BYTES - 1, CHUNK_BYTES, 5 * CHUNK_BYTES + 7, len(content) - 1]
    variants = [content[:at] + b"\xff" + content[at + 1 :] for at in places]
    swapped = content.replace(chunks[3] + chunks[4], chunks[4] + chunks[3])
    for variant in [*variants, swapped, content[:-1], content + b"\0"]:
        Path("weights").write_bytes(variant)
        quantc("compile", "m.onnx", "--cache-read-only", status=1)


def test_a_cache_that_is_only_read(cache):
    done = quantc("compile", "m.onnx", "--cache-read-only", "--diagnostics=json", status=1)
    assert [x["kind"] for x in read_diagnostics(done.stderr)] == ["cache"]
    assert quantc("compile", "m.onnx", "--cache-read-only", "-o", "m.so").stderr == ""
    assert not cache.exists()


@pytest.mark.parametrize("name", ["weights", "m.onnx"])
def test_a_file_that_changes_during_the_compile_is_not_cached(cache, name):
    """The compiler cannot finish printing its IR until the pipe is read."""
    command = [BIN / "quantc", "compile", "m.onnx", "--cache", "--mlir-print-ir-after-all"]
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with subprocess.Popen(command, stderr=writer) as process, os.fdopen(reader, "rb", 0) as pipe:
        os.close(writer)
        pipe.read(1)
        if name == "weights":
            np.full(3, 3, "f4").tofile(name)
        else:
            Path(name).write_bytes(Path(name).read_bytes().replace(b"main", b"mine"))
        assert b"changed while it was compiled" in pipe.read()
    assert process.returncode == 1 and not list(cache.glob("*/*.so"))
    assert get_factor(compile_cached()) == (3 if name == "weights" else 2)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_cache_that_cannot_be_used(tmp_path, cache, monkeypatch, fault):
    call("clang-22", "-shared", "-fPIC", "-xc", "-", "-o", "fault.so", input=FAULTS[fault])
    if fault == "no home folder":
        for name in "QUANTC_CACHE", "XDG_CACHE_HOME", "HOME":
            monkeypatch.delenv(name, raising=False)
    environment = os.environ | {"LD_PRELOAD": str(tmp_path / "fault.so")}
    for flags, status, severity in [([], 1, "error"), (["-o", "m.so"], 0, "warning")]:
        flags += ["--cache", "--diagnostics=json"]
        done = quantc("compile", "m.onnx", *flags, status=status, env=environment)
        (told,) = read_diagnostics(done.stderr)
        assert (told["severity"], told["kind"]) == (severity, "cache") and fault in told["message"]
    assert get_factor({"output": "m.so"}) == 2
    assert {path.name for path in cache.glob("*/*")} <= {"lock"}


def test_list_and_clear(cache, monkeypatch):
    compile_cached("--dim=n=2", "--target=x86-avx2")
    monkeypatch.setenv("QUANTC_CACHE_LIMIT", "1.5 gb")
    entry, total = quantc("cache", "list").stdout.splitlines()
    assert entry.endswith("MB  m.onnx --target=x86-avx2 --dim=n=2")
    assert total.startswith(f"{cache}: ") and total.endswith(" of 1500.0 MB")
    quantc("cache", "clear")
    assert not list(cache.iterdir())
    monkeypatch.setenv("QUANTC_CACHE_LIMIT", "much")
    assert "takes a size such as" in quantc("cache", "list", status=2).stderr


@pytest.mark.parametrize("flags", ["--emit=static", "--generate", "--depfile=m.d"])
def test_flags_that_do_not_go_with_the_cache(flags):
    quantc("compile", "m.onnx", "--cache", flags, status=2)
