"""Compares quantc's speed with other engines'. docs/performance.md gives the method."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnxruntime as ort

from common.engines import ORT_SATURATES, Engine, OnnxRuntime, Quantc
from common.flags import add_baseline_flags, make_parser, parse_flags
from common.measure import (
    CPU_INFO,
    Array,
    Feed,
    describe_processor,
    distance,
    median_ratio,
    time_runs,
)
from common.programs import (
    Compiled,
    compare_compile_times,
    measure_command,
    output_of,
    share_in_int8,
)
from models.speed_suite import MODELS, Model, Size
from timings import _chart
from timings._inductor import Inductor
from timings._openvino import OpenVino

MAX_DISTANCE_RATIO = 1.2
FASTEST = "the fastest peer"
FASTEST_IN_FLOAT32 = "the fastest peer in float32"
BASELINE = "baseline"
INT16 = "quantc, int16"
BFLOAT16 = "OpenVINO, bfloat16"
INDUCTOR = "PyTorch Inductor"
PARTS = ("openvino", "inductor", "threads", "sizes", "start")
PARTS_WITH_PEERS = ("openvino", "inductor", "start")
Makers = dict[str, Callable[[], Engine]]
# For each peer, its time divided by quantc's.
Ratios = dict[str, float]


def start_engines(makers: Makers, feed: Feed) -> dict[str, Engine]:
    engines = {}
    for name, make in makers.items():
        try:
            engine = make()
            engine.run(feed)
            engines[name] = engine
        except Exception as error:
            if name.startswith("quantc"):
                raise
            print(f"  {name} cannot run it: {str(error).strip().splitlines()[0][:120]}")
    return engines


class Race:
    """Times one model on quantc, on the baseline if there is one, and on the peers."""

    def __init__(self, name: str, folder: Path, flags: argparse.Namespace) -> None:
        self.model: Model = MODELS[name]
        self.flags = flags
        self.float_file, self.file = self.model.files(name, flags.cache)
        self.compiled = Compiled(self.file, folder)
        self.is_float = self.model.form == "float"
        self.int16 = None
        if self.is_float:
            self.int16 = Compiled(self.file, folder / "int16", "--precision=int16")
        self.feed = self.model.feed(self.model.size)
        self.baseline = None
        if flags.baseline:
            try:
                self.baseline = Compiled(self.file, folder / BASELINE, programs=flags.baseline)
            except subprocess.CalledProcessError:
                print("  the baseline cannot compile it")

    def onnx_engines(self, threads: int, parts: list[str]) -> Makers:
        makers: Makers = {"quantc": partial(Quantc, self.compiled, threads)}
        if self.int16:
            makers[INT16] = partial(Quantc, self.int16, threads)
        if self.baseline:
            makers[BASELINE] = partial(Quantc, self.baseline, threads)
        if self.flags.no_peers:
            return makers
        makers["ONNX Runtime"] = partial(OnnxRuntime, self.file, threads, exact=ORT_SATURATES)
        if ORT_SATURATES and not self.is_float:
            makers["ONNX Runtime, saturating"] = partial(OnnxRuntime, self.file, threads)
        if "openvino" in parts:
            openvino = partial(OpenVino, self.file, self.feed, threads)
            makers["OpenVINO"] = partial(openvino, "f32") if self.is_float else openvino
            if self.is_float and "_bf16" in CPU_INFO:
                makers[BFLOAT16] = openvino
        return makers

    def time_engines(self, engines: dict[str, Engine], feed: Feed, label: str) -> dict[str, Ratios]:
        """Returns the ratios of each of our libraries, under its precision and the label."""
        runs = {name: partial(engine.run, feed) for name, engine in engines.items()}
        times = time_runs(runs, self.flags.rounds)
        precisions = {"quantc": "float32" if self.is_float else "int8", INT16: "int16"}
        ours = {
            precision: times.pop(name) for name, precision in precisions.items() if name in times
        }
        results = {}
        for precision, own in ours.items():
            ratios = {name: median_ratio(each, own) for name, each in times.items()}
            if peers := {name: ratio for name, ratio in ratios.items() if name != BASELINE}:
                ratios[FASTEST] = min(peers.values())
                if peers.pop(BFLOAT16, None):
                    ratios[FASTEST_IN_FLOAT32] = min(peers.values())
            listed = "; ".join(f"{name} {ratio:.2f}x" for name, ratio in ratios.items())
            print(f"  {precision}, {label}: {statistics.median(own):.2f} ms; {listed}", flush=True)
            results[f"{precision}, {label}"] = ratios
        return results

    def compare_accuracy(self, engines: dict[str, Engine]) -> None:
        feeds = [self.model.feed(self.model.size, first) for first in (0, 3, 6)]

        def answer(engine: Engine) -> Array:
            return np.concatenate([engine.run(feed).flatten() for feed in feeds])

        expected = answer(OnnxRuntime(self.float_file))
        errors = {name: distance(answer(engine), expected) for name, engine in engines.items()}
        limit = np.inf if self.is_float else MAX_DISTANCE_RATIO * errors["quantc"]
        listed = (f"{name} {x:.3g}{' (too far)' * (x > limit)}" for name, x in errors.items())
        print(f"  distance to float: {'; '.join(listed)}")

    def describe_library(self) -> None:
        compiled, summary = self.compiled, self.compiled.summary
        size = compiled.library.stat().st_size / self.file.stat().st_size
        if summary["quantized_macs"]:
            share = share_in_int8(summary)
            print(f"  {summary['targets'][0]}, with {share:.1%} of quantized multiply-adds in int8")
        print(f"  compiled in {compiled.describe_cost()}")
        print(f"  the library is {size:.2f} times the ONNX file")
        print("  {} GMAC/s, {} of the peak".format(*compiled.profile(self.feed)))

    def compare_memory(self, baseline: Compiled) -> None:
        ours, theirs = (
            measure_command(each.folder, *each.command(self.feed))[1] / 1e6
            for each in (self.compiled, baseline)
        )
        print(f"  a run's memory: quantc {ours:.1f} MB; baseline {theirs:.1f} MB")

    def compare_start(self) -> None:
        folder, command = self.compiled.folder, self.compiled.command(self.feed)
        np.savez(folder / "feed.npz", allow_pickle=False, **self.feed)
        peer = (
            sys.executable,
            "-m",
            "timings._first_answer",
            self.file.resolve(),
            folder / "feed.npz",
        )
        rounds = []
        for _ in range(3):
            start = time.perf_counter()
            _, our_bytes = measure_command(folder, *command)
            ours = time.perf_counter() - start
            theirs = output_of(*peer, cwd=Path(__file__).parents[1]).split()
            rounds.append([ours * 1000, our_bytes / 1e6, *np.array(theirs, float) * [1000, 1e-6]])
        form = "  first answer: quantc {:.0f} ms, {:.0f} MB; ONNX Runtime {:.0f} ms, {:.0f} MB"
        print(form.format(*np.median(rounds, axis=0)))

    def run(self, parts: list[str]) -> dict[str, Ratios]:
        """Returns the ratios for compiling, and for each number of threads at the model's size."""
        self.describe_library()
        ratios = {}
        if self.baseline:
            rounds = self.flags.compile_rounds
            ratios["compiling"] = {
                BASELINE: compare_compile_times(self.compiled, self.baseline, rounds)
            }
            self.compare_memory(self.baseline)
        makers = self.onnx_engines(1, parts)
        if "inductor" in parts and not self.is_float:
            makers[INDUCTOR] = partial(Inductor, self.model, self.feed)
        engines = start_engines(makers, self.feed)
        if BASELINE in engines:
            ours, theirs = (engines[name].run(self.feed).tobytes() for name in ("quantc", BASELINE))
            print(f"  the baseline gives {'the same' if ours == theirs else 'OTHER'} bits")
        if not self.flags.no_peers:
            self.compare_accuracy(engines)
        ratios |= self.time_engines(engines, self.feed, "one thread")
        if "threads" in parts:
            pairs = start_engines(self.onnx_engines(2, parts), self.feed)
            for name in engines.keys() & {"quantc", INT16}:
                if len({each[name].run(self.feed).tobytes() for each in (engines, pairs)}) > 1:
                    raise AssertionError(f"{name} gives other bits on two threads than on one")
            ratios |= self.time_engines(pairs, self.feed, "two threads")
        # The other peers are compiled for one size.
        any_size = [name for name in self.onnx_engines(1, []) if name in engines]
        sizes: list[Size] = self.model.other_sizes() if "sizes" in parts else []
        for size in sizes:
            label = "batch {}, {} tokens".format(*size)
            self.time_engines(
                {name: engines[name] for name in any_size}, self.model.feed(size), label
            )
        if "start" in parts:
            self.compare_start()
        return ratios


