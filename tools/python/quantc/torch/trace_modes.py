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
    """Also those in a slice, or in a torch.Size, whose sizes are tensors under the tracer."""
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


class _StandIns(TorchDispatchMode):  # type: ignore[misc]
    """Answers a quantized operator with floats.

    The tracer records each real operator before it gets here, and needs only a result of the right
    shape. So every tensor stays float, and is quantized just for an operator that insists.
    """

    # Whether the real result is quantized.
    stood_in = False

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if operator.overloadpacket is torch.ops.aten.quantize_per_tensor:
            self.stood_in = True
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
        self.stood_in = getattr(result, "is_quantized", False)
        return result.dequantize() if self.stood_in else result


class Lenient(TorchFunctionMode):  # type: ignore[misc]
    """Lets a trace pass where float and quantized tensors meet.

    Only quantized operators get stand-ins: under a dispatch mode the tracer misses some others.
    A stand-in, and what is computed from one, says that it is quantized, as some modules check.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stand_ins = WeakTensorKeyDictionary()

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function == torch.Tensor.is_quantized.__get__ and args[0] in self.stand_ins:
            return True
        name = str(function) if isinstance(function, OpOverloadPacket | OpOverload) else ""
        is_quantized = name.startswith("quantized.") or function is torch.quantize_per_tensor
        with _StandIns() if is_quantized else contextlib.nullcontext() as mode:
            result = function(*args, **kwargs or {})
        inherits = function not in (torch.dequantize, torch.Tensor.dequantize) and any(
            each in self.stand_ins for each in list_tensors(args[:1])
        )
        if mode.stood_in if mode else inherits:
            self.stand_ins.update((x, True) for x in list_tensors(result) if x.is_floating_point())
        return result
