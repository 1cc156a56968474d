"""ONNX Runtime's OrtValue, for tensors in the processor's memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..runtime.element_types import from_tensor, get_named_dtype
from ..runtime.library import RunError
from .declarations import ELEMENT_TYPES, name_type
from .errors import as_ort_error


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise as_ort_error(RunError(f"quantc runs on the CPU, not on {device_type!r}"))


def to_dtype(element_type: Any) -> np.dtype[Any]:
    """Takes a type of NumPy's, or ONNX's number for one."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)  # type: ignore[no-any-return]
    if element_type not in ELEMENT_TYPES:
        raise as_ort_error(RunError(f"NumPy has no type for ONNX's element type {element_type}"))
    return get_named_dtype(ELEMENT_TYPES[element_type])


def _to_element_type(dtype: np.dtype[Any]) -> int:
    return next(number for number, name in ELEMENT_TYPES.items() if name == dtype.name)


def view_memory(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    dtype = to_dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise as_ort_error(RunError("a null pointer cannot be bound"))
    memory = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return np.ndarray(tuple(shape), dtype, memory)  # type: ignore[arg-type]


def copy_exactly(source: NDArray[Any], destination: NDArray[Any], name: str) -> None:
    """Refuses another type or shape, where NumPy would convert or broadcast."""
    if (source.dtype, source.shape) != (destination.dtype, destination.shape):
        has, needs = (f"{x.dtype}{list(x.shape)}" for x in (destination, source))
        raise as_ort_error(RunError(f"{name} is {has}, so it cannot hold {needs}"))
    np.copyto(destination, source)


class OrtValue:
    """Shares the memory of a contiguous array."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = np.asarray(array, order="C")

    @classmethod
    def ortvalue_from_numpy(
        cls,
        array: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        check_device(device_type)
        return cls(array)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> Self:
        return cls(data.view(to_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        return cls.ortvalue_from_numpy(np.zeros(shape, to_dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls(from_tensor(data))

    def numpy(self) -> NDArray[Any]:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        copy_exactly(np.asarray(data), self._array, "the value")

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return name_type(self._array.dtype.name)

    def element_type(self) -> int:
        return _to_element_type(self._array.dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False


class EmptyValue(OrtValue):
    """An output that is bound, but that no run has allocated yet."""

    def __init__(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name == "_array":
            raise as_ort_error(RunError("the output has no value before a run"))
        raise AttributeError(name)

    def has_value(self) -> bool:
        return False


def is_ort_value(value: Any) -> bool:
    """Whether this is an OrtValue, of quantc or of ONNX Runtime."""
    return hasattr(value, "ortvalue_from_numpy")


def view_value(value: Any) -> NDArray[Any]:
    """An array that shares the value's memory, and is valid while the value lives.

    ONNX Runtime's own `numpy` method may copy, and lacks bfloat16.
    """
    if isinstance(value, OrtValue):
        return value.numpy()
    if not (value.has_value() and value.is_tensor()):
        raise as_ort_error(RunError("an OrtValue must hold a tensor"))
    check_device(value.device_name())
    return view_memory(value.data_ptr(), value.element_type(), value.shape())


def to_ort_value(kind: Any, array: NDArray[Any]) -> Any:
    """`kind` is ONNX Runtime's class, which takes bfloat16 only as its bits."""
    if array.dtype.kind != "V":
        return kind.ortvalue_from_numpy(array)
    bits = array.view(f"u{array.itemsize}")
    return kind.ortvalue_from_numpy_with_onnx_type(bits, _to_element_type(array.dtype))


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
