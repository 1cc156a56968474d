"""Lets the tracer follow a quantized module that PyTorch itself cannot run."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary


def list_tensors(values: Any) -> list[Any]:
    """The tensors in nested values. Under the tracer a slice or a torch.Size holds tensors too."""
    tensors = []
    for leaf in tree_leaves(values):
        parts = (leaf.start, leaf.stop, leaf.step) if isinstance(leaf, slice) else leaf
        parts = parts if isinstance(parts, tuple) else (parts,)
        tensors += [each for each in parts if isinstance(each, torch.Tensor)]
    return tensors


def _quantize(value: Any) -> Any:
    if isinstance(value, list):
        return [_quantize(each) for each in value]
    if not isinstance(value, torch.Tensor) or value.is_quantized:
        return value
    return torch.quantize_per_tensor(value.float(), 1.0, 0, torch.quint8)


class _FloatResults(TorchDispatchMode):  # type: ignore[misc]
    """Gives a float tensor as the result of a quantized operator.

    The tracer records each real operator before it gets here, and needs only a result of the right
    shape. So every tensor stays float, and is quantized just for an operator that insists.
    """

    # Whether the operator itself would have given a quantized tensor.
    is_result_quantized = False

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if operator.overloadpacket is torch.ops.aten.quantize_per_tensor:
            self.is_result_quantized = True
            return args[0].clone()
        args = [each.contiguous() if isinstance(each, torch.Tensor) else each for each in args]
        ends = [at + 1 for at, each in enumerate(args) if isinstance(each, torch.Tensor | list)]
        for count in (0, *ends):
            try:
                result = operator(*map(_quantize, args[:count]), *args[count:], **kwargs or {})
            except RuntimeError:
                if count == max(ends, default=0):
                    raise
            else:
                break
        self.is_result_quantized = getattr(result, "is_quantized", False)
        return result.dequantize() if self.is_result_quantized else result


class MixedPrecisionMode(TorchFunctionMode):  # type: ignore[misc]
    """Lets a trace pass where float and quantized tensors meet.

    Only quantized operators run under _FloatResults, since under a dispatch mode the tracer misses
    some others. Their results, and what is computed from those, still report `is_quantized`, which
    some modules check.
    """

    def __init__(self) -> None:
        super().__init__()
        self.quantized = WeakTensorKeyDictionary()

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function == torch.Tensor.is_quantized.__get__ and args[0] in self.quantized:
            return True
        name = str(function) if isinstance(function, OpOverloadPacket | OpOverload) else ""
        is_quantized = name.startswith("quantized.") or function is torch.quantize_per_tensor
        with _FloatResults() if is_quantized else contextlib.nullcontext() as mode:
            result = function(*args, **kwargs or {})
        inherits = function not in (torch.dequantize, torch.Tensor.dequantize) and any(
            each in self.quantized for each in list_tensors(args[:1])
        )
        if mode.is_result_quantized if mode else inherits:
            self.quantized.update((x, True) for x in list_tensors(result) if x.is_floating_point())
        return result
