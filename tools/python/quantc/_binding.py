"""ONNX Runtime's I/O binding: inputs and outputs that stay attached to a session between runs."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._errors import as_both
from ._library import RunError
from ._values import check_device, copy_exactly, is_ort_value, to_dtype

if TYPE_CHECKING:
    from ._session import InferenceSession


def _view_memory(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    dtype = to_dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise as_both(RunError("a null pointer cannot be bound"))
    memory = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return np.ndarray(tuple(shape), dtype, memory)  # type: ignore[arg-type]


def _view_output(bound: Any) -> Any:
    """ONNX Runtime's OrtValue may give a copy from `numpy`, so this goes by its address."""
    if is_ort_value(bound):
        return _view_memory(bound.data_ptr(), bound.element_type(), bound.shape())
    return bound


class IOBinding:
    """A run reads the inputs where they are, and copies each output to the memory bound to it."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        # Each is an OrtValue, a view of the caller's memory, or None if a run allocates it.
        self._outputs: dict[str, Any] = {}
        self._results: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        check_device(device_type)
        self._inputs[name] = _view_memory(buffer_ptr, element_type, shape)

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        check_device(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs an element_type and a shape")
        else:
            self._outputs[name] = _view_memory(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        check_device(ortvalue.device_name())
        self._outputs[name] = ortvalue

    def synchronize_inputs(self) -> None:
        """The processor's memory needs no synchronizing."""

    def synchronize_outputs(self) -> None:
        """The processor's memory needs no synchronizing."""

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def get_outputs(self) -> list[Any]:
        """Those of the last run, in the order of their binding."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [np.array(value.numpy()) for value in self._results]

    def _run(self, session: "InferenceSession", run_options: Any) -> None:
        if session is not self._session:
            raise ValueError("the binding belongs to another session")
        if not self._outputs:
            raise as_both(RunError("no output is bound"))
        arrays = session.run(list(self._outputs), self._inputs, run_options)
        results = []
        for (name, bound), array in zip(self._outputs.items(), arrays, strict=True):
            if bound is not None:
                copy_exactly(array, _view_output(bound), f"the memory bound to {name!r}")
            held = array if bound is None else bound
            results.append(held if is_ort_value(held) else session._make_value(held))
        self._results = results
