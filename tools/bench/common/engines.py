"""The engines that run ONNX files, behind one interface."""

import argparse
import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

import quantc
from measure import CPU_INFO

Array = NDArray[Any]
Feed = Mapping[str, Array]

BIN = Path(__file__).resolve().parents[2] / "build/bin"
ORT_SATURATES = "avx2" in CPU_INFO and "vnni" not in CPU_INFO


class Engine(Protocol):
    def run(self, feed: Feed) -> Array:
        """The first output."""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure_command(folder: Path, *command: str | Path) -> tuple[float, float]:
    """Seconds, and peak bytes. GNU time's child inherits none of this process's memory."""
    usage = folder / "usage.txt"
    output_of("time", "--format=%e %M", f"--output={usage}", *command)
    seconds, kibibytes = map(float, usage.read_text().split())
    return seconds, kibibytes * 1024


def add_cache_flag(parser: argparse.ArgumentParser) -> None:
    about = "for the models that are fetched or built"
    parser.add_argument("--cache", type=Path, default=BIN.parent / "bench", help=about)


class Compiled:
    """A library that quantc has made of a model."""

    def __init__(self, model: Path, folder: Path, programs: Path = BIN) -> None:
        self.folder, self.library = folder, folder / "model.so"
        self.seconds, self.peak_bytes = measure_command(
            folder, programs / "quantc", "compile", model, "-o", self.library
        )
        self.summary = json.loads(output_of(BIN / "quantc", "inspect", "--json", self.library))

    def command(self, feed: Feed) -> list[str | Path]:
        """Runs it once, on one thread."""
        command: list[str | Path] = [BIN / "quantc-run", self.library, "--threads=1"]
        for index, (name, array) in enumerate(feed.items()):
            path = self.folder / f"input_{index}.npy"
            np.save(path, array)
            command.append(f"--input={name}={path}")
        return command


class Quantc:
    def __init__(self, compiled: Compiled, threads: int = 1) -> None:
        self._model = quantc.load(compiled.library, threads=threads)

    def run(self, feed: Feed) -> Array:
        output: Array = self._model.run([feed[name] for name in self._model.input_names])[0]
        return output


class OnnxRuntime:
    def __init__(
        self, model: Path, threads: int = 1, exact: bool = False, optimized: bool = True
    ) -> None:
        """Without VNNI, only `exact` keeps pairs of products from saturating."""
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        if not optimized:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if exact:
            options.add_session_config_entry("session.x64quantprecision", "1")
        self.session = ort.InferenceSession(model, options)

    def run(self, feed: Feed) -> Array:
        return self.run_all(feed)[0]

    def run_all(self, feed: Feed) -> list[Array]:
        return list(self.session.run(None, feed))
