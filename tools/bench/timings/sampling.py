"""Times the choice of a token, and speculation where a reply repeats its prompt and where not."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from common.flags import make_parser, parse_flags
from common.measure import median_ratio, print_verdict, time_in_turns
from common.programs import Compiled
from inputs import sentences
from models import hub
from models.decoder_exports import build_with_genai
from quantc import Generator

BATCH, TOKENS = 32, 96
CHOICES: dict[str, dict[str, Any]] = {
    "greedy": {},
    "temperature 1": {"temperature": 1},
    "temperature 0.7, top_p 0.9": {"temperature": 0.7, "top_p": 0.9},
    "temperature 1, top_p 0.95": {"temperature": 1, "top_p": 0.95},
    "top_k 50, with penalties": {"top_k": 50, "repetition_penalty": 1.1, "presence_penalty": 1},
    "greedy, with a mask": {"allowed": np.arange(1 << 18) % 3 == 0},
    "greedy, with 5 logprobs": {"logprobs": 5},
}
PASSAGE = sentences.passage(sentences.EVALUATION[:7], 0)
REQUESTS = {
    "editing": f"Repeat this text exactly, but replace May with June:\n\n{PASSAGE}",
    "a story": "Write a story about a lighthouse keeper.",
}


def encode(generator: Generator, request: str) -> list[int]:
    tokenizer: Any = generator.tokenizer
    text = f"<|im_start|>user\n{request}<|im_end|>\n<|im_start|>assistant\n"
    return [*tokenizer.encode(text).ids]


def time_choices(generator: Generator) -> None:
    """States that have their logits need no run of the model, so a step only chooses."""
    state, states = generator.start(), []
    state.append(encode(generator, REQUESTS["a story"]))
    for _ in range(BATCH):
        state.append([state.sample(temperature=1, seed=0)])
        states.append(state.copy())
    for name, options in CHOICES.items():
        seconds = []
        for _ in range(20):
            replies = [generator.begin_reply(x.tokens, **options) for x in states]
            for reply, state in zip(replies, states, strict=True):
                reply.state = state
            start = time.perf_counter()
            generator.advance(replies)
            seconds.append(time.perf_counter() - start)
        print(f"  {name}: {min(seconds) / BATCH * 1e6:.0f} microseconds for each reply")


def time_speculation(generator: Generator, name: str, rounds: int) -> bool:
    prompt, state, replies = encode(generator, REQUESTS[name]), generator.start(), set()
    state.append(prompt)

    def time_reply(speculate: bool | None) -> float:
        copy, start = state.copy(), time.perf_counter()
        tokens = (*generator.generate([], state=copy, max_tokens=TOKENS, speculate=speculate),)
        replies.add(tokens)
        return (time.perf_counter() - start) / len(tokens)

    timers = {"plain": partial(time_reply, False), "default": partial(time_reply, None)}
    times = time_in_turns(timers, rounds)
    print(
        f"  {name}: {1 / min(times['default']):.0f} tokens a second, and "
        f"{1 / min(times['plain']):.0f} without speculation; "
        f"{median_ratio(times['plain'], times['default']):.2f}x"
    )
    return len(replies) == 1


def main() -> int:
    parser = make_parser(__doc__, has_cache=True)
    parser.add_argument("--rounds", type=int, default=5)
    flags = parse_flags(parser)
    source = build_with_genai(hub.SMOL, "int4", flags.cache)
    with tempfile.TemporaryDirectory() as scratch:
        library = Compiled(source, Path(scratch), "--generate").library
        generator = Generator(library, source / "tokenizer.json", threads=1)
        print(f"{hub.SMOL} in int4, with {generator.vocabulary} logits, on one thread")
        time_choices(generator)
        are_same = [time_speculation(generator, name, flags.rounds) for name in REQUESTS]
    print_verdict(all(are_same))
    return int(not all(are_same))


if __name__ == "__main__":
    sys.exit(main())
