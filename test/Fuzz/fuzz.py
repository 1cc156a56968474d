"""Runs the fuzzers, on seeds made from the tests' own fixtures."""

import argparse
import io
import itertools
import os
import subprocess
import sys
import zipfile

import numpy as np

from harness import ROOT
from random_graphs.regions import put_in_regions
from random_graphs.trials import generate

BUILD = ROOT / "build/fuzz"
# The libraries of MLIR and protobuf are not instrumented, and a pickle may hold a cycle.
SANITIZER = "allow_user_poisoning=0:detect_container_overflow=0:detect_leaks=0"
# Recording where memory was allocated would take most of the time.
SANITIZER += ":malloc_context_size=0"


def onnx_seeds():
    yield from (path.read_bytes() for path in (ROOT / "test/EndToEnd/models").glob("*.onnx"))
    for graph in map(generate, range(400)):
        part = graph.with_steps(graph.steps[:6], {})
        for model in part.to_onnx(part.leaves), put_in_regions(part)[0]:
            if len(seed := model.SerializeToString()) < 4000:
                yield seed


def archive_seeds(suffix):
    for path in sorted((ROOT / "test/Import/Torch/archives").glob("*.pt*")):
        with zipfile.ZipFile(path) as archive:
            archive.extractall(BUILD / "archives")
            names = (name for name in archive.namelist() if name.endswith(suffix))
            yield from (f"{name}\n".encode() + archive.read(name) for name in names)


def npy_seeds():
    types, shapes = ["<f4", ">f8", "?", "i1", ">u2", "<i4", "<u8"], [(), (0, 2), (2, 3, 4)]
    for dtype, shape, order, major in itertools.product(types, shapes, "CF", (1, 2, 3)):
        file = io.BytesIO()
        np.lib.format.write_array(file, np.ones(shape, dtype, order), (major, 0))
        yield file.getvalue()


FUZZERS = {
    "onnx": ("onnx", onnx_seeds()),
    "pt2": ("archive", archive_seeds(".json")),
    "pickle": ("archive", archive_seeds(".pkl")),
    "script": ("archive", archive_seeds(".py")),
    "npy": ("npy", npy_seeds()),
}


def fuzz(name, seconds):
    program, seeds = FUZZERS[name]
    corpus, findings = BUILD / "corpus" / name, ROOT / "build/findings"
    for folder in corpus, findings, BUILD / "archives":
        folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        (corpus / f"seed-{index}").write_bytes(seed)
    flags = f"-max_total_time={seconds}", f"-artifact_prefix={findings}/{name}-", "-timeout=30"
    log = findings / f"{name}.log"
    with log.open("w") as file:
        status = subprocess.call(
            [BUILD / f"bin/fuzz-{program}", *flags, "-close_fd_mask=2", corpus],
            cwd=BUILD / "archives",
            stderr=file,
            env={**os.environ, "ASAN_OPTIONS": SANITIZER, "UBSAN_OPTIONS": "print_stacktrace=1"},
        )
    last = log.read_text(errors="replace").splitlines()[-1]
    print(f"{name}: {f'FAILED; see {log}' if status else last}", flush=True)
    return status == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="tools/dev check fuzzers", description=__doc__)
    parser.add_argument("--fuzzer", action="append", choices=FUZZERS, help="default: all")
    parser.add_argument("--seconds", type=int, default=1200, help="for each")
    options = parser.parse_args()
    results = [fuzz(name, options.seconds) for name in options.fuzzer or FUZZERS]
    sys.exit(not all(results))
