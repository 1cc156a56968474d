"""The inner loops of real objects, disassembled. No processor of the target's kind is needed."""

import math
import re

import numpy as np
import pytest

from harness import call, quantc
from qc_text import Function, extreme_integers


def inner_loops(tmp_path, target, instruction=""):
    """The loop in each tile function, for a product of every kind of size and tile.

    A target with several instructions has functions for each, so this takes those of one.
    """
    rng, f = np.random.default_rng(0), Function()
    x = f.input("ui8", "rows", 768)
    results = []
    for columns in (16, 32, 48, 64):
        weights = f.constant(extreme_integers(rng, "i8", (columns, 768)))
        results.append(f.op("dense", x, weights, element="i32", shape=("rows", columns)))
    open_lhs = f.input("ui8", "rows", "depth")
    for columns in (32, 48, "columns"):
        operands = open_lhs, f.input("i8", "depth", columns)
        results.append(f.op("batch_matmul", *operands, element="i32", shape=("rows", columns)))
    library = tmp_path / "model.so"
    quantc("compile", f.save(tmp_path / "model.mlir", results), "--target", target, "-o", library)
    listing = call("llvm-objdump-22", "-d", "--no-show-raw-insn", library).stdout

    loops = {}
    for name, body in re.findall(r"<(\S+\.tile_\S+)>:\n(.*?)\n\n", listing, re.DOTALL):
        code = [(int(at, 16), text) for at, text in re.findall(r"(\w+):\s+(.*)", body)]
        jumps = [(at, re.match(r"(?:j|b\.|cb)\w+\s.*?0x(\w+) <", text)) for at, text in code]
        backward = [(int(to[1], 16), at) for at, to in jumps if to and int(to[1], 16) < at]
        spans = [[text for at, text in code if start <= at <= end] for start, end in backward]
        loops[name] = max(spans, key=lambda loop: (count(loop, instruction), -len(loop)))
    assert len(loops) >= 4
    chosen = {name: loop for name, loop in loops.items() if count(loop, instruction)}
    assert chosen
    return chosen


def count(loop, pattern):
    return sum(bool(re.search(pattern, text)) for text in loop)


def tile_shape(name):
    return [int(size) for size in re.search(r"_(\d+)x(\d+)\.", name).groups()]


def tile_size(name):
    return math.prod(tile_shape(name))


def test_vnni_loops_use_vpdpbusd_without_spills(tmp_path):
    for name, loop in inner_loops(tmp_path, "x86-avx512vnni").items():
        assert count(loop, r"vpdpbusd.*%zmm") == tile_size(name) // 16, name
        assert count(loop, r"\(%rsp") == 0, name


def test_dotprod_loops_use_sdot_by_lane_without_spills(tmp_path):
    for name, loop in inner_loops(tmp_path, "aarch64-dotprod", "sdot").items():
        assert count(loop, r"sdot.*\.4b\[") == tile_size(name), name
        assert count(loop, r"\[sp|\[x29|^st") == 0, name


def test_amx_loops_load_each_block_once(tmp_path):
    for name, loop in inner_loops(tmp_path, "x86-amx", "tdpbusd").items():
        rows, columns = (size // 16 for size in tile_shape(name))
        assert count(loop, "tdpbusd") == rows * columns, name
        assert count(loop, "tileloadd") == rows + columns, name
    listing = call("llvm-objdump-22", "-d", tmp_path / "model.so").stdout
    assert "ldtilecfg" in listing
    assert "tilerelease" in listing
    assert re.search(r"tdpbusd((?!ret).)*prefetcht1", listing, re.DOTALL)


def test_i8mm_loops_only_load_and_multiply(tmp_path):
    for name, loop in inner_loops(tmp_path, "aarch64-i8mm", "smmla").items():
        assert count(loop, r"\bv\d") == count(loop, "smmla") == tile_size(name) // 4, name
        assert count(loop, r"\[sp|^st") == 0, name


@pytest.mark.parametrize(
    ("target", "processor", "instruction", "per_cycle", "excess"),
    [
        ("x86-avx512vnni", "cascadelake", "vpdpbusd", 2, 0.1),
        ("x86-avx512vnni", "znver4", "vpdpbusd", 0.5, 0.17),
        ("aarch64-dotprod", "neoverse-n1", "sdot", 2, 0.1),
        ("aarch64-dotprod", "neoverse-v1", "sdot", 4, 0.1),
        ("aarch64-i8mm", "neoverse-v1", "smmla", 4, 0.1),
    ],
)
def test_the_largest_tile_is_near_the_issue_limit(
    tmp_path, target, processor, instruction, per_cycle, excess
):
    """`per_cycle` is the instruction's rate in LLVM's model of the processor."""
    loops = inner_loops(tmp_path, target, instruction)
    largest = max(map(tile_size, loops))
    triple = "x86_64" if target.startswith("x86") else "aarch64"
    for name in (name for name in loops if tile_size(name) == largest):
        # The closing branch has a target that only the disassembler can name.
        source = "\n".join(loops[name][:-1])
        flags = [f"-mtriple={triple}", f"-mcpu={processor}", "-iterations=1000"]
        report = call("llvm-mca-22", *flags, input=source).stdout
        cycles = int(re.search(r"Total Cycles:\s*(\d+)", report)[1]) / 1000
        assert cycles <= (1 + excess) * count(loops[name], instruction) / per_cycle, name


@pytest.mark.parametrize(
    ("target", "wanted", "unwanted"),
    [
        ("x86-avxvnni", r"\{vex\}\s+vpdpbusd.*%ymm", "%zmm"),
        ("x86-avx512", "vpmaddubsw.*%zmm", "vpdpbusd"),
        ("x86-avx2", "vpmaddubsw.*%ymm", "%zmm"),
        ("aarch64-neon", "sadalp", "sdot"),
    ],
)
def test_other_targets_use_their_instructions(tmp_path, target, wanted, unwanted):
    for name, loop in inner_loops(tmp_path, target).items():
        assert count(loop, wanted) > 0, name
        assert count(loop, unwanted) == 0, name
        assert count(loop, r"mm\d+.*\(%rsp|\(%rsp.*mm\d|\bq\d+, \[sp") == 0, name
