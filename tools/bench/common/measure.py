"""Distances and times, as all the benchmarks take them."""

import re
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
# The inputs of one run, by name.
Feed = Mapping[str, Array]

CPU_INFO = Path("/proc/cpuinfo").read_text()


def describe_processor() -> str:
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", CPU_INFO, re.MULTILINE))
    return ", ".join(f"{key} {value}".removeprefix("model name ") for key, value in fields.items())


def print_verdict(passed: bool) -> None:
    print("  ok" if passed else "  FAILED", flush=True)


def distance(actual: ArrayLike, expected: ArrayLike) -> float:
    """The L2 norm of the difference, relative to that of what is expected."""
    exact = np.asarray(expected, np.float64)
    return float(np.linalg.norm(np.asarray(actual) - exact) / np.linalg.norm(exact))


def time_briefly(run: Callable[[], object]) -> float:
    """The median, in milliseconds, of the runs that fit a quarter of a second; at least one."""
    # The previous engine's threads may still be spinning.
    time.sleep(0.1)
    times: list[float] = []
    while sum(times) < 0.25:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def time_in_turns(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Alternates the timers, so that a change in the machine's speed affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            times[name].append(timer())
    return times


def time_runs(runs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Returns the milliseconds that each function takes, in each round."""
    return time_in_turns({name: partial(time_briefly, run) for name, run in runs.items()}, rounds)


def median_ratio(theirs: ArrayLike, ours: ArrayLike) -> float:
    """The median over the rounds of their time divided by ours. Above 1, ours is faster."""
    return float(np.median(np.divide(theirs, ours)))
