"""The engine's thread, as an event loop sees it."""

import asyncio
import os
import threading

import pytest

import state_decoders
from quantc.server.engine import Closed, Engine, Limits, Overloaded, default_cache_bytes
from quantc.server.engine.scheduler import Scheduler
from text_decoders import open_as_text_generator

LONG = {"max_tokens": 200, "min_tokens": 200, "temperature": 1.0, "seed": 0, "speculate": False}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    state_decoders.write(
        folder := tmp_path_factory.mktemp("plain"), *state_decoders.CACHES["plain"]
    )
    return open_as_text_generator(folder, 512)


@pytest.fixture
def start():
    engines = []

    def start(*arguments):
        engines.append(Engine(*arguments))
        return engines[-1]

    yield start
    for engine in engines:
        engine.close()


def run(test):
    """A lost wake-up fails, and does not hang."""
    return asyncio.run(asyncio.wait_for(test, 120))


def test_chats_at_once_get_the_answers_that_they_get_alone(text_generator, start):
    engine = start(text_generator, Limits(sequences=4, step_tokens=50))
    system = {"role": "system", "content": "Answer in as few words as you can."}
    chats = [[system, {"role": "user", "content": "Why? " * x}] for x in range(10)]
    settings = {"max_tokens": 30, "temperature": 0.8, "seed": 3, "stop": "a", "logprobs": 2}

    async def ask(messages):
        job = engine.submit(text_generator.plan_chat(messages, **settings))
        return [event async for event in job], job.usage

    async def ask_all():
        return await asyncio.gather(*map(ask, chats))

    for messages, (events, usage) in zip(chats, run(ask_all()), strict=True):
        expected = text_generator.chat(messages, **settings)
        assert "".join(x.text for x in events) == events[-1].reply == expected
        assert vars(events[-1].reply) == vars(expected)
        assert usage.prompt_tokens == len(text_generator.encode_chat(messages))
        assert usage.completion_tokens == len(expected.tokens)
    counts = engine.statistics
    assert (counts.running, counts.waiting) == (0, 0)
    assert counts.cached_tokens >= 9 * len(system["content"])


def test_a_reader_that_sleeps_holds_nobody_up(model, start):
    engine, plan = start(model, Limits(sequences=1)), model.plan_completion("bcd", **LONG)

    async def ask():
        slow, other = engine.submit(plan), engine.submit(plan, stream=False)
        (reply,) = await other.finish()
        assert [(x.text, x.tokens) async for x in slow] == [(reply, reply.tokens)]

    run(ask())


def test_the_loop_is_woken_once_for_each_step(model, start):
    engine, wakes = start(model), []

    async def ask(stream):
        loop = asyncio.get_running_loop()
        wake = loop.call_soon_threadsafe
        loop.call_soon_threadsafe = lambda *arguments: wakes.append(wake(*arguments))
        plan = model.plan_completion("bcd", **LONG)
        await asyncio.gather(*(engine.submit(plan, stream=stream).finish() for _ in range(8)))

    run(ask(stream=False))
    assert len(wakes) <= 8
    run(ask(stream=True))
    assert len(wakes) <= engine.statistics.steps


def test_a_full_queue_refuses_until_a_request_leaves(model, start):
    turns, plan = threading.Lock(), model.plan_completion("bcd", **LONG)
    engine = start(model, Limits(sequences=2, queue=3), turns)

    async def ask():
        with turns:
            jobs = [engine.submit(plan) for _ in range(5)]
            with pytest.raises(Overloaded) as refusal:
                engine.submit(plan)
            assert 1 <= refusal.value.retry_after <= 60
            jobs[-1].cancel()
        with pytest.raises(Closed, match="cancelled"):
            await jobs.pop().finish()
        jobs.append(engine.submit(plan))
        assert [await x.finish() for x in jobs] == [[model.complete("bcd", **LONG)]] * 5

    run(ask())


def test_draining_finishes_all_requests_and_closing_ends_them(model, start):
    plan = model.plan_completion("bcd", **LONG)

    async def drain():
        engine = start(model, Limits(sequences=1))
        jobs = [engine.submit(plan) for _ in range(3)]
        await engine.drain()
        assert not engine.is_alive
        assert [len((await x.finish())[0].tokens) for x in jobs] == [200] * 3
        with pytest.raises(Closed):
            engine.submit(plan)

    async def close():
        engine = start(model, Limits(sequences=1))
        job = engine.submit(plan, n=200)
        engine.close()
        with pytest.raises(Closed, match="shutting down"):
            await job.finish()
        assert engine.statistics.running == engine.statistics.idle_prefixes == 0

    run(drain())
    run(close())


def test_the_engine_goes_on_after_a_fault_of_its_own(model, start, monkeypatch, caplog):
    engine, plan = start(model), model.plan_completion("bcd", **LONG)
    with monkeypatch.context() as patch:
        patch.setattr(Scheduler, "run", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(engine.submit(plan).finish())
    assert "ZeroDivisionError in the engine" in caplog.text
    assert run(engine.submit(plan).finish()) == [model.complete("bcd", **LONG)]


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "4000"}, 1000),
        ("0::/a/b", {"a/b/memory.max": "400", "a/memory.max": "4000"}, 100),
        # A container sees only its own group.
        ("3:cpu:/x\n4:memory:/docker/c", {"memory/memory.limit_in_bytes": "8000"}, 2000),
        ("0::/", {}, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4),
    ],
    ids=["parent", "own", "version 1", "none"],
)
def test_the_default_memory_follows_the_cgroup(tmp_path, groups, files, expected):
    texts = {f"sys/fs/cgroup/{name}": x for name, x in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert default_cache_bytes(tmp_path) == expected
