"""A compiled model's file, and the C API of quantc/runtime.h behind it."""

import ctypes
import json
import os
import platform
import struct
import tempfile
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .other_files import NOT_COMPILED, explain, open_model

API_VERSION = 1
MAX_RANK = 8
_MACHINES = {62: "x86_64", 183: "aarch64"}


class RunError(ValueError):
    """A file that is no compiled model, or inputs that the model refuses."""


class Tensor(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("rank", c_size_t),
        ("shape", c_int64 * MAX_RANK),
        ("data", c_void_p),
        ("bytes", c_size_t),
    )


class PortRecord(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type", c_int),
        ("rank", c_size_t),
        ("shape", c_int64 * MAX_RANK),
        ("size_names", c_char_p * MAX_RANK),
    )


class Sampling(ctypes.Structure):
    _fields_ = (
        ("temperature", ctypes.c_float),
        ("top_p", ctypes.c_float),
        ("top_k", c_size_t),
        ("seed", ctypes.c_uint64),
    )


class Seed(ctypes.Structure):
    _fields_ = (("seed", ctypes.c_uint64), ("stream", ctypes.c_uint64))


_Count = CFUNCTYPE(c_size_t, c_void_p)
_Describe = CFUNCTYPE(c_int, c_void_p, c_size_t, POINTER(PortRecord))
_Text = CFUNCTYPE(c_char_p, c_void_p)
_RUN_ARGUMENTS = c_void_p, c_void_p, c_size_t, c_void_p, c_size_t
_Run = CFUNCTYPE(c_int, *_RUN_ARGUMENTS)
_Make = CFUNCTYPE(c_int, c_void_p, POINTER(c_void_p))
_Feed = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t)
_Read = CFUNCTYPE(c_void_p, c_void_p, POINTER(c_size_t))
_Sample = CFUNCTYPE(c_int, c_void_p, POINTER(Sampling), POINTER(c_int64))
_Unused = c_void_p

# The members of qc_api_t in their order, each with the revision that added it.
_FUNCTIONS: tuple[tuple[int, str, Any], ...] = (
    (1, "input_count", _Count),
    (1, "output_count", _Count),
    (1, "input", _Describe),
    (1, "output", _Describe),
    (1, "create", CFUNCTYPE(c_int, c_void_p, c_size_t, POINTER(c_void_p))),
    (1, "destroy", CFUNCTYPE(None, c_void_p)),
    (1, "target", _Text),
    (1, "threads", _Count),
    (1, "error", _Text),
    (1, "shape_outputs", _Run),
    (1, "run", _Run),
    (1, "observe", _Unused),
    (1, "internal", _Unused),
    (1, "create_on", _Unused),
    (1, "scratch_bytes", CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t, c_void_p)),
    (1, "set_scratch", CFUNCTYPE(None, c_void_p, c_void_p, c_size_t)),
    (2, "create_sharing", _Make),
    (2, "run_for", CFUNCTYPE(c_int, *_RUN_ARGUMENTS, c_uint32, c_void_p)),
    (2, "resume", CFUNCTYPE(c_int, c_void_p, c_uint32, c_void_p)),
    (3, "late_output", CFUNCTYPE(c_int, c_void_p, c_size_t, POINTER(Tensor))),
    (3, "context_length", _Count),
    (3, "create_state", _Make),
    (3, "destroy_state", CFUNCTYPE(None, c_void_p)),
    (3, "set_inputs", _Feed),
    (3, "append", _Feed),
    (3, "tokens", _Read),
    (3, "logits", _Read),
    (3, "sample", _Sample),
    (3, "rewind", CFUNCTYPE(c_int, c_void_p, c_size_t)),
    (3, "copy", _Make),
    (4, "set_seed", CFUNCTYPE(c_int, c_void_p, POINTER(Seed))),
    (4, "append_for", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t, c_uint32, c_void_p)),
    (4, "resume_append", CFUNCTYPE(c_int, c_void_p, c_void_p, c_uint32, c_void_p)),
    (4, "sample_first", _Sample),
    (4, "configured_tokens", CFUNCTYPE(c_void_p, c_void_p, c_int, POINTER(c_size_t))),
)


