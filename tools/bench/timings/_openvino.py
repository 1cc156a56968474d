"""OpenVINO as a peer of `bench speed`. It is compiled for one input shape.

As a program, this only compiles MODEL for SHAPES, which are JSON.
"""

import functools
import json
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import openvino

from common.measure import Array, Feed


def _compile(model: Path, shapes: str, settings: dict[str, object]) -> Any:
    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape(json.loads(shapes))
    return core.compile_model(graph, "CPU", settings)


@functools.cache
def _find_crash(model: Path, shapes: str) -> str | None:
    """OpenVINO crashes on some files, such as DenseNet's, so a child process tries each first."""
    command = sys.executable, "-m", __name__, model.resolve(), shapes
    done = subprocess.run(command, capture_output=True, cwd=Path(__file__).parents[1])
    return signal.strsignal(-done.returncode) if done.returncode < 0 else None


class OpenVino:
    def __init__(self, model: Path, example: Feed, threads: int = 1, precision: str = "") -> None:
        """By default it computes floats in bfloat16, where the processor has that."""
        shapes = json.dumps({name: array.shape for name, array in example.items()})
        if crash := _find_crash(model, shapes):
            raise RuntimeError(crash)
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        if precision:
            settings["INFERENCE_PRECISION_HINT"] = precision
        self._request = _compile(model, shapes, settings).create_infer_request()

    def run(self, feed: Feed) -> Array:
        output: Array = self._request.infer(dict(feed))[0]
        return output


if __name__ == "__main__":
    _compile(Path(sys.argv[1]), sys.argv[2], {})
