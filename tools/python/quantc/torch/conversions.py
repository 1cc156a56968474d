"""Marks in a trace each place where the model makes a Python value of a tensor or a size.

The tracer follows a size as a tensor. After `if x.max() > 1`, `int(size)` or `x.numpy()` it sees
only what the example gave. The compiler knows which sizes are open, so it decides whether a mark
means nothing, a check in each run, or an error.
"""

import contextlib
import traceback
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from ..runtime.installation import PACKAGE
from .trace_modes import list_tensors

FIX_BRANCH, FIX_SIZE, FIX_VALUES = "quantc::fix_branch", "quantc::fix_size", "quantc::fix_values"


def _expect(actual: Any, expected: Any, *_: Any) -> None:
    """Stops a trace that PyTorch runs, wherever the compiled model would stop."""
    if type(expected)(actual) != expected:
        raise RuntimeError("the trace does not hold for these inputs")


_MARKS: dict[str, Any] = {
    "fix_branch(Tensor condition, bool holds, bool warns, str place) -> ()": _expect,
    "fix_size(Tensor size, int value, str place) -> ()": _expect,
    "fix_values(Tensor tensor, str place) -> ()": lambda tensor, place: None,
    "fix_pieces(Tensor piece) -> ()": lambda piece: None,
}

# A trace keeps an operator without a result only if it may have side effects.
_library = torch.library.Library("quantc", "FRAGMENT")
if not hasattr(torch.ops.quantc, "fix_size"):
    for _schema, _function in _MARKS.items():
        _name = _library.define(_schema, alias_analysis="CONSERVATIVE")
        _library.impl(_name, _function, "CompositeExplicitAutograd")

# Functions and properties, by their names.
_SIZE_READERS = {"size", "shape", "numel"}
_BRANCHES = {"__bool__", "is_nonzero"}
_ASSERTIONS = {"_assert", "_assert_async"}
_VALUE_READERS = {
    *("__int__", "__index__", "__float__", "__complex__", "item", "_local_scalar_dense", "tolist"),
    *("numpy", "__array__", "__dlpack__", "__reduce_ex__", "q_scale", "q_zero_point"),
}
_LAYOUT_READERS = {"stride", "nbytes", "is_same_size"}
_SPLITTERS = {"unbind", "split", "chunk", "unsafe_split", "unsafe_chunk"}
_ASSIGNMENTS = {"__setitem__", "__iand__", "__ior__", "__ixor__", "__ifloordiv__", "__imod__"}
_CONSTRUCTORS = {"tensor", "as_tensor", "asarray", "new_tensor", "new"}


def _are_equal(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and (a == b).all())


# Functions that the tracer does not record, each written with others that it does.
_REPLACEMENTS: dict[str, Any] = {
    "equal": _are_equal,
    "allclose": lambda *args, **kwargs: bool(torch.isclose(*args, **kwargs).all()),
    "__contains__": lambda tensor, element: bool((tensor == element).any()),
    "__deepcopy__": lambda tensor, memo: tensor.clone(),
    "data": lambda tensor: tensor.detach(),
}

_LIBRARY_FOLDERS = f"{Path(torch.__file__).parent}/", f"{PACKAGE}/"


def _get_name(function: Any) -> str:
    """The same for a method, a property and an overload such as `aten.item.default`."""
    name = getattr(function, "__name__", "")
    return str(function.__self__.__name__ if name == "__get__" else name.partition(".")[0])


def _find_place() -> str:
    """The innermost line of the model's own code."""
    for frame, line in traceback.walk_stack(None):
        if not frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
            return f"{Path(frame.f_code.co_filename).name}:{line}"
    return "the model"


@contextlib.contextmanager
def _untraced() -> Iterator[None]:
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)


def _add_mark(mark: Any, *operands: Any) -> None:
    """Records one of _MARKS in the trace, with the line of the model's code that is running."""
    # `torch.FloatTensor([x])` turns the tracer off while it converts `x`, so turn it back on.
    with torch._C._SetExcludeDispatchKeyGuard(torch._C._parse_dispatch_key("Tracer"), False):
        mark(*operands, _find_place())


