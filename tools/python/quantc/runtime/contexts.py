"""The threads and memory behind a model's calls."""

import ctypes
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from ctypes import byref, c_size_t
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from .element_types import get_dtype, get_type_code
from .library import Library, RunError, Seed, Status, Tensor, copy_array, describe_status

# A run comes back to Python this often, which is when the handler of a signal can raise.
MILLISECONDS_BETWEEN_PAUSES = 100
# A context may always keep this much scratch memory. malloc returns a larger block to the system.
_ALWAYS_KEPT_BYTES = 32 << 20

# The type and the rank of each input.
InputTypes = Sequence[tuple[np.dtype[Any], int]]
# A function that is called at each pause of a run, and may end the run by raising.
OnPause = Callable[[], None] | None
_NoBytes = ctypes.c_char * 0
_Result = TypeVar("_Result")


def _get_address(array: NDArray[Any]) -> int:
    """`array.ctypes.data` is several times slower, so only read-only and bfloat16 arrays use it."""
    try:
        return ctypes.addressof(_NoBytes.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return array.ctypes.data


class Context:
    """A qc_context_t, for one run at a time. It keeps the output shapes of the last run."""

    def __init__(self, library: Library, handle: ctypes.c_void_p, inputs: InputTypes) -> None:
        self.handle, self._api = handle, library.api
        outputs = self._api.qc_model_output_count(library.model)
        tensors = (Tensor * (len(inputs) + outputs))()
        self._tensors = list(tensors)
        self._inputs, self._outputs = self._tensors[: len(inputs)], self._tensors[len(inputs) :]
        for tensor, (dtype, rank) in zip(self._inputs, inputs, strict=True):
            tensor.type, tensor.rank = get_type_code(dtype), rank
        self._input_shapes: list[tuple[int, ...]] | None = None
        self._output_layouts: list[tuple[list[int], np.dtype[Any]]] = []
        self._late_outputs: list[int] = []
        self._needed_bytes, self._last_needed_bytes, self._held_bytes = c_size_t(), 0, 0
        self._finished = ctypes.c_int(1)
        self._has_seed = False

        # The arguments never change, so no call pays for building them.
        first_output = byref(tensors, len(inputs) * ctypes.sizeof(Tensor))
        given = handle, tensors, c_size_t(len(inputs))
        self._shape_arguments = *given, first_output, c_size_t(outputs)
        self._scratch_arguments = *given, byref(self._needed_bytes)
        self._pause_arguments = MILLISECONDS_BETWEEN_PAUSES, byref(self._finished)
        self._start_arguments = self._shape_arguments + self._pause_arguments

    def check(self, status: int) -> None:
        if not status:
            return
        if status == Status.OUTDATED_MODEL:
            raise RunError(describe_status(status))
        kind = MemoryError if status == Status.OUT_OF_RESOURCES else RunError
        raise kind(self._api.qc_context_error(self.handle).decode(errors="replace"))

    def set_seed(self, seed: Seed | None) -> None:
        if seed or self._has_seed:
            self.check(self._api.qc_context_set_seed(self.handle, byref(seed) if seed else None))
            self._has_seed = seed is not None

    def _bind_shapes(self, arrays: list[NDArray[Any]]) -> None:
        for tensor, array in zip(self._inputs, arrays, strict=True):
            tensor.shape, tensor.bytes = array.shape, array.nbytes
        self.check(self._api.qc_context_shape_outputs(*self._shape_arguments))
        shapes = [x.shape[: x.rank] for x in self._outputs]
        self._late_outputs = [index for index, shape in enumerate(shapes) if -1 in shape]
        self._output_layouts = [
            ([0] if -1 in shape else shape, get_dtype(x.type))
            for shape, x in zip(shapes, self._outputs, strict=True)
        ]
        self.check(self._api.qc_context_scratch_bytes(*self._scratch_arguments))

    def _fetch_late_output(self, index: int) -> NDArray[Any]:
        late = Tensor()
        self.check(self._api.qc_context_late_output(self.handle, c_size_t(index), byref(late)))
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
            self._api.qc_context_set_scratch(self.handle, None, c_size_t(0))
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
        results = [np.empty(*layout) for layout in self._output_layouts]
        for tensor, array in zip(self._tensors, arrays + results, strict=True):
            tensor.data = _get_address(array)
        try:
            if status := self._api.qc_context_run_for(*self._start_arguments):
                # A model that cannot pause still runs, unless the caller relies on the pauses.
                if status == Status.OUTDATED_MODEL and not on_pause:
                    status = self._api.qc_context_run(*self._shape_arguments)
                self.check(status)
            while not self._finished:
                if on_pause:
                    on_pause()
                self.check(self._api.qc_context_resume(self.handle, *self._pause_arguments))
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
        self, library: Library, threads: int, inputs: InputTypes, seed: Seed | None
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
        library, api, handle = self._library, self._library.api, ctypes.c_void_p()
        with self._adding:
            if is_owner := len(self._all) < self._owner_count:
                threads = c_size_t(self._threads)
                status = api.qc_context_create(library.model, threads, byref(handle))
            else:
                owner = self._all[len(self._all) % self._owner_count]
                status = api.qc_context_create_sharing(owner.handle, byref(handle))
            # A model that cannot share workers runs each further call on its caller's thread.
            if status == Status.OUTDATED_MODEL:
                status = api.qc_context_create(library.model, c_size_t(1), byref(handle))
            if status == Status.INVALID_ARGUMENT:
                raise RunError("threads must be from 0 to 1024")
            if status:
                raise RunError(describe_status(status))
            context = Context(library, handle, self._inputs)
            self._all.append(context)
        context.set_seed(self._seed)
        return context, is_owner

    def prepare(self) -> str:
        """Makes the first context, and returns its target."""
        context, is_owner = self._add()
        self._idle.append((context, is_owner))
        return str(self._library.api.qc_context_target(context.handle).decode())

    def with_context(self, use: Callable[..., _Result], *arguments: Any) -> _Result:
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
        return self.with_context(Context.run, arrays, on_pause, seed)

    def destroy(self) -> None:
        for context in self._all:
            self._library.api.qc_context_destroy(context.handle)


def _release(library: Library, by_process: dict[int, _ProcessContexts]) -> None:
    if contexts := by_process.get(os.getpid()):
        contexts.destroy()
    library.close()


class Contexts:
    """Owns a library and its contexts, which last as long as any copy of the model does."""

    def __init__(
        self, library: Library, threads: int, inputs: InputTypes, seed: Seed | None = None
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
