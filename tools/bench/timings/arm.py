"""Simulates a run on a Neoverse N1, in quantc and in ONNX Runtime's build for AArch64.

QEMU runs both, and _arm/count.c prices each basic block.
"""

import hashlib
import os
import re
import statistics
import subprocess
import tempfile
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

from common.flags import make_parser, parse_flags
from common.measure import Array, Feed
from common.programs import BIN, Compiled, output_of
from models.onnx_export import cached
from models.speed_suite import MODELS
from models.wheels import fetch_wheel

DEFAULT_MODELS = (
    "minilm-dynamic",
    "bert-base-dynamic",
    "bert-base-qdq",
    "mobilebert-qdq",
    "resnet-50-qdq",
    "mobilenet-v2-qdq",
    "unet-qdq",
)
SOURCES = Path(__file__).with_name("_arm")
TARGET, DOTS_PER_CYCLE = "aarch64-dotprod", 2
PROCESSOR = """processor\t: {}
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm \
lrcpc dcpop asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x3
CPU part\t: 0xd0c
CPU revision\t: 1

"""
Command = Sequence[str | Path]


class Blocks(NamedTuple):
    """The cost of each basic block. Addresses count from the library that was opened by a path."""

    addresses: Array
    cycles: Array
    dots: Array


def build_peer(tools: Path, program: Path) -> None:
    requirement = f"onnxruntime=={onnxruntime.__version__}"
    library = tools / "libonnxruntime.so.1"
    with zipfile.ZipFile(fetch_wheel(requirement, tools, "manylinux_2_28_aarch64")) as wheel:
        member = next(name for name in wheel.namelist() if "libonnxruntime.so" in name)
        library.write_bytes(wheel.read(member))
    # The wheel has no header.
    with tempfile.TemporaryDirectory() as folder:
        prefix = Path(folder) / "headers"
        package = "-c", "conda-forge", "--no-deps", "onnxruntime-cpp"
        output_of("micromamba", "create", "-y", "-p", prefix, *package)
        headers = next(prefix.rglob("onnxruntime_c_api.h")).parent
        flags = "--target=aarch64-linux-gnu", "-fuse-ld=lld", "-O2", f"-I{headers}"
        linking = library, "-Wl,-rpath,$ORIGIN,--allow-shlib-undefined"
        output_of("clang-22", *flags, SOURCES / "peer.c", *linking, "-o", program)


def prepare(tools: Path) -> None:
    # ONNX Runtime reads the processor's description, and would find the host's.
    (tools / "root/proc").mkdir(parents=True, exist_ok=True)
    processors = map(PROCESSOR.format, range(os.cpu_count() or 1))
    (tools / "root/proc/cpuinfo").write_text("".join(processors))
    if not (tools / "root/lib").exists():
        (tools / "root/lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    output_of("cc", "-O2", "-shared", "-fPIC", SOURCES / "count.c", "-o", tools / "count.so")
    cached(tools / "peer", lambda program: build_peer(tools, program))


def simulate(tools: Path, command: Command) -> Blocks:
    qemu: Command = "qemu-aarch64", "-cpu", "neoverse-n1", "-L", tools / "root"
    counting: Command = "-plugin", tools / "count.so", "-E", "LD_DEBUG=files"
    log = subprocess.run([*qemu, *counting, *command], check=True, capture_output=True, text=True)
    base = re.search(r"file=/.*generating link map\n.*base: (\w+)", log.stderr)
    lines = re.findall(r"^block (\d+) (\d+) (\d+)$", log.stderr, re.MULTILINE)
    addresses, quarter_cycles, dots = np.array(lines, np.int64).T
    return Blocks(addresses - (int(base[1], 16) if base else 0), quarter_cycles / 4, dots)


def simulate_one_more_run(tools: Path, command: Callable[[int], Command]) -> Blocks:
    """Leaves out starting, by subtracting a process that has one run from one that has two."""
    one, two = (simulate(tools, command(runs)) for runs in (1, 2))
    return Blocks(
        np.concatenate([two.addresses, one.addresses]),
        np.concatenate([two.cycles, -one.cycles]),
        np.concatenate([two.dots, -one.dots]),
    )


def count_peer(tools: Path, model: Path, feed: Feed) -> tuple[float, float]:
    """Returns the cycles and dot instructions. They are cached for these files and prices."""
    digest = hashlib.sha256(model.read_bytes() + (SOURCES / "count.c").read_bytes())
    inputs: list[str | Path] = []
    for index, (name, array) in enumerate(feed.items()):
        digest.update(array.tobytes())
        array.tofile(raw := tools / f"input_{index}")
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        inputs += [name, str(element), "x".join(map(str, array.shape)), raw]

    def count(path: Path) -> None:
        blocks = simulate_one_more_run(
            tools, lambda runs: [tools / "peer", model, str(runs), *inputs]
        )
        path.write_text(f"{blocks.cycles.sum()} {blocks.dots.sum()}")

    cycles, dots = cached(tools / f"{digest.hexdigest()}.txt", count).read_text().split()
    return float(cycles), float(dots)


def sum_by_function(library: Path, blocks: Blocks) -> Counter[str]:
    """The names are those in the output of `quantc compile --emit asm`."""
    listing = output_of("nm", "--print-size", library)
    cycles = Counter[str]()
    for start, size, name in re.findall(rf"(\w+) (\w+) t {TARGET}\.(\S+)", listing):
        offsets = blocks.addresses - int(start, 16)
        cycles[name] = round(blocks.cycles[(offsets >= 0) & (offsets < int(size, 16))].sum())
    return cycles


def describe(cycles: float, dots: float) -> str:
    return f"{cycles / 1e6:.1f} million cycles, {dots / DOTS_PER_CYCLE / cycles:.0%} of them dots"


def compare(name: str, cache: Path, tools: Path, functions: int) -> float:
    model = MODELS[name]
    file, feed = model.files(name, cache)[1], model.feed(model.size)
    with tempfile.TemporaryDirectory() as folder:
        compiled = Compiled(file, Path(folder), f"--target={TARGET}")
        arguments = compiled.command(feed)[1:]
        blocks = simulate_one_more_run(
            tools, lambda runs: [BIN / "quantc-run-aarch64", *arguments, f"--bench={runs}"]
        )
        by_function = sum_by_function(compiled.library, blocks)
    ours, theirs = (blocks.cycles.sum(), blocks.dots.sum()), count_peer(tools, file, feed)
    ratio = float(theirs[0] / ours[0])
    print(f"{name}: {ratio:.2f}x; quantc {describe(*ours)}; ONNX Runtime {describe(*theirs)}")
    for function, cycles in by_function.most_common(functions):
        print(f"  {cycles / ours[0]:6.1%}  {function}", flush=True)
    return ratio


def main() -> None:
    parser = make_parser(__doc__, has_cache=True)
    parser.add_argument("--model", action="append", choices=MODELS)
    about = "list this many of quantc's kernels and microkernels, by their cycles"
    parser.add_argument("--profile", type=int, default=0, metavar="N", help=about)
    flags = parse_flags(parser)
    tools = flags.cache / f"arm-{onnxruntime.__version__}"
    prepare(tools)
    names = flags.model or DEFAULT_MODELS
    ratios = [compare(name, flags.cache, tools, flags.profile) for name in names]
    print(f"Simulated: worst {min(ratios):.2f}x, mean {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