def _get_operator(tensor: Any) -> str:
    """The operator that gave a tensor. The tracer takes one that it has not seen for a constant."""
    try:
        return str(torch._C._get_value_trace(tensor).node().kind())
    except RuntimeError:
        # The tracer refuses a constant that records gradients, of which the model may read only the
        # type.
        return "prim::Constant"


def _is_random(tensor: Any) -> bool:
    return bool(torch._C._get_value_trace(tensor).node().isNondeterministic())


def _count_uses(tensor: Any) -> int:
    return len(torch._C._get_value_trace(tensor).uses())


def _identify_memory(tensor: Any) -> Any:
    return StorageWeakRef(tensor.untyped_storage()) if tensor.layout == torch.strided else None


def _list_converted(name: str, tensors: Sequence[Any]) -> Sequence[Any]:
    """The operands that a function may take as plain numbers, unseen by the tracer."""
    if name in _CONSTRUCTORS:
        return tensors[1:] if name.startswith("new") else tensors
    # `to` reads only the type of another tensor.
    return [] if name == "to" else [each for each in tensors if each.dim() == 0]


def _list_changed(name: str, args: Sequence[Any], kwargs: Any) -> list[Any]:
    """The operands that a function writes to."""
    is_in_place = name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))
    return list_tensors((args[:1] if is_in_place else (), kwargs.get("out")))


