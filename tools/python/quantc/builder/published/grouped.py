"""Reads the linear layers of GPTQ and AWQ checkpoints.

A layer with K inputs and N outputs has these tensors, where a word is an int32 full of codes:

    qweight   GPTQ: [words of K, N]; AWQ: [K, words of N]
    qzeros    [groups, words of N]
    scales    [groups, N]
    g_idx     [K], the group of each input. Only GPTQ has it, and may leave it out
"""

import dataclasses
from typing import Any, NoReturn

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.pytorch_utils import Conv1D

from ...compiler.errors import CompileError
from .conversion import Tensors, Transforms
from .operators import grouped_weights, split_bytes
from .packed import Packed

_WORD_BITS = 32
# Where each of eight neighbouring outputs lies in a word of AWQ.
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]
# The compiler multiplies in integers only in blocks up to this size. A larger group is cut up.
_LARGEST_BLOCK, _PIECE = 512, 128
_FORMATS = {"gptq": ("gptq", "gptq_v2"), "awq": ("gemm",)}
# Each of these asks for a step at run time, besides the product.
_EXTRA_STEPS = "rotation", "adapter", "is_marlin_format"


def _split_words(words: Any, bits: int) -> Any:
    return split_bytes(words.contiguous().view(torch.uint8), bits)


def _split_awq_words(words: Any) -> Any:
    return _split_words(words, 4).unflatten(-1, (-1, 8))[..., _AWQ_PLACES].flatten(-2)


class GroupedCheckpoint:
    """`settings` is a `quantization_config`. Refuses one of any other method."""

    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        self._name, self._settings = name, settings
        self._method = str(settings.get("quant_method")).lower()
        if self._method not in _FORMATS:
            self._refuse(f"is quantized by the method '{self._method}'")
        formats = _FORMATS[self._method]
        keys = "checkpoint_format", "format", "version"
        # GPTQ's `version` is no format, and the first format of each method is its default.
        stated = (settings.get(key) for key in keys[: 2 if self._method == "gptq" else 3])
        self._format = next((str(each).lower() for each in stated if each), formats[0])
        if self._format not in formats:
            self._refuse(f"has {self._method.upper()}'s format '{self._format}'")
        for key in filter(settings.get, _EXTRA_STEPS):
            self._refuse(f"has '{key}' in its quantization_config")
        if settings.get("zero_point") is False:
            self._refuse("has AWQ's codes without zero points")

    def _refuse(self, problem: str) -> NoReturn:
        raise CompileError(
            f"{self._name} {problem}, which is not supported; take its float weights, a GGUF file, "
            "or a plain GPTQ or AWQ checkpoint of 2, 4 or 8 bits"
        )

    def _read_gptq(self, words: Any, zero_words: Any, bits: int) -> tuple[Any, Any]:
        if self._format == "gptq":
            # The first format subtracts 1 from each zero point, by one subtraction from the word.
            zero_words = zero_words + sum(1 << shift for shift in range(0, _WORD_BITS, bits))
        return words.T.contiguous().view(torch.uint8), _split_words(zero_words, bits)

    def _read_awq(self, words: Any, zero_words: Any, bits: int) -> tuple[Any, Any]:
        codes = _split_awq_words(words)
        return (codes[0::2] | codes[1::2] << bits).T.contiguous(), _split_awq_words(zero_words)

    def _find_groups(self, layer: str, groups: Any, depth: int, count: int) -> tuple[Any, int]:
        size = self._settings.get("group_size", -1)
        if count == 1 or size <= 0 or -(-depth // size) != count:
            # A checkpoint may have other sizes for some of its layers.
            size = depth // count
        if groups is None:
            return torch.arange(depth) // size, size
        if not torch.equal(groups.long().sort().values, torch.arange(depth) // size):
            self._refuse(f"has groups of unequal sizes in {layer}")
        return groups.long(), size

    def _take_layer(self, tensors: Tensors, layer: str) -> Packed:
        names = "qweight", "qzeros", "scales", "g_idx"
        words, zero_words, scales, groups = (tensors.pop(f"{layer}.{x}", None) for x in names)
        if any(x is None or x.dim() != 2 for x in (words, zero_words, scales)):
            self._refuse(f"has no matrices qweight, qzeros and scales for {layer}")
        if {words.dtype, zero_words.dtype} != {torch.int32}:
            self._refuse(f"packs {layer} into {words.dtype}")
        count, columns = scales.shape
        bits = zero_words.shape[1] * _WORD_BITS // columns
        if bits not in ((2, 4, 8) if self._method == "gptq" else (4,)):
            self._refuse(f"has codes of {bits} bits in {layer}")
        read = self._read_gptq if self._method == "gptq" else self._read_awq
        codes, zero_points = read(words, zero_words, bits)
        depth = codes.shape[1] * 8 // bits
        groups, size = self._find_groups(layer, groups, depth, count)
        if (len(codes), zero_points.shape, groups.max() + 1) != (columns, scales.shape, count):
            self._refuse(f"has tensors that do not fit each other in {layer}")
        if size > _LARGEST_BLOCK and (count == 1 or size % _PIECE == 0):
            owners = torch.arange(0, depth, _PIECE) // size
            scales, zero_points = scales[owners], zero_points[owners]
            groups, size = groups.argsort(stable=True).argsort() // _PIECE, _PIECE
        parts = codes, scales.T.contiguous(), zero_points.T.contiguous()
        label = f"{bits}-bit {self._method.upper()}"
        return Packed(label, depth, grouped_weights, parts, (groups,), (bits, size))

    def pack(self, stored: Tensors, skeleton: Any) -> Tensors:
        """Replaces each layer's tensors with one that has the name of the model's parameter."""
        tensors, layers, parameters = dict(stored), {}, skeleton.state_dict()
        for layer in [x.removesuffix(".qweight") for x in stored if x.endswith(".qweight")]:
            layers[f"{layer}.weight"] = self._take_layer(tensors, layer)
            # Older writers give a bias of zeros to each layer that has none.
            bias = f"{layer}.bias"
            if bias in tensors and bias not in parameters and not tensors[bias].any():
                del tensors[bias]
        for name in tensors:
            if name.endswith(".scales"):
                self._refuse(f"scales its activations by {name}")
        packed = Transforms(get_model_conversion_mapping(skeleton), skeleton).apply(layers)
        for path, module in skeleton.named_modules():
            if isinstance(module, Conv1D) and (name := f"{path}.weight") in packed:
                packed[name] = dataclasses.replace(packed[name], is_transposed=True)
        return tensors | packed
