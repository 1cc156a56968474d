"""One sequence of a generator, with its cache."""

import contextlib
import ctypes
import operator
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .contexts import Context, Contexts
from .library import RunError, Status, copy_array, describe_status
from .model import Port, to_array
from .sampling import NO_LOGITS, Sampler
from .stepping import Append, append_all

TOKENS = Port("tokens", np.dtype(np.int64), ("count",))


def _destroy(api: ctypes.CDLL, handle: c_void_p, owner: Contexts) -> None:
    """`owner` keeps the library loaded until now."""
    api.qc_state_destroy(handle)


def _check_revision(status: int) -> int:
    if status == Status.OUTDATED_MODEL:
        raise RunError(describe_status(status))
    return status


class State:
    """One sequence: its tokens, their cache, and the logits of the next. From `Generator.start`."""

    def __init__(self, api: ctypes.CDLL, contexts: Contexts, make: Any, source: Any) -> None:
        self._api, self._contexts, self._handle = api, contexts, c_void_p()
        self._locks: dict[int, threading.RLock] = {}
        # If the last token was generated, the length of the prompt before its reply.
        self._reply_start: int | None = None
        # A token that a reply has yielded, and its position. The model runs on it at the next use.
        # Until then the runtime's state may be behind it, or ahead of it by a draft.
        self._pending: tuple[int, int] | None = None
        # Identifies the latest call of `generate`. An earlier one may not continue.
        self._reply = object()
        if make(source, byref(self._handle)):
            raise MemoryError("cannot allocate a state")
        weakref.finalize(self, _destroy, api, self._handle, contexts).atexit = False

    @property
    def _lock(self) -> threading.RLock:
        """The runtime lets one call at a time use a state.

        A forked child has a lock of its own, since the thread that held the parent's is gone. A
        signal's handler may use the state while its own thread holds the lock.
        """
        process = os.getpid()
        return self._locks.get(process) or self._locks.setdefault(process, threading.RLock())

    def _set_inputs(self, context: Context, tensors: Any) -> None:
        count = c_size_t(len(tensors))
        context.check(self._api.qc_state_set_inputs(context.handle, self._handle, tensors, count))

    def _read(self, function: Any, dtype: type) -> NDArray[Any]:
        count = c_size_t()
        with self._lock:
            self._append_pending()
            address = function(self._handle, byref(count))
            return copy_array(address, [count.value], np.dtype(dtype))

    def _count_tokens(self) -> int:
        """Counts the tokens that the runtime has, and so not a pending one."""
        count = c_size_t()
        self._api.qc_state_tokens(self._handle, byref(count))
        return count.value

    def _run(self, tokens: NDArray[Any]) -> None:
        self._contexts.of_this_process().with_context(append_all, [Append(self._handle, tokens)])

    def _defer(self, token: int, position: int, reply_start: int) -> None:
        """Holds a generated token back, to be appended when the state is next used.

        So the caller gets each token one step sooner, and may drop the reply at any time.
        """
        with self._lock:
            self._pending, self._reply_start = (token, position), reply_start

    def _append_pending(self) -> None:
        with self._lock:
            if self._pending:
                token, position = self._pending
                self._api.qc_state_rewind(self._handle, c_size_t(position))
                self._run(np.array([token], TOKENS.dtype))
            self._pending = None

    def append(self, tokens: Sequence[int] | NDArray[Any]) -> None:
        """Runs the model on more tokens. After an error the state has the tokens that it had."""
        array = to_array(TOKENS, tokens)
        with self._lock:
            self._append_pending()
            self._run(array)
            self._reply_start = None if array.size else self._reply_start

    @property
    def tokens(self) -> list[int]:
        return list(map(int, self._read(self._api.qc_state_tokens, np.int64)))

    @property
    def logits(self) -> NDArray[np.float32]:
        """Empty unless the last change was to append tokens."""
        return self._read(self._api.qc_state_logits, np.float32)

    def sample(
        self,
        temperature: float | None = None,
        top_k: int = 0,
        top_p: float | None = None,
        seed: int | None = None,
        *,
        reply_start: int = 0,
        **rules: Any,
    ) -> int:
        """Chooses the next token, and does not append it.

        Temperature zero takes the likeliest. That is the default, unless `top_k`, `top_p` or
        `min_p` is given: then it is one. Without a seed, each call draws anew. The rules `min_p`,
        `repetition_penalty` and `no_repeat_ngram_size` are transformers'. `logit_bias`,
        `presence_penalty` and `frequency_penalty` are OpenAI's, and the last two count the tokens
        from `reply_start` on, which is the prompt's length. `allowed` has a boolean for each token.
        """
        drawing: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
        with self._lock:
            self._append_pending()
            vocabulary = c_size_t()
            if not self._api.qc_state_logits(self._handle, byref(vocabulary)):
                raise RunError(NO_LOGITS)
            sampler = Sampler(vocabulary.value, seed=seed, **drawing, **rules)
            sampler.set_limits(reply_start, 0, 0)
            return sampler.choose(self._handle)

    def rewind(self, length: int) -> None:
        """Keeps only the first tokens."""
        with self._lock:
            if self._pending and operator.index(length) > self._pending[1]:
                self._append_pending()
            if length < 0 or self._api.qc_state_rewind(self._handle, c_size_t(length)):
                raise RunError(f"the state has no {length} tokens to keep")
            self._pending, self._reply_start = None, None

    def reset(self) -> None:
        self.rewind(0)

    def copy(self, length: int | None = None) -> "State":
        """A state with the same tokens, or only the first `length`, that shares their memory."""
        api = self._api

        def copy_prefix(handle: c_void_p, created: Any) -> int:
            return _check_revision(api.qc_state_copy_prefix(handle, c_size_t(kept), created))

        with self._lock:
            self._append_pending()
            count = self._count_tokens()
            kept = count if length is None else operator.index(length)
            if not 0 <= kept <= count:
                raise RunError(f"the state has no {length} tokens to copy")
            make = api.qc_state_copy if kept == count else copy_prefix
            copy = State(api, self._contexts, make, self._handle)
            copy._reply_start = self._reply_start if kept == count else None
        return copy

    __copy__ = copy

    def assign(self, other: "State") -> None:
        """Becomes equal to `other`. That is cheap if the two parted only a few tokens ago."""
        with use_states((self, other)):
            status = _check_revision(self._api.qc_state_assign(self._handle, other._handle))
            if status == Status.INVALID_ARGUMENT:
                raise RunError("the state belongs to another model")
            if status:
                raise MemoryError("cannot allocate a state")
            self._pending, self._reply_start, self._reply = None, other._reply_start, object()

    def _measure(self, function: Any, *lengths: int) -> int:
        with self._lock:
            self._append_pending()
            return int(function(self._handle, *(c_size_t(max(x, 0)) for x in lengths)))

    def count_reusable(self, length: int) -> int:
        """How many tokens would not be computed again after `rewind(length)` or `copy(length)`."""
        return self._measure(self._api.qc_state_reusable, length)

    @property
    def nbytes(self) -> int:
        """The memory that this state holds alone."""
        return self._measure(self._api.qc_state_bytes)

    def nbytes_for(self, length: int) -> int:
        """The most that a sequence of this length holds, with the same inputs of the encoder."""
        return self._measure(self._api.qc_state_bytes_for, length)

    def nbytes_to_reach(self, length: int) -> int:
        """The most by which `Generator.state_bytes` grows while this state grows to that length."""
        return self._measure(self._api.qc_state_bytes_to_reach, length)


@contextlib.contextmanager
def use_states(states: Iterable[State]) -> Iterator[None]:
    """Locks the states, and appends what they hold back."""
    with contextlib.ExitStack() as locks:
        # All threads lock states in the same order, so none waits for another forever.
        for state in sorted(set(states), key=id):
            locks.enter_context(state._lock)
            if state._pending:
                state._append_pending()
        yield
