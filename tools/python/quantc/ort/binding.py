"""ONNX Runtime's I/O binding: inputs and outputs that stay attached to a session between runs."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..runtime.library import RunError
from .errors import as_ort_error
from .values import check_device, copy_exactly, is_ort_value, view_memory, view_value


class _Session(Protocol):
    """What a binding needs of its session."""

    def _make_value(self, array: NDArray[Any]) -> Any: ...

    def _make_empty_value(self, name: str) -> Any: ...

    def _run_bound(self, names: Sequence[str], feed: Mapping[str, Any], options: Any) -> Any: ...


def _view(tensor: Any) -> Any:
    return view_value(tensor) if is_ort_value(tensor) else tensor


class IOBinding:
    """A run reads the inputs where they are, and copies each output to the memory bound to it."""

    def __init__(self, session: _Session) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        # Each is an OrtValue, or None until a run allocates it.
        self._outputs: dict[str, Any] = {}
        self._allocated_by_runs: set[str] = set()

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        """As in ONNX Runtime, an array that is not contiguous is copied now."""
        is_array = isinstance(arr_on_cpu, np.ndarray)
        self._inputs[name] = np.asarray(arr_on_cpu, order="C") if is_array else arr_on_cpu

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
        self._inputs[name] = view_memory(buffer_ptr, element_type, shape)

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
            self._allocated_by_runs.add(name)
        elif element_type is None or shape is None:
            raise ValueError("an output with a buffer_ptr needs an element_type and a shape")
        else:
            memory = view_memory(buffer_ptr, element_type, shape)
            self.bind_ortvalue_output(name, self._session._make_value(memory))

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        if not ortvalue.has_value():
            self.bind_output(name)
            return
        check_device(ortvalue.device_name())
        self._outputs[name] = ortvalue
        self._allocated_by_runs.discard(name)

    def synchronize_inputs(self) -> None:
        """The processor's memory needs no synchronizing."""

    def synchronize_outputs(self) -> None:
        """The processor's memory needs no synchronizing."""

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def get_outputs(self) -> list[Any]:
        """In the order of their binding."""
        return [
            self._session._make_empty_value(name) if value is None else value
            for name, value in self._outputs.items()
        ]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        if any(value is None for value in self._outputs.values()):
            raise as_ort_error(RunError("an output has no value before a run"))
        return [view_value(value).copy() for value in self._outputs.values()]

    def _run(self, session: _Session, run_options: Any) -> None:
        if session is not self._session:
            raise ValueError("the binding belongs to another session")
        if not self._outputs:
            raise as_ort_error(RunError("no output is bound"))
        results = session._run_bound(list(self._outputs), self._inputs, run_options)
        for name, result in zip(list(self._outputs), results, strict=True):
            bound, array = self._outputs[name], _view(result)
            # As in ONNX Runtime, what one run allocates is where the next one writes.
            if bound is None or (
                name in self._allocated_by_runs and tuple(bound.shape()) != array.shape
            ):
                self._outputs[name] = result if is_ort_value(result) else session._make_value(array)
            else:
                copy_exactly(array, view_value(bound), f"the memory bound to {name!r}")
