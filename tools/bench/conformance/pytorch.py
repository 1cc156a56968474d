"""Compares quantc with PyTorch on models quantized there. docs/performance.md gives the method."""

import argparse
import contextlib
import difflib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import quantc
import sentences
from engines import BIN
from flows import FLOWS, Flow
from intent import Intent
from measure import distance, print_processor, time_briefly, time_in_turns

# Of the distance to float, against PyTorch's own and against the intent's.
MAX_DISTANCE_RATIOS = {True: 1.2, False: 1.5}


def build(flow: Flow, folder: Path, dynamic: bool) -> tuple[quantc.Model, Any]:
    library = folder / f"model-{dynamic}.so"
    model = quantc.compile(
        flow.quantized,
        flow.batches[0],
        flow.dynamic_shapes,
        library,
        quantize_dynamically=dynamic,
        unquantize_indices=flow.unquantize_indices,
        threads=1,
    )
    return model, json.loads(
        subprocess.check_output([BIN / "quantc", "inspect", "--json", library])
    )


def count_words_heard(heard: str) -> int:
    spoken = re.findall(r"\w+", sentences.EVALUATION[0].upper())
    matcher = difflib.SequenceMatcher(a=spoken, b=heard.split())
    return sum(block.size for block in matcher.get_matching_blocks())


@torch.no_grad()  # type: ignore[untyped-decorator]
def check_accuracy(flow: Flow, reference: Any, models: dict[str, quantc.Model]) -> bool:
    """Batches of one size are measured together."""
    passed, peer = True, "PyTorch" if flow.runs_in_pytorch else "intent"
    for size in (1, 3):
        batches = [batch for batch in flow.batches if len(batch[0]) == size]
        expected = torch.cat([flow.original(*batch) for batch in batches])
        with contextlib.nullcontext() if flow.runs_in_pytorch else Intent():
            theirs = torch.cat([reference(*batch) for batch in batches])
        for name, model in models.items():
            ours = torch.cat([model(*batch) for batch in batches])
            errors = distance(ours, expected), distance(theirs, expected)
            passed &= errors[0] <= MAX_DISTANCE_RATIOS[flow.runs_in_pytorch] * errors[1]
            print(f"  batch {size}: {name} {errors[0]:.4f}, {peer} {errors[1]:.4f}")
            if flow.transcribe and size == 1:
                heard = flow.transcribe(ours), flow.transcribe(theirs)
                passed &= count_words_heard(heard[0]) >= count_words_heard(heard[1])
                print(f"  quantc heard:  {heard[0]}\n  PyTorch heard: {heard[1]}")
    return passed


@torch.no_grad()  # type: ignore[untyped-decorator]
def compare_speed(flow: Flow, reference: Any, models: dict[str, quantc.Model], rounds: int) -> None:
    peers = {"PyTorch float": flow.original} | (
        {"PyTorch int8": reference} if flow.runs_in_pytorch else {}
    )
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    runs = {name: partial(each, *flow.batches[0]) for name, each in (models | peers).items()}
    times = time_in_turns({name: partial(time_briefly, run) for name, run in runs.items()}, rounds)
    torch.set_num_threads(threads)
    for name in models:
        for peer in peers:
            ratio = statistics.median(np.divide(times[peer], times[name]))
            ours, theirs = statistics.median(times[name]), statistics.median(times[peer])
            print(f"  {name} {ours:.0f} ms, {peer} {theirs:.0f} ms: {ratio:.2f} times as fast")


def compare(flow: Flow, rounds: int) -> bool:
    models = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in ["quantc", "quantc dynamic"][: 1 if flow.runs_in_pytorch else 2]:
            models[name], summary = build(flow, Path(folder), dynamic=name != "quantc")
            share = summary["int8_macs"] / max(summary["quantized_macs"], 1)
            print(f"  {name}: {summary['int8_share']:.1%} in int8, {share:.1%} of the quantized")
    reference = flow.reference or flow.quantized
    passed = check_accuracy(flow, reference, models) and share >= 0.95
    if rounds:
        compare_speed(flow, reference, models, rounds)
    print("  ok" if passed else "  FAILED", flush=True)
    return bool(passed)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench pytorch", description=__doc__)
    parser.add_argument("--flow", action="append", choices=FLOWS, help="default: all")
    parser.add_argument("--rounds", type=int, default=5, help="0 leaves out the timing")
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    print_processor()
    print(f"PyTorch {torch.__version__}. Each batch shows distances to float.")
    passed = True
    for name in flags.flow or FLOWS:
        print(f"\n{name}", flush=True)
        torch.manual_seed(0)
        passed &= compare(FLOWS[name](), flags.rounds)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
