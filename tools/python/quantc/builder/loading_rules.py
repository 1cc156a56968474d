"""What a build asks of transformers when it loads an encoder."""

from typing import Any

import torch

from ..compiler.errors import CompileError
from .checkpoint import check_loading
from .job import Job

# A configuration could otherwise name a kernel on the hub, or allow any pickle.
MODEL_OPTIONS = {
    "dtype": torch.float32,
    "attn_implementation": "eager",
    "experts_implementation": "eager",
    "weights_only": True,
}


def refuse_packed_weights(job: Job) -> None:
    if job.source.gguf_file or getattr(job.config, "quantization_config", None):
        raise CompileError(
            f"{job.source.name} is quantized already, and only a text generator is built from such "
            "weights; pass the float model"
        )


def spoil_missing_weights(job: Job, model: Any, report: dict[str, Any]) -> list[str]:
    """transformers draws the weights that a file lacks at random. As NaN, they show if they count.

    Many a file lacks only weights that nothing reads, such as those of BERT's pooler. Returns
    their names. Weights that do not fit the model are refused.
    """
    check_loading(job.source, model, report | {"missing_keys": ()})
    parameters = dict(model.named_parameters(remove_duplicate=False))
    names = sorted(name for name in report["missing_keys"] if name in parameters)
    for name in names:
        parameters[name].fill_(torch.nan)
    return names
