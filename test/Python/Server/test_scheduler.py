"""The engine's scheduler, driven step by step, so that each seed replays the same events."""

import functools
import random

import numpy as np
import pytest

import decoders
import layered_decoders
import masked_decoders
import state_decoders
from quantc.runtime.library import RunError
from quantc.runtime.state import State
from quantc.server.engine import Closed, Job, Limits, TooLarge
from quantc.server.engine.prefix_index import PrefixIndex
from quantc.server.engine.scheduler import Scheduler
from text_decoders import LETTERS, open_as_text_generator

CONTEXT = 2200
# For each kind of model, what writes it, and its context.
WRITERS = {
    "plain": (lambda x: state_decoders.write(x, *state_decoders.MODELS["plain"]), CONTEXT),
    "recurrent": (lambda x: state_decoders.write(x, *state_decoders.MODELS["hybrid"]), CONTEXT),
    "window": (
        lambda x: masked_decoders.write_decoder(x, **masked_decoders.CAUSAL["window"]),
        CONTEXT,
    ),
    "switching": (
        lambda x: masked_decoders.write_decoder(x, **masked_decoders.SWITCHING["where"]),
        512,
    ),
    "not causal": (
        lambda x: masked_decoders.write_decoder(x, **masked_decoders.WHOLE["mean of the run"]),
        512,
    ),
    "experts": (
        lambda x: layered_decoders.write(x, ["attention", "experts"]),
        layered_decoders.CONTEXT,
    ),
    "encoder": (lambda x: decoders.write_translator(x, is_merged=True), 512),
}


@pytest.fixture(scope="module")
def open_model(tmp_path_factory):
    @functools.cache
    def open_model(kind):
        write, context = WRITERS[kind]
        write(folder := tmp_path_factory.mktemp("decoder"))
        return open_as_text_generator(folder, context)

    return open_model


class Bench:
    """A scheduler, with the events that each of its jobs has had."""

    latest = None

    def __init__(self, model, **limits):
        # The runtime counts all states of a model together.
        if Bench.latest:
            del Bench.latest.scheduler
        Bench.latest = self
        self.model, self.limits, self.events = model, Limits(**limits), {}
        self.scheduler = Scheduler(model, self.limits)
        self.peak_bytes = 0

    def submit(self, prompt, n=1, score_prompt=False, **settings):
        plan = self.model.plan_completion(prompt, **settings)
        job = Job(len(plan.prompt), n, streams=True)
        self.scheduler.add(self.scheduler.make_choices(plan, job, n, score_prompt))
        self.events[job] = []
        return job

    def step(self):
        batch = self.scheduler.prepare()
        self.check_limits()
        if batch:
            self.scheduler.run(batch)
        self.check_limits()
        for job in self.scheduler.take_news():
            self.events[job] += job.take_events()

    def check_limits(self):
        counts = self.scheduler.count()
        self.peak_bytes = max(self.peak_bytes, counts.cache_bytes)
        assert counts.cache_bytes <= counts.cache_limit
        assert counts.running <= self.limits.sequences
        assert counts.idle_prefixes <= self.limits.idle_prefixes

    def finish(self):
        for _ in range(10_000):
            if not self.scheduler.has_work:
                return self.scheduler.count()
            self.step()
        pytest.fail("the scheduler makes no progress")

    def get_reply(self, job, index=0):
        events = [x for x in self.events[job] if x.index == index]
        reply = events[-1].reply
        assert "".join(x.text for x in events) == reply
        assert [token for x in events for token in x.tokens] == reply.tokens
        assert [score for x in events for score in x.logprobs] == list(reply.logprobs)
        return reply


def describe(reply):
    """The log-probabilities show a change in the logits' bits that leaves the tokens alone."""
    return str(reply), reply.tokens, reply.finish_reason, list(reply.logprobs)


def answer_alone(model, prompt, **settings):
    reply = model.complete(prompt, **settings)
    # Its state would count as the scheduler's memory, and be the next call's start.
    model._idle.clear()
    return reply


def make_text(rng, length):
    return "".join(rng.choices(LETTERS[2:], k=length))


def measure(model, length):
    return model.start(model.plan_completion("b" * min(length, 300))).nbytes_for(length)


def make_request(rng, stems):
    stem = rng.choice(stems)
    prompt = stem[: rng.choice([len(stem), rng.randrange(len(stem))])]
    prompt += make_text(rng, rng.choice([0, 1, 5, 40]))
    settings = {
        "max_tokens": rng.choice([0, 1, 8, 30, 90]),
        "min_tokens": rng.choice([0, 20, 90]),
        "logprobs": rng.choice([None, 2, 2]),
        "speculate": rng.choice([None, True]),
        "temperature": rng.choice([0, 1.0]),
        "repetition_penalty": rng.choice([1, 1.2]),
        "stop": rng.choice([[], [make_text(rng, 2)]]),
        "seed": rng.randrange(100),
    }
    return prompt[:300] or "b", settings


