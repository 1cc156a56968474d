"""Times each family of operators beside ONNX Runtime, on one thread, to find what is far slower."""

import argparse
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from engines import ORT_SATURATES, Compiled, OnnxRuntime, Quantc
from measure import distance, print_processor
from operator_cells import FAMILIES, Cell

MAX_SLOWDOWN = 2
# In int8, engines round some results to neighbouring steps.
MAX_DISTANCE = 0.01
ROUNDS = 9


def write_model(cell: Cell, path: Path) -> None:
    """The first axis is open, as in most published files."""
    sizes = ",".join(["batch", *map(str, cell.shape[1:])])
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    model = onnx.parser.parse_model(f"{header} cell (float[{sizes}] x) => () {{ {cell.nodes} }}")
    model.graph.output.add(name="y")
    random = np.random.default_rng(0)
    for name, value in cell.constants.items():
        if isinstance(value, tuple):
            value = random.standard_normal(value, np.float32) / 16
        elif isinstance(value, list):
            value = np.clip(random.normal(0, 40, value), -127, 127).astype(np.int8)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    onnx.save(onnx.shape_inference.infer_shapes(model), path)


def measure_slowdown(cell: Cell, folder: Path) -> float:
    """quantc's best time as a multiple of ONNX Runtime's. Infinite if their results differ."""
    write_model(cell, path := folder / "cell.onnx")
    engines = Quantc(Compiled(path, folder)), OnnxRuntime(path, exact=ORT_SATURATES)
    feed = {"x": np.random.default_rng(1).uniform(-1, 1, cell.shape).astype(np.float32)}
    ours, theirs = (engine.run(feed) for engine in engines)
    if ours.shape != theirs.shape or not distance(ours, theirs) <= MAX_DISTANCE:
        return np.inf
    best = [np.inf, np.inf]
    for index in [0, 1] * ROUNDS:
        start = time.perf_counter()
        engines[index].run(feed)
        best[index] = min(best[index], time.perf_counter() - start)
    return best[0] / best[1]


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench operators", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cells")
    pattern = parser.parse_args().pattern
    print_processor()
    ort.set_default_logger_severity(3)
    slowdowns = []
    for family, list_cells in FAMILIES.items():
        for name, cell in list_cells():
            label = f"{family}: {name}, {'x'.join(map(str, cell.shape))}"
            if re.search(pattern, label):
                with tempfile.TemporaryDirectory() as folder:
                    slowdowns.append(measure_slowdown(cell, Path(folder)))
                print(f"{slowdowns[-1]:6.2f}  {label}", flush=True)
    over = sum(slowdown > MAX_SLOWDOWN for slowdown in slowdowns)
    print(f"{over} of {len(slowdowns)} take over {MAX_SLOWDOWN} times ONNX Runtime's time")
    print(f"The geometric mean is {statistics.geometric_mean(slowdowns):.2f}")
    return int(over > 0)


if __name__ == "__main__":
    sys.exit(main())
