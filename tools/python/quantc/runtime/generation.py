"""Generates tokens and text with a model from `quantc compile --generate`."""

import contextlib
import ctypes
import itertools
import operator
import os
import threading
import weakref
from collections import abc, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .beams import Beam, BeamSearch, Steps, run_to_end
from .contexts import Context, Contexts
from .decoding import Decoding, advance_all
from .element_types import get_type_code
from .library import Library, RunError, Status, Tensor, copy_array, describe_status
from .model import Port, make_seed, read_ports, to_array
from .sampling import NO_LOGITS, Sampler, Score, check_tokens, score_logits
from .stepping import Append, append_all
from .text import Detokenizer, StopFinder, add_start_tokens, get_special_tokens, load_tokenizer

_TOKENS = Port("tokens", np.dtype(np.int64), ("count",))
# The values of qc_token_role_t.
_START_TOKEN, _END_TOKENS = 0, 1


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
                self._run(np.array([token], _TOKENS.dtype))
            self._pending = None

    def append(self, tokens: Sequence[int] | NDArray[Any]) -> None:
        """Runs the model on more tokens. After an error the state has the tokens that it had."""
        array = to_array(_TOKENS, tokens)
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
        with _use_states((self, other)):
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
def _use_states(states: Iterable[State]) -> Iterator[None]:
    with contextlib.ExitStack() as locks:
        # All threads lock states in the same order, so none waits for another forever.
        for state in sorted(set(states), key=id):
            locks.enter_context(state._lock)
            if state._pending:
                state._append_pending()
        yield


