"""The engines that run ONNX files, behind one interface."""

from pathlib import Path
from typing import Protocol

import onnxruntime as ort

import quantc
from common.measure import CPU_INFO, Array, Feed
from common.programs import Compiled

# Without VNNI, ONNX Runtime by default adds pairs of products in 16 bits, which can saturate.
ORT_SATURATES = "avx2" in CPU_INFO and "vnni" not in CPU_INFO


class Engine(Protocol):
    def run(self, feed: Feed) -> Array:
        """Returns the first output."""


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
        """`exact` turns on the slower kernels that cannot saturate; see ORT_SATURATES."""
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