def check_mix(model, seed):
    """Plays random arrivals and cancellations. Returns how many tokens came from the cache."""
    rng = random.Random(seed)
    bench = Bench(
        model,
        sequences=rng.choice([1, 3, 8, 8]),
        step_tokens=rng.choice([7, 64, 256]),
        idle_prefixes=rng.choice([0, 2, 64]),
        cache_bytes=int(measure(model, 420) * [1, 1.5, 3, 100][seed % 4]),
    )
    stems, requests = [make_text(rng, x) for x in (20, 130, 270)], {}
    while len(requests) < 20:
        if rng.random() < 0.4:
            (prompt, settings), n = make_request(rng, stems), rng.choice([1, 1, 1, 3])
            requests[bench.submit(prompt, n, **settings)] = prompt, n, settings
            continue
        bench.step()
        if requests and rng.random() < 0.1:
            rng.choice(list(requests)).cancel()
        # A conversation goes on.
        if requests and bench.events[job := rng.choice(list(requests))]:
            said = "".join(x.text for x in bench.events[job] if x.index == 0)
            stems.append(requests[job][0] + "".join(x for x in said if x in LETTERS))
    cached = bench.finish().cached_tokens
    for job, (prompt, n, settings) in requests.items():
        assert job.has_ended
        if job.is_cancelled and isinstance(job.error, Closed):
            continue
        assert job.error is None
        for index in range(n):
            own = settings | {"seed": settings["seed"] + index, "speculate": False}
            expected = answer_alone(model, prompt, **own)
            assert describe(bench.get_reply(job, index)) == describe(expected), seed
        assert job.usage.completion_tokens == sum(len(x.tokens) for x in bench.events[job])
    bench.scheduler.abandon(Closed())
    assert bench.scheduler.count().cache_bytes == 0
    return cached


@pytest.mark.parametrize("kind", WRITERS)
def test_each_request_gets_its_own_answer_in_any_mix(open_model, kind):
    model = open_model(kind)
    cached = [check_mix(model, seed) for seed in range(6)]
    assert any(cached) == model.shares_prefixes


@pytest.mark.parametrize("kind", ["plain", "recurrent", "window"])
@pytest.mark.parametrize("steps_between", [0, 1, 50])
def test_a_shared_prompt_is_held_once_and_computed_once(open_model, kind, steps_between):
    model, rng = open_model(kind), random.Random(0)
    bench, shared, jobs = Bench(model), make_text(rng, 2000), []
    for letter in LETTERS[2:18]:
        jobs.append(bench.submit(shared + letter * 10, max_tokens=20, min_tokens=20))
        for _ in range(steps_between):
            bench.step()
    counts = bench.finish()
    assert counts.idle_prefixes >= 16
    assert counts.prompt_tokens == counts.computed_tokens + counts.cached_tokens == 16 * 2010
    assert counts.cached_tokens == sum(job.usage.cached_tokens for job in jobs)
    if kind == "recurrent" and steps_between == 50:
        # The first has no snapshot where the second parts from it. The second leaves one.
        assert counts.computed_tokens <= 2000 + 16 * 10 + 256
    else:
        assert counts.computed_tokens == 2000 + 16 * 10
    assert bench.peak_bytes <= measure(model, 2000) + 16 * measure(model, 30)


@pytest.mark.parametrize("kind", ["plain", "recurrent", "not causal", "encoder"])
def test_the_choices_of_a_request_compute_its_prompt_once(open_model, kind):
    bench = Bench(open_model(kind))
    job = bench.submit("bcd" * 100, n=5, max_tokens=9, temperature=1.0, seed=0)
    # After an encoder, the decoder reads its start token.
    assert bench.finish().computed_tokens == 300 + (kind == "encoder")
    assert len({bench.get_reply(job, index) for index in range(5)}) > 1


@pytest.mark.parametrize("kind", ["plain", "recurrent", "window"])
def test_a_turn_goes_on_from_the_last(open_model, kind):
    bench, rng = Bench(open_model(kind)), random.Random(0)
    texts = [make_text(rng, 300) for _ in range(3)]
    for turn in range(3):
        jobs = [bench.submit(x + "bcdef", max_tokens=40, min_tokens=40) for x in texts]
        assert bench.finish().idle_prefixes == 3
        # A reply's last token has not run.
        assert [x.usage.cached_tokens for x in jobs] == [turn and len(x) - 1 for x in texts]
        texts = [x + "bcdef" + bench.get_reply(job) for x, job in zip(texts, jobs, strict=True)]


