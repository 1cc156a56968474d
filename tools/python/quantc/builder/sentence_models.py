"""Loads an embedder or a reranker with sentence-transformers, and lets no other code run."""

import contextlib
import json
from pathlib import Path
from typing import Any

import torch
from sentence_transformers.base.modules import InputModule, Module, Transformer
from sentence_transformers.util import import_from_string

from ..compiler.errors import CompileError
from .job import Job
from .loading_rules import MODEL_OPTIONS, refuse_packed_weights, spoil_missing_weights

# The keywords that a folder may hand to transformers. We replace those that say how to compute.
_HARMLESS_OPTIONS = {*MODEL_OPTIONS, "torch_dtype", "trust_remote_code", "add_pooling_layer"}


def _find_class(name: object, package: str, base: type) -> type | None:
    """Importing a module runs it, so only the package's own may be named."""
    if isinstance(name, str) and name.startswith(f"{package}.") and "__" not in name:
        with contextlib.suppress(ImportError):
            found = import_from_string(name)
            return found if isinstance(found, type) and issubclass(found, base) else None
    return None


def _check_activation(job: Job, name: object) -> None:
    """For an activation of another package, sentence-transformers would take its default."""
    if name is not None and not _find_class(name, "torch.nn", torch.nn.Module):
        raise CompileError(
            f"{job.source.name} names the activation {name!r}, which is no module of torch.nn; "
            "quantc runs no other code"
        )


def _check_module_files(job: Job, folder: Path) -> None:
    for path in *folder.glob("sentence_*_config.json"), *folder.glob("config.json"):
        fields = json.loads(path.read_bytes())
        for key in "model_args", "model_kwargs":
            if others := sorted(fields.get(key, {}).keys() - _HARMLESS_OPTIONS):
                raise CompileError(
                    f"{path} has transformers load the model with {', '.join(others)}, which could "
                    "run other code; remove that"
                )
        # In a network's own configuration, this key names an activation of transformers.
        if "model_type" not in fields:
            _check_activation(job, fields.get("activation_function"))


def _check_files(job: Job, kind: type) -> None:
    own = job.source.read_json("config_sentence_transformers.json") or {}
    modules = job.source.read_json("modules.json") or []
    if modules and (saved := own.get("model_type", "SentenceTransformer")) != kind.__name__:
        raise CompileError(
            f"{job.source.name} is a {saved}, and the task '{job.task}' takes a {kind.__name__}"
        )
    _check_activation(job, own.get("activation_fn"))
    _check_activation(job, getattr(job.config, "sentence_transformers", {}).get("activation_fn"))
    _check_activation(job, getattr(job.config, "sbert_ce_default_activation_function", None))
    for number, module in enumerate(modules):
        if not (found := _find_class(module["type"], "sentence_transformers", Module)):
            raise CompileError(
                f"{job.source.name} needs the module {module['type']!r}, which is not one of "
                "sentence-transformers; quantc never runs code from a model's folder"
            )
        if issubclass(found, InputModule) if number else not issubclass(found, Transformer):
            raise CompileError(
                f"{job.source.name} has the module {found.__name__}; quantc builds a Transformer "
                "and the modules that follow it"
            )
        _check_module_files(job, job.source.folder / module["path"])


def load_sentence_model(job: Job, kind: type) -> tuple[Any, list[str]]:
    """`kind` is SentenceTransformer or CrossEncoder. Also returns the weights that are missing."""
    refuse_packed_weights(job)
    _check_files(job, kind)
    options = job.source.loading_options
    model = kind(str(job.source.folder), device="cpu", model_kwargs=dict(MODEL_OPTIONS), **options)
    # Only transformers tells which weights it did not find. It maps the file, which is fast.
    network, (first, *_) = model[0].model, job.source.read_json("modules.json") or [{"path": ""}]
    _, loading = type(network).from_pretrained(
        job.source.folder / first["path"],
        config=network.config,
        output_loading_info=True,
        **MODEL_OPTIONS,
        **options,
    )
    return model.eval(), spoil_missing_weights(job, network, loading)
