"""Measures what 16 conversations that share a prompt of 2,000 tokens cost `quantc serve`."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openai

import quantc
from common.flags import make_parser, parse_flags
from common.servers import Server, add_model_flags, find_model, serve_quantc
from common.targets import Targets
from inputs import corpora

_CONVERSATIONS, _SHARED_TOKENS, _REPLY_TOKENS = 16, 2000, 12
_FOLLOW_UP = "Why?"


@dataclass
class Cost:
    replies: list[list[str]]
    computed_tokens: int
    bytes: int


def write_shared_prompt(folder: Path) -> str:
    tokenizer = quantc.from_pretrained(folder).tokenizer
    tokens = tokenizer.encode(" ".join(corpora.sentences(400)), add_special_tokens=False).ids
    return str(tokenizer.decode(tokens[:_SHARED_TOKENS]))


async def converse(client: openai.AsyncOpenAI, shared: str, question: str) -> list[str]:
    messages: list[Any] = [{"role": "system", "content": shared}]
    for text in question, _FOLLOW_UP:
        messages.append({"role": "user", "content": text})
        answer = await client.chat.completions.create(
            model="chat", messages=messages, max_tokens=_REPLY_TOKENS, temperature=0
        )
        messages.append({"role": "assistant", "content": answer.choices[0].message.content})
    return [each["content"] for each in messages if each["role"] == "assistant"]


async def measure(server: Server, shared: str, questions: list[str]) -> Cost:
    """All conversations begin at once, so none finds the prompt in the cache when it arrives."""
    async with server.open_client() as client:
        await converse(client, "Be brief.", "Hello.")
        tokens_before = server.read_metric("quantc_computed_tokens_total")
        before = peak = server.measure_memory()
        start = time.perf_counter()
        replies = asyncio.gather(*(converse(client, shared, each) for each in questions))
        while not replies.done():
            await asyncio.wait([replies], timeout=0.25)
            peak = max(peak, server.measure_memory())
        seconds = time.perf_counter() - start
    tokens = int(server.read_metric("quantc_computed_tokens_total") - tokens_before)
    print(f"{len(questions)} at once: {tokens} tokens of prompts computed,", end=" ")
    print(f"at most {(peak - before) / 1e6:.0f} MB more memory, {seconds:.1f} s", flush=True)
    return Cost(await replies, tokens, peak - before)


def main() -> None:
    parser = make_parser(__doc__)
    add_model_flags(parser, "chat")
    flags, targets = parse_flags(parser), Targets()
    folder = find_model(flags, "chat")
    shared = write_shared_prompt(folder)
    questions = [f"What does saying {number} mean?" for number in range(_CONVERSATIONS)]
    with serve_quantc(f"chat={folder}") as server:
        one = asyncio.run(measure(server, shared, questions[:1]))
    with serve_quantc(f"chat={folder}") as server:
        many = asyncio.run(measure(server, shared, questions))
    # A second copy of the prompt would double either figure.
    tokens, memory = many.computed_tokens / one.computed_tokens, many.bytes / one.bytes
    print(f"  computed tokens, to one conversation's: {tokens:.2f}: {targets.check(tokens < 1.5)}")
    print(f"  memory, to one conversation's: {memory:.2f}: {targets.check(memory < 2)}")
    print(f"  the replies are as alone: {targets.check(many.replies[0] == one.replies[0])}")
    targets.finish()


if __name__ == "__main__":
    main()
