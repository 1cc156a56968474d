"""Replies, scores and beams through the C API have the same bits on both architectures."""

import re
from pathlib import Path

import decoders
from harness import ROOT, arm_runner, call, quantc

CLIENT = Path(__file__).with_name("reply_client.c")
RUNTIME = ROOT / "python-free-runtime"


def build_client(folder, target, *flags, from_sources=False):
    archive, program = folder / "model.a", folder / target
    quantc("compile", folder, "--generate", "--target", target, "--emit", "static", "-o", archive)
    if from_sources:
        # The runtime is built from its sources, so the archive gives only its kernels.
        runtime = re.search(r"qc_runtime_\w+", call("llvm-nm-22", archive).stdout)[0]
        call("ar", "d", archive, "runtime.o")
        flags = *flags, f"-Dqc_runtime_v1={runtime}", *(RUNTIME / "src").glob("*.c")
    call(
        "clang-22",
        "-fuse-ld=lld",
        "-I",
        RUNTIME / "include",
        *flags,
        CLIENT,
        archive,
        "-o",
        program,
    )
    return program


def test_both_architectures_print_the_same(tmp_path):
    decoders.write_int4(tmp_path)
    checks = "-fsanitize=address,undefined", "-fno-sanitize=function", "-fno-sanitize-recover"
    printed = call(build_client(tmp_path, "x86-avx2", *checks, from_sources=True)).stdout
    assert len(set(printed.splitlines())) > 200
    program = build_client(tmp_path, "aarch64-neon", "--target=aarch64-linux-gnu")
    assert call(*arm_runner("cortex-a53")[:-1], program).stdout == printed
