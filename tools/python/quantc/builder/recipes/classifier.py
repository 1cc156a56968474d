"""Builds a reranker as CrossEncoder runs it, or a classifier as transformers' pipeline does."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sentence_transformers import CrossEncoder

from ...compiler.errors import CompileError
from ...tasks.text_encoder import Rows, Text
from ..job import Agreement, Built, Job
from ..sentence_models import load_sentence_model
from ..text_encoders import Head, TextEncoderBuild
from ..text_samples import choose_texts

# Errors are those of the logits, relative to their spread over the samples. Probabilities would
# hide an error among unlikely passages, whose order still counts.
_MOST_ERROR, _MOST_ERROR_OF_ONE = 0.03, 0.25
_MAX_ERRORS = 0.01, 0.005
# Logits that differ by less than this are as good as equal.
_LEAST_SPREAD = 0.01
# Beyond these, float32 rounds a probability too coarsely to tell its logit.
_LEAST_PROBABILITY, _MOST_PROBABILITY = 1e-30, 1 - 1e-5


def _find_logits(activation: Any, scores: Rows) -> NDArray[np.float64]:
    wide = scores.astype(np.float64)
    probabilities = wide.clip(_LEAST_PROBABILITY, _MOST_PROBABILITY)
    if isinstance(activation, torch.nn.Sigmoid):
        return np.asarray(np.log(probabilities / (1 - probabilities)))
    if isinstance(activation, torch.nn.Softmax):
        logs = np.log(probabilities)
        return np.asarray(logs - logs.mean(axis=1, keepdims=True))
    return wide


def compare(activation: Any, scores: Rows, expected: Rows) -> Agreement:
    ours, theirs = _find_logits(activation, scores), _find_logits(activation, expected)
    spread = max(np.sqrt(theirs.var(axis=0).mean()), _LEAST_SPREAD)
    errors = np.sqrt(np.square(ours - theirs).mean(axis=1)) / spread
    error, worst = float(np.sqrt(np.square(errors).mean())), float(errors.max())
    figures = {"error": error, "worst_error": worst}
    text = f"error {error:.1%} of the logits' spread, at most {worst:.1%}, over {len(ours)} texts"
    if scores.shape[1] > 1:
        figures["same_label"] = float(np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1)))
        text += f", with the same label for {figures['same_label']:.1%}"
    return Agreement(error <= _MOST_ERROR and worst <= _MOST_ERROR_OF_ONE, text, figures=figures)


def _run(classifier: Any, texts: Sequence[Text], prompt: str) -> Rows:
    items = [{"text": x} if isinstance(x, str) else x for x in texts]
    scores: Rows = classifier.predict(items, prompt=prompt, truncation=True)
    return scores.reshape(len(texts), -1)


def _is_cross_encoder(job: Job) -> bool:
    """Whether sentence-transformers has saved the model."""
    marks = "sentence_transformers", "sbert_ce_default_activation_function"
    return bool(job.source.read_json("modules.json")) or any(hasattr(job.config, x) for x in marks)


def _get_pipeline_activation(config: Any) -> Any:
    if config.problem_type == "regression":
        return torch.nn.Identity()
    if config.problem_type == "multi_label_classification" or config.num_labels == 1:
        return torch.nn.Sigmoid()
    return torch.nn.Softmax(dim=-1)


def build(job: Job) -> Built:
    takes_pairs, has_one_label = _is_cross_encoder(job), job.config.num_labels == 1
    samples = choose_texts(job.options.samples, has_texts=not takes_pairs, has_pairs=True)
    model, missing = load_sentence_model(job, CrossEncoder)
    if model[0].transformer_task in ("text-generation", "any-to-any"):
        raise CompileError(
            f"{job.source.name} scores by the tokens that it would generate, which quantc does not "
            "do for this task; build it with --task generator"
        )
    activation = model.activation_fn
    if not takes_pairs:
        activation = _get_pipeline_activation(job.config)
        # The pipeline uses no chat template.
        model[0].modality_config.pop("message", None)
    names = job.config.id2label if job.config.num_labels == model.num_labels else {}
    settings = {
        "labels": [names.get(number, f"LABEL_{number}") for number in range(model.num_labels)],
        "takes_pairs": takes_pairs,
        # Many rerankers were saved by transformers alone. Only their one label tells.
        "truncates": takes_pairs or has_one_label,
    }
    head = Head(
        "scores",
        lambda features: activation(features["scores"]),
        _run,
        partial(compare, activation),
        _MAX_ERRORS,
        settings,
    )
    return TextEncoderBuild(job, model, missing, head).build(samples)
