"""The runtime's choice of tokens and its log-probabilities, beside plain NumPy."""

import json
import math

import numpy as np
import pytest

import decoders
import quantc as package
from harness import quantc

# No multiple of a vector's length, and several of the blocks in which the runtime adds.
VOCABULARY = 1237
RANDOM = np.random.default_rng(0).standard_normal((4, VOCABULARY), np.float32)
ROWS = {
    "peaked": RANDOM[0] * 4,
    "flat": RANDOM[1] / 10,
    "tied": np.round(RANDOM[2]),
    "equal": np.zeros(VOCABULARY),
    "rising": np.linspace(-9, 9, VOCABULARY),
    "few are possible": np.where(RANDOM[3] > 2.3, RANDOM[0], -np.inf),
    "far apart": RANDOM[3] * 90,
}
TABLE = np.resize(np.float32([*ROWS.values()]), (VOCABULARY, VOCABULARY))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The logits after a token are its row of TABLE."""
    folder = tmp_path_factory.mktemp("table")
    graph = """(int64[b,n] input_ids, float[b,p,1] past) => (logits, present) <int64[1] at = {2}> {
        logits = Gather(table, input_ids) x = Cast<to=1>(input_ids) own = Unsqueeze(x, at)
        present = Concat<axis=1>(past, own) }"""
    decoders.save(folder, "model.onnx", graph, table=TABLE)
    (folder / "config.json").write_text(json.dumps({"n_positions": 64}))
    quantc("compile", folder, "--generate", "-o", folder / "table.so")
    return package.Generator(folder / "table.so", threads=2)


def after(model, tokens):
    state = model.start()
    state.append(tokens)
    return state


def finish(model, prompt, **options):
    reply = model.begin_reply(prompt, **options)
    reply.state, scores = model.start(), []
    while not reply.ending:
        model.advance([reply])
        scores += reply.scores
    return reply, scores


def draw(seed, position):
    for step in 1, position + 1:
        seed = (seed + step * 0x9E3779B97F4A7C15) % 2**64
        seed = (seed ^ seed >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        seed = (seed ^ seed >> 27) * 0x94D049BB133111EB % 2**64
        seed ^= seed >> 31
    return (seed >> 11) / 2**53


def sample_by_sorting(logits, share, temperature, top_k=0, top_p=1, min_p=0):
    """The draw of quantc 0.1, which a seed must keep giving."""
    exponents = (logits - logits.max()) / np.float32(temperature)
    weights = np.where(exponents > -80, np.exp(np.float64(exponents)), 0)
    tokens = np.flatnonzero(weights)
    if 0 < top_k < len(tokens) or top_p < 1:
        tokens = tokens[np.argsort(-weights[tokens], kind="stable")][: top_k or None]
        sums = np.cumsum(weights[tokens])
        tokens = tokens[np.searchsorted(sums, sums[-1] * np.float32(top_p)) :: -1]
    tokens = tokens[weights[tokens] >= min_p]
    sums = np.cumsum(weights[tokens])
    return tokens[np.searchsorted(sums, share * sums[-1], "right")]


@pytest.mark.parametrize("row", range(len(ROWS)), ids=list(ROWS))
def test_draws_are_those_of_a_sorted_list(model, row):
    state = after(model, [9, row])
    assert state.sample() == TABLE[row].argmax()
    for options in [
        {"temperature": 1},
        {"temperature": 0.7, "top_p": 0.9},
        {"temperature": 2, "top_p": 0.999},
        {"temperature": 1, "top_p": 1e-3},
        {"temperature": 1.5, "top_k": 40},
        {"temperature": 1, "top_k": 1},
        {"temperature": 1, "top_k": 700, "top_p": 0.5},
        {"temperature": 1, "top_k": VOCABULARY},
        {"temperature": 3, "min_p": 0.3},
        {"temperature": 3, "top_p": 0.8, "min_p": 0.3},
    ]:
        for seed in range(12):
            expected = sample_by_sorting(TABLE[row], draw(seed, 2), **options)
            # A reply uses the widest vectors that the processor has, and a lone state does not.
            (in_a_reply,) = model.generate([9, row], max_tokens=1, seed=seed, **options)
            assert state.sample(seed=seed, **options) == in_a_reply == expected, options


@pytest.mark.parametrize(
    ("presence", "frequency", "repetition"), [(12, 0, 1), (0, 0.4, 1), (-1, 0.7, 1.2)]
)
def test_penalties_count_the_reply_and_follow_the_biases(model, presence, frequency, repetition):
    bias = {7: 30.0, 14: 29.5, 21: 28.0, int(TABLE[0].argmax()): -math.inf}
    tokens = [7, 7, 7, 0]
    for _ in range(40):
        logits = TABLE[tokens[-1]].copy()
        logits[list(bias)] += np.float32(list(bias.values()))
        logits[tokens] *= np.where(logits[tokens] < 0, repetition, 1 / repetition)
        counts = np.bincount(np.int64(tokens[4:]), minlength=VOCABULARY)
        tokens.append(int((logits - counts * frequency - (counts > 0) * presence).argmax()))
    options = {"presence_penalty": presence, "frequency_penalty": frequency, "logit_bias": bias}
    options["repetition_penalty"] = repetition
    assert list(model.generate(tokens[:4], max_tokens=40, **options)) == tokens[4:]
    assert len(set(tokens[4:])) > 1
    assert after(model, tokens[:9]).sample(reply_start=4, **options) == tokens[9]
    # A reply that goes on in a second call still counts the tokens of the first.
    state = model.start()
    for prompt in tokens[:4], []:
        list(model.generate(prompt, state=state, max_tokens=20, **options))
    assert state.tokens == tokens


def test_scores_are_a_log_softmax(model):
    rows = TABLE[: len(ROWS)]
    tokens = np.argsort(rows, axis=1)[:, -3]
    for row, token, score in zip(rows, tokens, model.score(rows, tokens, 30), strict=True):
        expected = np.float64(row) - np.logaddexp.reduce(np.float64(row))
        likeliest = [x for x in np.argsort(-row, kind="stable")[:30] if row[x] > -np.inf]
        assert score.token == token and [x for x, _ in score.top] == likeliest
        actual = [score.logprob, *(x for _, x in score.top)]
        np.testing.assert_allclose(actual, expected[[token, *likeliest]], rtol=1e-6, atol=1e-6)


def test_a_reply_scores_its_prompt_and_its_tokens_before_any_rule(model):
    prompt = list(range(0, 1200, 25))
    options = {"temperature": 2, "seed": 1, "logit_bias": {3: 5}, "logprobs": 2}
    reply, scores = finish(model, prompt, score_prompt=True, **options)
    assert reply.ending == "length" and len(reply.prompt_scores) == len(prompt) - 1
    assert reply.prompt_scores + scores == model.score(
        TABLE[reply.tokens[:-1]], reply.tokens[1:], 2
    )
    assert finish(model, prompt, **options)[1] == scores
    only_prompt, none = finish(model, prompt, score_prompt=True, max_tokens=0, **options)
    assert only_prompt.prompt_scores == reply.prompt_scores and not none


class Script:
    """Allows the tokens of each list in turn, in a mask of llguidance's kind."""

    def __init__(self, *allowed):
        self.allowed, self.accepted = allowed, []

    def compute_mask(self):
        if len(self.accepted) == len(self.allowed):
            raise package.RunError("the script is over")
        if (tokens := self.allowed[len(self.accepted)]) is None:
            return None
        return np.packbits(np.isin(np.arange(1248), tokens), bitorder="little").view(np.int32)

    def accept(self, token):
        self.accepted.append(token)


