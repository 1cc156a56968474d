"""Generates tokens and text with a model from `quantc compile --generate`."""

import itertools
import operator
import os
from collections import abc, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from ctypes import byref, c_size_t
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .beams import Beam, BeamSearch, Steps, run_to_end
from .contexts import Contexts
from .decoding import Decoding, advance_all
from .element_types import get_type_code
from .library import Library, RunError, Tensor, copy_array
from .model import make_seed, read_ports, to_array
from .sampling import Score, check_tokens, score_logits
from .state import TOKENS, State, use_states
from .stepping import Append, append_all
from .text import Detokenizer, StopFinder, add_start_tokens, get_special_tokens, load_tokenizer

__all__ = ["Generator", "State"]

# The values of qc_token_role_t.
_START_TOKEN, _END_TOKENS = 0, 1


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
        return list(map(int, copy_array(address, [count.value], TOKENS.dtype)))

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
        pairs = [(state, to_array(TOKENS, tokens)) for state, tokens in appends]
        counts = np.ravel(logit_rows).tolist() * (1 if np.ndim(logit_rows) else len(pairs))
        if len(counts) != len(pairs):
            raise RunError(f"logit_rows has {len(counts)} numbers for {len(pairs)} states")
        for count, (_, tokens) in zip(counts, pairs, strict=True):
            if not 0 <= operator.index(count) <= tokens.size:
                raise RunError(f"{tokens.size} tokens cannot give {count} rows of logits")
        rows = [np.empty((count, self.vocabulary), np.float32) for count in counts]
        with use_states(state for state, _ in pairs):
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
        tokens = to_array(TOKENS, prompt if len(prompt) else self.start_tokens)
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
        with use_states(state for _, state in pairs):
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
