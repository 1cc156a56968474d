"""Measures a generator against the float model, by giving both the same tokens."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ...runtime.generation import Generator
from ..job import Agreement
from .examples import Example

# Over a long text, the logarithm of the perplexity rises by about the KL divergence. That is far
# less noisy on a short one.
_MAX_DIVERGENCE, _MAX_CHANGE_OF_PERPLEXITY = 0.01, 0.02
# A model that is unsure of every token has a low divergence even from wrong logits.
_MAX_DISTANCE, _MAX_DISTANCE_IN_FLOAT = 0.1, 1e-3
# An encoder's text has one answer, such as its translation, which one other token changes.
_LEAST_SAME_TOKENS, _LEAST_SAME_TOKENS_OF_ANSWERS = 0.9, 0.995


class _Difference(NamedTuple):
    """At one position. A loss is the negative logarithm of the next token's probability."""

    loss: float
    float_loss: float
    divergence: float
    distance: float
    has_same_top: float


def _compare(logits: Any, float_logits: Any, token: int) -> _Difference:
    ours, theirs = (
        torch.tensor(x, dtype=torch.float64).log_softmax(0) for x in (logits, float_logits)
    )
    # A model may rule tokens out, with a score that is infinite or the lowest float.
    is_possible = theirs > torch.finfo(torch.float16).min
    expected, errors = theirs[is_possible], (theirs - ours)[is_possible]
    return _Difference(
        -ours[token].item(),
        -theirs[token].item(),
        (expected.exp() @ errors).item(),
        (errors.std() / expected.std().clamp(min=1e-30)).item(),
        float(ours.argmax() == theirs.argmax()),
    )


def measure(generator: Generator, examples: Sequence[Example], *, is_float: bool) -> Agreement:
    differences, seconds = [], []
    for example in examples:
        state, done = generator.start(*example.inputs), 0
        for cut, expected in zip(example.cuts, np.load(example.logits, "r"), strict=True):
            start = time.perf_counter()
            state.append(example.tokens[done:cut])
            seconds.append(time.perf_counter() - start)
            differences.append(_compare(state.logits, expected, example.tokens[cut]))
            done = cut
    mean = _Difference(*np.mean(differences, axis=0).tolist())
    perplexity, float_perplexity = np.exp([mean.loss, mean.float_loss]).tolist()
    least_same = _LEAST_SAME_TOKENS_OF_ANSWERS if generator.inputs else _LEAST_SAME_TOKENS
    is_close = (
        mean.divergence <= _MAX_DIVERGENCE
        and abs(mean.loss - mean.float_loss) <= math.log1p(_MAX_CHANGE_OF_PERPLEXITY)
        and mean.distance <= (_MAX_DISTANCE_IN_FLOAT if is_float else _MAX_DISTANCE)
        and mean.has_same_top >= least_same
    )
    rate = 1 / float(np.median(seconds))
    text = (
        f"perplexity {perplexity:.2f} against {float_perplexity:.2f}, the same top token at "
        f"{mean.has_same_top:.1%} of {len(differences)} positions, and logits within "
        f"{mean.distance:.2g}"
    )
    figures = {
        "perplexity": perplexity,
        "float_perplexity": float_perplexity,
        "divergence": mean.divergence,
        "distance": mean.distance,
        "same_top_token": mean.has_same_top,
        "tokens_per_second": rate,
    }
    return Agreement(is_close, text, f"{rate:.0f} tokens a second", figures)
