"""Loads a model whose weights stay mapped from its files, in the types that they have there."""

import copy
import pickle
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers

from ..compiler.errors import CompileError
from ..torch.half_weights import widen_lazily
from .hub import WEIGHTS
from .published.gguf_file import GgufFile
from .published.loading import load_gguf, load_grouped, take_quantization
from .source import Source

_FETCH_AGAIN = "download or copy the model again"
_CHECK_CONFIG = "check that its config.json belongs to these weights"
_MOST_NAMES = 3


def _list_weight_files(source: Source) -> list[Path]:
    for name in WEIGHTS:
        if (source.folder / name).is_file():
            return [source.folder / name]
        if index := source.read_json(f"{name}.index.json"):
            shards = sorted(set(index["weight_map"].values()))
            for shard in shards:
                if Path(shard).name != shard or not (source.folder / shard).is_file():
                    raise CompileError(
                        f"the folder of {source.name} lacks {shard}, which its index lists; "
                        f"{_FETCH_AGAIN}"
                    )
            return [source.folder / shard for shard in shards]
    raise CompileError(f"{source.name} has neither {' nor '.join(WEIGHTS)}; {_FETCH_AGAIN}")


def _map_file(path: Path) -> Any:
    try:
        return transformers.modeling_utils.load_state_dict(path, weights_only=True)
    except pickle.UnpicklingError:
        raise CompileError(
            f"{path} is truncated or damaged, or holds more than tensors; {_FETCH_AGAIN}"
        ) from None
    except PermissionError:
        raise
    except (safetensors.SafetensorError, RuntimeError, EOFError, OSError) as error:
        raise CompileError(f"{path} is truncated or damaged; {_FETCH_AGAIN}") from error


def read_state_dict(source: Source) -> dict[str, Any]:
    """Maps each tensor of the checkpoint, and reads none."""
    files = map(_map_file, _list_weight_files(source))
    return {name: tensor for file in files for name, tensor in file.items()}


def _list_some(names: Collection[str]) -> str:
    others = len(names) - _MOST_NAMES
    return ", ".join(sorted(names)[:_MOST_NAMES]) + f" and {others} more" * (others > 0)


def _contradicts(model: Any, key: str) -> bool:
    """Whether an unused tensor is one layer too many, or a bias or a scale that a layer lacks.

    The other unused ones belong to the head of another task, or to a part such as a vision tower.
    """
    *path, leaf = key.split(".")
    if path[:1] == [model.base_model_prefix] and not hasattr(model, path[0]):
        del path[0]
    module = model
    for name in path:
        if not isinstance(child := getattr(module, name, None), torch.nn.Module):
            return isinstance(module, torch.nn.ModuleList) and name.isdigit()
        module = child
    return hasattr(module, "weight") and (leaf == "bias" or "scale" in leaf)


def describe_missing(source: Source, model: Any, names: Collection[str]) -> CompileError:
    return CompileError(
        f"{source.name} lacks weights that {type(model).__name__} needs: {_list_some(names)}; "
        f"{_CHECK_CONFIG}, and that it was trained for this task"
    )


def check_loading(source: Source, model: Any, report: dict[str, Any]) -> None:
    """transformers would draw random weights where it has found none that fit."""
    if misshapen := {
        f"{name} is {[*found]} and not {[*expected]}"
        for name, found, expected in report["mismatched_keys"]
    }:
        raise CompileError(f"in {source.name}, {_list_some(misshapen)}; {_CHECK_CONFIG}")
    if missing := report["missing_keys"]:
        raise describe_missing(source, model, missing)
    if unused := [key for key in report["unexpected_keys"] if _contradicts(model, key)]:
        raise CompileError(
            f"{source.name} has weights that its layers do not use: {_list_some(unused)}; "
            f"{_CHECK_CONFIG}"
        )


def _read_generation_config(source: Source) -> Any:
    if (fields := source.read_json("generation_config.json")) is not None:
        return transformers.GenerationConfig.from_dict(fields)
    # Older models keep these settings among the others.
    return transformers.GenerationConfig.from_model_config(source.read_json("config.json"))


def _make_skeleton(config: Any, auto_class: Any) -> Any:
    """The model without weights. It shows the class, and that one's part of the configuration."""
    with torch.device("meta"):
        if issubclass(auto_class, transformers.PreTrainedModel):
            return auto_class(copy.deepcopy(config))
        return auto_class.from_config(copy.deepcopy(config), trust_remote_code=False)


def _build_model(source: Source, skeleton: Any, state_dict: dict[str, Any]) -> Any:
    """A model that computes in float32, for inference, and that shares the given tensors."""
    model, report = type(skeleton).from_pretrained(
        None,
        config=skeleton.config,
        state_dict={name: widen_lazily(tensor) for name, tensor in state_dict.items()},
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        trust_remote_code=False,
        local_files_only=True,
        use_kernels=False,
    )
    check_loading(source, model, report)
    if model.can_generate() and not source.gguf_file:
        model.generation_config = _read_generation_config(source)
    return model.eval().requires_grad_(False)


def load_model(source: Source, config: Any, auto_class: Any) -> Any:
    """Loads the source as one of transformers' classes, such as `AutoModelForCausalLM`."""
    if source.read_json("adapter_config.json") is not None:
        raise CompileError(f"{source.name} has an adapter; merge that into its weights first")
    config = copy.deepcopy(config)
    grouped = take_quantization(source, config)
    skeleton = _make_skeleton(config, auto_class)
    build = partial(_build_model, source, skeleton)
    if source.gguf_file:
        return load_gguf(GgufFile(source.folder / source.gguf_file), skeleton, build)
    if grouped:
        return load_grouped(grouped, read_state_dict(source), skeleton, build)
    return build(read_state_dict(source))
