"""Compiles and runs ONNX's own node tests: those on plain tensors that ONNX Runtime passes."""

import fnmatch
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx.backend.test.case.node import collect_testcases

from common.flags import make_parser, parse_flags
from common.programs import BIN

REQUIRED_SHARE = 0.95
TYPES = {
    "FLOAT",
    "FLOAT16",
    "BOOL",
    *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
}
# Losses are for training, and the tests of random operators expect NumPy's values.
LEFT_OUT = {
    "NegativeLogLikelihoodLoss",
    "SoftmaxCrossEntropyLoss",
    "Bernoulli",
    "RandomUniformLike",
}
# Where the exact result is zero, these expect NumPy's own rounding error of 1.9e-7.
ABSOLUTE_TOLERANCES = dict.fromkeys(["test_dft_inverse", "test_dft_inverse_opset19"], 2e-7)

# The inputs that must be constants, by position. They give axes, or the size of a table.
CONSTANT_INPUTS = {
    **dict.fromkeys(["Squeeze", "Unsqueeze", "CumSum"], (1,)),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow"], (0,)),
    "Col2Im": (1, 2),
    "DFT": (1, 2),
    "Dropout": (1, 2),
    "MelWeightMatrix": (0, 1, 2, 3, 4),
    "Pad": (3,),
    "Resize": (1, 2),
    "STFT": (1, 3),
    "Slice": (3, 4),
    "Upsample": (1,),
}


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def is_in_scope(case: Any) -> bool:
    graph = case.model.graph
    types = {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)}
    if {onnx.TensorProto.DataType.Name(each) for each in types} - TYPES or any(
        node.op_type in LEFT_OUT or node.domain or node.op_type.startswith("Sequence")
        for node in all_nodes(graph)
    ):
        return False
    inputs, outputs = case.data_sets[0]
    try:
        pairs = zip(run_peer(case.model, inputs), map(to_array, outputs), strict=True)
        return all(np.allclose(*pair, case.rtol, 1e-5, equal_nan=True) for pair in pairs)
    except Exception:  # ONNX Runtime's errors have no base of their own.
        return False


def find_constant_inputs(graph: onnx.GraphProto) -> set[str]:
    """The names of the values that CONSTANT_INPUTS lists, and of all that they depend on."""
    names: set[str] = set()
    for node in reversed(list(all_nodes(graph))):
        is_reduction = node.op_type.startswith("Reduce")
        positions = (1,) if is_reduction else CONSTANT_INPUTS.get(node.op_type, ())
        names.update(name for index, name in enumerate(node.input) if index in positions)
        if names.intersection(node.output) and node.op_type not in ("Shape", "Size"):
            names.update(node.input)
    return names


def to_array(value: Any) -> Any:
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def run_peer(model: onnx.ModelProto, inputs: Any) -> Any:
    feed = {
        port.name: to_array(value) for port, value in zip(model.graph.input, inputs, strict=True)
    }
    return ort.InferenceSession(model.SerializeToString()).run(None, feed)


def run_case(case: Any, folder: Path, interprets: bool) -> tuple[str, str]:
    """Returns the outcome, and a remark on it if the case did not pass."""
    inputs, outputs = case.data_sets[0]
    graph, frozen, flags = case.model.graph, find_constant_inputs(case.model.graph), []
    for index, (port, value) in enumerate(zip(graph.input, inputs, strict=True)):
        if port.name in frozen:
            graph.initializer.append(onnx.numpy_helper.from_array(to_array(value), port.name))
        else:
            np.save(folder / f"{index}.npy", to_array(value))
            flags.append(f"--input={index}.npy")
    onnx.save(case.model, folder / "model.onnx")
    commands = [
        [f"{BIN}/quantc", "compile", "model.onnx", "-o", "model.so"],
        [f"{BIN}/quantc-run", "model.so", *flags, "--output-dir=."],
    ]
    if interprets:
        commands = [[f"{BIN}/quantc", "eval", "model.onnx", *flags, "--output-dir=."]]
    for command in commands:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            is_refusal = done.returncode == 1 and "error: " in done.stderr
            return "refused" if is_refusal else "crashed", done.stderr.partition("\n")[0]
    for index, expected in enumerate(map(to_array, outputs)):
        actual = np.load(folder / f"output_{index}.npy")
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return "wrong", f"output {index} is {actual.dtype}{list(actual.shape)}"
        atol = ABSOLUTE_TOLERANCES.get(case.name, case.atol)
        rtol, atol = (case.rtol, atol) if expected.dtype.kind == "f" else (0, 0)
        if not np.allclose(actual, expected, rtol, atol, equal_nan=True):
            remark = f"output {index} differs by {np.abs(actual * 1.0 - expected).max():.3g}"
            if np.allclose(actual, run_peer(case.model, inputs)[index], 1e-5, 1e-6):
                return "disputed", f"{remark}, and ONNX Runtime gives what quantc gives"
            return "wrong", remark
    return "passed", ""


def check(case: Any, interprets: bool) -> str:
    with tempfile.TemporaryDirectory() as folder:
        outcome, remark = run_case(case, Path(folder), interprets)
    if remark:
        print(f"{outcome} {case.name}: {remark}", flush=True)
    return outcome


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of the tests' names")
    parser.add_argument("--eval", action="store_true", help="interpret them instead")
    arguments = parse_flags(parser)
    ort.set_default_logger_severity(4)
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    chosen = [
        case
        for case in cases
        if case.model
        and any(fnmatch.fnmatch(case.name, pattern) for pattern in arguments.patterns)
        and is_in_scope(case)
    ]
    with ThreadPoolExecutor(cpu_count()) as pool:
        counts = Counter(pool.map(lambda case: check(case, arguments.eval), chosen))
    kinds = ("passed", "refused", "disputed", "wrong", "crashed")
    outcomes = ", ".join(f"{counts[each]} {each}" for each in kinds)
    print(f"onnx {onnx.__version__}, {len(chosen)} tests: {outcomes}")
    is_sound = counts["wrong"] + counts["crashed"] == 0
    return 0 if is_sound and counts["passed"] >= REQUIRED_SHARE * len(chosen) > 0 else 1


if __name__ == "__main__":
    sys.exit(main())
