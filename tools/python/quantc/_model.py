"""A compiled model, through the C API of quantc/runtime.h."""

import ctypes
import os
import queue
import struct
import sys
import weakref
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_RANK = 8
# In the order of qc_type_t, which starts at 1.
_TYPES = [np.dtype(code) for code in ("f4", "?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")]
_CREATE_FAILURES = {
    2: "this processor, within QUANTC_MAX_TARGET, runs none of the model's targets",
    3: "out of memory or threads",
    4: "QUANTC_MAX_TARGET names no target of this architecture",
}


class RunError(ValueError):
    """A file that is no compiled model, or inputs that the model refuses."""


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("rank", c_size_t),
        ("shape", c_int64 * _MAX_RANK),
        ("data", c_void_p),
        ("bytes", c_size_t),
    )


class _Port(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("rank", c_size_t),
        ("shape", c_int64 * _MAX_RANK),
        ("size_names", c_char_p * _MAX_RANK),
    )


_Count = CFUNCTYPE(c_size_t, c_void_p)
_Describe = CFUNCTYPE(c_int, c_void_p, c_size_t, POINTER(_Port))
_Text = CFUNCTYPE(c_char_p, c_void_p)
_Run = CFUNCTYPE(c_int, c_void_p, POINTER(_Tensor), c_size_t, POINTER(_Tensor), c_size_t)


class _Api(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32),
        ("input_count", _Count),
        ("output_count", _Count),
        ("input", _Describe),
        ("output", _Describe),
        ("create", CFUNCTYPE(c_int, c_void_p, c_size_t, POINTER(c_void_p))),
        ("destroy", CFUNCTYPE(None, c_void_p)),
        ("target", _Text),
        ("threads", _Count),
        ("error", _Text),
        ("shape_outputs", _Run),
        ("run", _Run),
    )


def _read_entry_name(descriptor: int) -> str:
    """The exported function, as the ELF note names it."""
    note_segment, owner = 4, b"quantc\0\0"
    table, entry_size, count = struct.unpack("<32xQ14xHH", os.pread(descriptor, 58, 0))
    for index in range(count):
        header = os.pread(descriptor, 40, table + index * entry_size)
        kind, offset, size = struct.unpack("<I4xQ16xQ", header)
        notes = os.pread(descriptor, size, offset) if kind == note_segment else b""
        if owner in notes:
            return notes.partition(owner)[2][4:].partition(b"\0")[0].decode()
    raise struct.error


def _destroy_all(api: _Api, idle: dict[int, "queue.SimpleQueue[c_void_p]"]) -> None:
    contexts = idle.get(os.getpid())
    while contexts and not contexts.empty():
        api.destroy(contexts.get())


class Model:
    """Call it with arrays or PyTorch tensors, in order or by name, from any number of threads."""

    def __init__(self, path: str | os.PathLike[str], threads: int = 0) -> None:
        # The loader knows a library by its name, so a path that was compiled again would give the
        # old model. An open descriptor has a name of its own.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            name = _read_entry_name(descriptor)
            entry = ctypes.CDLL(f"/proc/self/fd/{descriptor}")[name]
        except (OSError, struct.error) as error:
            os.close(descriptor)
            raise RunError(f"{path} is not a model compiled for this architecture") from error
        entry.restype = c_void_p
        self._model = entry()
        self._api = ctypes.cast(self._model, POINTER(POINTER(_Api)))[0][0]
        self._threads = threads
        # By process, since a context's threads do not survive a fork.
        self._idle: dict[int, queue.SimpleQueue[c_void_p]] = {}
        weakref.finalize(self, _destroy_all, self._api, self._idle)
        self.input_names = self._read_names(self._api.input_count, self._api.input)
        self.output_names = self._read_names(self._api.output_count, self._api.output)

    def _read_names(self, count: Any, describe: Any) -> list[str]:
        ports = [_Port() for _ in range(count(self._model))]
        for index, port in enumerate(ports):
            describe(self._model, index, port)
        return [port.name.decode(errors="replace") for port in ports]

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Returns one output, or a tuple of several: tensors for tensors, and else arrays."""
        remaining = self.input_names[len(inputs) :]
        if sorted(named) != sorted(remaining):
            raise RunError(f"expected the inputs {', '.join(self.input_names)}")
        given = [*inputs, *(named[name] for name in remaining)]
        torch = sys.modules.get("torch")
        if torch and any(torch.is_tensor(each) for each in given):
            arrays = [each.detach() if torch.is_tensor(each) else each for each in given]
            outputs = [torch.from_numpy(array) for array in self.run(arrays)]
        else:
            outputs = self.run(given)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Sequence[Any]) -> list[NDArray[Any]]:
        idle = self._idle.setdefault(os.getpid(), queue.SimpleQueue())
        try:
            context = idle.get_nowait()
        except queue.Empty:
            context = c_void_p()
            if status := self._api.create(self._model, self._threads, context):
                raise RunError(_CREATE_FAILURES.get(status, "too many threads")) from None
        try:
            return self._run_in(context, [np.asarray(each, order="C") for each in inputs])
        finally:
            idle.put(context)

    def _run_in(self, context: c_void_p, arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
        inputs, outputs = (_Tensor * len(arrays))(), (_Tensor * len(self.output_names))()
        for name, tensor, array in zip(self.input_names, inputs, arrays, strict=False):
            if array.dtype not in _TYPES or array.ndim > _MAX_RANK:
                raise RunError(f"input '{name}' is {array.dtype}{list(array.shape)}")
            tensor.type, tensor.rank = _TYPES.index(array.dtype) + 1, array.ndim
            tensor.shape, tensor.data, tensor.bytes = array.shape, array.ctypes.data, array.nbytes

        def call(function: Any) -> None:
            if function(context, inputs, len(inputs), outputs, len(outputs)):
                raise RunError(self._api.error(context).decode(errors="replace"))

        call(self._api.shape_outputs)
        results = [np.empty(each.shape[: each.rank], _TYPES[each.type - 1]) for each in outputs]
        for tensor, result in zip(outputs, results, strict=True):
            tensor.data = result.ctypes.data
        call(self._api.run)
        return results


def load(path: str | os.PathLike[str], *, threads: int = 0) -> Model:
    """Loads a compiled model. Zero threads means as many as are available."""
    return Model(path, threads)
