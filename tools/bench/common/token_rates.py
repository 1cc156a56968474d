"""How fast engines read a prompt, and decode after it."""

import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import quantc
from common.programs import output_of

NEW_TOKENS = 48
# Tokens a second, for the prompt and for those that follow it.
Rates = tuple[float, float]
Timer = Callable[[list[int]], Rates]


def time_steps(feed: Callable[[], object], step: Callable[[], object], length: int) -> Rates:
    start = time.perf_counter()
    feed()
    fed = time.perf_counter()
    for _ in range(NEW_TOKENS):
        step()
    return length / (fed - start), NEW_TOKENS / (time.perf_counter() - fed)


def time_quantc(model: quantc.Generator, prompt: list[int]) -> Rates:
    state = model.start()
    return time_steps(
        partial(state.append, prompt), lambda: state.append([state.sample()]), len(prompt)
    )


def time_llama(program: Path, file: Path, threads: int, prompt: list[int]) -> Rates:
    def rate(sizes: str) -> float:
        flags = f"-o json -r 1 -t {threads} {sizes}".split()
        return float(json.loads(output_of(program, "-m", file, *flags))[0]["avg_ts"])

    return rate(f"-p {len(prompt)} -n 0"), rate(f"-p 0 -n {NEW_TOKENS} -d {len(prompt)}")


def race(timers: dict[str, Timer], prompt: list[int], rounds: int) -> str:
    """quantc's two rates, and their ratios to each peer's."""
    rates = np.array([[timer(prompt) for timer in timers.values()] for _ in range(rounds)])
    cells = [f"{statistics.median(each):.0f}" for each in rates[:, 0].T]
    ratios = np.median(rates[:, :1] / rates[:, 1:], axis=0)
    return " | ".join([*cells, *(f"{ratio:.2f}" for ratio in ratios.flat)])
