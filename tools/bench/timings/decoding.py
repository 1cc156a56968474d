"""Times SmolLM2 with 4-bit weights beside ONNX Runtime GenAI, and llama.cpp if it is given."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_genai as genai

import quantc
from common.flags import add_baseline_flags, make_parser, parse_flags
from common.programs import Compiled, compare_compile_times
from common.token_rates import NEW_TOKENS, Rates, Timer, race, time_llama, time_quantc, time_steps
from models import hub
from models.decoder_exports import build_with_genai


def load_genai(folder: Path, threads: int) -> Any:
    config = genai.Config(str(folder))
    options = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": options}}))
    return genai.Model(config)


def time_genai(model: Any, prompt: list[int]) -> Rates:
    settings, length = genai.GeneratorParams(model), len(prompt) + NEW_TOKENS + 2
    settings.set_search_options(max_length=length, min_length=length, do_sample=False)
    generator = genai.Generator(model, settings)

    def feed() -> None:
        generator.append_tokens(prompt)
        generator.generate_next_token()

    return time_steps(feed, generator.generate_next_token, len(prompt))


def time_first_token(start: Callable[[], object]) -> float:
    before = time.perf_counter()
    start()
    return time.perf_counter() - before


def compare_starts(folder: Path, library: Path, prompt: list[int]) -> None:
    def start_genai() -> None:
        model = load_genai(folder, 1)
        generator = genai.Generator(model, genai.GeneratorParams(model))
        generator.append_tokens(prompt)
        generator.generate_next_token()

    ours = time_first_token(lambda: next(quantc.Generator(library, threads=1).generate(prompt)))
    print(f"First token, with loading: {ours:.2f} s, GenAI {time_first_token(start_genai):.2f} s")


def make_timers(
    libraries: dict[str, Path], folder: Path, threads: int, flags: argparse.Namespace
) -> dict[str, Timer]:
    timers: dict[str, Timer] = {
        name: partial(time_quantc, quantc.Generator(library, threads=threads))
        for name, library in libraries.items()
    }
    if not flags.no_peers:
        timers["GenAI"] = partial(time_genai, load_genai(folder, threads))
        if flags.llama:
            timers["llama.cpp"] = partial(time_llama, flags.llama[0], flags.llama[1], threads)
    return timers


def compute_logits(library: Path, prompt: list[int]) -> bytes:
    """Returns the logits after the prompt and one step of decoding."""
    state = quantc.Generator(library).start()
    state.append(prompt[:-1])
    state.append(prompt[-1:])
    return state.logits.tobytes()


def main() -> None:
    parser = make_parser(__doc__, has_cache=True)
    parser.add_argument("--llama", nargs=2, type=Path, metavar=("LLAMA_BENCH", "GGUF"))
    parser.add_argument("--rounds", type=int, default=5)
    add_baseline_flags(parser)
    flags = parse_flags(parser)
    folder = build_with_genai(hub.SMOL, "int4", flags.cache)
    tokens = np.random.default_rng(0).integers(100, 40000, 512).tolist()
    with tempfile.TemporaryDirectory() as scratch:
        ours = Compiled(folder, Path(scratch), "--generate")
        print(f"{ours.library.stat().st_size / 1e6:.0f} MB, compiled in {ours.describe_cost()}")
        libraries = {"quantc": ours.library}
        if flags.baseline:
            other = Compiled(
                folder, Path(scratch, "baseline"), "--generate", programs=flags.baseline
            )
            compare_compile_times(ours, other, flags.compile_rounds)
            libraries["baseline"] = other.library
            is_same = len({compute_logits(each, tokens[:32]) for each in libraries.values()}) == 1
            print(f"  the baseline gives {'the same' if is_same else 'OTHER'} bits")
        if not flags.no_peers:
            compare_starts(folder, ours.library, tokens[:32])
        for threads in 1, 2:
            timers = make_timers(libraries, folder, threads, flags)
            if threads == 1:
                titles = "".join(f" {peer}, prompt | {peer}, decoding |" for peer in [*timers][1:])
                print(f"| Threads | Prompt | Prompt, tokens/s | Decoding, tokens/s |{titles}")
            for length in 32, 512:
                print(f"| {threads} | {length} | {race(timers, tokens[:length], flags.rounds)} |")


if __name__ == "__main__":
    main()
