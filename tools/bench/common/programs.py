"""Runs quantc's programs."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from common.measure import Feed

BIN = Path(__file__).resolve().parents[3] / "build/bin"


def output_of(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=cwd).stdout


def run_quantc(*arguments: str | Path) -> str:
    return output_of(BIN / "quantc", *arguments)


def measure_command(folder: Path, *command: str | Path) -> tuple[float, float]:
    """Returns seconds and peak bytes. GNU time keeps this process's memory out of the count."""
    usage = folder / "usage.txt"
    output_of("time", "--format=%e %M", f"--output={usage}", *command)
    seconds, kibibytes = map(float, usage.read_text().split())
    return seconds, kibibytes * 1024


def read_summary(library: Path, programs: Path = BIN) -> Any:
    return json.loads(output_of(programs / "quantc", "inspect", "--json", library))


def share_in_int8(summary: Any) -> float:
    """The share of the quantized layers' multiply-adds that run in int8."""
    return float(summary["int8_macs"] / max(summary["quantized_macs"], 1))


class Compiled:
    """A model, compiled into `folder` by the quantc in the folder `programs`."""

    def __init__(self, model: Path, folder: Path, *flags: str, programs: Path = BIN) -> None:
        folder.mkdir(exist_ok=True)
        self.folder, self.library, self._programs = folder, folder / "model.so", programs
        self._command: list[str | Path] = [programs / "quantc", "compile", model, *flags]
        self._command += ["-o", self.library]
        self.seconds, self.peak_bytes = measure_command(folder, *self._command)
        self.summary = read_summary(self.library, programs)

    def compile_again(self) -> None:
        """Keeps the shortest time."""
        self.seconds = min(self.seconds, measure_command(self.folder, *self._command)[0])

    def describe_cost(self) -> str:
        return f"{self.seconds:.1f} s and {self.peak_bytes / 1e6:.0f} MB"

    @property
    def runner(self) -> tuple[Path, Path]:
        """The start of a command that runs the model."""
        return self._programs / "quantc-run", self.library

    def command(self, feed: Feed) -> list[str | Path]:
        """Saves the inputs, and returns a command that runs the model once, on one thread."""
        command: list[str | Path] = [*self.runner, "--threads=1"]
        for index, (name, array) in enumerate(feed.items()):
            path = self.folder / f"input_{index}.npy"
            np.save(path, array)
            command.append(f"--input={name}={path}")
        return command

    def profile(self, feed: Feed) -> tuple[str, str]:
        """Returns the model's GMAC/s and its share of the peak, as `--profile` prints them."""
        total = output_of(*self.command(feed), "--profile").splitlines()[-1].split()
        return total[2], total[3]


def compare_compile_times(ours: Compiled, baseline: Compiled, rounds: int) -> float:
    """Prints what each build needs to compile, and returns the baseline's time divided by ours."""
    for each in [ours, baseline] * (rounds - 1):
        each.compile_again()
    ratio = baseline.seconds / ours.seconds
    costs = f"quantc {ours.describe_cost()}; baseline {baseline.describe_cost()}"
    print(f"  compiling: {costs}; baseline {ratio:.2f}x", flush=True)
    return ratio
