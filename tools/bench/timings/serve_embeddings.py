"""Times 32 clients that send single sentences to `quantc serve`, beside `encode` on one batch."""

import asyncio
import base64
import json
import time
from collections.abc import Awaitable, Callable
from functools import partial

import numpy as np
import openai

import quantc
from common.flags import make_parser, parse_flags
from common.light_client import Request, connect
from common.measure import Array, median_ratio, time_in_turns
from common.servers import Server, add_model_flags, find_model, serve_quantc
from common.targets import Targets
from inputs import corpora

_CLIENTS, _LEAST_SHARE = 32, 0.7
# Sends its texts one after another, and returns their embeddings.
Client = Callable[[list[str]], Awaitable[list[Array]]]


async def run_light_client(server: Server, texts: list[str]) -> list[Array]:
    vectors = []
    async with connect(server.port) as connection:
        for text in texts:
            request = Request.of_json("/v1/embeddings", input=text, encoding_format="base64")
            (row,) = json.loads((await connection.ask(request)).body)["data"]
            vectors.append(np.frombuffer(base64.b64decode(row["embedding"]), np.float32))
    return vectors


async def run_openai_client(client: openai.AsyncOpenAI, texts: list[str]) -> list[Array]:
    answers = [await client.embeddings.create(model="embedder", input=text) for text in texts]
    return [np.array(each.data[0].embedding, np.float32) for each in answers]


async def share_out(client: Client, texts: list[str]) -> Array:
    size = len(texts) // _CLIENTS
    shares = (texts[first : first + size] for first in range(0, len(texts), size))
    return np.concatenate(await asyncio.gather(*map(client, shares)))


def embed_lightly(server: Server, texts: list[str]) -> Array:
    return asyncio.run(share_out(partial(run_light_client, server), texts))


def embed_with_openai(server: Server, texts: list[str]) -> Array:
    async def embed() -> Array:
        async with server.open_client() as client:
            return await share_out(partial(run_openai_client, client), texts)

    return asyncio.run(embed())


def race(ways: dict[str, Callable[[], Array]], rounds: int, threads: int, targets: Targets) -> None:
    """The first way is `encode`, and the second has the target."""
    results = set()

    def measure_rate(embed: Callable[[], Array]) -> float:
        start = time.perf_counter()
        vectors = embed()
        seconds = time.perf_counter() - start
        results.add(vectors.tobytes())
        return len(vectors) / seconds

    timers = {name: partial(measure_rate, embed) for name, embed in ways.items()}
    # The first round warms up.
    rates = {name: each[1:] for name, each in time_in_turns(timers, rounds + 1).items()}
    batch, light, heavy = rates.values()
    print(f"Sentences a second, {threads=}:", end=" ")
    print("; ".join(f"{name} {np.median(each):.0f}" for name, each in rates.items()))
    print("  light clients, to one batch: ", end="")
    print(targets.check_least(median_ratio(light, batch), _LEAST_SHARE))
    print(f"  openai's, which take much of a core, to one batch: {median_ratio(heavy, batch):.2f}")
    print(f"  all embeddings have the same bits: {targets.check(len(results) == 1)}", flush=True)


def main() -> None:
    parser = make_parser(__doc__)
    add_model_flags(parser, "embedder")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--requests", type=int, default=32, help="that a client sends in a round")
    parser.add_argument("--rounds", type=int, default=5)
    flags, targets = parse_flags(parser), Targets()
    folder, texts = find_model(flags, "embedder"), corpora.sentences(_CLIENTS * flags.requests)
    for threads in flags.threads:
        model = quantc.from_pretrained(folder, threads=threads)
        with serve_quantc(f"embedder={folder}", "--threads", threads) as server:
            ways: dict[str, Callable[[], Array]] = {
                "one batch": partial(model.encode, texts),
                "light clients": partial(embed_lightly, server, texts),
                "openai's clients": partial(embed_with_openai, server, texts),
            }
            race(ways, flags.rounds, threads, targets)
    targets.finish()


if __name__ == "__main__":
    main()
