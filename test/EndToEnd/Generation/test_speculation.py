"""Replies that go together, or that guess ahead, have the tokens and scores of a plain loop."""

import itertools

import pytest

import decoders
import quantc as package
import state_decoders
from harness import quantc
from masked_decoders import SWITCHING, write_decoder

PROMPT = [3, 1, 4, 1, 5, 3, 1, 4]
# A bias makes the reply repeat itself, but not always, so that drafts are both right and wrong.
OPTIONS = {"temperature": 1, "top_p": 0.95, "logit_bias": {1: 6.0, 4: 5.0}, "max_tokens": 30}
WRITERS = {
    "int4": decoders.write_int4,
    "hybrid": lambda folder: state_decoders.write(folder, *state_decoders.MODELS["hybrid"]),
    "sum": lambda folder: state_decoders.write(folder, *state_decoders.MODELS["sum"]),
    "switch": lambda folder: write_decoder(folder, **next(iter(SWITCHING.values()))),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    def make(name):
        WRITERS[name](folder := tmp_path_factory.mktemp(name))
        quantc("compile", folder, "--generate", "-o", folder / "model.so")
        return package.Generator(folder / "model.so", threads=2)

    return {name: make(name) for name in WRITERS}


def after(model, prompt, tokens=()):
    state = model.start()
    for piece in prompt, *([x] for x in tokens):
        state.append(piece)
    return state


def decode_plainly(model, prompt, max_tokens, **options):
    state, scores = after(model, prompt), []
    for _ in range(max_tokens):
        token = state.sample(reply_start=len(prompt), **options)
        scores += model.score([state.logits], [token], 2)
        state.append([token])
    return scores


def count_steps(model, count=1, **options):
    replies = [model.begin_reply(PROMPT, **options) for _ in range(count)]
    for reply in replies:
        reply.state = model.start()
    for steps in itertools.count(1):
        model.advance([x for x in replies if not x.ending])
        if all(x.ending for x in replies):
            return steps


@pytest.mark.parametrize("name", WRITERS)
def test_batches_chunks_and_drafts_change_nothing(models, name):
    model, whole = models[name], (PROMPT * 18 if name == "switch" else PROMPT)
    requests = [
        (whole[seed:], {**OPTIONS, "seed": seed, "frequency_penalty": seed / 50})
        for seed in range(5)
    ] + [(whole, {"max_tokens": 30})]
    replies = [model.begin_reply(x, speculate=True, logprobs=2, **y) for x, y in requests]
    scores, counts = {x: [] for x in replies}, set()
    for chunk, reply in enumerate(replies):
        reply.state, reply.max_chunk = model.start(), chunk
    while going := [x for x in replies if not x.ending]:
        model.advance(going)
        for reply in going:
            scores[reply] += reply.scores
            counts.add(len(reply.chosen))
            assert [x.token for x in reply.scores] == reply.chosen
            if reply.chosen:
                assert reply.missing == 1
                assert model.score([reply.state.logits], reply.chosen[-1:], 2) == reply.scores[-1:]
    assert counts > {1, 2, 3} and (0 in counts) == model.is_causal
    for reply, (prompt, options) in zip(replies, requests, strict=True):
        assert scores[reply] == decode_plainly(model, prompt, **options)


def test_a_reply_goes_on_in_a_fresh_state(models):
    model, options = models["int4"], {**OPTIONS, "seed": 1, "presence_penalty": 0.5}
    reply = model.begin_reply(PROMPT, **options)
    while not reply.ending:
        reply.state = model.start()
        model.advance([reply])
    assert reply.tokens[8:].tolist() == [x.token for x in decode_plainly(model, PROMPT, **options)]


def test_it_drafts_by_itself_only_where_that_pays(models):
    same = {"logit_bias": {7: 99}, "max_tokens": 40}
    assert count_steps(models["int4"], speculate=False, **same) == 40
    assert count_steps(models["int4"], **same) < count_steps(models["int4"], 16, **same) <= 40
    assert count_steps(models["int4"], speculate=True, **same) < 10
    assert count_steps(models["hybrid"], **same) == 40


@pytest.mark.parametrize("name", ["int4", "sum"])
def test_a_state_never_shows_what_was_not_yielded(models, name):
    model, options = models[name], {**OPTIONS, "seed": 2}
    expected = [x.token for x in decode_plainly(model, PROMPT, **options)]
    for count in range(1, 30):
        state = model.start()
        reply = model.generate(PROMPT, state=state, speculate=True, **options)
        assert list(itertools.islice(reply, count)) == expected[:count]
        if count % 2:
            with pytest.raises(package.RunError, match="tokens to keep"):
                state.rewind(len(PROMPT) + count + 1)
        assert state.tokens == PROMPT + expected[:count]
        assert state.logits.tobytes() == after(model, PROMPT, expected[:count]).logits.tobytes()
        assert list(reply) == expected[count:] and state.tokens == PROMPT + expected


def test_an_end_token_within_a_draft_ends_the_reply(models):
    model, cycle = models["int4"], [7, 7, 7, 7, 9]
    state = model.start()
    options = {"logit_bias": {7: 999, 9: 960}, "frequency_penalty": 11, "stop": [9]}
    assert list(model.generate(cycle * 3, state=state, speculate=True, **options)) == cycle[:4]
    assert state.tokens == cycle * 4


def test_a_reply_follows_a_change_of_its_state(models):
    model, options = models["int4"], {**OPTIONS, "seed": 3}
    state = model.start()
    reply = model.generate(PROMPT, state=state, speculate=True, **options)
    begun = PROMPT + list(itertools.islice(reply, 12))
    state.append([50, 51])
    assert list(reply) == list(model.generate([*begun, 50, 51], **options))[:18]
