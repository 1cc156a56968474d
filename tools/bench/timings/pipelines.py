"""Checks transformers' pipelines under torch.compile, and times them beside Inductor."""

import copy
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import resources
from typing import Any
from unittest import mock

import torch
import transformers
from PIL import Image
from torch._inductor import config as inductor

import quantc
from common.flags import make_parser, parse_flags
from common.measure import CPU_INFO, median_ratio, print_verdict, time_runs
from inputs import corpora, sentences, synthetic
from models import hub

ROUNDS, LEAST_RATIO = 3, 1.5
# The largest difference from PyTorch's scores.
TOLERANCES = {"float32": 1e-4, "int16": 1e-2}


def list_texts() -> list[str]:
    names = "Maria Jensen of Siemens flew from Berlin to Lisbon."
    return [" ".join([names, *sentences.EVALUATION[:count]]) for count in (1, 3, 7)]


def list_pictures() -> list[Any]:
    folder = resources.files("skimage.data")
    return [Image.open(str(folder / name)).convert("RGB") for name in corpora.PHOTOGRAPHS[1:3]]


def list_sounds() -> list[Any]:
    return [synthetic.speak(sentences.EVALUATION[n], seconds) for n, seconds in ((0, 4), (3, 5))]


@dataclass(frozen=True)
class Task:
    model: str
    list_inputs: Callable[[], list[Any]]


TASKS = {
    "text-classification": Task(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", list_texts
    ),
    "token-classification": Task("dslim/bert-base-NER", list_texts),
    "image-classification": Task("google/vit-base-patch16-224", list_pictures),
    "automatic-speech-recognition": Task(hub.WAV2VEC2, list_sounds),
}


def answer(pipeline: Any, forward: Any, inputs: list[Any]) -> list[Any]:
    """Gives the pipeline one input at a time. Returns all its records, such as a label's."""
    with mock.patch.object(pipeline.model, "forward", forward):
        results = [*map(pipeline, inputs)]
    return [x for each in results for x in (each if isinstance(each, list) else [each])]


def compare_scores(ours: list[Any], theirs: list[Any]) -> float:
    """The largest difference of a score, or infinity if anything else differs."""
    if [x | {"score": 0} for x in ours] != [x | {"score": 0} for x in theirs]:
        return float("inf")
    pairs = zip(ours, theirs, strict=True)
    return max(float(abs(a.get("score", 0) - b.get("score", 0))) for a, b in pairs)


def race(name: str, precisions: list[str], has_inductor: bool) -> bool:
    task = TASKS[name]
    print(f"{name}, {task.model}", flush=True)
    torch.compiler.reset()
    pipeline, inputs = transformers.pipeline(name, task.model), task.list_inputs()
    forward = pipeline.model.forward
    runs = {"PyTorch": partial(answer, pipeline, forward, inputs)}
    expected, passed = runs["PyTorch"](), True
    is_dynamic = task.list_inputs is not list_pictures
    for precision in precisions:
        options = {"flags": ["--precision", precision]}
        fast = torch.compile(forward, backend="quantc", dynamic=is_dynamic, options=options)
        runs[precision], start = partial(answer, pipeline, fast, inputs), time.perf_counter()
        difference = compare_scores(runs[precision](), expected)
        seconds, agrees = time.perf_counter() - start, difference <= TOLERANCES[precision]
        print(f"  {precision}: ready in {seconds:.0f} s, scores within {difference:.1g}", end="")
        print_verdict(agrees)
        passed &= agrees
    if has_inductor:
        # It gets a copy of the model. It takes writable pointers, so quantc would hash shared
        # weights again after each of its runs.
        fast = torch.compile(copy.deepcopy(forward), dynamic=is_dynamic)
        runs["Inductor"] = partial(answer, pipeline, fast, inputs)
        with inductor.patch(freezing=True):
            runs["Inductor"]()
    times = time_runs(runs, ROUNDS)
    for precision in precisions:
        peers = [peer for peer in times if peer not in precisions]
        ratios = (f"{median_ratio(times[x], times[precision]):.2f}x {x}" for x in peers)
        each = statistics.median(times[precision]) / len(inputs)
        print(f"  {precision}: {each:.1f} ms an input, {', '.join(ratios)}", flush=True)
    if has_inductor and "int16" in precisions and "_vnni" in CPU_INFO:
        is_fast = median_ratio(times["Inductor"], times["int16"]) >= LEAST_RATIO
        print(f"  int16 is at least {LEAST_RATIO} times as fast as Inductor", end="")
        print_verdict(is_fast)
        passed &= is_fast
    return passed


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--task", action="append", choices=TASKS, help="by default all")
    parser.add_argument("--precision", action="append", choices=TOLERANCES, help="by default int16")
    parser.add_argument("--no-inductor", action="store_true", help="it takes minutes to compile")
    parser.add_argument("--threads", type=int, default=1)
    flags = parse_flags(parser)
    torch.set_num_threads(flags.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # A graph that stayed with PyTorch would give its results too.
    warnings.simplefilter("error", quantc.FallbackWarning)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["QUANTC_CACHE"] = cache
        precisions = flags.precision or ["int16"]
        passed = [race(name, precisions, not flags.no_inductor) for name in flags.task or TASKS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
