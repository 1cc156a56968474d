"""Keeps `quantc serve` under mixed requests, disconnects, slow readers, overload and bad bodies.

It fails if an answer differs from the one that its request gets alone, or if memory grows.
"""

import argparse
import asyncio
import random
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import numpy as np

from common.flags import make_parser, parse_flags
from common.light_client import Request, Response, connect
from common.servers import Server, add_model_flags, find_model, serve_quantc
from common.targets import Targets
from conformance import _soak_requests as requests

_ROLES = "chat", "embedder", "reranker", "transcriber"
# These are low, so that bursts overflow the queue, and prefixes are evicted all the time.
_LIMITS = "--max-sequences=8", "--max-queue=16", "--cache-memory=192M"
_KINDS = {
    requests.draw_chat: 20,
    requests.draw_completion: 4,
    requests.draw_schema: 4,
    requests.draw_tool_call: 4,
    requests.draw_embedding: 10,
    requests.draw_reranking: 5,
    requests.draw_recording: 2,
}
_STEADY_CLIENTS, _BURST = 5, 40
_SECONDS_TO_ANSWER = 120
# The first part of the run fills the caches, and lets the allocators reach their usual size.
_WARM_UP_SHARE = 0.3
_MOST_GROWTH_BYTES = 16e6


async def ask(server: Server, request: Request, pause: float = 0) -> Response:
    async with asyncio.timeout(_SECONDS_TO_ANSWER), connect(server.port, pause > 0) as connection:
        return await connection.ask(request, pause)


class Load:
    """The clients. Each method is one round of one kind of client."""

    def __init__(self, seed: int) -> None:
        self._rng = rng = random.Random(seed)
        self._good = [draw(rng) for draw, count in _KINDS.items() for _ in range(count)]
        self._long = [requests.draw_long_stream(rng, 100) for _ in range(2)]
        self._bad = list(requests.list_bad_requests(rng))
        self._alone: dict[Request, Any] = {}
        self.outcomes: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()

    def _report(self, fault: str, request: Request, details: object) -> None:
        if not self.faults[fault]:
            print(
                f"  {fault}: {request.path} {request.body[-300:]!r}: {details!r:.500}", flush=True
            )
        self.faults[fault] += 1

    async def learn_answers(self, idle: Server) -> None:
        for request in *self._good, *self._long, *self._bad:
            response = await ask(idle, request)
            self._alone[request] = answer = requests.read_answer(response)
            if request not in self._bad:
                is_fit = response.status == 200
            else:
                is_fit = 400 <= response.status < 500 and "message" in answer[1].get("error", ())
            if not is_fit:
                self._report(f"status {response.status} from an idle server", request, answer)

    async def _check(self, server: Server, request: Request, pause: float = 0) -> None:
        try:
            response = await ask(server, request, pause)
        except (OSError, EOFError) as error:
            self._report("no answer", request, error)
            return
        self.outcomes[f"status {response.status}"] += 1
        if response.status == 429 and "retry-after" in response.headers:
            await asyncio.sleep(0.2)
        elif requests.read_answer(response) != self._alone[request]:
            self._report(f"another answer, of status {response.status}", request, response.body)

    async def ask_steadily(self, server: Server) -> None:
        await self._check(server, self._rng.choice(self._good))

    async def read_slowly(self, server: Server) -> None:
        await self._check(server, self._rng.choice(self._long), pause=0.2)
        self.outcomes["slow readers"] += 1

    async def send_bad_body(self, server: Server) -> None:
        await self._check(server, self._rng.choice(self._bad))
        await asyncio.sleep(0.2)

    async def overload(self, server: Server) -> None:
        await asyncio.sleep(self._rng.uniform(5, 20))
        chats = self._rng.choices(self._good[: _KINDS[requests.draw_chat]], k=_BURST)
        await asyncio.gather(*(self._check(server, request) for request in chats))

    async def leave(self, server: Server) -> None:
        """Its requests are new ones, so whatever the server keeps of each would add up."""
        (draw,) = self._rng.choices(list(_KINDS), list(_KINDS.values()))
        is_long = self._rng.random() < 0.3
        sent = (requests.draw_long_stream(self._rng, 1000) if is_long else draw(self._rng)).encode()
        is_cut = self._rng.random() < 0.2
        async with connect(server.port) as connection:
            connection.writer.write(sent[: self._rng.randrange(len(sent))] if is_cut else sent)
            await asyncio.sleep(self._rng.choice([0.001, 0.05, 0.5, 2]))
        self.outcomes["disconnects"] += 1


