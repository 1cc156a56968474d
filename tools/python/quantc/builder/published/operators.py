"""The operators that stand for packed weights in a graph.

The compiler keeps their operands packed. The functions here are what a build's check compares with.
"""

from typing import Any

import gguf
import torch

_LIBRARY = torch.library.Library("quantc", "FRAGMENT")


def split_bytes(packed: Any, bits: int) -> Any:
    """The codes in each row of bytes, from the low bits on."""
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8)
    return (packed.unsqueeze(-1) >> shifts & (1 << bits) - 1).flatten(-2)


def _dequantize_gguf(rows: Any, kind: str) -> Any:
    return torch.from_numpy(gguf.dequantize(rows.numpy(), gguf.GGMLQuantizationType[kind]))


def _describe_gguf(rows: Any, kind: str) -> Any:
    shape = gguf.quant_shape_from_byte_shape(rows.shape, gguf.GGMLQuantizationType[kind])
    return rows.new_empty(shape, dtype=torch.float32)


def _dequantize_groups(
    codes: Any, scales: Any, zero_points: Any, groups: Any, bits: int, group_size: int
) -> Any:
    steps = split_bytes(codes, bits).float() - zero_points.index_select(-1, groups)
    return steps * scales.index_select(-1, groups)


def _describe_groups(
    codes: Any, scales: Any, zero_points: Any, groups: Any, bits: int, group_size: int
) -> Any:
    return codes.new_empty((*codes.shape[:-1], len(groups)), dtype=torch.float32)


def _define(schema: str, compute: Any, describe: Any) -> Any:
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, compute, "CPU")
    torch.library.register_fake(f"quantc::{name}", describe, lib=_LIBRARY)
    return getattr(torch.ops.quantc, name)


# Each row holds the bytes of whole blocks of the type `kind`, such as "Q4_K".
gguf_weights = _define(
    "gguf_weights(Tensor rows, str kind) -> Tensor", _dequantize_gguf, _describe_gguf
)
# Weight k of a row is (code - zero point) * scale, with those of the group `groups[k]`.
grouped_weights = _define(
    "grouped_weights(Tensor codes, Tensor scales, Tensor zero_points, Tensor groups, int bits, "
    "int group_size) -> Tensor",
    _dequantize_groups,
    _describe_groups,
)
