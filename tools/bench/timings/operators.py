"""Times each family of operators beside ONNX Runtime, on one thread, to find what is far slower."""

import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from common.engines import ORT_SATURATES, OnnxRuntime, Quantc
from common.flags import make_parser, parse_flags
from common.measure import distance
from common.programs import Compiled
from models.operator_cases import FAMILIES, Case

MAX_SLOWDOWN = 2
# In int8, engines round some results to neighbouring steps.
MAX_DISTANCE = 0.01
ROUNDS = 9


def write_model(case: Case, path: Path) -> None:
    """The first axis is open, as in most published files."""
    sizes = ",".join(["batch", *map(str, case.shape[1:])])
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    model = onnx.parser.parse_model(f"{header} case (float[{sizes}] x) => () {{ {case.nodes} }}")
    model.graph.output.add(name="y")
    random = np.random.default_rng(0)
    for name, value in case.constants.items():
        if isinstance(value, tuple):
            value = random.standard_normal(value, np.float32) / 16
        elif isinstance(value, list):
            value = np.clip(random.normal(0, 40, value), -127, 127).astype(np.int8)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    onnx.save(onnx.shape_inference.infer_shapes(model), path)


def measure_slowdown(case: Case, folder: Path) -> float:
    """quantc's best time as a multiple of ONNX Runtime's. Infinite if their results differ."""
    write_model(case, path := folder / "case.onnx")
    engines = Quantc(Compiled(path, folder)), OnnxRuntime(path, exact=ORT_SATURATES)
    feed = {"x": np.random.default_rng(1).uniform(-1, 1, case.shape).astype(np.float32)}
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
    parser = make_parser(__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases")
    pattern = parse_flags(parser).pattern
    ort.set_default_logger_severity(3)
    slowdowns = []
    for family, list_cases in FAMILIES.items():
        for name, case in list_cases():
            label = f"{family}: {name}, {'x'.join(map(str, case.shape))}"
            if re.search(pattern, label):
                with tempfile.TemporaryDirectory() as folder:
                    slowdowns.append(measure_slowdown(case, Path(folder)))
                print(f"{slowdowns[-1]:6.2f}  {label}", flush=True)
    over = sum(slowdown > MAX_SLOWDOWN for slowdown in slowdowns)
    print(f"{over} of {len(slowdowns)} take over {MAX_SLOWDOWN} times ONNX Runtime's time")
    print(f"The geometric mean is {statistics.geometric_mean(slowdowns):.2f}")
    return int(over > 0)


if __name__ == "__main__":
    sys.exit(main())