class Generator:
    """Any number of threads and states may share it.

    `tokenizer` is a `tokenizers.Tokenizer`, or the path of its `tokenizer.json`. Only `stream`
    needs one. `inputs` are those of the encoder, if there is one. `end_tokens` are those
    that the model's configuration names, and may be changed. `operator_seed` is for the model's own
    random operators, if it has any, and not for sampling. If it `is_causal`, logits have the same
    bits however a sequence is cut into appends.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        tokenizer: Any = None,
        *,
        threads: int = 0,
        operator_seed: int | None = None,
    ) -> None:
        library = Library(path)
        ports = read_ports(library.model, library.api.qc_model_input)
        types = [(x.dtype, len(x.shape)) for x in ports]
        self._contexts = Contexts(library, threads, types, make_seed(operator_seed))
        if not library.context_length:
            raise RunError(f"{path} was not compiled with --generate")
        self._api, self._model = library.api, library.model
        self.context_length = library.context_length
        self.is_causal = bool(self._api.qc_model_is_causal(self._model))
        self.inputs = ports[2:]
        self.vocabulary = int(read_ports(library.model, self._api.qc_model_output)[0].shape[0])
        self.summary: dict[str, Any] = library.summary
        self.target = self._contexts.of_this_process().prepare()
        self.tokenizer = None if tokenizer is None else load_tokenizer(tokenizer)
        self.end_tokens = self._read_tokens(_END_TOKENS)
        self.start_tokens = self._read_tokens(_START_TOKEN)

    @property
    def state_bytes(self) -> int:
        """The memory that all states of the model hold. What they share is counted once."""
        return int(self._api.qc_model_state_bytes(self._model))

    def _read_tokens(self, role: int) -> list[int]:
        count = c_size_t()
        address = self._api.qc_model_tokens(self._model, role, byref(count))
        return list(map(int, copy_array(address, [count.value], _TOKENS.dtype)))

    def start(self, *inputs: Any) -> State:
        """An empty state, for these inputs of the encoder.

        An `attention_mask` of open length may be left out, and is then all ones.
        """
        ports = list(self.inputs)
        if len(inputs) < len(ports):
            ports = [
                x
                for x in ports
                if x.name != "attention_mask" or all(isinstance(n, int) for n in x.shape)
            ]
        if len(inputs) != len(ports):
            names = ", ".join(port.name for port in self.inputs) or "none"
            raise RunError(f"{len(inputs)} inputs were given, and the encoder's are: {names}")
        state = State(self._api, self._contexts, self._api.qc_state_create, self._model)
        arrays = list(map(to_array, ports, inputs))
        tensors = (Tensor * len(arrays))(
            *(
                Tensor(get_type_code(x.dtype), x.ndim, x.shape, x.ctypes.data, x.nbytes)
                for x in arrays
            )
        )
        self._contexts.of_this_process().with_context(state._set_inputs, tensors)
        return state

    def step(
        self,
        appends: Iterable[tuple[State, Sequence[int] | NDArray[Any]]],
        logit_rows: int | Sequence[int] = 0,
    ) -> list[NDArray[np.float32]]:
        """Appends tokens to several states at once. Each gets the bits that `append` gives it.

        Returns for each state the logits after each of its last `logit_rows` new tokens. That is
        one number, or one for each state. After an error no state has new tokens.
        """
        pairs = [(state, to_array(_TOKENS, tokens)) for state, tokens in appends]
        counts = np.ravel(logit_rows).tolist() * (1 if np.ndim(logit_rows) else len(pairs))
        if len(counts) != len(pairs):
            raise RunError(f"logit_rows has {len(counts)} numbers for {len(pairs)} states")
        for count, (_, tokens) in zip(counts, pairs, strict=True):
            if not 0 <= operator.index(count) <= tokens.size:
                raise RunError(f"{tokens.size} tokens cannot give {count} rows of logits")
        rows = [np.empty((count, self.vocabulary), np.float32) for count in counts]
        with _use_states(state for state, _ in pairs):
            self._contexts.of_this_process().with_context(
                append_all,
                [Append(x._handle, tokens, y) for (x, tokens), y in zip(pairs, rows, strict=True)],
            )
            for state, tokens in pairs:
                state._reply_start = None if tokens.size else state._reply_start
        return rows

    def score(self, logits: ArrayLike, tokens: ArrayLike, top: int = 0) -> list[Score]:
        """For each row of logits, the log-probabilities of its token and of the `top` likeliest."""
        return score_logits(self._model, logits, tokens, top)

    def _make_reply(
        self, stop: Collection[int] = (), ignore_end_tokens: bool = False, **options: Any
    ) -> Decoding:
        ends = [*stop] if ignore_end_tokens else [*self.end_tokens, *stop]
        return Decoding(self.vocabulary, self.context_length, ends, **options)

    def begin_reply(self, prompt: Sequence[int] | NDArray[Any], **options: Any) -> Decoding:
        """Checks a reply to a whole prompt, and runs nothing. Give it a state, and `advance` it.

        It takes the options of `generate`. With `logprobs=n` it has `scores`, each with the n
        likeliest tokens, and with `score_prompt=True` it has `prompt_scores` too.
        """
        tokens = to_array(_TOKENS, prompt if len(prompt) else self.start_tokens)
        if not tokens.size:
            raise RunError("the prompt is empty, and the model has no start token")
        if tokens.size > self.context_length:
            raise RunError(f"the context holds {self.context_length} tokens, not {tokens.size}")
        check_tokens(tokens, self.vocabulary)
        reply = self._make_reply(**options)
        reply.start_from(tokens, tokens.size)
        return reply

    def advance(self, replies: Iterable[Decoding]) -> None:
        """In one step, gives each reply's state what it lacks, and then chooses its next tokens.

        No reply's tokens depend on the others. If this raises, no reply has moved.
        """
        pairs = []
        for reply in replies:
            if reply.state is None:
                raise RunError("a reply has no state; set its `state` first")
            pairs.append((reply, reply.state))
        with _use_states(state for _, state in pairs):
            self._contexts.of_this_process().with_context(advance_all, pairs)
            for _, state in pairs:
                state._reply_start = None

    def _append_prompt(self, state: State, prompt: Sequence[int] | NDArray[Any]) -> None:
        state.append(prompt if len(prompt) or state.tokens else self.start_tokens)

    def generate(
        self, prompt: Sequence[int] | NDArray[Any], *, state: State | None = None, **options: Any
    ) -> abc.Generator[int, None, None]:
        """Appends the prompt, and yields tokens until an end token, one of `stop` or a limit.

        `state` goes on from an earlier call, or comes from `start`. It ends with each token that
        was yielded, and then the one that stopped it. An empty sequence begins with the model's
        start token. A state has one reply at a time: an earlier one cannot go on after this one
        has begun.

        The options are those of `State.sample`, and `max_tokens`, `min_tokens`, `stop`,
        `ignore_end_tokens`, `constraint` and `speculate`, which docs/sampling.md describes.
        """
        if options.get("logprobs") is not None or options.get("score_prompt"):
            raise RunError("`generate` yields only tokens; for their scores, use `begin_reply`")
        reply = self._make_reply(**options)
        state = state or self.start()
        state._reply = this_reply = object()
        self._append_prompt(state, prompt)
        ahead: deque[int] = deque()
        for count in itertools.count():
            with state._lock:
                # If the caller has used the state, the reply goes on from what that has now.
                if not state._pending or state._count_tokens() < reply.length - 1:
                    tokens = state._read(self._api.qc_state_tokens, np.int64)
                    start = len(tokens) if state._reply_start is None else state._reply_start
                    reply.start_from(tokens, start, count)
                    ahead.clear()
                if not ahead and reply.length < reply.max_length and not reply.ending:
                    self._contexts.of_this_process().with_context(advance_all, [(reply, state)])
                    ahead.extend(reply.chosen)
                if not ahead:
                    if reply.error:
                        raise reply.error
                    return
                token = ahead.popleft()
                state._defer(token, reply.length - len(ahead) - 1, start)
                if reply.ending == "stop" and not ahead:
                    state._append_pending()
                    state._reply_start = None
                    return
            yield token
            if state._reply is not this_reply:
                raise RunError("another reply has begun on this state; give each reply a copy")

    def search_beams(
        self,
        prompt: Sequence[int] | NDArray[Any],
        *,
        state: State | None = None,
        stop: Collection[int] = (),
        **options: Any,
    ) -> list[Beam]:
        """Appends the prompt as `generate` does, and returns the best replies, best first.

        The state gets no token of theirs. `num_beams`, `num_return_sequences`, `length_penalty`,
        `early_stopping`, `renormalize_logits` and `forced_eos_token_id` are transformers'. The
        limits and the rules are those of `generate`, and apply to log-probabilities.
        """
        return run_to_end(self._step_beams(prompt, state or self.start(), stop, options))

    def _step_beams(
        self,
        prompt: Sequence[int] | NDArray[Any],
        state: State,
        stop: Collection[int],
        options: dict[str, Any],
    ) -> Steps[list[Beam]]:
        search = BeamSearch(self.vocabulary, [*self.end_tokens, *stop], **options)
        self._append_prompt(state, prompt)
        return search.run(self._contexts, state, self.context_length)

    def _encode(self, tokenizer: Any, text: str, is_start: bool) -> list[int]:
        tokens: list[int] = tokenizer.encode(text, add_special_tokens=False).ids
        if not is_start:
            return tokens
        if not self.inputs:
            return add_start_tokens(tokenizer, text, tokens)
        # The special tokens that the tokenizer adds are meant for the encoder's text. A decoder's
        # prompt gets the start token, unless it begins with a special one, as Whisper's does.
        is_marked = not tokens or tokens[0] in (*get_special_tokens(tokenizer), *self.start_tokens)
        return tokens if is_marked else self.start_tokens + tokens

    def stream(
        self,
        prompt: str,
        *,
        state: State | None = None,
        stop: str | Iterable[str] | None = None,
        **options: Any,
    ) -> Iterator[str]:
        """As `generate`, from text to pieces of text.

        The text ends before the first string of `stop`, which may also spell a special token. A
        character that `max_tokens` cuts in two comes with the next stream on the same state.
        """
        if self.tokenizer is None:
            raise RunError("text needs a tokenizer; pass one to Generator")
        finder = StopFinder(() if stop is None else stop)
        may_go_on, state = state is not None, state or self.start()
        earlier = state.tokens
        tokens = self._encode(self.tokenizer, prompt, is_start=not earlier)
        detokenizer = Detokenizer(self.tokenizer, earlier + tokens)
        yield from detokenizer.spell(self.generate(tokens, state=state, **options), finder)
        if finder.has_stopped:
            return
        is_replying = state._reply_start is not None
        is_cut = may_go_on and is_replying and len(state.tokens) < self.context_length
        if text := finder.add("" if is_cut else detokenizer.finish()) + finder.finish():
            yield text
