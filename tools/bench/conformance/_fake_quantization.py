"""The reference for eager models that mix floats with quantized tensors, which PyTorch refuses."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode


def _fake_quantize(x: Any, scale: float, zero_point: int) -> Any:
    return torch.quantize_per_tensor(x, scale, zero_point, torch.quint8).dequantize()


class FakeQuantization(TorchDispatchMode):  # type: ignore[misc]
    """Every tensor stays float, and an operator that has a scale rounds its result to it."""

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = operator.name().partition(".")[0]
        names = (argument.name for argument in operator._schema.arguments)
        values = [*(dict(zip(names, args, strict=False)) | (kwargs or {})).values()]
        if name == "aten::quantize_per_tensor":
            return _fake_quantize(*values[:3])
        if name == "quantized::layer_norm":
            return _fake_quantize(functional.layer_norm(*values[:5]), *values[5:])
        if name == "quantized::embedding_byte":
            return operator(args[0], args[1].contiguous(), *args[2:], **kwargs or {})
        if name == "quantized::linear":
            weight, bias = torch.ops.quantized.linear_unpack(args[1])
            return _fake_quantize(functional.linear(args[0], weight.dequantize(), bias), *args[2:])
        if name == "quantized::conv2d":
            packed, (weight, bias) = args[1], args[1].unpack()
            geometry = packed.stride(), packed.padding(), packed.dilation(), packed.groups()
            return _fake_quantize(
                functional.conv2d(args[0], weight.dequantize(), bias, *geometry), *args[2:]
            )
        return operator(*args, **kwargs or {})
