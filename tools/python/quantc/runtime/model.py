"""Runs a compiled model on arrays."""

import difflib
import operator
import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from ctypes import byref, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .contexts import Contexts, OnPause
from .element_types import from_tensor, get_dtype, to_torch
from .library import Library, PortRecord, RunError, Seed

_NUMPY_VALUES = np.ndarray | np.generic


@dataclass(frozen=True)
class Port:
    """An input or output. An open size is given by its name."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


def read_ports(model: c_void_p, describe: Any) -> list[Port]:
    """`describe` is qc_model_input or qc_model_output."""
    ports: list[Port] = []
    record = PortRecord()
    while describe(model, c_size_t(len(ports)), byref(record)) == 0:
        sizes = zip(record.shape[: record.rank], record.size_names, strict=False)
        shape = tuple(name.decode(errors="replace") if size < 0 else size for size, name in sizes)
        ports.append(Port(record.name.decode(errors="replace"), get_dtype(record.type), shape))
    return ports


def refuse_name(role: str, name: str, known: Iterable[str]) -> RunError:
    near = difflib.get_close_matches(str(name), known, n=1)
    advice = f"did you mean {near[0]!r}?" if near else f"it has {', '.join(map(repr, known))}"
    return RunError(f"the model has no {role} named {name!r}; {advice}")


def to_array(port: Port, value: Any) -> NDArray[Any]:
    """Converts a value for this input. A contiguous array of the right type is not copied."""
    try:
        if not isinstance(value, _NUMPY_VALUES):
            value = from_tensor(value) if hasattr(value, "__dlpack__") else _convert(port, value)
    except (ValueError, TypeError, BufferError, RuntimeError, OverflowError) as error:
        raise RunError(f"input {port.name!r} is no array of {port.dtype}: {error}") from error
    if value.dtype != port.dtype:
        value = _retype(port, value)
    if value.ndim != len(port.shape):
        raise RunError(f"input {port.name!r} has rank {value.ndim}, expected {len(port.shape)}")
    return np.asarray(value, port.dtype, order="C")


def _retype(port: Port, array: NDArray[Any]) -> NDArray[Any]:
    """Integers change their type where no value changes, and float64 is rounded."""
    # np.load gives a saved array of bfloat16 as raw bytes.
    if array.dtype == np.dtype("V2") and port.dtype.name == "bfloat16":
        return array.view(port.dtype)
    rounds = array.dtype.type is np.float64 and port.dtype.type is np.float32
    are_integers = array.dtype.kind in "biu" and port.dtype.kind in "biu"
    if not (rounds or are_integers or array.dtype.type is port.dtype.type):
        raise RunError(f"input {port.name!r} has type {array.dtype}, expected {port.dtype}")
    with np.errstate(over="ignore"):
        converted = array.astype(port.dtype)
    if (changed := _find_changed(array, converted)).any():
        raise RunError(f"input {port.name!r} holds {array[changed][0]}, which is no {port.dtype}")
    if rounds:
        warnings.warn(f"input {port.name!r}: float64 is rounded to float32", stacklevel=3)
    return converted


def _convert(port: Port, value: Any) -> NDArray[Any]:
    """Python's numbers have no width, so they take the input's."""
    array = np.asarray(value)
    if not isinstance(value, list | tuple | int | float) or array.dtype.kind not in "biuf":
        return array
    with np.errstate(over="ignore"):
        converted = array.astype(port.dtype)
    return array if _find_changed(array, converted).any() else converted


def _find_changed(array: NDArray[Any], converted: NDArray[Any]) -> NDArray[np.bool_]:
    """Rounding to a narrower float is no change, but overflowing it is."""
    if converted.dtype.kind not in "biu":
        return np.asarray(np.isinf(converted) != np.isinf(array))
    return np.asarray(converted != array)


def make_seed(seed: int | None, stream: int = 0) -> Seed | None:
    if seed is not None:
        return Seed(operator.index(seed), operator.index(stream))
    # The runtime draws a seed by itself only for stream 0.
    return Seed(int.from_bytes(os.urandom(8)), operator.index(stream)) if stream else None


class Model:
    """Call it with arrays or DLPack tensors, in order or by name, from any number of threads.

    `target` is the one that runs on this processor, and `summary` what `quantc inspect --json`
    prints. `seed` is for the calls that give none.
    """

    def __init__(
        self, path: str | os.PathLike[str], threads: int = 0, seed: int | None = None
    ) -> None:
        library = Library(path)
        if library.context_length:
            library.close()
            raise RunError(f"{path} generates tokens; load it with quantc.Generator")
        self.seed = seed
        self.summary: dict[str, Any] = library.summary
        self.inputs = read_ports(library.model, library.api.qc_model_input)
        self.outputs = read_ports(library.model, library.api.qc_model_output)
        self.input_names = [port.name for port in self.inputs]
        self.output_names = [port.name for port in self.outputs]
        types = [(port.dtype, len(port.shape)) for port in self.inputs]
        self._contexts = Contexts(library, threads, types)
        self.target = self._contexts.of_this_process().prepare()

    def _put_in_order(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        if len(inputs) > len(self.inputs):
            raise RunError(f"{len(inputs)} inputs were given for {', '.join(self.input_names)}")
        remaining = self.input_names[len(inputs) :]
        for name in named:
            if name not in self.input_names:
                raise refuse_name("input", name, self.input_names)
            if name not in remaining:
                raise RunError(f"input {name!r} is given twice")
        try:
            return [*inputs, *[named[name] for name in remaining]]
        except KeyError as error:
            raise RunError(f"input {error} is missing") from None

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Returns one output, or a tuple of several: PyTorch's tensors for such, else arrays."""
        given = self._put_in_order(inputs, named)
        outputs: list[Any] = self.run(given)
        if (torch := sys.modules.get("torch")) and any(map(torch.is_tensor, given)):
            outputs = list(map(to_torch, outputs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(
        self,
        inputs: Sequence[Any] | Mapping[str, Any],
        *,
        on_pause: OnPause = None,
        seed: int | None = None,
        stream: int = 0,
    ) -> list[NDArray[Any]]:
        """Returns every output, as an array. A long run calls `on_pause`, which may raise.

        Random operators draw anew unless there is a seed, here or in the model's file. Another
        `stream` gives other values for the same seeds.
        """
        if isinstance(inputs, Mapping):
            inputs = self._put_in_order((), inputs)
        elif len(inputs) != len(self.inputs):
            inputs = self._put_in_order(inputs, {})
        arrays = list(map(to_array, self.inputs, inputs))
        source = make_seed(self.seed if seed is None else seed, stream)
        return self._contexts.of_this_process().run(arrays, on_pause, source)


def load(path: str | os.PathLike[str], *, threads: int = 0, seed: int | None = None) -> Model:
    """Loads a compiled model. A call runs on up to this many threads; zero means all.

    With a seed, random operators draw the same values in each call.
    """
    return Model(path, threads, seed)
