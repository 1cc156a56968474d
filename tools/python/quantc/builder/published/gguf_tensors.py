"""Gives a GGUF file's tensors the names and layouts of a model's parameters."""

import re
from functools import partial
from typing import Any

import gguf
import torch
from transformers import modeling_gguf_pytorch_utils as legacy
from transformers.integrations.gguf.gguf_conversion_mapping import GGUF_ARCHS

from .conversion import Tensors, Transforms, convert
from .gguf_config import ADVICE, FREQUENCY_DIVISORS, LONGROPE_FACTORS
from .gguf_file import GgufFile


def _map_names(file: GgufFile, skeleton: Any, processor: Any) -> dict[str, str]:
    """The parameter for each tensor. transformers would make the table again for each module."""
    numbers = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
    table = gguf.get_tensor_name_map(numbers[file.architecture], skeleton.config.num_hidden_layers)
    names = {}
    for parameter in skeleton.state_dict():
        spellings = parameter, parameter.removeprefix(f"{skeleton.base_model_prefix}.")
        found = (table.get_name(each, try_suffixes=(".weight", ".bias")) for each in spellings)
        if name := next(filter(None, found), None):
            names[name] = parameter
        else:
            processor.perform_fallback_tensor_mapping(names, "", "", parameter)
    return names


def _process(file: GgufFile, skeleton: Any, tensors: Tensors) -> Tensors:
    """For most architectures, transformers has a `TensorProcessor` that works on NumPy's arrays."""
    kind = legacy.TENSOR_PROCESSORS.get(file.architecture, legacy.TensorProcessor)
    processor = kind(skeleton.config.to_dict())
    names = _map_names(file, skeleton, processor)
    results: Tensors = {}
    for name, tensor in tensors.items():
        # NumPy has no bfloat16. llama.cpp keeps in float32 whatever is more than moved.
        array = (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
        try:
            array, name, _ = processor.process(
                array, name, tensor_key_mapping=names, parsed_parameters={"tensors": results}
            )
        except (ValueError, KeyError):
            file.refuse(f"has {name} in a layout that cannot be kept as it is packed; {ADVICE}")
        if name is not None:
            results[names.get(name, name)] = torch.from_numpy(array)
    return {k: x.view(torch.bfloat16) if x.dtype == torch.int16 else x for k, x in results.items()}


def read_gguf_tensors(file: GgufFile, skeleton: Any) -> Tensors:
    rotary = FREQUENCY_DIVISORS, *LONGROPE_FACTORS.values()
    stored = {name: each for name, each in file.tensors.items() if name not in rotary}
    if list_transforms := GGUF_ARCHS.get(file.architecture):
        tensors = Transforms(list_transforms(skeleton.config), skeleton).apply(stored)
    else:
        tensors = convert(stored, partial(_process, file, skeleton))
    # A layer that guesses several tokens ahead changes no result.
    optional = skeleton._keys_to_ignore_on_load_unexpected or ()
    for name in sorted(tensors.keys() - skeleton.state_dict().keys()):
        if not any(re.search(pattern, name) for pattern in optional):
            file.refuse(f"has {name}, which {type(skeleton).__name__} would not use; {ADVICE}")
        del tensors[name]
    return tensors


def set_rotary_frequencies(file: GgufFile, model: Any) -> None:
    """Applies what no configuration can say, and checks that the family has followed the rest."""
    tables = [x for name, x in model.named_buffers() if name.endswith("inv_freq")]
    rotated = file.metadata.get(f"{file.architecture}.rope.dimension_count")
    if rotated and any(2 * len(each) != rotated for each in tables):
        file.refuse(f"rotates {rotated} elements of a head, and transformers would not; {ADVICE}")
    if (divisors := file.tensors.get(FREQUENCY_DIVISORS)) is not None:
        if not tables or any(not each.equal(tables[0]) for each in tables):
            file.refuse(f"has {FREQUENCY_DIVISORS}, which fits no one rotary table; {ADVICE}")
        scaled = tables[0] / divisors
        for table in tables:
            table.copy_(scaled)
