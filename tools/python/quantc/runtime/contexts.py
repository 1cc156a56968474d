"""The threads and memory behind a model's calls."""

import ctypes
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from .element_types import get_dtype, get_type_code
from .library import Library, RunError, Seed, Tensor, copy_array

_OUT_OF_RESOURCES = 3
_CREATE_FAILURES = {
    1: "threads must be from 0 to 1024",
    2: "this processor, within QUANTC_MAX_TARGET, runs none of the model's targets",
    _OUT_OF_RESOURCES: "out of memory or threads",
    4: "QUANTC_MAX_TARGET names no target of this architecture",
}
# A run comes back to Python this often, which is when the handler of a signal can raise.
MILLISECONDS_BETWEEN_PAUSES = 100
# A context may always keep this much scratch memory. malloc returns a larger block to the system.
_ALWAYS_KEPT_BYTES = 32 << 20

# The type and the rank of each input.
InputForms = Sequence[tuple[np.dtype[Any], int]]
# Is called at each pause of a run, which it may end by raising.
OnPause = Callable[[], None] | None
_NoBytes = ctypes.c_char * 0
_Result = TypeVar("_Result")


def _get_address(array: NDArray[Any]) -> int:
    """NumPy's own way is several times slower, but takes read-only arrays and bfloat16 too."""
    try:
        return ctypes.addressof(_NoBytes.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return array.ctypes.data


class Context:
    """For one run at a time. It remembers the sizes of the last."""

    def __init__(self, library: Library, handle: ctypes.c_void_p, inputs: InputForms) -> None:
        self.handle, self._api = handle, library.api
        outputs = self._api.output_count(library.model)
        tensors = (Tensor * (len(inputs) + outputs))()
        self._tensors = list(tensors)
        self._inputs, self._outputs = self._tensors[: len(inputs)], self._tensors[len(inputs) :]
        for tensor, (dtype, rank) in zip(self._inputs, inputs, strict=True):
            tensor.type, tensor.rank = get_type_code(dtype), rank
        self._input_shapes: list[tuple[int, ...]] | None = None
        self._output_forms: list[tuple[list[int], np.dtype[Any]]] = []
        self._late_outputs: list[int] = []
        self._needed_bytes, self._last_needed_bytes, self._held_bytes = ctypes.c_size_t(), 0, 0
        self._finished = ctypes.c_int(1)
        self._has_seed = False

        # The arguments never change, so no call pays for building them.
        first_output = ctypes.byref(tensors, len(inputs) * ctypes.sizeof(Tensor))
        self._shape_arguments = handle, tensors, len(inputs), first_output, outputs
        self._scratch_arguments = handle, tensors, len(inputs), ctypes.byref(self._needed_bytes)
        self._pause_arguments = MILLISECONDS_BETWEEN_PAUSES, ctypes.byref(self._finished)
        self._start_arguments = self._shape_arguments + self._pause_arguments
        self._can_pause = self._api.has("run_for")

    def check(self, status: int) -> None:
        if status:
            kind = MemoryError if status == _OUT_OF_RESOURCES else RunError
            raise kind(self._api.error(self.handle).decode(errors="replace"))

    def set_seed(self, seed: Seed | None) -> None:
        if seed or self._has_seed:
            self.check(self._api.set_seed(self.handle, seed))
            self._has_seed = seed is not None

    def _bind_shapes(self, arrays: list[NDArray[Any]]) -> None:
        for tensor, array in zip(self._inputs, arrays, strict=True):
            tensor.shape, tensor.bytes = array.shape, array.nbytes
        self.check(self._api.shape_outputs(*self._shape_arguments))
        shapes = [x.shape[: x.rank] for x in self._outputs]
        self._late_outputs = [index for index, shape in enumerate(shapes) if -1 in shape]
        self._output_forms = [
            ([0] if -1 in shape else shape, get_dtype(x.type))
            for shape, x in zip(shapes, self._outputs, strict=True)
        ]
        self.check(self._api.scratch_bytes(*self._scratch_arguments))

    def _fetch_late_output(self, index: int) -> NDArray[Any]:
        late = Tensor()
        self.check(self._api.late_output(self.handle, index, late))
        return copy_array(late.data, late.shape[: late.rank], get_dtype(late.type))

    def _trim_memory(self) -> None:
        """Keeps a large block only if this run and the one before each needed a quarter of it.

        So one huge request leaves nothing behind, and a stream of them does not allocate each time.
        """
        needed = self._needed_bytes.value
        if needed > self._held_bytes:
            self._held_bytes = needed
        if self._held_bytes > _ALWAYS_KEPT_BYTES and self._held_bytes > 4 * min(
            needed, self._last_needed_bytes
        ):
            self._api.set_scratch(self.handle, None, 0)
            self._held_bytes = 0
        self._last_needed_bytes = needed

    def run(
        self, arrays: list[NDArray[Any]], on_pause: OnPause, seed: Seed | None
    ) -> list[NDArray[Any]]:
        self.set_seed(seed)
        shapes = [array.shape for array in arrays]
        if shapes != self._input_shapes:
            self._input_shapes = None
            self._bind_shapes(arrays)
            self._input_shapes = shapes
        results = [np.empty(*form) for form in self._output_forms]
        for tensor, array in zip(self._tensors, arrays + results, strict=True):
            tensor.data = _get_address(array)
        try:
            if self._can_pause or on_pause:
                self.check(self._api.run_for(*self._start_arguments))
            else:
                self.check(self._api.run(*self._shape_arguments))
            while not self._finished:
                if on_pause:
                    on_pause()
                self.check(self._api.resume(self.handle, *self._pause_arguments))
            for index in self._late_outputs:
                results[index] = self._fetch_late_output(index)
        finally:
            self._trim_memory()
        return results


class _ProcessContexts:
    """The contexts that one process has made, one for each call that was ever under way at once.

    Only the first few, the owners, start workers: as many as the processors can keep busy. The rest
    share the workers of an owner. So the number of threads does not grow with that of the callers.
    """

    def __init__(
        self, library: Library, threads: int, inputs: InputForms, seed: Seed | None
    ) -> None:
        self._library, self._threads, self._inputs, self._seed = library, threads, inputs, seed
        self._owner_count = max(len(os.sched_getaffinity(0)) // threads, 1) if threads else 1
        # A signal's handler may call the model while its own thread holds this.
        self._adding = threading.RLock()
        self._all: list[Context] = []
        # Owners wait on the right, where they are taken first.
        self._idle: deque[tuple[Context, bool]] = deque()

    def _add(self) -> tuple[Context, bool]:
        """Returns a new context, and whether it is an owner."""
        library, handle = self._library, ctypes.c_void_p()
        with self._adding:
            if is_owner := len(self._all) < self._owner_count:
                status = library.api.create(library.model, self._threads, handle)
            elif not library.api.has("create_sharing"):
                status = library.api.create(library.model, 1, handle)
            else:
                owner = self._all[len(self._all) % self._owner_count]
                status = library.api.create_sharing(owner.handle, handle)
            if status:
                raise RunError(_CREATE_FAILURES[status])
            context = Context(library, handle, self._inputs)
            self._all.append(context)
        context.set_seed(self._seed)
        return context, is_owner

    def prepare(self) -> str:
        """Makes the first context, and returns its target."""
        context, is_owner = self._add()
        self._idle.append((context, is_owner))
        return str(self._library.api.target(context.handle).decode())

    def lend(self, use: Callable[..., _Result], *arguments: Any) -> _Result:
        """Calls `use` with an idle context, and then the arguments."""
        try:
            context, is_owner = taken = self._idle.pop()
        except IndexError:
            context, is_owner = taken = self._add()
        try:
            return use(context, *arguments)
        finally:
            if is_owner:
                self._idle.append(taken)
            else:
                self._idle.appendleft(taken)

    def run(
        self, arrays: list[NDArray[Any]], on_pause: OnPause, seed: Seed | None
    ) -> list[NDArray[Any]]:
        return self.lend(Context.run, arrays, on_pause, seed)

    def destroy(self) -> None:
        for context in self._all:
            self._library.api.destroy(context.handle)


def _release(library: Library, by_process: dict[int, _ProcessContexts]) -> None:
    if contexts := by_process.get(os.getpid()):
        contexts.destroy()
    library.close()


class Contexts:
    """Owns a library and its contexts, which last as long as any copy of the model does."""

    def __init__(
        self, library: Library, threads: int, inputs: InputForms, seed: Seed | None = None
    ) -> None:
        self._settings = library, threads, inputs, seed
        # By process, since a context's threads do not survive a fork.
        self._by_process: dict[int, _ProcessContexts] = {}
        # At exit, a daemon thread may still be running the model.
        weakref.finalize(self, _release, library, self._by_process).atexit = False

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A compiled model never changes, so its copies may share it."""
        return self

    def of_this_process(self) -> _ProcessContexts:
        try:
            return self._by_process[os.getpid()]
        except KeyError:
            return self._by_process.setdefault(os.getpid(), _ProcessContexts(*self._settings))
