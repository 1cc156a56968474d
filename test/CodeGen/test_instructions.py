"""The inner loops of real objects, disassembled. No processor of the target's kind is needed."""

import re

import numpy as np
import pytest

from harness import call, quantc
from qc_text import Function, extreme_integers


def inner_loops(tmp_path, target):
    """The loop in each tile function, for a product of every kind of size and tile."""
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
        start, end = max(backward, key=lambda span: span[1] - span[0])
        loops[name] = [text for at, text in code if start <= at <= end]
    assert len(loops) >= 4
    return loops


def count(loop, pattern):
    return sum(bool(re.search(pattern, text)) for text in loop)


def tile_size(name):
    rows, columns = re.search(r"_(\d+)x(\d+)\.", name).groups()
    return int(rows) * int(columns)


def test_vnni_loops_use_vpdpbusd_without_spills(tmp_path):
    for name, loop in inner_loops(tmp_path, "x86-avx512vnni").items():
        assert count(loop, r"vpdpbusd.*%zmm") == tile_size(name) // 16, name
        assert count(loop, r"\(%rsp") == 0, name


def test_dotprod_loops_use_sdot_by_lane_without_spills(tmp_path):
    for name, loop in inner_loops(tmp_path, "aarch64-dotprod").items():
        assert count(loop, r"sdot.*\.4b\[") == tile_size(name), name
        assert count(loop, r"\[sp|\[x29|^st") == 0, name


@pytest.mark.parametrize(
    ("target", "wanted", "unwanted"),
    [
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
