"""Measures what each type of KV cache costs in accuracy, and gains in memory and speed."""

import math
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import tokenizers
from numpy.typing import NDArray

import quantc
from common.flags import make_parser, parse_flags
from common.programs import Compiled
from inputs import corpora
from models import hub
from models.decoder_exports import build_with_genai, export_with_quantc

TYPES = "float32", "float16", "int8"
# The text is scored in pieces, since the logits of all its tokens would take much memory.
LENGTH, PIECE, ROUNDS = 960, 64, 15


def normalize(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    logarithms: NDArray[np.float64] = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return logarithms


def describe_accuracy(
    generators: list[quantc.Generator], states: list[quantc.State], tokens: list[int]
) -> list[str]:
    """Appends all tokens but the last. The first generator is the reference of the others."""
    figures = []
    for start in range(0, LENGTH, PIECE):
        piece, following = tokens[start : start + PIECE], tokens[start + 1 : start + PIECE + 1]
        scores = [
            normalize(generator.step([(state, piece)], logit_rows=PIECE)[0])
            for generator, state in zip(generators, states, strict=True)
        ]
        shares, top = np.exp(scores[0]), scores[0].argmax(1)
        figures += [
            (
                -each[range(PIECE), following].mean(),
                (shares * (scores[0] - each)).sum(1).mean(),
                (each.argmax(1) == top).mean(),
            )
            for each in scores
        ]
    return [
        f"{math.exp(loss):.2f} | {divergence:.1e} | {same:.1%}"
        for loss, divergence, same in np.reshape(figures, (-1, len(states), 3)).mean(0)
    ]


def time_token(state: quantc.State) -> float:
    start = time.perf_counter()
    state.append([0])
    seconds = time.perf_counter() - start
    state.rewind(LENGTH)
    return seconds


def compare(name: str, folder: Path) -> None:
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = tokenizer.encode("\n".join(corpora.texts(0, 100)[1])).ids
    with tempfile.TemporaryDirectory() as scratch:
        libraries = (
            Compiled(folder, Path(scratch, each), "--generate", f"--kv-cache={each}").library
            for each in TYPES
        )
        generators = [quantc.Generator(library, threads=1) for library in libraries]
    states = [generator.start() for generator in generators]
    accuracies = describe_accuracy(generators, states, tokens)
    times = zip(*([time_token(state) for state in states] for _ in range(ROUNDS)), strict=True)
    for kind, state, accuracy, seconds in zip(TYPES, states, accuracies, times, strict=True):
        cost = f"{state.nbytes / LENGTH / 1000:.1f} | {1 / statistics.median(seconds):.0f}"
        print(f"| {name} | `{kind}` | {accuracy} | {cost} |", flush=True)


def main() -> None:
    cache = parse_flags(make_parser(__doc__, has_cache=True)).cache
    folders = {
        "SmolLM2, float": build_with_genai(hub.SMOL, "fp32", cache),
        "SmolLM2, int4": build_with_genai(hub.SMOL, "int4", cache),
        "DistilGPT2, float": export_with_quantc(hub.DISTILGPT2, cache),
    }
    print(f"A text of {LENGTH} tokens, and then one more on one thread")
    print("| Model | Cache | Perplexity | KL divergence | Same top token | kB a token | Tokens/s |")
    for name, folder in folders.items():
        compare(name, folder)


if __name__ == "__main__":
    main()
