"""Distances and times, as all the benchmarks take them."""

import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

CPU_INFO = Path("/proc/cpuinfo").read_text()


def print_processor() -> None:
    fields = re.findall(r"^(?:model name|cpu family|model)\s*: (.*)", CPU_INFO, re.MULTILINE)
    print(f"Processor (family, model, name): {', '.join(fields[:3])}")


def distance(actual: ArrayLike, expected: ArrayLike) -> float:
    """The L2 norm of the difference, relative to that of what is expected."""
    exact = np.asarray(expected, np.float64)
    return float(np.linalg.norm(np.asarray(actual) - exact) / np.linalg.norm(exact))


def median_ms(run: Callable[[], object], runs: int, warm_up: int = 3) -> float:
    times = []
    for _ in range(warm_up + runs):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:]) * 1000


def time_in_turns(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Alternates, so that a change in the machine's speed meets every engine alike."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            times[name].append(timer())
    return times
