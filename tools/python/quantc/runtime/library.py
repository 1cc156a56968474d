"""Opens a compiled model's file through libquantc. quantc/libquantc.h describes its functions.

They are called without prototypes. So each handle, address and size_t must be passed as a ctypes
object: ctypes would cut a Python integer to a C int.
"""

import contextlib
import ctypes
import enum
import functools
import json
import os
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .installation import list_libquantc_paths

MAX_RANK = 8
_MAX_ERROR_BYTES = 2048


class Status(enum.IntEnum):
    """The values of qc_status_t that this package tells apart."""

    INVALID_ARGUMENT = 1
    OUT_OF_RESOURCES = 3
    OUTDATED_MODEL = 5
    UNREADABLE_FILE = 6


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


class Seed(ctypes.Structure):
    _fields_ = (("seed", ctypes.c_uint64), ("stream", ctypes.c_uint64))


@functools.cache
def load_api() -> ctypes.CDLL:
    """Loads the first libquantc that suits this machine. Ray may have sent one that does not."""
    causes = []
    for path in list_libquantc_paths():
        try:
            api = ctypes.CDLL(str(path), use_errno=True)
            break
        except OSError as error:
            causes.append(str(error))
    else:
        advice = "install quantc, or in a checkout build the target libquantc"
        raise RunError(f"cannot load {causes[0]}; {advice}")
    # All other functions return an int or nothing.
    for text in "library_summary", "status_message", "context_target", "context_error":
        getattr(api, f"qc_{text}").restype = c_char_p
    for pointer in "library_model", "model_tokens", "state_tokens", "state_logits", "beams_result":
        getattr(api, f"qc_{pointer}").restype = c_void_p
    for size in "model_output_count", "model_context_length", "model_state_bytes":
        getattr(api, f"qc_{size}").restype = c_size_t
    for size in "reusable", "bytes", "bytes_for", "bytes_to_reach":
        getattr(api, f"qc_state_{size}").restype = c_size_t
    return api


def describe_status(status: int) -> str:
    return str(load_api().qc_status_message(status).decode())


def copy_array(address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Copies an array out of memory that the runtime owns."""
    array = np.empty(shape, dtype)
    ctypes.memmove(array.ctypes.data, address, array.nbytes)
    return array


def _encode_path(path: str | os.PathLike[str]) -> bytes:
    if b"\0" in (encoded := os.fsencode(path)):
        raise ValueError("embedded null byte")
    return encoded


def explain_file(path: str | os.PathLike[str]) -> str:
    """Advice, if the path is a usual mistake for a model, such as a folder. Otherwise empty."""
    advice = ctypes.create_string_buffer(_MAX_ERROR_BYTES)
    load_api().qc_advise_on_path(_encode_path(path), advice, c_size_t(len(advice)))
    return advice.value.decode(errors="replace")


def open_model(path: str | os.PathLike[str]) -> BinaryIO:
    """Raises what `open` raises, with advice for a folder or the name of a model on a hub."""
    try:
        return Path(path).open("rb")
    except (FileNotFoundError, IsADirectoryError) as error:
        raise OSError(error.errno, explain_file(path) or error.strerror, error.filename) from None


class Library:
    """A compiled model's file, which stays open until `close`.

    Without `loads` it is only read, and may be for another architecture. It then has no `model`.
    """

    def __init__(self, path: str | os.PathLike[str], *, loads: bool = True) -> None:
        self.api = api = load_api()
        self._handle, error = c_void_p(), ctypes.create_string_buffer(_MAX_ERROR_BYTES)
        open_library = api.qc_library_open if loads else api.qc_library_inspect
        status = open_library(_encode_path(path), byref(self._handle), error, c_size_t(len(error)))
        message = error.value.decode(errors="replace")
        if status == Status.UNREADABLE_FILE:
            raise OSError(ctypes.get_errno(), message, os.fspath(path))
        if status:
            raise RunError(f"{path}: {message}")
        try:
            self.summary: dict[str, Any] = json.loads(api.qc_library_summary(self._handle))
        except ValueError as cause:
            self.close()
            raise RunError(f"{path} has a damaged description") from cause
        self.model = c_void_p(api.qc_library_model(self._handle))

    @property
    def context_length(self) -> int:
        """Zero unless the model is a generator."""
        return int(self.api.qc_model_context_length(self.model))

    def close(self) -> None:
        self.api.qc_library_close(self._handle)


def read_summary(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What `quantc inspect --json` prints of a compiled model. The model is not loaded."""
    with contextlib.closing(Library(path, loads=False)) as library:
        return library.summary
