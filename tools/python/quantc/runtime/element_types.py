"""The runtime's element types, as NumPy and PyTorch have them."""

import functools
import importlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

# In the order of qc_type_t, which starts at 1.
_NAMES = (
    *("float32", "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float16", "float64", "bfloat16"),
)


@functools.cache
def get_named_dtype(name: str) -> np.dtype[Any]:
    # NumPy has no bfloat16. Only a model that uses it pays for the import that adds it.
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")
    return np.dtype(name)


def get_dtype(code: int) -> np.dtype[Any]:
    """For a value of qc_type_t."""
    return get_named_dtype(_NAMES[code - 1])


def get_type_code(dtype: np.dtype[Any]) -> int:
    return _NAMES.index(dtype.name) + 1


def from_tensor(tensor: Any) -> NDArray[Any]:
    """Shares the memory of a DLPack tensor."""
    # PyTorch exports no tensor that records gradients.
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    # DLPack drops the flag by which PyTorch negates a tensor lazily, as in `z.conj().imag`.
    if hasattr(tensor, "resolve_neg"):
        tensor = tensor.resolve_neg()
    if (torch := sys.modules.get("torch")) and getattr(tensor, "dtype", None) is torch.bfloat16:
        return np.from_dlpack(tensor.view(torch.int16)).view(get_named_dtype("bfloat16"))
    return np.from_dlpack(tensor)


def to_torch(array: NDArray[Any]) -> Any:
    """Shares the array's memory. The caller has imported PyTorch."""
    torch = sys.modules["torch"]
    if array.dtype.type.__name__ == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
