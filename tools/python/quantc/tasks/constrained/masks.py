"""Compiles grammars with llguidance, which then says what tokens may come next."""

import re

import llguidance
import numpy as np
from numpy.typing import NDArray

from ...runtime.library import RunError
from .vocabulary import Vocabulary

# A verbose error would quote the reply.
_LIMITS = llguidance.LLParserLimits(verbose_errors=False)
_MOST_CHARACTERS_OF_AN_ERROR = 300


def _shorten(error: str) -> str:
    """After the cause, llguidance quotes our grammar, which the caller has never seen."""
    cause = re.split(r"\n *\d+ \| |\n<non-verbose/>", error)[0]
    cause = " ".join(re.sub(r"^at \S+: (failed to compile JSON schema: )?", "", cause).split())
    return cause.partition(". Enable ")[0][:_MOST_CHARACTERS_OF_AN_ERROR]


def is_valid(grammar: str) -> bool:
    return not llguidance.LLMatcher.validate_grammar_with_warnings(grammar, limits=_LIMITS)[0]


class Constraint:
    """Follows one reply through its grammar."""

    def __init__(self, matcher: llguidance.LLMatcher, tokens: int) -> None:
        self._matcher, self._tokens = matcher, tokens
        self._mask = np.zeros((tokens + 31) // 32, np.uint32).view(np.uint8)
        self._address = self._mask.ctypes.data

    def copy(self) -> "Constraint":
        """A copy shares no work with others, so they never decide whether it meets a limit."""
        return Constraint(self._matcher.deep_copy(), self._tokens)

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = _shorten(self._matcher.get_error())
            if cause.startswith("NoExtension"):
                cause = "the model has no token that could come next"
            elif cause.startswith("oneOf"):
                cause += "; use anyOf"
            raise RunError(f"the schema cannot be enforced: {cause}")

    def compute_mask(self) -> NDArray[np.uint8]:
        """Bit `t % 8` of byte `t // 8` allows token `t`. Each call refills the same array."""
        self._matcher.unsafe_compute_mask_ptr(self._address, self._mask.nbytes)
        self._check()
        return self._mask

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()


class _TokenTable:
    """A vocabulary, in the form that llguidance reads."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.eos_token_id = vocabulary.end_tokens[0]
        # No UTF-8 has this first byte, which keeps a token out of all text.
        self.tokens = [x or b"\xff<[%d]>" % at for at, x in enumerate(vocabulary.spellings)]

    def __call__(self, text: bytes) -> list[int]:
        """It would tokenize text that a grammar forces, but ours leave that to the model."""
        return []


class GrammarCompiler:
    """Any number of threads may share it."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        if not vocabulary.end_tokens:
            raise RunError("this model has no end token, so it cannot finish JSON or a tool call")
        table = llguidance.TokenizerWrapper(_TokenTable(vocabulary))
        self._tokenizer = llguidance.LLTokenizer(table, eos_token=vocabulary.end_tokens)

    def compile(self, grammar: str) -> Constraint:
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0, limits=_LIMITS)
        constraint = Constraint(matcher, self._tokenizer.vocab_size)
        # Some faults show only in the first mask.
        constraint.compute_mask()
        return constraint