class _Table(ctypes.Structure):
    _fields_ = (("revision", c_uint32), *((name, kind) for _, name, kind in _FUNCTIONS))


class Api:
    """A model's functions, as attributes. To use one that the model lacks raises RunError."""

    def __init__(self, model: int) -> None:
        table = ctypes.cast(model, POINTER(POINTER(_Table)))[0][0]
        for revision, name, _ in _FUNCTIONS:
            if revision <= table.revision:
                setattr(self, name, getattr(table, name))

    def has(self, name: str) -> bool:
        return name in vars(self)

    def __getattr__(self, name: str) -> Any:
        if all(name != known for _, known, _ in _FUNCTIONS):
            raise AttributeError(name)
        raise RunError(
            f"the model is from an earlier quantc, which lacks {name!r}; compile it again"
        )


def copy_array(address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """From memory that the runtime owns."""
    array = np.empty(shape, dtype)
    ctypes.memmove(array.ctypes.data, address, array.nbytes)
    return array


def _find_own_note(segment: bytes, alignment: int) -> bytes:
    """A linker puts other notes, such as a build ID, in the same segment as the model's."""
    start = 0
    while start + 12 <= len(segment):
        owner_bytes, content_bytes = struct.unpack_from("<II", segment, start)
        owner_end = start + 12 + owner_bytes
        content = owner_end + -owner_end % alignment
        end = content + content_bytes
        if segment[start + 12 : owner_end] == b"quantc\0":
            return segment[content:end]
        start = end + -end % alignment
    return b""


def read_note(file: BinaryIO) -> tuple[str, dict[str, Any]]:
    """The exported function, and the summary. This needs no program of quantc's on the machine."""
    size = os.fstat(file.fileno()).st_size

    def read(offset: int, count: int) -> bytes:
        if offset + count > size:
            raise RunError(f"{file.name} is truncated")
        return os.pread(file.fileno(), count, offset)

    if file.read(5) != b"\x7fELF\x02":
        raise RunError(f"{file.name} is {explain(file.name) or NOT_COMPILED}")
    machine, table, entry_size, count = struct.unpack("<18xH12xQ14xHH", read(0, 58))
    note_segment, note = 4, b""
    for index in range(count):
        header = read(table + index * entry_size, 56)
        kind, offset, length, alignment = struct.unpack("<I4xQ16xQ8xQ", header)
        # Loading a truncated library would end in SIGBUS.
        read(offset + length, 0)
        if kind == note_segment and not note:
            note = _find_own_note(read(offset, length), 8 if alignment == 8 else 4)
    if not note:
        raise RunError(f"{file.name} was not compiled by quantc")
    if (version := int.from_bytes(note[:4], "little")) > API_VERSION:
        raise RunError(
            f"{file.name} was compiled by a later quantc, with format {version};"
            f" this one reads up to {API_VERSION}"
        )
    if (architecture := _MACHINES.get(machine, "another architecture")) != platform.machine():
        raise RunError(f"{file.name} is compiled for {architecture}, not {platform.machine()}")
    try:
        entry, summary, *_ = note[4:].split(b"\0")
        return entry.decode(), json.loads(summary)
    except ValueError as error:
        raise RunError(f"{file.name} has a damaged description") from error


class Library:
    """Stays loaded until `close`. `context_length` is zero unless the model is a generator."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        with open_model(path) as file, tempfile.TemporaryDirectory(prefix="quantc-") as folder:
            name, self.summary = read_note(file)
            # The loader knows a library by its name, so a path that was compiled again would give
            # the old model. This name is new, and leads to the very file that was checked.
            link = Path(folder, "model.so")
            link.symlink_to(f"/proc/self/fd/{file.fileno()}")
            try:
                self._library = ctypes.CDLL(str(link))
                entry = self._library[name]
            except (OSError, AttributeError) as error:
                cause = str(error).removeprefix(f"{link}: ")
                raise RunError(f"cannot load {path}: {cause}") from error
        entry.restype = c_void_p
        self.model: int = entry()
        self.api = api = Api(self.model)
        self.context_length: int = (
            api.context_length(self.model) if api.has("context_length") else 0
        )

    def close(self) -> None:
        ctypes.CDLL(None).dlclose(c_void_p(self._library._handle))
