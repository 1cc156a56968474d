"""Compares the texts of beam search with transformers', and its time with Optimum's."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

import quantc
from common.flags import make_parser, parse_flags
from common.measure import median_ratio, print_verdict
from inputs import sentences
from models import hub
from models.decoder_exports import EXPORTER, export_with_optimum
from quantc.builder.building import build
from quantc.builder.options import BuildOptions
from quantc.builder.source import find_source

PROMPTS = [f"Translate to German: {x}" for x in sentences.EVALUATION]
SETTINGS = {"num_beams": 4, "max_new_tokens": 64}
# Gives the texts for some prompts, and the seconds that they took.
Engine = Callable[[list[str]], tuple[list[str], float]]


def time_each(translate: Callable[[str], str], prompts: list[str]) -> tuple[list[str], float]:
    start = time.perf_counter()
    return [*map(translate, prompts)], time.perf_counter() - start


def open_transformers(threads: int) -> Engine:
    torch.set_num_threads(threads)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(hub.FLAN_T5, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub.FLAN_T5)

    def translate(prompt: str) -> str:
        (tokens,) = network.generate(**tokenizer(prompt, return_tensors="pt"), **SETTINGS)
        return str(tokenizer.decode(tokens, skip_special_tokens=True))

    return partial(time_each, translate)


def open_quantc(folder: Path, threads: int) -> Engine:
    model: Any = quantc.from_pretrained(folder, threads=threads)
    return partial(time_each, partial(model.complete, **SETTINGS))


@contextlib.contextmanager
def open_optimum(folder: Path, threads: int) -> Iterator[Engine]:
    command = EXPORTER / "python", Path(__file__).with_name("_optimum.py"), folder, str(threads)
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as child:

        def translate(prompts: list[str]) -> tuple[list[str], float]:
            assert child.stdin and child.stdout
            print(json.dumps([prompts, SETTINGS]), file=child.stdin, flush=True)
            texts, seconds = json.loads(child.stdout.readline())
            return texts, seconds

        yield translate


def race(engines: dict[str, Engine]) -> tuple[dict[str, list[str]], dict[str, list[float]]]:
    """The engines take turns at each prompt, so a change in the machine's speed affects all."""
    texts: dict[str, list[str]] = {name: [] for name in engines}
    times: dict[str, list[float]] = {name: [] for name in engines}
    for engine in engines.values():
        engine(["Hello"])
    for prompt in PROMPTS:
        for name, engine in engines.items():
            # The previous engine's threads may still be spinning.
            time.sleep(0.05)
            (text,), seconds = engine([prompt])
            texts[name].append(text)
            times[name].append(seconds)
    return texts, times


def main() -> int:
    parser = make_parser(__doc__, has_cache=True)
    parser.add_argument("--threads", type=int, default=1)
    about = "keep the built folders here, and use those that it has"
    parser.add_argument("--built", type=Path, help=about)
    flags = parse_flags(parser)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with contextlib.ExitStack() as stack:
        built = flags.built or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        engines = {"transformers": open_transformers(flags.threads)}
        for name, options in {"default": BuildOptions(), "float": BuildOptions("float")}.items():
            if not (built / name).exists():
                build(find_source(hub.FLAN_T5), options, built / name, lambda text: None)
            engines[f"quantc, {name}"] = open_quantc(built / name, flags.threads)
        for name in "float", "int8":
            folder = export_with_optimum(hub.FLAN_T5, flags.cache, in_int8=name == "int8")
            engines[f"Optimum, {name}"] = stack.enter_context(open_optimum(folder, flags.threads))
        texts, times = race(engines)

    print(f"{hub.FLAN_T5}, {SETTINGS['num_beams']} beams, threads: {flags.threads}")
    for name in engines:
        same = sum(a == b for a, b in zip(texts[name], texts["transformers"], strict=True))
        print(
            f"  {name}: {statistics.mean(times[name]) * 1000:.0f} ms a sentence, "
            f"{median_ratio(times[name], times['quantc, default']):.2f}x the default build's; "
            f"transformers' text for {same} of {len(PROMPTS)}"
        )
    passed = texts["quantc, default"] == texts["quantc, float"] == texts["transformers"] and all(
        median_ratio(times["Optimum, float"], times[name]) > 1 for name in times if "quantc" in name
    )
    print_verdict(passed)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
