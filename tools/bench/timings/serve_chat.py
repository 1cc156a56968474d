"""Times 16 clients of the `openai` package against `quantc serve` and llama.cpp's server."""

import argparse
import asyncio
import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openai

from common.flags import make_parser, parse_flags
from common.measure import median_ratio
from common.servers import Server, add_model_flags, find_model, serve_llama, serve_quantc
from common.targets import SHARE_OF_RATIOS, Targets
from inputs import corpora
from models.gguf_files import make_gguf
from models.llama_programs import add_llama_flag, get_llama_programs

_CLIENTS, _RATIO = 16, 1.8 * SHARE_OF_RATIOS


@dataclass
class Answer:
    text: str = ""
    seconds_to_first_token: float = 0
    prompt_tokens: int = 0
    new_tokens: int = 0


@dataclass
class Round:
    answers: list[Answer]
    tokens_per_second: float

    @property
    def waits(self) -> list[float]:
        return [each.seconds_to_first_token for each in self.answers]


async def ask(client: openai.AsyncOpenAI, prompt: str, tokens: int) -> Answer:
    answer, start = Answer(), time.perf_counter()
    stream = await client.chat.completions.create(
        model="chat",
        messages=[{"role": "user", "content": prompt}],
        max_tokens=tokens,
        temperature=0,
        stream=True,
        stream_options={"include_usage": True},
        extra_body={"ignore_eos": True},
    )
    async for chunk in stream:
        if chunk.choices and (piece := chunk.choices[0].delta.content):
            if not answer.text:
                answer.seconds_to_first_token = time.perf_counter() - start
            answer.text += piece
        if usage := chunk.usage:
            answer.prompt_tokens, answer.new_tokens = usage.prompt_tokens, usage.completion_tokens
    return answer


async def ask_at_once(server: Server, prompts: list[str], tokens: int) -> Round:
    async with server.open_client() as client:
        start = time.perf_counter()
        answers = await asyncio.gather(*(ask(client, prompt, tokens) for prompt in prompts))
        seconds = time.perf_counter() - start
    return Round(answers, sum(each.new_tokens for each in answers) / seconds)


def race(servers: dict[str, Server], batches: list[list[str]], tokens: int) -> list[list[Round]]:
    """Returns quantc's rounds, and those of the peer that was faster in the first."""
    for server in servers.values():
        asyncio.run(ask_at_once(server, ["Hello."] * _CLIENTS, 2))
    ours, *peers = servers
    rounds: dict[str, list[Round]] = {name: [] for name in servers}
    for prompts in batches:
        for name in ours, *peers:
            rounds[name].append(asyncio.run(ask_at_once(servers[name], prompts, tokens)))
        peers = [max(peers, key=lambda name: rounds[name][0].tokens_per_second)]
    for name, own in rounds.items():
        rate, waits = np.median([x.tokens_per_second for x in own]), [x.waits for x in own]
        middle, last = np.median(waits), np.median(np.max(waits, axis=1))
        print(f"  {name}: {rate:.0f} tokens a second; first token after {middle:.2f} s", end="")
        print(f" in the median, and after {last:.2f} s for the last client", flush=True)
    return [rounds[ours], rounds[peers[0]]]


def start_servers(
    stack: contextlib.ExitStack, folder: Path, threads: int, flags: argparse.Namespace
) -> dict[str, Server]:
    programs = get_llama_programs(flags)
    file = make_gguf(flags.cache, programs, "Q4_0")
    sizes = "-t", threads, "-np", _CLIENTS, "-c", _CLIENTS * (128 + flags.tokens), "--no-kv-unified"
    starts = {
        "quantc": serve_quantc(f"chat={folder}", "--threads", threads),
        "llama.cpp": serve_llama(programs, file, *sizes, "-fa", "off"),
        "llama.cpp, flash attention": serve_llama(programs, file, *sizes, "-fa", "on"),
    }
    return {name: stack.enter_context(start) for name, start in starts.items()}


def judge(ours: list[Round], theirs: list[Round], alone: list[str], targets: Targets) -> None:
    rates = ([x.tokens_per_second for x in rounds] for rounds in (ours, theirs))
    print(f"  tokens a second, to llama.cpp's: {targets.check_least(median_ratio(*rates), _RATIO)}")
    waits = ([np.median(x.waits) for x in rounds] for rounds in (theirs, ours))
    print(f"  llama.cpp's first token, to ours: {targets.check_least(median_ratio(*waits), 1)}")
    answers, others = ([x for each in rounds for x in each.answers] for rounds in (ours, theirs))
    work, other_work = (
        [(x.prompt_tokens, x.new_tokens) for x in each] for each in (answers, others)
    )
    print(f"  both read and wrote equally many tokens: {targets.check(work == other_work)}")
    same = sum(answer.text == text for answer, text in zip(answers, alone, strict=True))
    print(f"  {same} of {len(alone)} answers are as alone: {targets.check(same == len(alone))}")


def main() -> None:
    parser = make_parser(__doc__, has_cache=True)
    add_llama_flag(parser)
    add_model_flags(parser, "chat")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--tokens", type=int, default=64, help="the length of each answer")
    parser.add_argument("--rounds", type=int, default=3)
    flags, targets = parse_flags(parser), Targets()
    folder = find_model(flags, "chat")
    # Each round has prompts of its own, so that a server finds only the template in its cache.
    topics = corpora.sentences(_CLIENTS * flags.rounds)
    prompts = [f'"{topic}" Write a long story that begins so.' for topic in topics]
    batches = [prompts[first :: flags.rounds] for first in range(flags.rounds)]
    with serve_quantc(f"chat={folder}") as idle:
        alone = [
            asyncio.run(ask_at_once(idle, [prompt], flags.tokens)).answers[0].text
            for batch in batches
            for prompt in batch
        ]
    for threads in flags.threads:
        print(f"{_CLIENTS} clients at once, {threads=}:")
        with contextlib.ExitStack() as stack:
            ours, theirs = race(start_servers(stack, folder, threads, flags), batches, flags.tokens)
        judge(ours, theirs, alone, targets)
    targets.finish()


if __name__ == "__main__":
    main()
