"""Quantizes a live float model."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..compiler.errors import ArgumentError
from ..compiler.loading import compile_and_load, make_target_flag
from ..compiler.program import issue_warnings, run_on_model
from ..runtime.element_types import from_tensor
from ..runtime.model import Model
from .failures import check_is_live

Shapes = dict[str | int, tuple[int, ...]]


def _as_inputs(batch: Any) -> Any:
    import torch

    if isinstance(batch, Mapping):
        return {name: torch.as_tensor(value) for name, value in batch.items()}
    return tuple(map(torch.as_tensor, batch if isinstance(batch, list | tuple) else (batch,)))


def _save_sample(inputs: Any, path: Path) -> Shapes:
    keyed = dict(inputs if isinstance(inputs, dict) else enumerate(inputs))
    arrays = {key: from_tensor(tensor.cpu()) for key, tensor in keyed.items()}
    if isinstance(inputs, dict):
        named = {str(key): array for key, array in arrays.items()}
        np.savez(path.with_suffix(".npz"), allow_pickle=False, **named)
    else:
        path.mkdir()
        for index, array in arrays.items():
            np.save(path / f"input_{index}.npy", array)
    return {key: array.shape for key, array in arrays.items()}


def _find_open_sizes(samples: list[Shapes]) -> dict[str | int, dict[int, str]]:
    """The batch, and each axis that varies. Axes that are equal in every sample share a name."""
    names: dict[tuple[bool, tuple[tuple[int, ...], ...]], str] = {}
    axes: dict[str | int, dict[int, str]] = {key: {} for key in samples[0]}
    for key, first in samples[0].items():
        for axis in range(len(first)):
            # A sample that lacks the axis is refused by the compiler, which names it.
            sizes = tuple(shapes.get(key, ())[axis : axis + 1] for shapes in samples)
            is_batch = axis == 0 and len(first) > 1
            if is_batch or len(set(sizes)) > 1:
                name = f"size_{len(names)}" if names or not is_batch else "batch"
                axes[key][axis] = names.setdefault((is_batch, sizes), name)
    return axes


def quantize(
    model: Any,
    batches: Iterable[Any],
    dynamic_shapes: Any = None,
    output: str | os.PathLike[str] | None = None,
    *,
    dynamic: bool = False,
    weights: str | None = None,
    ranges: str | None = None,
    percentile: float | None = None,
    keep_float: str | Sequence[str] = (),
    max_error: float | None = None,
    target: str = "native",
    threads: int = 0,
) -> Model:
    """Quantizes a float module or ExportedProgram, compiles it, and loads the result.

    Each batch is a tensor, a tuple of tensors, or a dictionary of them by name. `batches` is read
    once. Without `dynamic_shapes`, a module's batch stays open, and so does each size that varies
    among the batches. `output` keeps the library or, if it ends in `.mlirbc`, the `qc` file. The
    other options are the flags of `quantc quantize`, and those of `compile`.
    """
    check_is_live(model)
    import torch

    from .capture import save

    # One tensor could be a batch or a stack of them.
    if isinstance(batches, torch.Tensor | np.ndarray | Mapping):
        raise ArgumentError("batches is one tensor or dictionary; pass a list of them, such as [x]")
    with tempfile.TemporaryDirectory(prefix="quantc-") as name:
        folder, example, shapes = Path(name), None, []
        (samples := folder / "samples").mkdir()
        for index, inputs in enumerate(map(_as_inputs, batches)):
            example = example or inputs
            shapes.append(_save_sample(inputs, samples / f"data_{index}"))
        if not example:
            raise ArgumentError(
                "batches is empty; even dynamic quantization needs one, for its types"
            )
        if dynamic_shapes is None and isinstance(model, torch.nn.Module):
            axes = _find_open_sizes(shapes)
            dynamic_shapes = axes if isinstance(example, dict) else tuple(axes.values())

        source = folder / "model.pt"
        flags = save(model, example, dynamic_shapes, source) + ["--dynamic"] * dynamic
        options = {
            "weights": weights,
            "ranges": ranges,
            "percentile": percentile,
            "max-error": max_error,
        }
        flags += [f"--{flag}={value}" for flag, value in options.items() if value is not None]
        patterns = [keep_float] if isinstance(keep_float, str) else keep_float
        flags += [f"--keep-float={pattern}" for pattern in patterns]
        quantized, library = folder / "model.mlirbc", folder / "model.so"
        if output and Path(output).suffix == ".mlirbc":
            quantized = Path(output)
        elif output:
            library = Path(output)
        outcome = run_on_model(
            "quantize", source, [f"--calibration={samples}", *flags, "-o", quantized]
        )
        issue_warnings(outcome.warnings, source)
        compiled, result = compile_and_load(
            quantized, [make_target_flag(target), "-o", library], threads
        )
        issue_warnings(result.warnings, quantized)
        return compiled