def test_a_constraint_masks_each_token_and_outranks_min_tokens(model):
    script = Script([1236], [5, 700], None, [5])
    options = {"stop": [5], "min_tokens": 9, "logit_bias": {5: 99}, "speculate": True}
    tokens = list(model.generate([0], constraint=script, **options))
    assert tokens == script.accepted == [1236, 700, TABLE[700].argmax()]


def test_a_reply_that_fails_disturbs_no_other(model):
    scripts = Script([3], []), Script([3]), None
    replies = [model.begin_reply([0], constraint=x, max_tokens=2) for x in scripts]
    for reply in replies:
        reply.state = model.start()
    model.advance(replies)
    model.advance(replies)
    assert [x.ending for x in replies] == ["error", "error", "length"]
    assert "leave no token" in str(replies[0].error) and "is over" in str(replies[1].error)
    assert replies[2].tokens[1:].tolist() == list(model.generate([0], max_tokens=2))
    with pytest.raises(package.RunError, match="has ended"):
        model.advance(replies[2:])


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        ([0], {"logit_bias": {VOCABULARY: 1}}, "logit_bias has token 1237"),
        ([0], {"logit_bias": {1: math.nan}}, "expected a finite number"),
        ([0], {"presence_penalty": 1e39}, "are finite"),
        ([0], {"logprobs": -1}, "logprobs is -1"),
        ([0], {"allowed": [True], "constraint": Script()}, "not both"),
        ([VOCABULARY], {}, "outside the vocabulary"),
        ([0] * 65, {}, "the context"),
        ([], {}, "no start token"),
    ],
)
def test_bad_options_are_refused_before_any_step(model, prompt, options, cause):
    with pytest.raises(package.RunError, match=cause):
        model.begin_reply(prompt, **options)


def test_a_state_must_fit_its_reply(model):
    plain, scored = model.begin_reply([1, 2, 3]), model.begin_reply([1, 2, 3], score_prompt=True)
    for reply, state, cause in [
        (plain, None, "has no state"),
        (plain, after(model, [1, 3]), "does not begin with"),
        (scored, after(model, [1, 2]), "scores tokens that its state has"),
    ]:
        reply.state = state
        with pytest.raises(package.RunError, match=cause):
            model.advance([reply])
    scored.state = after(model, [1])
    while not scored.chosen:
        model.advance([scored])
    assert scored.prompt_scores == model.score(TABLE[[1, 2]], [2, 3])
