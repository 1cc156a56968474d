"""Simulates a run on many threads, from the measured time of each chunk of work."""

import heapq
import re
import tempfile
from collections import Counter, deque
from pathlib import Path

import numpy as np

from common.flags import make_parser, parse_flags
from common.measure import Feed, median_ratio
from common.programs import BIN, Compiled, output_of
from models.speed_suite import MODELS

DEFAULT_MODELS = "bert-base-dynamic", "bert-base-qdq", "mobilebert-qdq", "resnet-50-qdq"
BARRIER_MICROSECONDS, ROUNDS = 2, 5
# A dispatch's name, and the microseconds of each of its chunks.
Dispatch = tuple[str, list[float]]


def measure_chunks(compiled: Compiled, feed: Feed, threads: int) -> list[Dispatch]:
    """Returns each chunk's median time over the runs of one process."""
    _, library, _, *inputs = compiled.command(feed)
    text = output_of(BIN / "quantc-run-chunks", library, f"--threads={threads}", *inputs)
    runs = [[line.split("\t") for line in run.splitlines()] for run in text.split("\n\n")[:-1]]
    return [
        (lines[0][1], list(np.median([np.array(line[0].split(), float) for line in lines], axis=0)))
        for lines in zip(*runs, strict=True)
    ]


def simulate(chunks: list[float], threads: int) -> float:
    """Returns a dispatch's time. As in the runtime, a thread that ends its range steals work."""
    if len(chunks) <= 1:
        return sum(chunks)
    ranges = [deque(part) for part in np.array_split(chunks, min(threads, len(chunks)))]
    free_at = [(0.0, thread) for thread in range(len(ranges))]
    for _ in chunks:
        now, thread = free_at[0]
        source = next(filter(None, ranges[thread:] + ranges[:thread]))
        heapq.heapreplace(free_at, (now + source.popleft(), thread))
    return max(free_at)[0] + BARRIER_MICROSECONDS


def report(name: str, compiled: Compiled, feed: Feed, threads: int) -> None:
    alone, together = [], []
    for _ in range(ROUNDS):
        alone.append(sum(sum(chunks) for _, chunks in measure_chunks(compiled, feed, 1)))
        spans, idle = [], Counter[str]()
        for label, chunks in measure_chunks(compiled, feed, threads):
            spans.append(simulate(chunks, threads))
            idle[re.sub(" '[^']*'", "", label)] += round(spans[-1] - sum(chunks) / threads)
        together.append(sum(spans))
    gain = median_ratio(alone, together)
    print(
        f"{name}: {gain:.1f}x, to {np.median(together):.0f} microseconds. Threads wait longest in"
    )
    for label, microseconds in idle.most_common(4):
        print(f"  {microseconds:6}  {label}")


def main() -> None:
    parser = make_parser(__doc__, has_cache=True)
    parser.add_argument("--model", action="append", choices=MODELS)
    parser.add_argument("--threads", type=int, default=16)
    flags = parse_flags(parser)
    for name in flags.model or DEFAULT_MODELS:
        model = MODELS[name]
        with tempfile.TemporaryDirectory() as folder:
            compiled = Compiled(model.files(name, flags.cache)[1], Path(folder))
            report(name, compiled, model.feed(model.size), flags.threads)


if __name__ == "__main__":
    main()
