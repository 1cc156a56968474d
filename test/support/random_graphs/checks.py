"""Each check raises an AssertionError that says what differs.

Otherwise it returns, for each comparison that it set out to make, whether it could make it.
"""

import numpy as np
import onnx

from harness import (
    ALL_TARGETS,
    assert_same_bits,
    compiled,
    interpreted,
    loaded,
    quantc,
    save_inputs,
)
from onnx_text import run_reference

from .regions import put_in_regions

# Float results may differ by this share of the numbers that their step rounds.
TOLERANCE = 4e-6
# Squares and products of numbers beyond LARGEST overflow, at a different point in each engine.
LARGEST, SMALLEST = 1e18, 1e-36


def save(graph, outputs, folder):
    onnx.save(graph.to_onnx(outputs), folder / "model.onnx")
    return folder / "model.onnx"


def all_values(graph):
    return [name for step in graph.steps for name in step.defined]


def interpret(graph, outputs, folder):
    arrays = interpreted(save(graph, outputs, folder))(*graph.feeds.values())
    return dict(zip(outputs, arrays, strict=True))


def run_onnx_runtime(graph, outputs, folder):
    arrays = run_reference(save(graph, outputs, folder), *graph.feeds.values())
    return dict(zip(outputs, arrays, strict=True))


def is_comparable(array):
    return array.dtype.kind != "f" or bool((np.abs(array) < LARGEST).all())


def compare_step(step, got, arrays, context):
    """Compares `got` with the reference's `arrays`, which come from the same operands.

    Returns False if the numbers are too large for the values to be compared.
    """
    want = arrays[step.result.name]
    where = f"{'+'.join(node.op_type for node in step.nodes)} '{step.result.name}' {context}"
    if step.magnitude is None or not want.size:
        np.testing.assert_array_equal(got, want, where, strict=True)
        return True
    assert (got.shape, got.dtype) == (want.shape, want.dtype), where
    if not all(
        is_comparable(arrays[name]) for name in (*step.operands, *step.defined) if name in arrays
    ):
        return False
    allowed = TOLERANCE * np.asarray(step.magnitude(arrays), np.float64) + SMALLEST
    if step.rounds:
        real, scale = step.rounds(arrays)
        exact, slack = real / scale.astype(np.float64), allowed / scale
        # The integers may differ only if a rounding tie lies within the float error.
        allowed = np.floor(exact + slack + 0.5) - np.ceil(exact - slack - 0.5)
    is_near = (np.abs(got.astype(np.float64) - want) <= allowed) | np.isinf(allowed)
    assert is_near.all(), f"{where}: got {got[~is_near][:4]}, expected {want[~is_near][:4]}"
    return True


def check_import(graph, folder):
    """The interpreter against ONNX Runtime, each step on the interpreter's operands."""
    ours = interpret(graph, graph.results, folder)
    for step in graph.steps:
        array, value = ours[step.result.name], step.result
        assert (array.shape, array.dtype) == (value.shape, value.dtype), value.name
    known = graph.feeds | graph.constants | ours

    def is_specified(step):
        """ONNX Runtime refuses many empty tensors, and ONNX says little of NaN."""
        arrays = [known[name] for name in (*step.operands, step.result.name)]
        return all(array.size and is_comparable(array) for array in arrays)

    steps = list(filter(is_specified, graph.steps))
    compared = [False] * (len(graph.steps) - len(steps))
    if steps:
        part = graph.with_steps(steps, ours)
        cut = part.cut({name: ours[name] for name in part.results})
        theirs = run_onnx_runtime(cut, all_values(part), folder)
        for step in steps:
            arrays = known | {name: theirs[name] for name in step.defined}
            if step.corrected:
                arrays[step.result.name] = step.corrected(arrays)
            got = ours[step.result.name]
            compared.append(compare_step(step, got, arrays, "against ONNX Runtime"))
    return compared


def check_passes(graph, folder):
    """The interpreter after each pass against the interpreter before all of them.

    Each step whose rounding a pass may change is made an output. The reference reads those outputs
    in place of its own results, so that a difference in one step does not spread to the next.
    """
    leaves = graph.leaves
    steps = [step for step in graph.steps if step.is_rewritten or step.result.name in leaves]
    outputs = [step.result.name for step in steps]
    stages = folder / "stages"
    flags = [*save_inputs(folder, graph.feeds.values()), "--output-dir", stages, "--each-pass"]
    quantc("eval", save(graph, outputs, folder), *flags)
    compared = []
    for stage in sorted(path for path in stages.iterdir() if path.is_dir()):
        got = {name: np.load(stage / f"output_{at}.npy") for at, name in enumerate(outputs)}
        wanted = interpret(graph.cut(got), all_values(graph), folder)
        known = graph.feeds | graph.constants | wanted | got
        for step in steps:
            name, context = step.result.name, f"after {stage.name}"
            if step.is_rewritten:
                arrays = known | {name: wanted[name]}
                compared.append(compare_step(step, got[name], arrays, context))
            else:
                np.testing.assert_array_equal(got[name], wanted[name], f"'{name}' {context}")
                compared.append(True)
    return compared


def check_model(graph, model, inputs, targets):
    """Compiled code against the interpreter, bit for bit: in checked mode, and on three threads."""
    optimized = model.with_name("optimized.mlirbc")
    quantc("compile", model, "--emit", "qc", "-o", optimized)
    expected = interpreted(optimized)(*inputs)
    # Both sides run the imported model, so only the graph's own shapes can show an importer's bug.
    shapes = {step.result.name: step.result.shape for step in graph.steps}
    for name, array in zip(graph.leaves, expected, strict=True):
        assert array.shape == shapes[name], f"'{name}' is {array.shape}, expected {shapes[name]}"
    for target in targets:
        checked = compiled(optimized, target, checked=True)
        assert_same_bits(checked(*inputs), expected, f"on {target}")
        threaded = loaded(checked.command[-1], target)
        assert_same_bits(threaded(*inputs, flags=["--threads", 3]), expected, f"on {target}")
    return [True] * (len(expected) * len(targets))


def check_compiled(graph, folder, targets=("native",)):
    return check_model(
        graph, save(graph, graph.leaves, folder), list(graph.feeds.values()), targets
    )


def check_regions(graph, folder):
    """The graph in branches and loops against the plain one, and then compiled."""
    model, inputs = put_in_regions(graph)
    onnx.save(model, path := folder / "regions.onnx")
    plain = interpret(graph, graph.leaves, folder)
    assert_same_bits(interpreted(path)(*inputs), list(plain.values()), "in regions")
    return check_model(graph, path, inputs, ("native",))


def check_targets(graph, folder):
    return check_compiled(graph, folder, ALL_TARGETS)


CHECKS = {
    "import": check_import,
    "passes": check_passes,
    "native": check_compiled,
    "regions": check_regions,
    "targets": check_targets,
}
