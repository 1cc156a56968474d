"""Compiles a live model."""

import os
import tempfile
from pathlib import Path
from typing import Any, Literal

from ..compiler.loading import compile_and_load, make_target_flag
from ..compiler.program import issue_warnings
from ..runtime.model import Model
from .failures import check_is_live, reporting


def compile(
    model: Any,
    example_inputs: Any = (),
    dynamic_shapes: Any = None,
    output: str | os.PathLike[str] | None = None,
    *,
    target: str = "native",
    precision: Literal["float32", "int16"] = "float32",
    quantize_dynamically: bool = False,
    unquantize_indices: bool = False,
    threads: int = 0,
) -> Model:
    """Compiles a module, GraphModule, ScriptModule or ExportedProgram, and loads the result.

    `example_inputs` is a tuple of tensors, or a dictionary of them by name. `dynamic_shapes` is as
    in torch.export, and also takes names: `({0: "batch"},)`. The library is kept at `output`, if
    that is given. The other options are the compiler's flags, and the threads of `load`.
    """
    check_is_live(model)
    from .capture import save  # Imports PyTorch.

    with reporting(model, "compile"), tempfile.TemporaryDirectory(prefix="quantc-") as folder:
        source = Path(folder, "model.pt")
        flags = save(model, example_inputs, dynamic_shapes, source)
        flags += [f"--precision={precision}"]
        flags += ["--quantize-dynamically"] * quantize_dynamically
        flags += ["--unquantize-indices"] * unquantize_indices
        library = Path(output or Path(folder, "model.so"))
        words: list[str | Path] = [make_target_flag(target), *flags, "-o", library]
        compiled, result = compile_and_load(source, words, threads)
        issue_warnings(result.warnings, source)
        return compiled
