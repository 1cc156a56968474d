"""The engines under comparison, behind one interface."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from measure import CPU_INFO, median_ms

Array = NDArray[Any]
Feed = Mapping[str, Array]

BIN = Path(__file__).resolve().parents[2] / "build/bin"
ORT_SATURATES = "avx2" in CPU_INFO and "vnni" not in CPU_INFO


class Engine(Protocol):
    def run(self, feed: Feed) -> Array:
        """The first output."""

    def time(self, feed: Feed, runs: int) -> float:
        """The median of `runs` warm runs on one thread, in milliseconds."""


def _output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Quantc:
    def __init__(self, model: Path, folder: Path) -> None:
        self._folder = folder
        self.library = folder / "model.so"
        # GNU time measures in a child of its own, which inherits none of this process's memory.
        usage = folder / "usage.txt"
        compile_command = (BIN / "quantc", "compile", model, "-o", self.library)
        _output_of("time", "--format=%e %M", f"--output={usage}", *compile_command)
        self.compile_seconds, kibibytes = map(float, usage.read_text().split())
        self.compile_bytes = kibibytes * 1024
        self.summary = json.loads(_output_of(BIN / "quantc", "inspect", "--json", self.library))

    def _call(self, feed: Feed, *flags: str) -> str:
        inputs = []
        for index, (name, array) in enumerate(feed.items()):
            path = self._folder / f"input_{index}.npy"
            np.save(path, array)
            inputs.append(f"--input={name}={path}")
        return _output_of(BIN / "quantc-run", self.library, *inputs, *flags)

    def run(self, feed: Feed, threads: int = 1) -> Array:
        self._call(feed, f"--threads={threads}", f"--output-dir={self._folder}")
        output: Array = np.load(self._folder / "output_0.npy")
        return output

    def time(self, feed: Feed, runs: int) -> float:
        return float(json.loads(self._call(feed, "--threads=1", f"--bench={runs}"))["median_ms"])


class OnnxRuntime:
    def __init__(self, model: Path, exact: bool = False) -> None:
        """Without VNNI, only `exact` keeps pairs of products from saturating."""
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        if exact:
            options.add_session_config_entry("session.x64quantprecision", "1")
        self._session = ort.InferenceSession(model, options)

    def run(self, feed: Feed) -> Array:
        return self.run_all(feed)[0]

    def run_all(self, feed: Feed) -> list[Array]:
        return list(self._session.run(None, feed))

    def time(self, feed: Feed, runs: int) -> float:
        return median_ms(lambda: self.run(feed), runs)
