"""What a build asks of transformers when it loads an encoder."""

from collections.abc import Iterable
from typing import Any

import torch

from ..compiler.errors import CompileError
from .job import Job

# A configuration could otherwise name a kernel on the hub, or allow any pickle.
MODEL_OPTIONS = {"dtype": torch.float32, "attn_implementation": "eager", "weights_only": True}


def refuse_packed_weights(job: Job) -> None:
    if job.source.gguf_file or getattr(job.config, "quantization_config", None):
        raise CompileError(
            f"{job.source.name} is quantized already, and only a text generator is built from such "
            "weights; pass the float model"
        )


def spoil_missing_weights(model: Any, missing: Iterable[str]) -> list[str]:
    """transformers draws the weights that a file lacks at random. As NaN, they show if they count.

    Many a file lacks only weights that nothing reads, such as those of BERT's pooler.
    """
    parameters = dict(model.named_parameters(remove_duplicate=False))
    names = sorted(name for name in missing if name in parameters)
    for name in names:
        parameters[name].fill_(torch.nan)
    return names


def describe_missing(job: Job, names: list[str]) -> CompileError:
    listed = ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
    return CompileError(
        f"{job.source.name} lacks weights that the task '{job.task}' needs ({listed}); pass one "
        "that was trained for it"
    )
