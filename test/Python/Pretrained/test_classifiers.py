"""Rerankers give CrossEncoder's scores, and classifiers those of transformers' pipeline."""

import numpy as np
import pytest
import transformers
from sentence_transformers import CrossEncoder

import quantc
from tiny_encoders import build, make_tokenizer, write_classifier, write_network, write_reranker

TEXTS = ["The cat.", "", "What is a DOG for? "]
LONG = "long " * 200
PAIRS = [("why", "this is why"), ("", ""), ("a", LONG), (LONG, "b c " * 9), ("what", "")]


def test_a_reranker(tmp_path):
    source = write_reranker(tmp_path, "torch.nn.modules.activation.Tanh")
    model, reference = build(source, weights="float"), CrossEncoder(str(source))
    for options in {}, {"prompt": "query: "}:
        expected = reference.predict(PAIRS, **options)
        np.testing.assert_allclose(model.predict(PAIRS, **options), expected, atol=1e-5)
    assert np.array_equal(model.predict(PAIRS), [model.predict(list(pair)) for pair in PAIRS])
    assert model.predict([]).shape == (0,)
    # In the last layer, only keys and values are computed for each token.
    summary = quantc.load(model.folder / "model.so").summary
    assert summary["total_macs"] < 3 * 32 * 32 * summary["assumed_sizes"]["length"]
    ours, theirs = (
        each.rank("why", TEXTS, 2, return_documents=True) for each in (model, reference)
    )
    assert ours == [{**each, "score": pytest.approx(each["score"], abs=1e-5)} for each in theirs]
    with pytest.raises(quantc.RunError, match="pair 0 has 3 parts"):
        model.predict([("a", "b", "c")])


@pytest.mark.parametrize(
    "config",
    [
        {},
        # RoBERTa reserves a position, which this tokenizer does not know.
        {
            "problem_type": "multi_label_classification",
            "family": "roberta",
            "tokenizer": make_tokenizer(model_max_length=None),
        },
        # A decoder looks for its last token. Without a padding token it takes no batch.
        {"problem_type": "regression", "family": "gpt2", "pad_token_id": None},
    ],
)
def test_a_classifier(tmp_path, config):
    source = write_classifier(tmp_path, **config)
    model = build(source, weights="float")
    pipeline = transformers.pipeline("text-classification", str(source), top_k=None)
    items = [*TEXTS, {"text": "why", "text_pair": "this is why"}, LONG]
    assert model.max_seq_length == (63 if "tokenizer" in config else 48)
    listed = pipeline(items, truncation=True, max_length=model.max_seq_length)
    results = [{x["label"]: x["score"] for x in each} for each in listed]
    expected = [[each[label] for label in model.labels] for each in results]
    np.testing.assert_allclose(model.predict(items, truncation=True), expected, atol=1e-5)
    assert model.predict(TEXTS[:2]).shape == (2, 3)
    assert model.predict(TEXTS[0]).shape == (3,)
    with pytest.raises(quantc.RunError, match=r"text 4 has 802 tokens.*truncation=True"):
        model.predict(items)


def test_a_head_that_was_never_trained_is_refused(tmp_path):
    with pytest.raises(quantc.CompileError, match=r"lacks weights.*classifier"):
        build(write_network(tmp_path), task="classifier")


def test_an_activation_must_be_a_module(tmp_path):
    with pytest.raises(quantc.CompileError, match=r"no module of torch.nn"):
        build(write_reranker(tmp_path, "torch.seed"))
