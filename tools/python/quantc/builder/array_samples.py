"""The arrays that any other model is checked on: a user's, or made-up ones."""

import inspect
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..compiler.errors import ArgumentError, CompileError
from .job import Job
from .ladder import Feed
from .samples import list_sample_files
from .tokenizer_files import load_tokenizer

# The inputs that have one meaning throughout transformers.
AXES = {
    "input_ids": ("batch", "length"),
    "attention_mask": ("batch", "length"),
    "token_type_ids": ("batch", "length"),
    "pixel_values": ("batch", "channels", "height", "width"),
    "input_values": ("batch", "samples"),
    "decoder_input_ids": ("batch", "decoder_length"),
}
_FLOAT_INPUTS = "pixel_values", "input_values", "input_features"
_USUAL_SIZES = {"batch": 2, "length": 12, "decoder_length": 5, "samples": 16000}
_USUAL_SIDE = 224


def _find_picture_sizes(job: Job) -> dict[str, int]:
    """The size that the model's processor gives comes first."""
    config = getattr(job.config, "vision_config", job.config)
    processor = job.source.read_json("preprocessor_config.json") or {}
    crop = processor.get("crop_size") if processor.get("do_center_crop", True) else None
    channels = {"channels": getattr(config, "num_channels", 3)}
    for size in crop, processor.get("size"), getattr(config, "image_size", None):
        match size:
            case int(side):
                return channels | {"height": side, "width": side}
            case [int(height), int(width)] | {"height": int(height), "width": int(width)}:
                return channels | {"height": height, "width": width}
    return channels | {"height": _USUAL_SIDE, "width": _USUAL_SIDE}


def _has_token_types(job: Job) -> bool:
    if job.source.read_json("tokenizer_config.json") is None:
        return getattr(job.config.get_text_config(), "type_vocab_size", 0) > 1
    return "token_type_ids" in load_tokenizer(job.source).model_input_names


def _list_inputs(job: Job, model: Any) -> list[str]:
    parameters = set(inspect.signature(model.forward).parameters)
    if "input_ids" not in parameters:
        parameters -= {"attention_mask", "token_type_ids"}
    if "token_type_ids" in parameters and not _has_token_types(job):
        parameters.remove("token_type_ids")
    names = [name for name in AXES if name in parameters]
    if model.main_input_name not in names:
        raise CompileError(
            f"quantc cannot make up the {model.main_input_name} of {job.source.name}; pass "
            "--samples with .npz files that hold its inputs by name"
        )
    return names


def make_up_feed(job: Job, model: Any) -> Feed:
    """Random values, in a batch whose second row is padded."""
    sizes, text = _USUAL_SIZES | _find_picture_sizes(job), job.config.get_text_config()
    rng = np.random.default_rng(0)

    def draw(name: str) -> Any:
        shape = [sizes[axis] for axis in AXES[name]]
        if name in _FLOAT_INPUTS:
            return rng.standard_normal(shape, np.float32)
        if name == "attention_mask":
            return (np.arange(shape[1]) < [[shape[1]], [shape[1] // 2]]).astype(np.int64)
        if name == "token_type_ids":
            return rng.integers(getattr(text, "type_vocab_size", 1) or 1, size=shape)
        tokens = rng.integers(text.vocab_size, size=shape)
        # Some models count positions by the padding token.
        return (tokens + (tokens == getattr(text, "pad_token_id", None))) % text.vocab_size

    return {name: draw(name) for name in _list_inputs(job, model)}


def _load(path: Path, main_input: str) -> Feed:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {main_input: loaded}
        with loaded:
            return {main_input if name == "arr_0" else name: loaded[name] for name in loaded}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ArgumentError(f"{path} holds no plain arrays ({error}); save it again") from None


def _split_rows(path: Path, feed: Feed) -> Iterator[Feed]:
    """An array may lack the batch axis."""
    feed = {k: x[None] if x.ndim < len(AXES.get(k, "b")) else x for k, x in feed.items()}
    for name, array in feed.items():
        if array.dtype.kind not in ("f" if name in _FLOAT_INPUTS else "biuf"):
            raise ArgumentError(
                f"{path} holds {name} as {array.dtype}; save what the model's processor gives"
            )
    if len(counts := {len(array) for array in feed.values()}) != 1:
        raise ArgumentError(f"the arrays of {path} differ in their first size, which is the batch")
    for row in range(counts.pop()):
        yield {name: array[row : row + 1] for name, array in feed.items()}


def convert_feed(feed: Feed) -> Feed:
    """Copies the arrays, in the types that transformers takes."""
    types: dict[str, Any] = {"f": np.float32, "b": np.bool_, "i": np.int64, "u": np.int64}
    return {name: np.array(array, types[array.dtype.kind]) for name, array in feed.items()}


def read_feeds(source: Path, model: Any) -> list[Feed]:
    """Each has one row, and its inputs in the order of the model's parameters."""
    parameters = inspect.signature(model.forward).parameters
    feeds: list[Feed] = []
    for path in list_sample_files(source, (".npz", ".npy")):
        given = _load(path, model.main_input_name)
        if unknown := sorted(given.keys() - parameters.keys()):
            raise ArgumentError(
                f"{path} holds {', '.join(unknown)}, and the model takes {', '.join(parameters)}"
            )
        if feeds and given.keys() != feeds[0].keys():
            raise ArgumentError(f"{path} holds other inputs than the files before it")
        feeds += _split_rows(path, {name: given[name] for name in parameters if name in given})
    if not feeds:
        raise ArgumentError(f"{source} holds only empty arrays; give some inputs")
    return feeds
