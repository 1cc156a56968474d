"""Builds pretrained encoders with no flags, and runs them beside their own libraries.

The texts are Debian's fortunes, which no build has seen.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

import quantc
from common.flags import make_parser, parse_flags
from common.measure import Array, median_ratio, print_verdict, time_runs
from inputs import corpora
from models import hub

MODELS = hub.MINILM, hub.RERANKER
LEAST_MEAN_COSINE, LEAST_COSINE, LEAST_AGREEMENT = 0.997, 0.98, 0.98
# In a near tie, the float model's best two are this close in probability.
NEAR_TIE = 0.05
TEXTS, QUERIES, PASSAGES, WORDS_IN_A_QUERY = 500, 200, 5, 4
TIMED_TEXTS, ROUNDS = 128, 3

Run = Callable[[Any], Any]


def make_pairs(texts: list[str]) -> list[tuple[str, str]]:
    """A query is a few words of a text. Its passages are those that share most words with it."""
    rng, pairs = random.Random(0), []
    vocabularies = [set(text.lower().split()) for text in texts]
    for text in texts[:QUERIES]:
        words = text.lower().split()
        query = [words[at] for at in sorted(rng.sample(range(len(words)), WORDS_IN_A_QUERY))]
        shared = np.array([len(each.intersection(query)) for each in vocabularies])
        best = np.argsort(-shared, kind="stable")[:PASSAGES]
        pairs += [(" ".join(query), texts[at]) for at in best]
    return pairs


def report_cosines(ours: Array, theirs: Array) -> bool:
    cosines = np.sum(ours * theirs, 1) / np.prod(np.linalg.norm([ours, theirs], axis=2), axis=0)
    print(f"  mean cosine {cosines.mean():.4f}, least {cosines.min():.4f}", end="")
    return bool(cosines.mean() >= LEAST_MEAN_COSINE and cosines.min() >= LEAST_COSINE)


def report_choices(ours: Array, probabilities: Array, choice: str) -> bool:
    second, best = np.sort(probabilities)[:, -2:].T
    same = (ours.argmax(1) == probabilities.argmax(1))[best - second > NEAR_TIE]
    print(f"  the same {choice} for {same.mean():.1%} of {len(same)} that are no near ties", end="")
    return bool(same.mean() >= LEAST_AGREEMENT)


def compare(name: str, model: Any, texts: list[str]) -> tuple[bool, Run, list[Any]]:
    """Also returns the peer, and the inputs that it takes."""
    if hasattr(model, "encode"):
        encode = SentenceTransformer(name).encode
        return report_cosines(model.encode(texts), encode(texts)), encode, texts
    if len(model.labels) == 1:
        pairs, reranker = make_pairs(texts), CrossEncoder(name)
        logits = reranker.predict(pairs, activation_fn=torch.nn.Identity(), convert_to_tensor=True)
        probabilities = logits.view(-1, PASSAGES).softmax(1).numpy()
        ours = model.predict(pairs).reshape(-1, PASSAGES)
        return report_choices(ours, probabilities, "top passage"), reranker.predict, pairs
    pipeline = transformers.pipeline("text-classification", name, top_k=None, batch_size=32)
    results = [{x["label"]: x["score"] for x in each} for each in pipeline(texts)]
    probabilities = np.array([[each[label] for label in model.labels] for each in results])
    return report_choices(model.predict(texts), probabilities, "label"), pipeline, texts


def report_speed(folder: Path, peer: Run, inputs: list[Any], threads: int) -> None:
    torch.set_num_threads(threads)
    os.environ["TOKENIZERS_PARALLELISM"] = str(threads > 1).lower()
    model = quantc.from_pretrained(folder, threads=threads)
    ours = model.encode if hasattr(model, "encode") else model.predict
    times = time_runs({"ours": partial(ours, inputs), "peer": partial(peer, inputs)}, ROUNDS)
    print(
        f"  threads {threads}: {1000 * len(inputs) / np.median(times['ours']):.0f} texts a second,"
        f" {median_ratio(times['peer'], times['ours']):.2f}x PyTorch"
    )


def report(name: str, folder: Path, texts: list[str]) -> bool:
    command = [sys.executable, "-m", "quantc", "build", name, "-o", str(folder)]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds, model = time.perf_counter() - start, quantc.from_pretrained(folder)
    print(f"{name}: built in {seconds:.0f} s, in {model.report['weights']}")
    passed, peer, inputs = compare(name, model, texts)
    print_verdict(passed)
    for threads in 1, 2:
        report_speed(folder, peer, inputs[:TIMED_TEXTS], threads)
    return passed


def main() -> None:
    parser = make_parser(__doc__)
    about = "an embedder, a reranker or a classifier on the hub; by default the two MiniLMs"
    parser.add_argument("--model", action="append", metavar="NAME", help=about)
    flags = parse_flags(parser)
    transformers.logging.disable_progress_bar()
    _, texts = corpora.texts(0, TEXTS)
    with tempfile.TemporaryDirectory() as folder:
        passed = [report(name, Path(folder, "built"), texts) for name in flags.model or MODELS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
