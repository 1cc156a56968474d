"""Undoes whatever running a model has changed: in the model, and in the random generators.

A deep copy would be simpler, but many models have none that works. They hold locks, tensors that
record gradients, or closures that lead back to the original.
"""

import collections
import contextlib
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from .half_weights import HalfWeights

Undo = Callable[[], Any]


def _list_items(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [each for pair in dict.items(container) for each in pair]
    return list(container)


def _save_container(container: Any) -> Undo:
    items = _list_items(container)
    # A subclass may forbid changes, or do more in them.
    kinds = (collections.OrderedDict, dict, list, set, collections.deque)
    kind: Any = next(each for each in kinds if isinstance(container, each))

    def undo() -> None:
        if [*map(id, _list_items(container))] == [*map(id, items)]:
            return
        kind.clear(container)
        if isinstance(container, dict):
            for key, value in zip(items[::2], items[1::2], strict=True):
                kind.__setitem__(container, key, value)
        else:
            (kind.update if kind is set else kind.extend)(container, items)

    return undo


def _save_array(array: Any) -> Undo:
    saved = array.copy()

    def undo() -> None:
        if array.tobytes() != saved.tobytes():
            np.copyto(array, saved)

    return undo


def _view_bytes(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _save_storage(storage: Any) -> Undo:
    saved = storage.clone()

    def undo() -> None:
        # Memory that was not written to may be read-only.
        if not torch.equal(_view_bytes(storage), _view_bytes(saved)):
            _view_bytes(storage).resize_(saved.nbytes()).copy_(_view_bytes(saved))

    return undo


def _save_tensor(tensor: Any) -> Undo:
    """Saves the tensor's storage, type, shape and strides, but not its values."""
    view, requires_grad = tensor.detach(), tensor.requires_grad

    def undo() -> None:
        if tensor.dtype != view.dtype or not tensor.is_set_to(view):
            tensor.data = view
        if tensor.requires_grad != requires_grad:
            tensor.requires_grad = requires_grad

    return undo


def _has_own_memory(tensor: Any) -> bool:
    """The subclasses that torchao makes keep their memory in other tensors, as attributes."""
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return (
        is_plain and tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_quantized)
    )


def _belongs_to_model(value: Any) -> bool:
    """Loggers, queues and the like belong to the process, and other threads may change them."""
    if isinstance(value, torch.nn.Module | torch.Tensor | types.SimpleNamespace):
        return True
    package = str(type(value).__module__).partition(".")[0]
    return (
        not isinstance(value, type)
        and package != "torch"
        and package not in sys.stdlib_module_names
    )


def _save_one(value: Any) -> tuple[list[Undo], list[Any]]:
    """Returns the functions that restore the object itself, and the objects that it holds."""
    if isinstance(value, dict | list | set | collections.deque):
        return [_save_container(value)], _list_items(value)
    if isinstance(value, tuple):
        return [], list(value)
    if isinstance(value, HalfWeights):
        # They cannot change, so they need no copy.
        return [], []
    if isinstance(value, torch.UntypedStorage):
        return [_save_storage(value)], []
    if isinstance(value, np.ndarray):
        return [_save_array(value)], []
    if isinstance(value, torch.Generator):
        state = value.get_state()
        return [lambda: value.set_state(state)], []
    attributes = [vars(value)] if _belongs_to_model(value) and hasattr(value, "__dict__") else []
    if isinstance(value, torch.Tensor) and _has_own_memory(value):
        return [_save_tensor(value)], [*attributes, value.untyped_storage()]
    return [], attributes


def _save_generators() -> Undo:
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()

    def undo() -> None:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])

    return undo


def _stop_observers(model: Any) -> None:
    # An observer's flag may be a tensor that was made in this mode.
    with torch.inference_mode():
        for module in model.modules():
            if hasattr(module, "disable_observer"):
                module.disable_observer()


@contextlib.contextmanager
def preserving(model: Any) -> Iterator[Undo]:
    """Lets the caller's model run, with its observers stopped, and restores it afterwards.

    It holds a copy of the model's tensors. The function that it gives starts the model afresh.
    """
    undos, pending = [_save_generators()], [model]
    seen: dict[int, Any] = {}
    while pending:
        if id(value := pending.pop()) not in seen:
            seen[id(value)] = value
            own, held = _save_one(value)
            undos += own
            pending += held

    def restore() -> None:
        for undo in undos:
            undo()

    def start_afresh() -> None:
        restore()
        _stop_observers(model)

    try:
        _stop_observers(model)
        with torch.no_grad():
            yield start_afresh
    finally:
        restore()
