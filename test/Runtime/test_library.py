"""Compiled models as libraries: what they need, what they export, and how they pick a target."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from harness import ARM_CPUS, BIN, EMULATED, ROOT, arm_runner, call, quantc
from onnx_text import save

CLIENT = ["-I", ROOT / "python-free-runtime/include", Path(__file__).with_name("api_client.c")]


def lookup_model(folder, factor):
    table = ",".join(str(value / 7) for value in range(30))
    weights = ",".join(str(value * 17 - 120) for value in range(15))
    return save(
        folder,
        f"""(int64[n] ids, uint8[n,5] bytes) => (float[n,3] y)
        <float[10,3] table = {{{table}}}, int8[5,3] w = {{{weights}}}, float k = {{{factor}}}> {{
          rows = Gather(table,ids) sums = MatMulInteger(bytes,w) reals = Cast<to=1>(sums)
          both = Mul(rows,reals) y = Mul(both,k) }}""",
    )


@pytest.mark.parametrize(("emit", "suffix"), [("so", ".so"), ("static", ".a")])
def test_a_c_program_links_two_models(tmp_path, target, emit, suffix):
    flags = ["--target", target, "--emit", emit, *["--emulate"] * (target in EMULATED)]
    libraries = [tmp_path / f"first{suffix}", tmp_path / f"second{suffix}"]
    for factor, library in enumerate(libraries, 1):
        quantc("compile", lookup_model(tmp_path, factor), *flags, "-o", library)
    triple = "aarch64-linux-gnu" if target in ARM_CPUS else "x86_64-linux-gnu"
    call(
        *["clang-22", f"--target={triple}", "-fuse-ld=lld", "-frounding-math", "-Wall", "-Werror"],
        *["-include", tmp_path / "first.h", "-include", tmp_path / "second.h"],
        *[*CLIENT, *libraries, "-lm", "-o", tmp_path / "client"],
    )
    emulator = arm_runner(ARM_CPUS[target])[:-1] if target in ARM_CPUS else []
    assert call(*emulator, tmp_path / "client").stdout == "all expectations met\n"


def test_the_same_libraries_load_under_musl(tmp_path):
    libraries = [tmp_path / "first.so", tmp_path / "second.so"]
    for factor, library in enumerate(libraries, 1):
        quantc("compile", lookup_model(tmp_path, factor), "--target", "x86-64", "-o", library)
    call("musl-gcc", "-frounding-math", *CLIENT, *libraries, "-o", tmp_path / "client")
    assert "ld-musl" in call("readelf", "-l", tmp_path / "client").stdout
    assert call(tmp_path / "client").stdout == "all expectations met\n"


def test_the_threads_have_no_data_race(tmp_path):
    """The runtime's sources come first, so the archives give only their kernels."""
    libraries = [tmp_path / "first.a", tmp_path / "second.a"]
    for factor, library in enumerate(libraries, 1):
        quantc("compile", lookup_model(tmp_path, factor), "--emit", "static", "-o", library)
    sources = (ROOT / "python-free-runtime/src").glob("*.c")
    flags = ["-O1", "-fsanitize=thread", "-frounding-math", "-fuse-ld=lld", "-lm"]
    call("clang-22", *flags, *CLIENT, *sources, *libraries, "-o", tmp_path / "client")
    assert call(tmp_path / "client").stdout == "all expectations met\n"


def test_an_archive_defines_only_prefixed_names(tmp_path):
    quantc("compile", lookup_model(tmp_path, 1), "--emit", "static", "-o", tmp_path / "mine.a")
    listing = call("llvm-nm-22", "--extern-only", "--defined-only", tmp_path / "mine.a").stdout
    names = re.findall(r"^\w+ \w (.*)", listing, re.MULTILINE)
    assert "mine_get" in names
    assert [name for name in names if not name.startswith("mine_")] == ["qc_runtime_v1"]


@pytest.mark.parametrize(
    ("family", "libc"),
    [
        ("x86-64", "/lib/x86_64-linux-gnu/libc.so.6"),
        ("aarch64", "/usr/aarch64-linux-gnu/lib/libc.so.6"),
    ],
)
def test_needs_only_libc_and_exports_one_function(tmp_path, family, libc):
    library = tmp_path / "model.so"
    source = ROOT / "test/EndToEnd/models/bert-dynamo.onnx"
    quantc("compile", source, "--target", family, "--name", "bert", "-o", library)

    def symbols(path, which):
        listing = call("llvm-nm-22", "-D", which, "--just-symbol-name", path).stdout
        return {name.partition("@")[0] for name in listing.split()}

    dynamic = call("readelf", "-d", library).stdout
    assert "Dynamic section" in dynamic
    assert set(re.findall(r"NEEDED.*\[(.*)\]", dynamic)) <= {"libc.so.6"}
    assert "pthread_create" in symbols(library, "-u") <= symbols(libc, "-U")
    assert symbols(library, "-U") == {"bert_get"}


def run_lookup(tmp_path, targets, runner, cap="", status=0):
    quantc("compile", lookup_model(tmp_path, 1), "--target", targets, "-o", tmp_path / "model.so")
    np.save(tmp_path / "ids.npy", np.zeros(1, np.int64))
    np.save(tmp_path / "bytes.npy", np.zeros((1, 5), np.uint8))
    flags = ["model.so", "--input", "ids.npy", "--input", "bytes.npy", "--bench", 1]
    environment = {**os.environ, "QUANTC_MAX_TARGET": cap}
    return call(*runner, *flags, cwd=tmp_path, env=environment, status=status)


def x86_runner(cpu):
    return ["qemu-x86_64", "-cpu", cpu, BIN / "quantc-run"]


@pytest.mark.parametrize(
    ("targets", "runner", "cap", "chosen"),
    [
        ("aarch64", arm_runner("max"), "", "aarch64-i8mm"),
        ("aarch64", arm_runner("neoverse-n1"), "", "aarch64-dotprod"),
        ("aarch64", arm_runner("neoverse-n1"), "aarch64-neon", "aarch64-neon"),
        ("aarch64", arm_runner("cortex-a53"), "", "aarch64-neon"),
        ("x86-64", x86_runner("max"), "", "x86-avx2"),
        ("x86-avx2,x86-avx512vnni", [BIN / "quantc-run"], "x86-avx512", "x86-avx2"),
    ],
)
def test_the_best_target_that_fits_is_chosen(tmp_path, targets, runner, cap, chosen):
    assert json.loads(run_lookup(tmp_path, targets, runner, cap).stdout)["target"] == chosen


@pytest.mark.parametrize(
    ("targets", "runner", "cap", "cause"),
    [
        ("aarch64-dotprod", arm_runner("cortex-a53"), "", "runs none of the model's targets"),
        ("x86-avx512vnni", x86_runner("max"), "", "runs none of the model's targets"),
        ("x86-amx,x86-avxvnni", x86_runner("Haswell"), "", "runs none of the model's targets"),
        ("x86-64", x86_runner("qemu64"), "", "runs none of the model's targets"),
        ("x86-64", [BIN / "quantc-run"], "x86-avx3", "QUANTC_MAX_TARGET names no target"),
        ("aarch64", [BIN / "quantc-run"], "", "compiled for aarch64"),
    ],
)
def test_an_unfit_processor_gets_an_error(tmp_path, targets, runner, cap, cause):
    assert cause in run_lookup(tmp_path, targets, runner, cap, status=1).stderr
