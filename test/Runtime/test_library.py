"""Compiled models as libraries: what they need, what they export, and how they pick a target."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from harness import ARM_CPUS, BIN, EMULATED, ROOT, Program, arm_runner, call, quantc
from onnx_text import save
from quantc import load

CLIENT = ["-I", ROOT / "python-free-runtime/include", Path(__file__).with_name("api_client.c")]

SOURCES = ROOT / "python-free-runtime/src"
TSAN = ["-O1", "-fsanitize=thread", "-fuse-ld=lld"]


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


def test_a_library_that_a_user_links_from_the_archive(tmp_path):
    """The linker puts the build ID and the model's note in one segment."""
    archive, library = tmp_path / "mine.a", tmp_path / "mine.so"
    quantc(
        "compile",
        save(tmp_path, "(float[2] x) => (float[2] y) { y = Neg(x) }"),
        "--emit",
        "static",
        "-o",
        archive,
    )
    call("gcc", "-shared", "-Wl,--build-id,-u,mine_get", archive, "-o", library)
    assert ".note.gnu.build-id .note.quantc" in call("readelf", "-lW", library).stdout
    x = np.float32([1, -2])
    assert Program([BIN / "quantc-run", library])(x)[0].tolist() == [-1, 2]
    assert load(library)(x).tolist() == [-1, 2]


def test_the_same_libraries_load_under_musl(tmp_path):
    libraries = [tmp_path / "first.so", tmp_path / "second.so"]
    for factor, library in enumerate(libraries, 1):
        quantc("compile", lookup_model(tmp_path, factor), "--target", "x86-64", "-o", library)
    call("musl-gcc", "-frounding-math", *CLIENT, *libraries, "-o", tmp_path / "client")
    assert "ld-musl" in call("readelf", "-l", tmp_path / "client").stdout
    assert call(tmp_path / "client").stdout == "all expectations met\n"


def list_definitions(archive):
    listing = call("llvm-nm-22", "--extern-only", "--defined-only", archive).stdout
    return re.findall(r"^\w+ \w (.*)", listing, re.MULTILINE)


def test_the_threads_have_no_data_race(tmp_path):
    """The runtime is built from its sources, so the archives give only their kernels."""
    libraries = [tmp_path / "first.a", tmp_path / "second.a"]
    for factor, library in enumerate(libraries, 1):
        quantc("compile", lookup_model(tmp_path, factor), "--emit", "static", "-o", library)
        (runtime,) = (name for name in list_definitions(library) if name.startswith("qc_runtime"))
        call("ar", "d", library, "runtime.o")
    flags = [*TSAN, f"-Dqc_runtime_v1={runtime}", "-frounding-math", "-lm"]
    call("clang-22", *flags, *CLIENT, *SOURCES.glob("*.c"), *libraries, "-o", tmp_path / "client")
    assert call(tmp_path / "client").stdout == "all expectations met\n"


@pytest.mark.parametrize("flags", [["-O2"], TSAN], ids=["plain", "tsan"])
def test_the_pool_under_stress(tmp_path, flags):
    parts = "pool.c", "processor.c", "affinity.c", "cpu_quota.c"
    sources = Path(__file__).with_name("pool_stress.c"), *(SOURCES / name for name in parts)
    call(
        "clang-22", *flags, "-I", SOURCES.with_name("include"), *sources, "-o", tmp_path / "stress"
    )
    assert call(tmp_path / "stress").stdout == "all expectations met\n"


@pytest.mark.parametrize("target", ["x86-avx2", "aarch64-neon"])
def test_an_archive_defines_its_prefix_and_a_hash_of_its_runtime(tmp_path, target):
    archive = tmp_path / "mine.a"
    flags = ["--target", target, "--emit", "static"]
    quantc("compile", lookup_model(tmp_path, 1), *flags, "-o", archive)
    names = list_definitions(archive)
    assert "mine_get" in names
    (runtime,) = (name for name in names if not name.startswith("mine_"))
    assert re.fullmatch("qc_runtime_[0-9a-f]{16}", runtime)


def test_runtimes_share_a_name_only_if_they_are_identical(tmp_path):
    def name_runtime(version):
        source, runtime = f"const int qc_runtime_v1 = {version}, other;", tmp_path / "runtime.o"
        call("clang-22", "-c", "-xc", "-", "-o", runtime, input=source)
        script = SOURCES.with_name("NameRuntime.cmake")
        call("cmake", "-DOBJCOPY=llvm-objcopy-22", f"-DOBJECT={runtime}", "-P", script)
        (name,) = list_definitions(runtime)
        return name

    assert name_runtime(1) == name_runtime(1) != name_runtime(2)


@pytest.mark.parametrize(("emit", "output"), [("so", "app.so"), ("static", "app.a")])
def test_only_a_header_of_quantcs_is_replaced(tmp_path, emit, output):
    command = ["compile", lookup_model(tmp_path, 1), "--emit", emit, "-o", tmp_path / output]
    header, mine = tmp_path / "app.h", "void start(void); /* Generated by quantc. */\n"
    header.write_text(mine)
    assert "app.h', which quantc did not write" in quantc(*command, status=1).stderr
    assert header.read_text() == mine
    assert not (tmp_path / output).exists()

    header.write_text("")
    assert "replace the library's header" in quantc(*command, "--depfile", header, status=1).stderr
    for name in "first", "second":
        quantc(*command, "--name", name)
        assert f"{name}_get" in header.read_text()


@pytest.mark.parametrize(
    ("family", "libc"),
    [
        ("x86-64", "/lib/x86_64-linux-gnu/libc.so.6"),
        ("aarch64", "/usr/aarch64-linux-gnu/lib/libc.so.6"),
    ],
)
def test_needs_only_an_old_libc_and_exports_one_function(tmp_path, family, libc):
    library = tmp_path / "model.so"
    source = ROOT / "test/EndToEnd/models/bert-dynamo.onnx"
    quantc("compile", source, "--target", family, "--name", "bert", "-o", library)

    def symbols(path, which):
        return set(call("llvm-nm-22", "-D", which, "--just-symbol-name", path).stdout.split())

    # That is where glibc had its threads before 2.34. It brings in libc itself.
    needed = re.findall(r"NEEDED.*\[(.*)\]", call("readelf", "-d", library).stdout)
    assert needed == ["libpthread.so.0"]
    # glibc keeps each symbol under the version that first had it.
    versions = (re.fullmatch(r"(\w+)@+GLIBC_2\.(\d+).*", name) for name in symbols(libc, "-U"))
    in_glibc_2_28 = {found[1] for found in versions if found and int(found[2]) <= 28}
    assert "pthread_create" in symbols(library, "-u") <= in_glibc_2_28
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