def print_means(ratios: dict[str, Ratios], label: str) -> None:
    for peer in dict.fromkeys(peer for row in ratios.values() for peer in row):
        values = [row[peer] for row in ratios.values() if peer in row]
        mean, least = statistics.geometric_mean(values), min(values)
        print(f"Geometric mean of {len(values)}, {label}: {peer} {mean:.2f}x, least {least:.2f}x")


def main() -> None:
    parser = make_parser(__doc__, has_cache=True)
    parser.add_argument("--model", action="append", choices=MODELS, help="default: all")
    parser.add_argument("--skip", action="append", choices=PARTS, default=[])
    parser.add_argument("--rounds", type=int, default=7)
    add_baseline_flags(parser)
    parser.add_argument("--chart", type=Path, help="draws the int8 ratios on one thread")
    flags = parse_flags(parser)

    warnings.simplefilter("ignore")
    ort.set_default_logger_severity(3)
    print(", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "openvino", "torch")))
    skipped = [*flags.skip, *(PARTS_WITH_PEERS if flags.no_peers else ())]
    results: dict[str, dict[str, Ratios]] = defaultdict(dict)
    for name in flags.model or MODELS:
        print(f"\n{name}, at size {MODELS[name].size}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            race = Race(name, Path(folder), flags)
            for label, ratios in race.run([p for p in PARTS if p not in skipped]).items():
                results[label][name] = ratios
    print()
    for label, table in results.items():
        print_means(table, label)
    if flags.chart:
        # The chart shows the engines that run the same file.
        left_out = (BASELINE, FASTEST, FASTEST_IN_FLOAT32, BFLOAT16, INDUCTOR)
        peers = {
            name: {peer: ratio for peer, ratio in row.items() if peer not in left_out}
            for name, row in results["int8, one thread"].items()
        }
        _chart.draw(peers, f"One thread, {describe_processor()}", flags.chart)


if __name__ == "__main__":
    main()
