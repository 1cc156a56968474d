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

import chart
from engines import (
    ORT_SATURATES,
    Array,
    Compiled,
    Engine,
    Feed,
    OnnxRuntime,
    Quantc,
    add_cache_flag,
    measure_command,
    output_of,
)
from measure import (
    CPU_INFO,
    describe_processor,
    distance,
    print_processor,
    time_briefly,
    time_in_turns,
)
from models import MODELS, Model, Size
from peers import Inductor, OpenVino

MAX_DISTANCE_RATIO = 1.2
FASTEST = "the fastest peer"
BASELINE = "baseline"
INDUCTOR = "PyTorch Inductor"
PARTS = ("openvino", "inductor", "threads", "sizes", "start")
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
            if name == "quantc":
                raise
            print(f"  {name} cannot run it: {str(error).strip().splitlines()[0][:120]}")
    return engines


class Contest:
    """One model, compiled once."""

    def __init__(self, name: str, folder: Path, flags: argparse.Namespace) -> None:
        self.model: Model = MODELS[name]
        self.rounds: int = flags.rounds
        self.float_file, self.file = self.model.files(name, flags.cache)
        self.compiled = Compiled(self.file, folder)
        self.feed = self.model.feed(self.model.size)
        self.baseline = None
        if flags.baseline:
            (folder / BASELINE).mkdir()
            try:
                self.baseline = Compiled(self.file, folder / BASELINE, flags.baseline)
            except subprocess.CalledProcessError:
                print("  the baseline cannot compile it")

    def onnx_engines(self, threads: int, parts: list[str]) -> Makers:
        makers: Makers = {"quantc": partial(Quantc, self.compiled, threads)}
        makers["ONNX Runtime"] = partial(OnnxRuntime, self.file, threads, exact=ORT_SATURATES)
        if ORT_SATURATES:
            makers["ONNX Runtime, saturating"] = partial(OnnxRuntime, self.file, threads)
        if self.baseline:
            makers[BASELINE] = partial(Quantc, self.baseline, threads)
        if "openvino" in parts:
            makers["OpenVINO"] = partial(OpenVino, self.file, self.feed, threads)
        if "openvino" in parts and self.model.form == "float" and "_bf16" in CPU_INFO:
            makers["OpenVINO, float32"] = partial(OpenVino, self.file, self.feed, threads, "f32")
        return makers

    def race(self, engines: dict[str, Engine], feed: Feed, label: str) -> Ratios:
        timers = {
            name: partial(time_briefly, partial(engine.run, feed))
            for name, engine in engines.items()
        }
        times = time_in_turns(timers, self.rounds)
        ours = times.pop("quantc")
        ratios = {name: float(np.median(np.divide(each, ours))) for name, each in times.items()}
        ratios[FASTEST] = min(ratio for name, ratio in ratios.items() if name != BASELINE)
        listed = "; ".join(f"{name} {ratio:.2f}x" for name, ratio in ratios.items())
        print(f"  {label}: quantc {statistics.median(ours):.1f} ms; {listed}", flush=True)
        return ratios

    def compare_accuracy(self, engines: dict[str, Engine]) -> None:
        feeds = [self.model.feed(self.model.size, first) for first in (0, 3, 6)]

        def answer(engine: Engine) -> Array:
            return np.concatenate([engine.run(feed).flatten() for feed in feeds])

        expected = answer(OnnxRuntime(self.float_file))
        errors = {name: distance(answer(engine), expected) for name, engine in engines.items()}
        limit = MAX_DISTANCE_RATIO * errors["quantc"]
        listed = (f"{name} {x:.4f}{' (too far)' * (x > limit)}" for name, x in errors.items())
        print(f"  distance to float: {'; '.join(listed)}")

    def describe_library(self) -> None:
        compiled, summary = self.compiled, self.compiled.summary
        size = compiled.library.stat().st_size / self.file.stat().st_size
        if summary["quantized_macs"]:
            share = summary["int8_macs"] / summary["quantized_macs"]
            print(f"  {summary['targets'][0]}, with {share:.1%} of quantized multiply-adds in int8")
        print(f"  compiled in {compiled.seconds:.1f} s and {compiled.peak_bytes / 1e6:.0f} MB")
        print(f"  the library is {size:.2f} times the ONNX file")
        total = output_of(*compiled.command(self.feed), "--profile").splitlines()[-1].split()
        print(f"  {total[2]} GMAC/s, {total[3]} of the peak")

    def compare_costs(self, baseline: Compiled) -> None:
        for name, each in ("quantc", self.compiled), (BASELINE, baseline):
            _, run_bytes = measure_command(each.folder, *each.command(self.feed))
            compiling = f"{each.seconds:.1f} s and {each.peak_bytes / 1e6:.0f} MB"
            print(f"  {name}: compiles in {compiling}, runs in {run_bytes / 1e6:.1f} MB")

    def compare_start(self) -> None:
        folder, command = self.compiled.folder, self.compiled.command(self.feed)
        np.savez(folder / "feed.npz", allow_pickle=False, **self.feed)
        script = Path(__file__).with_name("first_answer.py")
        rounds = []
        for _ in range(3):
            start = time.perf_counter()
            _, our_bytes = measure_command(folder, *command)
            ours = time.perf_counter() - start
            theirs = output_of(sys.executable, script, self.file, folder / "feed.npz").split()
            rounds.append([ours * 1000, our_bytes / 1e6, *np.array(theirs, float) * [1000, 1e-6]])
        form = "  first answer: quantc {:.0f} ms, {:.0f} MB; ONNX Runtime {:.0f} ms, {:.0f} MB"
        print(form.format(*np.median(rounds, axis=0)))

    def run(self, parts: list[str]) -> dict[str, Ratios]:
        """Returns the ratios at the model's own size, by the number of threads."""
        self.describe_library()
        if self.baseline:
            self.compare_costs(self.baseline)
        makers = self.onnx_engines(1, parts)
        if "inductor" in parts and self.model.form != "float":
            makers[INDUCTOR] = partial(Inductor, self.model, self.feed)
        engines = start_engines(makers, self.feed)
        self.compare_accuracy(engines)
        ratios = {"one thread": self.race(engines, self.feed, "one thread")}
        if "threads" in parts:
            pairs = start_engines(self.onnx_engines(2, parts), self.feed)
            if len({each["quantc"].run(self.feed).tobytes() for each in (engines, pairs)}) > 1:
                raise AssertionError("two threads give other bits than one")
            ratios["two threads"] = self.race(pairs, self.feed, "two threads, same bits")
        # The other peers are compiled for one size.
        rivals = [name for name in self.onnx_engines(1, []) if name in engines]
        sizes: list[Size] = self.model.other_sizes() if "sizes" in parts else []
        for size in sizes:
            label = "batch {}, {} tokens".format(*size)
            self.race({name: engines[name] for name in rivals}, self.model.feed(size), label)
        if "start" in parts:
            self.compare_start()
        return ratios


