"""/v1/embeddings and /v1/rerank, beside `encode` and `rank`."""

import itertools

import numpy as np
import pytest
from tokenizers import Tokenizer

from harness import assert_same_bits
from servers import check_error, read_answer, serve_in_thread, wait_until

TEXTS = ["a cat", "what is that dog for", "", "why " * 100, "é😀 [SEP]"]


@pytest.fixture(scope="module")
def server(embedder, reranker):
    with serve_in_thread({"embed": embedder, "rank": reranker}, max_queue=8) as client:
        yield client


def get_vectors(answer):
    data = answer["data"] if isinstance(answer, dict) else answer.to_dict()["data"]
    assert [each["index"] for each in data] == list(range(len(data)))
    return np.array([each["embedding"] for each in data], np.float32)


def tokenize(model, *texts):
    tokenizer = Tokenizer.from_file(str(model.folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(model.max_seq_length)
    return tokenizer.encode(*texts).ids


def queue(server, inputs):
    """Returns once all wait, in this order. The caller holds the turn."""
    connections = []
    for each in inputs:
        connections.append(server.begin("embeddings", json={"input": each}))
        wait_until(lambda: server.measure("waiting") == len(connections))
    return connections


@pytest.mark.parametrize("form", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_vectors_are_those_of_encode(server, embedder, form):
    def embed(texts, **fields):
        return server.openai.embeddings.create(model="embed", input=texts, **form, **fields)

    ids, expected = [tokenize(embedder, each) for each in TEXTS], embedder.encode(TEXTS)
    answer = embed(TEXTS * 30, user="me")
    assert_same_bits(get_vectors(answer), np.tile(expected, (30, 1)))
    assert (answer.model, answer.usage.total_tokens) == ("embed", 30 * sum(map(len, ids)))
    assert_same_bits(get_vectors(embed(ids)), expected)
    for one in TEXTS[0], ids[0]:
        assert_same_bits(get_vectors(embed(one)), expected[:1])
    short = embedder.encode(TEXTS, truncate_dim=5, normalize_embeddings=True)
    assert_same_bits(get_vectors(embed(TEXTS, dimensions=5)), short)


def test_requests_share_a_run_and_keep_their_bits(server, embedder):
    steps = server.measure("steps_total")
    with server.turns:
        connections = queue(server, TEXTS)
    for text, connection in zip(TEXTS, connections, strict=True):
        assert_same_bits(get_vectors(read_answer(connection)[1]), embedder.encode([text]))
    assert server.measure("steps_total") == steps + 1


def test_a_bad_text_fails_only_its_own_request(server, embedder):
    good = tokenize(embedder, "a cat")
    with server.turns:
        connections = queue(server, [good, [good] * 70 + [[9999]] + [good] * 99, [9999], "a cat"])
    first, late, bad, last = map(read_answer, connections)
    assert (late[0], bad[0]) == (400, 400)
    assert "text 70 has a token outside the vocabulary" in late[1]["error"]["message"]
    for _, answer in first, last:
        assert_same_bits(get_vectors(answer), embedder.encode(["a cat"]))


def test_a_small_request_passes_a_huge_one_whose_client_then_leaves(server):
    texts, left = server.measure("texts_total"), server.measure("requests_total", status="499")
    with server.turns:
        huge, small = queue(server, [["a cat"] * 2048, "a dog"])
        # This lets one batch run.
        server.turns.offer()
        assert read_answer(small)[0] == 200
        huge.close()
        wait_until(lambda: server.measure("requests_total", status="499") == left + 1)
        assert server.measure("waiting") == 0
    assert server.measure("texts_total") - texts < 100


def test_a_full_queue_says_when_to_come_back(server):
    with server.turns:
        connections = queue(server, ["a"] * 8)
        refused = server.post("embeddings", input="a")
    check_error(refused, 429)
    assert int(refused.headers["Retry-After"]) >= 1
    assert [read_answer(each)[0] for each in connections] == [200] * 8


def test_reranking_is_that_of_rank(server, reranker):
    expected = reranker.rank("a cat", TEXTS)
    answer = server.post("rerank", model="rank", query="a cat", documents=TEXTS).json()
    assert [(x["index"], x["relevance_score"], x["document"]) for x in answer["results"]] == [
        (x["corpus_id"], x["score"], {"text": TEXTS[x["corpus_id"]]}) for x in expected
    ]
    tokens = sum(len(tokenize(reranker, "a cat", each)) for each in TEXTS)
    assert answer["usage"]["total_tokens"] == tokens
    documents = [{"text": each} for each in TEXTS]
    best = server.post(
        "rerank", query="a cat", documents=documents, top_n=1, return_documents=False
    )
    index, score = expected[0].values()
    assert best.json()["results"] == [{"index": index, "relevance_score": score}]


def test_two_long_texts_are_cut_as_the_tokenizer_cuts_them(reranker):
    for lengths in itertools.product((23, 25, 48, 49, 50, 90), repeat=2):
        query, text = ("a cat is " * 30).split(), ("the dog was " * 30).split()
        pair = "  ".join(query[: lengths[0]]), "  ".join(text[: lengths[1]])
        feed = reranker._tokenization.make_feed([pair], "", reranker.max_seq_length)
        assert feed["input_ids"].tolist() == [tokenize(reranker, *pair)]
    # Cut by the tokenizer, this would need 20 million pieces.
    assert np.isfinite(reranker.predict([("!" * 100_000, "?" * 100_000)])).all()


@pytest.mark.parametrize(
    ("path", "fields", "status", "param"),
    [
        ("embeddings", {}, 400, "input"),
        ("embeddings", {"input": []}, 400, "input"),
        ("embeddings", {"input": [[]]}, 400, None),
        ("embeddings", {"input": ["a", 1]}, 400, "input"),
        ("embeddings", {"input": [True]}, 400, "input"),
        ("embeddings", {"input": [-1]}, 400, "input"),
        ("embeddings", {"input": [1 << 70]}, 400, "input"),
        ("embeddings", {"input": [1] * 49}, 400, None),
        ("embeddings", {"input": ["a"] * 2049}, 400, "input"),
        ("embeddings", {"input": "a" * 200_000}, 413, "input"),
        ("embeddings", {"input": "a", "dimensions": 0}, 400, "dimensions"),
        ("embeddings", {"input": "a", "dimensions": 33}, 400, "dimensions"),
        ("embeddings", {"input": "a", "encoding_format": "int8"}, 400, "encoding_format"),
        ("embeddings", {"input": "a", "input_type": "query"}, 400, "input_type"),
        ("embeddings", {"input": "a", "model": "other"}, 404, "model"),
        ("embeddings", {"input": "a", "model": "rank"}, 400, "model"),
        ("rerank", {"query": "a", "documents": []}, 400, "documents"),
        ("rerank", {"query": "a", "documents": [{"image": "a"}]}, 400, "documents"),
        ("rerank", {"query": "a", "documents": ["a"], "top_n": -1}, 400, "top_n"),
        ("rerank", {"query": "a" * 100_000, "documents": ["a"] * 2000}, 413, "query"),
    ],
)
def test_a_bad_field_is_named(server, path, fields, status, param):
    check_error(server.post(path, **fields), status, param)
