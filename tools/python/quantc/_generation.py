"""Generates tokens and text with a model from `quantc compile --generate`."""

import ctypes
import operator
import os
import threading
import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._contexts import Context, Contexts
from ._element_types import get_type_code
from ._library import Api, Library, RunError, Sampling, Tensor, copy_array
from ._model import Port, read_ports, to_array

_TOKENS = Port("tokens", np.dtype(np.int64), ("count",))
_OUT_OF_RESOURCES = 3


def _destroy(api: Api, handle: ctypes.c_void_p, owner: Contexts) -> None:
    """`owner` keeps the library loaded until now."""
    api.destroy_state(handle)


class State:
    """One sequence: its tokens, their cache, and the logits of the next. From `Generator.start`."""

    def __init__(self, api: Api, contexts: Contexts, make: Any, source: Any) -> None:
        self._api, self._contexts, self._handle = api, contexts, ctypes.c_void_p()
        # The runtime lets one call at a time use a state.
        self._lock = threading.Lock()
        if make(source, self._handle):
            raise MemoryError("cannot allocate a state")
        weakref.finalize(self, _destroy, api, self._handle, contexts).atexit = False

    def _feed(self, function: Any, items: Any, count: int) -> None:
        def call(context: Context) -> None:
            context.check(function(context.handle, self._handle, items, count))

        with self._lock:
            self._contexts.of_this_process().lend(call)

    def _read(self, function: Any, dtype: type) -> NDArray[Any]:
        count = ctypes.c_size_t()
        with self._lock:
            address = function(self._handle, count)
            return copy_array(address, [count.value], np.dtype(dtype))

    def append(self, tokens: Sequence[int] | NDArray[Any]) -> None:
        """Runs the model on more tokens. After an error the state has the tokens that it had."""
        array = to_array(_TOKENS, tokens)
        self._feed(self._api.append, array.ctypes.data, array.size)

    @property
    def tokens(self) -> list[int]:
        return list(map(int, self._read(self._api.tokens, np.int64)))

    @property
    def logits(self) -> NDArray[np.float32]:
        """Empty unless the last change was to append tokens."""
        return self._read(self._api.logits, np.float32)

    def sample(
        self, temperature: float = 0, top_k: int = 0, top_p: float = 1, seed: int = 0
    ) -> int:
        """Chooses the next token, and does not append it. Temperature zero takes the likeliest."""
        if not (temperature >= 0 and top_k >= 0 and 0 < top_p <= 1):
            raise RunError("temperature and top_k cannot be negative, and top_p lies in (0, 1]")
        token = ctypes.c_int64()
        with self._lock:
            status = self._api.sample(
                self._handle, Sampling(temperature, top_p, top_k, seed), token
            )
        if status == _OUT_OF_RESOURCES:
            raise MemoryError("cannot allocate the list of candidates")
        if status:
            raise RunError("there are no logits; append a token first")
        return token.value

    def rewind(self, length: int) -> None:
        """Keeps only the first tokens."""
        with self._lock:
            if operator.index(length) < 0 or self._api.rewind(self._handle, length):
                raise RunError(f"the state has no {length} tokens to keep")

    def reset(self) -> None:
        self.rewind(0)

    def copy(self) -> "State":
        with self._lock:
            return State(self._api, self._contexts, self._api.copy, self._handle)

    __copy__ = copy


class Generator:
    """Any number of threads and states may share it.

    `tokenizer` is a `tokenizers.Tokenizer`, or the path of its `tokenizer.json`. Only `stream`
    needs one. `inputs` are those of the encoder, if there is one.
    """

    def __init__(
        self, path: str | os.PathLike[str], tokenizer: Any = None, *, threads: int = 0
    ) -> None:
        library = Library(path)
        ports = read_ports(library.model, library.api.input)
        self._contexts = Contexts(library, threads, [(x.dtype, len(x.shape)) for x in ports])
        if not library.context_length:
            raise RunError(f"{path} was not compiled with --generate")
        self._api, self._model = library.api, library.model
        self.context_length = library.context_length
        self.inputs = ports[2:]
        self.summary: dict[str, Any] = library.summary
        self.target = self._contexts.of_this_process().prepare()
        if isinstance(tokenizer, str | os.PathLike):
            from tokenizers import Tokenizer  # Only text needs the package.

            tokenizer = Tokenizer.from_file(os.fspath(tokenizer))
        self.tokenizer = tokenizer

    def start(self, *inputs: Any) -> State:
        """An empty state, for these inputs of the encoder."""
        if len(inputs) != len(self.inputs):
            names = ", ".join(port.name for port in self.inputs) or "none"
            raise RunError(f"{len(inputs)} inputs were given, and the encoder's are: {names}")
        state = State(self._api, self._contexts, self._api.create_state, self._model)
        arrays = list(map(to_array, self.inputs, inputs))
        tensors = (Tensor * len(arrays))(
            *(
                Tensor(get_type_code(x.dtype), x.ndim, x.shape, x.ctypes.data, x.nbytes)
                for x in arrays
            )
        )
        state._feed(self._api.set_inputs, tensors, len(arrays))
        return state

    def generate(
        self,
        prompt: Sequence[int] | NDArray[Any],
        *,
        state: State | None = None,
        max_tokens: int | None = None,
        stop: Collection[int] = (),
        **sampling: Any,
    ) -> Iterator[int]:
        """Appends the prompt, and yields tokens until one of `stop`, a limit or a full context.

        `state` goes on from an earlier call, or comes from `start`. It ends with each token that
        was yielded, and then the one that stopped it. `sampling` is as in `State.sample`.
        """
        state = state or self.start()
        state.append(prompt)
        room = self.context_length - len(state.tokens)
        for _ in range(room if max_tokens is None else min(room, max_tokens)):
            token = state.sample(**sampling)
            try:
                if token in stop:
                    return
                yield token
            finally:
                state.append([token])

    def stream(self, prompt: str, *, stop: Collection[str] = (), **options: Any) -> Iterator[str]:
        """As `generate`, from text to pieces of text. `stop` holds tokens such as `<|im_end|>`."""
        from tokenizers.decoders import DecodeStream

        if self.tokenizer is None:
            raise RunError("text needs a tokenizer; pass one to Generator")
        ends = {self.tokenizer.token_to_id(name): name for name in stop}
        if None in ends:
            raise RunError(f"{ends[None]!r} is no token of the tokenizer")
        tokens = self.tokenizer.encode(prompt, add_special_tokens=False).ids
        # A token's text can depend on those before it, and a character can span several.
        decoder = DecodeStream(ids=tokens, skip_special_tokens=True)
        for token in self.generate(tokens, stop=ends, **options):
            if text := decoder.step(self.tokenizer, token):
                yield text