def test_a_branch_that_a_window_has_passed_is_computed_only_once_more(open_model):
    bench, rng = Bench(open_model("window")), random.Random(0)
    shared, cached = make_text(rng, 500), []
    for letter in "cdef":
        job = bench.submit(shared + letter * 600, max_tokens=1)
        bench.finish()
        cached.append(job.usage.cached_tokens)
    assert cached == [0, 0, 500, 500]


def test_a_follower_promises_only_what_it_will_compute_itself(open_model):
    bench, text = Bench(open_model("window")), make_text(random.Random(0), 2000)
    # The follower's tokens sort next to those of the last request.
    bench.submit(text + "t", max_tokens=1)
    bench.submit(text + "c", max_tokens=1)
    for _ in range(6):
        bench.step()
    late = bench.submit(text[:500] + "a" * 10, max_tokens=1)
    bench.finish()
    assert late.usage.cached_tokens == 0


def test_a_long_prompt_holds_nobody_up_and_never_starves(open_model):
    bench, rng = Bench(open_model("plain"), step_tokens=64), random.Random(0)
    talker = bench.submit("bcd", max_tokens=100, min_tokens=100, speculate=False)
    long = bench.submit(make_text(rng, 2000), max_tokens=1)
    for step in range(2000 // 32 + 2):
        short, before = bench.submit(make_text(rng, 30), max_tokens=1), bench.scheduler.count()
        bench.step()
        assert short.has_ended or step == 0
        assert talker.usage.completion_tokens == step + 1
        assert bench.scheduler.count().computed_tokens - before.computed_tokens <= 64
    assert long.has_ended


def test_idle_prefixes_go_first_and_the_least_recently_used_of_them(open_model):
    model, rng = open_model("plain"), random.Random(0)
    bench = Bench(model, cache_bytes=int(3.5 * measure(model, 1000)))
    texts, cached = [make_text(rng, 1000) for _ in range(4)], []
    for index in 0, 1, 2, 0, 3, 0, 1:
        job = bench.submit(texts[index], max_tokens=1)
        assert bench.finish().preemptions == 0
        cached.append(job.usage.cached_tokens)
    assert cached == [0, 0, 0, 999, 0, 999, 0]


@pytest.mark.parametrize("kind", ["plain", "recurrent", "switching"])
def test_a_preempted_reply_keeps_its_bits(open_model, kind):
    model = open_model(kind)
    settings = {"max_tokens": 450, "min_tokens": 450, "temperature": 1.0, "logprobs": 1}
    bench = Bench(model, cache_bytes=2 * measure(model, 300))
    jobs = [bench.submit("bcd", seed=seed, **settings) for seed in range(4)]
    assert bench.finish().preemptions > 0
    for seed, job in enumerate(jobs):
        expected = answer_alone(model, "bcd", seed=seed, **settings)
        assert describe(bench.get_reply(job)) == describe(expected)


def test_copies_that_share_nothing_stay_within_the_limit(open_model, monkeypatch):
    model, prompt = open_model("plain"), make_text(random.Random(0), 1500)

    def compute_again(state, length):
        copy = model.generator.start()
        copy.append(state.tokens[:length])
        return copy

    monkeypatch.setattr(State, "copy", compute_again)
    bench = Bench(model, cache_bytes=int(2.5 * measure(model, 1500)))
    jobs = {x: bench.submit(prompt + x * 30, max_tokens=40, min_tokens=40) for x in "cdefg"}
    bench.finish()
    for letter, job in jobs.items():
        expected = answer_alone(model, prompt + letter * 30, max_tokens=40, min_tokens=40)
        assert bench.get_reply(job) == expected


def test_what_can_never_fit_is_refused(open_model):
    model = open_model("plain")
    bench = Bench(model, cache_bytes=measure(model, 300))
    for prompt, most in ("b" * 1000, 1), ("b" * 1000, CONTEXT), ("b", 1000):
        with pytest.raises(TooLarge, match="lower max_tokens"):
            bench.submit(prompt, max_tokens=most)
    for settings in {"min_tokens": 1000}, {"ignore_end_tokens": True}:
        with pytest.raises(TooLarge):
            bench.submit("b", max_tokens=CONTEXT, **settings)
    brief = bench.submit("b", max_tokens=CONTEXT, temperature=1.0, seed=0)
    endless = bench.submit("c", max_tokens=CONTEXT, logit_bias={0: -100})
    later = bench.submit("d", max_tokens=200, min_tokens=200)
    bench.finish()
    assert bench.get_reply(brief).finish_reason == "stop"
    assert isinstance(endless.error, TooLarge)
    assert len(bench.get_reply(later).tokens) == 200


def test_a_cancelled_request_is_gone_at_the_next_step(open_model):
    model, rng = open_model("plain"), random.Random(0)
    bench, prompt = Bench(model, sequences=3, idle_prefixes=0), make_text(rng, 1000)
    leader, follower, *others = (bench.submit(prompt + x, max_tokens=5) for x in "cdefg")
    bench.step()
    for job in leader, *others:
        job.cancel()
    bench.step()
    counts = bench.scheduler.count()
    assert (counts.running, counts.waiting) == (1, 0)
    assert bench.finish().cache_bytes == 0
    assert bench.get_reply(follower) == answer_alone(model, prompt + "d", max_tokens=5)


@pytest.mark.parametrize("error", [RunError, MemoryError, ZeroDivisionError])
def test_a_failing_step_ends_only_its_request(open_model, monkeypatch, caplog, error):
    model, prompt = open_model("plain"), "the secret"
    advance, bench = model.generator.advance, Bench(model)

    def fail_for_one(replies):
        if any(x.tokens[0] == 5 and x.length > 4 for x in replies):
            raise error(prompt)
        advance(replies)

    monkeypatch.setattr(model.generator, "advance", fail_for_one)
    good, bad = (bench.submit(x, 2, max_tokens=9, min_tokens=9) for x in ([4], [5]))
    bench.finish()
    assert isinstance(bad.error, error)
    assert bench.get_reply(good, 1) == answer_alone(model, LETTERS[4], max_tokens=9, min_tokens=9)
    assert ("ZeroDivisionError" in caplog.text) == (error is ZeroDivisionError)
    assert prompt not in caplog.text


def test_rules_that_leave_no_token_end_only_their_request(open_model):
    bench = Bench(open_model("plain"))
    good = bench.submit("b", max_tokens=30, min_tokens=30)
    stuck = bench.submit("b", max_tokens=30, min_tokens=30, no_repeat_ngram_size=1)
    bench.finish()
    assert "no token" in str(stuck.error)
    assert len(bench.get_reply(good).tokens) == 30


def test_a_prompt_that_is_scored_runs_whole(open_model):
    model, prompt = open_model("plain"), make_text(random.Random(0), 100)
    bench = Bench(model, step_tokens=17)
    bench.submit(prompt, max_tokens=1)
    job = bench.submit(prompt, n=2, score_prompt=True, max_tokens=0, logprobs=1)
    bench.finish()
    tokens = model.plan_completion(prompt).prompt
    (logits,) = model.generator.step([(model.generator.start(), tokens)], logit_rows=100)
    assert job.prompt_logprobs == model.generator.score(logits[:-1], tokens[1:], top=1)


def test_the_index_finds_what_a_comparison_with_all_finds():
    rng, index, held = random.Random(0), PrefixIndex(), {}
    for number in range(300):
        # Tokens that differ in one byte only, or in the order of their bytes.
        tokens = rng.choices([1, 256, 257], k=rng.randrange(7))
        shared = {
            name: int(np.cumprod([a == b for a, b in zip(tokens, other, strict=False)]).sum())
            for name, other in held.items()
        }
        found = list(index.search(tokens))
        assert {name: count for count, name in found} == {k: x for k, x in shared.items() if x}
        assert [x for x, _ in found] == sorted((x for x, _ in found), reverse=True)
        index.add(tokens, number)
        held[number] = tokens
        if rng.random() < 0.6:
            index.remove(name := rng.choice(list(held)))
            del held[name]


@pytest.mark.parametrize("kind", ["plain", "encoder"])
def test_a_beam_search_takes_turns_with_other_replies(open_model, kind):
    model, settings = open_model(kind), {"max_tokens": 30, "min_tokens": 30}
    bench = Bench(model, cache_bytes=20 * measure(model, 100))
    searches = [bench.submit("bcd" * 10, n, num_beams=3, **settings) for n in (1, 2)]
    left, brief = bench.submit("c", num_beams=2, **settings), bench.submit("d", max_tokens=3)
    for _ in range(10):
        bench.step()
    assert brief.has_ended and not left.has_ended
    left.cancel()
    bench.finish()
    expected = answer_alone(model, "bcd" * 10, num_beams=3, **settings)
    for reply in bench.get_reply(searches[0]), bench.get_reply(searches[1], 1):
        assert (reply, reply.score) == (expected, expected.score)
    with pytest.raises(TooLarge):
        bench.submit("b", num_beams=1000, **settings)
    bench.scheduler.abandon(Closed())
    assert bench.scheduler.count().cache_bytes == 0
