"""Tells whether weights still hold the values that were compiled in, without reading them.

A tensor's version counter misses a write through `.data` or NumPy. So each weight's storage is
marked copy-on-write, with no second owner. PyTorch drops that mark, at no cost, before it hands a
writable pointer to anyone. While the mark stands, the digest of the weight thus still holds.
"""

import ctypes
import functools
import hashlib
import threading
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

_lock = threading.Lock()
# For each marked storage, the digest of each tensor in it that was asked about.
_digests = WeakIdKeyDictionary()
# How often a storage has been marked. One graph may renew a mark whose loss another has not seen.
_marks = 0


def _get_version(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def take_stamp(weights: Sequence[Any]) -> Hashable | None:
    """Weights of the same sizes with an equal stamp have the same values. None tells nothing."""
    if not all(map(torch._C._is_cow_tensor, weights)):
        return None
    return _marks, *map(torch.Tensor.const_data_ptr, weights), *map(_get_version, weights)


def peek(weight: Any) -> Any:
    """A tensor on the weight's memory, which NumPy can read while the weight keeps its mark."""
    count = 1 + sum(
        (size - 1) * step for size, step in zip(weight.shape, weight.stride(), strict=True)
    )
    memory = (ctypes.c_char * (count * weight.itemsize)).from_address(weight.const_data_ptr())
    return torch.frombuffer(memory, dtype=weight.dtype).as_strided(weight.shape, weight.stride())


def _list_private_file_mappings() -> list[range]:
    """The addresses of the files that were mapped for reading, as safetensors maps a checkpoint."""
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    return [
        range(*(int(address, 16) for address in span.split(b"-")))
        for span, access, _, _, inode, *_ in map(bytes.split, lines)
        if access.endswith(b"p") and int(inode)
    ]


def _try_to_mark(weight: Any) -> bool:
    """Fails unless PyTorch's own allocator made the memory."""
    try:
        torch._lazy_clone(weight.detach())
    except RuntimeError:
        return False
    return True


def _mark(weight: Any, list_mappings: Callable[[], list[range]]) -> bool:
    """False if something else may write to the memory without asking PyTorch."""
    storage = weight.untyped_storage()
    if storage.resizable():
        return _try_to_mark(weight)
    # The memory is borrowed, or was once lent to NumPy. An array that still lives holds a tensor
    # of its own, so it would be a third user, after the weight and `storage`.
    if torch._C._storage_Use_Count(storage._cdata) > 2:
        return False
    if _try_to_mark(weight):
        return True
    if not any(weight.const_data_ptr() in mapping for mapping in list_mappings()):
        return False
    # A mapped file cannot be marked. Nothing else sees this part of it, so the weight may move.
    with torch.inference_mode(weight.is_inference()):
        weight.data = torch.empty_strided(weight.shape, weight.stride(), dtype=weight.dtype).copy_(
            weight.detach()
        )
    return _try_to_mark(weight)


def _identify(weight: Any, list_mappings: Callable[[], list[range]]) -> bytes | None:
    global _marks
    if not torch._C._is_cow_tensor(weight) or weight.untyped_storage() not in _digests:
        if not _mark(weight, list_mappings):
            return None
        _marks += 1
        _digests[weight.untyped_storage()] = {}
    known: dict[Hashable, bytes] = _digests[weight.untyped_storage()]
    key = weight.storage_offset(), weight.shape, weight.stride(), weight.dtype, _get_version(weight)
    if key not in known:
        content = peek(weight).contiguous().view(-1).view(torch.uint8).numpy()
        known[key] = hashlib.sha256(content).digest()
    return known[key]


def identify(weights: Sequence[Any]) -> list[bytes | None]:
    """The digest of each weight's values, or None for a weight that cannot be watched."""
    list_mappings = functools.cache(_list_private_file_mappings)
    with _lock:
        return [_identify(weight, list_mappings) for weight in weights]