class ConversionMarker(TorchFunctionMode):  # type: ignore[misc]
    """Follows what each tensor depends on, and marks those that are no constants.

    `tied` holds the numbers of branches that may go the other way, as long as they all do.
    """

    def __init__(self, tied: Collection[int] = ()) -> None:
        super().__init__()
        self.tied = tied
        # The condition of each branch so far, and whether it held.
        self.branches: list[tuple[Any, bool]] = []
        self.last_tested: Any = None
        # What `find_origins` says of each result so far.
        self.origins = WeakTensorKeyDictionary()
        # The memory that anything but constants was written to.
        self.written: set[Any] = set()
        # The scalar tensors that are computed from sizes alone.
        self.numbers: list[Any] = []

    def find_origins(self, tensor: Any) -> tuple[Any, ...] | None:
        """The sizes that a tensor follows from, or None if it may depend on an input's values."""
        if self.written and _identify_memory(tensor) in self.written:
            return None
        if tensor in self.origins:
            return self.origins[tensor]  # type: ignore[no-any-return]
        return () if _get_operator(tensor) in ("prim::Constant", "prim::TracedAttr") else None

    def set_origins(self, tensor: Any, sizes: tuple[Any, ...] | None) -> None:
        self.origins[tensor] = sizes
        if sizes and tensor.dim() == 0:
            self.numbers.append(tensor)

    def varies(self, tensor: Any) -> bool:
        origins = self.find_origins(tensor)
        return origins is None or len(origins) > 0

    def fix_sizes(self, sizes: Sequence[Any]) -> None:
        for size in sizes:
            with _untraced():
                value = int(size)
            _add_mark(torch.ops.quantc.fix_size, size, value)

    def fix_values(self, tensor: Any) -> None:
        origins = self.find_origins(tensor)
        if origins is None:
            _add_mark(torch.ops.quantc.fix_values, tensor)
        else:
            self.fix_sizes(origins)

    def fix_branch(self, condition: Any, is_assertion: bool = False) -> None:
        origins = self.find_origins(condition)
        # `a and b` may give `a` itself, which is then tested once more.
        is_repeated = self.last_tested is condition
        if origins is not None and (not origins or is_repeated):
            return
        with _untraced():
            holds = bool(condition)
        self.last_tested = condition
        self.branches.append((condition, holds))
        if len(self.branches) - 1 in self.tied:
            first, first_holds = self.branches[min(self.tied)]
            condition, holds = condition.bool() == first.bool(), holds == first_holds
        warns = origins is None and not is_assertion
        _add_mark(torch.ops.quantc.fix_branch, condition, holds, warns)

    def hashing_sizes_by_value(self) -> Any:
        """Lets a traced size work as a key in a set or a dictionary, as the integer would."""

        def hash_size(tensor: Any) -> int:
            if not (torch.jit.is_tracing() and any(tensor is each for each in self.numbers)):
                return id(tensor)
            return hash(tensor.item())

        return mock.patch.object(torch.Tensor, "__hash__", hash_size)

    def fix_legacy_sizes(self, tensor: Any) -> None:
        """The tracer misses the sizes of `torch.FloatTensor(n, 2)`, so fix each that may be one."""
        with _untraced():
            numbers = [each for each in self.numbers if each.item() in tensor.shape]
        for number in numbers:
            self.fix_values(number)
        self.origins[tensor] = ()

    def mark_reading(self, name: str, tensors: Sequence[Any], results: Sequence[Any]) -> None:
        """Adds the mark for a function that turns a tensor or its sizes into Python values."""
        first = tensors[0]
        if name in _BRANCHES | _ASSERTIONS or (name == "item" and first.dtype == torch.bool):
            self.fix_branch(first, name in _ASSERTIONS)
        elif name in _VALUE_READERS:
            self.fix_values(first)
        elif name in _SPLITTERS and results:
            torch.ops.quantc.fix_pieces(results[0])
        elif name == "__len__" and self.varies(first):
            self.fix_sizes([first.size(0)])
        elif name in _LAYOUT_READERS:
            self.fix_sizes([size for each in filter(self.varies, tensors) for size in each.shape])

    def follow(
        self, tensors: Sequence[Any], results: Sequence[Any], changed: Sequence[Any]
    ) -> None:
        """Records what a function's results depend on, and the operands that it changed."""
        origins = [self.find_origins(each) for each in tensors]
        reads_values = any(each is None for each in origins) or any(map(_is_random, results))
        sizes = tuple({id(size): size for each in origins for size in each or ()}.values())
        for tensor in changed:
            self.last_tested = None
            # No other tensor shares the memory of a number, so `size += 1` is still a size.
            if reads_values or (sizes and (tensor.dim() > 0 or tensor._is_view())):
                self.written.add(_identify_memory(tensor))
            else:
                self.origins[tensor] = sizes
        for tensor in results:
            if all(tensor is not each for each in tensors):
                self.set_origins(tensor, None if reads_values else sizes)

    def call(self, function: Any, name: str, args: Sequence[Any], kwargs: Any) -> Any:
        tensors = list_tensors((args, kwargs))
        for tensor in tensors:
            if tensor not in self.origins and _get_operator(tensor) == "aten::empty":
                self.fix_legacy_sizes(tensor)
        converted = [each for each in _list_converted(name, tensors) if self.varies(each)]
        uses = [_count_uses(each) for each in converted]
        result = function(*args, **kwargs)
        results = list_tensors(result)
        if name in _SIZE_READERS:
            for size in results:
                self.set_origins(size, (size,) if self.varies(tensors[0]) else ())
            return result
        if tensors:
            self.mark_reading(name, tensors, results)
        changed = _list_changed(name, args, kwargs)
        if results or changed:
            for tensor, count in zip(converted, uses, strict=True):
                # A number that was converted has left no use in the trace.
                if _count_uses(tensor) == count and all(each is not tensor for each in results):
                    self.fix_values(tensor)
            self.follow(tensors, results, changed)
        return result

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = _get_name(function), kwargs or {}
        if not torch.jit.is_tracing():
            return function(*args, **kwargs)
        if name in _REPLACEMENTS and any(map(self.varies, list_tensors((args, kwargs)))):
            with self:
                return _REPLACEMENTS[name](*args, **kwargs)
        return self.call(function, name, args, kwargs)
