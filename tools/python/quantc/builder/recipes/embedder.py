"""Builds the whole stack of a SentenceTransformer into one library."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer

from ...tasks.text_encoder import Rows, Text
from ..job import Agreement, Built, Job
from ..sentence_models import load_sentence_model
from ..text_encoders import Head, TextEncoderBuild
from ..text_samples import choose_texts

# These leave a margin for texts that are unlike the samples.
_LEAST_MEAN_COSINE, _LEAST_COSINE = 0.998, 0.99
# Some models put all texts near one point, so that any two have a high cosine. What tells texts
# apart is then the rest, and this bounds the error relative to that.
_MOST_ERROR = 0.15
# A cosine of 0.998 is a relative distance of 0.063.
_MAX_ERRORS = 0.045, 0.02


def _normalize(rows: Rows) -> NDArray[np.float64]:
    wide = rows.astype(np.float64)
    return np.asarray(wide / np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), 1e-30))


def compare(rows: Rows, expected: Rows) -> Agreement:
    cosines = 1 - np.square(_normalize(rows) - _normalize(expected)).sum(axis=1) / 2
    spread = max(np.linalg.norm(expected - expected.mean(axis=0)), 1e-3 * np.linalg.norm(expected))
    error = float(np.linalg.norm(rows - expected) / spread)
    mean, least = float(cosines.mean()), float(cosines.min())
    return Agreement(
        mean >= _LEAST_MEAN_COSINE and least >= _LEAST_COSINE and error <= _MOST_ERROR,
        f"mean cosine {mean:.4f}, least {least:.4f}, error {error:.1%} of the spread, "
        f"over {len(rows)} texts",
        figures={"mean_cosine": mean, "least_cosine": least, "error": error},
    )


def _run(embedder: Any, texts: Sequence[Text], prompt: str) -> Rows:
    rows: Rows = embedder.encode(texts, prompt=prompt)
    return rows


def build(job: Job) -> Built:
    samples = choose_texts(job.options.samples, has_texts=True, has_pairs=False)
    model, missing = load_sentence_model(job, SentenceTransformer)
    width = model.truncate_dim
    settings = {
        "truncate_dim": width,
        "task_lengths": {"query": model[0].query_length, "document": model[0].document_length},
    }
    head = Head(
        "sentence_embedding",
        lambda features: features["sentence_embedding"],
        _run,
        # The library gives whole embeddings, so that a call can ask for any width.
        lambda rows, expected: compare(rows, expected[:, :width]),
        _MAX_ERRORS,
        settings,
    )
    return TextEncoderBuild(job, model, missing, head).build(samples)