async def apply_load(server: Server, load: Load, seconds: float) -> list[tuple[float, float]]:
    """Returns, for each second, the time and the memory apart from the caches, which are capped."""
    start, samples = time.monotonic(), []

    async def sample(server: Server) -> None:
        cached = await asyncio.to_thread(server.read_metric, "quantc_cache_bytes")
        samples.append((time.monotonic() - start, server.measure_memory() - cached))
        await asyncio.sleep(1)

    async def repeat(client: Callable[[Server], Awaitable[None]]) -> None:
        while time.monotonic() < start + seconds:
            await client(server)

    others = load.read_slowly, load.send_bad_body, load.overload, load.leave, sample
    await asyncio.gather(*map(repeat, [*[load.ask_steadily] * _STEADY_CLIENTS, *others]))
    return samples


def fit_growth(samples: list[tuple[float, float]]) -> tuple[float, float]:
    """Returns the bytes at the start of the samples, and the growth over them.

    The line has the median of the slopes between all pairs, which bursts do not move.
    """
    times, sizes = np.array(samples).T
    first, second = np.triu_indices(len(times), 1)
    slope = np.median((sizes[second] - sizes[first]) / (times[second] - times[first]))
    return np.median(sizes - slope * (times - times[0])), slope * np.ptp(times)


def count_leftovers(server: Server) -> int:
    """The requests that still run or wait a moment after the last client has left."""
    time.sleep(2)
    return int(sum(server.read_metric(f"quantc_{x}") for x in ("running", "waiting")))


def soak(server: Server, load: Load, flags: argparse.Namespace, targets: Targets) -> None:
    samples = asyncio.run(apply_load(server, load, 60 * flags.minutes))
    print("; ".join(f"{name}: {count}" for name, count in sorted(load.outcomes.items())))
    print(f"  wrong answers: {dict(load.faults) or 'none'}: {targets.check(not load.faults)}")
    print(f"  the queue overflowed: {targets.check(load.outcomes['status 429'] > 0)}")
    tenths = np.array_split(np.array(samples)[:, 1] / 1e6, min(len(samples), 10))
    print("  MB without caches, over the run:", *(f"{np.median(x):.0f}" for x in tenths))
    size, growth = fit_growth(samples[int(_WARM_UP_SHARE * len(samples)) :])
    print(f"  after the warm-up: {size / 1e6:.0f} MB,", end=" ")
    print(f"with a trend of {growth / 1e6:+.1f} MB: {targets.check(growth < _MOST_GROWTH_BYTES)}")
    leftovers = count_leftovers(server)
    print(f"  requests that outlived their clients: {leftovers}: {targets.check(not leftovers)}")
    server.process.send_signal(signal.SIGTERM)
    print(f"  SIGTERM ends it: {targets.check(server.process.wait(_SECONDS_TO_ANSWER) == 0)}")


def main() -> None:
    parser = make_parser(__doc__)
    add_model_flags(parser, *_ROLES)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    flags, targets = parse_flags(parser), Targets()
    arguments = [f"{role}={find_model(flags, role)}" for role in _ROLES]
    arguments += [f"--threads={flags.threads}", f"--max-body={requests.MOST_BODY_BYTES}"]
    load = Load(flags.seed)
    with serve_quantc(*arguments) as idle:
        asyncio.run(load.learn_answers(idle))
    with tempfile.NamedTemporaryFile("w") as log:
        try:
            with serve_quantc(*arguments, *_LIMITS, log=log) as server:
                soak(server, load, flags, targets)
        finally:
            logged = Path(log.name).read_text()
            print(logged[-3000:], end="")
    is_clean = requests.SECRET not in logged and "Traceback" not in logged
    print(f"  the log holds no prompt and no traceback: {targets.check(is_clean)}")
    targets.finish()


if __name__ == "__main__":
    main()