def print_means(ratios: dict[str, Ratios], label: str) -> None:
    for peer in dict.fromkeys(peer for row in ratios.values() for peer in row):
        values = [row[peer] for row in ratios.values() if peer in row]
        mean = statistics.geometric_mean(values)
        print(f"Geometric mean of {len(values)}, {label}: {peer} {mean:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench speed", description=__doc__)
    parser.add_argument("--model", action="append", choices=MODELS, help="default: all")
    parser.add_argument("--skip", action="append", choices=PARTS, default=[])
    parser.add_argument("--rounds", type=int, default=7)
    add_cache_flag(parser)
    parser.add_argument("--baseline", type=Path, help="the programs of another build, to race too")
    parser.add_argument("--chart", type=Path, help="draws the ratios on one thread")
    flags = parser.parse_args()

    warnings.simplefilter("ignore")
    ort.set_default_logger_severity(3)
    print_processor()
    print(", ".join(f"{name} {version(name)}" for name in ("onnxruntime", "openvino", "torch")))
    flags.cache.mkdir(parents=True, exist_ok=True)
    results: dict[str, dict[str, Ratios]] = defaultdict(dict)
    for name in flags.model or MODELS:
        print(f"\n{name}, at size {MODELS[name].size}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            contest = Contest(name, Path(folder), flags)
            for label, ratios in contest.run([p for p in PARTS if p not in flags.skip]).items():
                results[label][name] = ratios
    print()
    for label, table in results.items():
        print_means(table, label)
    if flags.chart:
        # The chart shows the engines that run the same file.
        left_out = (BASELINE, FASTEST, INDUCTOR)
        peers = {
            name: {peer: ratio for peer, ratio in row.items() if peer not in left_out}
            for name, row in results["one thread"].items()
        }
        chart.draw(peers, f"One thread, {describe_processor()}", flags.chart)


if __name__ == "__main__":
    main()
