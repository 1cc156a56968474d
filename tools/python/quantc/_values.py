"""ONNX Runtime's OrtValue, for tensors in the processor's memory."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ._declarations import ELEMENT_TYPES, name_type
from ._errors import as_both
from ._library import RunError


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise as_both(RunError(f"quantc runs on the CPU, not on {device_type!r}"))


def to_dtype(element_type: Any) -> np.dtype[Any]:
    """Takes a type of NumPy's, or ONNX's number for one."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)  # type: ignore[no-any-return]
    if element_type not in ELEMENT_TYPES:
        raise as_both(RunError(f"NumPy has no type for ONNX's element type {element_type}"))
    return ELEMENT_TYPES[element_type]


def copy_exactly(source: NDArray[Any], destination: NDArray[Any], name: str) -> None:
    """Neither converts nor broadcasts."""
    if (source.dtype, source.shape) != (destination.dtype, destination.shape):
        has, needs = (f"{x.dtype}{list(x.shape)}" for x in (destination, source))
        raise as_both(RunError(f"{name} is {has}, so it cannot hold {needs}"))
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
        return cls(np.from_dlpack(data))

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
        return name_type(self._array.dtype)

    def element_type(self) -> int:
        return next(key for key, dtype in ELEMENT_TYPES.items() if dtype == self._array.dtype)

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


def is_ort_value(value: Any) -> bool:
    """Ours, or ONNX Runtime's."""
    return hasattr(value, "ortvalue_from_numpy")


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
