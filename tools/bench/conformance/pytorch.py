"""Compares quantc with PyTorch on models quantized there. docs/performance.md gives the method."""

import contextlib
import difflib
import re
import statistics
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import torch

import quantc
from common.flags import make_parser, parse_flags
from common.measure import distance, median_ratio, print_verdict, time_runs
from common.programs import read_summary, share_in_int8
from conformance._fake_quantization import FakeQuantization
from inputs import sentences
from models.torch_flows import FLOWS, Flow

# The most that quantc's distance to float may be, as a multiple of the reference's. The key says
# whether PyTorch can run the model. If not, the reference is FakeQuantization.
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
    return model, read_summary(library)


def count_words_heard(heard: str) -> int:
    spoken = re.findall(r"\w+", sentences.EVALUATION[0].upper())
    matcher = difflib.SequenceMatcher(a=spoken, b=heard.split())
    return sum(block.size for block in matcher.get_matching_blocks())


@torch.no_grad()  # type: ignore[untyped-decorator]
def check_accuracy(flow: Flow, reference: Any, models: dict[str, quantc.Model]) -> bool:
    """Batches of one size are measured together."""
    passed, peer = True, "PyTorch" if flow.runs_in_pytorch else "fake quantization"
    for size in (1, 3):
        batches = [batch for batch in flow.batches if len(batch[0]) == size]
        expected = torch.cat([flow.original(*batch) for batch in batches])
        with contextlib.nullcontext() if flow.runs_in_pytorch else FakeQuantization():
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
    times = time_runs(runs, rounds)
    torch.set_num_threads(threads)
    for name in models:
        for peer in peers:
            ratio = median_ratio(times[peer], times[name])
            ours, theirs = statistics.median(times[name]), statistics.median(times[peer])
            print(f"  {name} {ours:.0f} ms, {peer} {theirs:.0f} ms: {ratio:.2f} times as fast")


def compare(flow: Flow, rounds: int) -> bool:
    models = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in ["quantc", "quantc dynamic"][: 1 if flow.runs_in_pytorch else 2]:
            models[name], summary = build(flow, Path(folder), dynamic=name != "quantc")
            share = share_in_int8(summary)
            print(f"  {name}: {summary['int8_share']:.1%} in int8, {share:.1%} of the quantized")
    reference = flow.reference or flow.quantized
    passed = check_accuracy(flow, reference, models) and share >= 0.95
    if rounds:
        compare_speed(flow, reference, models, rounds)
    print_verdict(passed)
    return bool(passed)


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--flow", action="append", choices=FLOWS, help="default: all")
    parser.add_argument("--rounds", type=int, default=5, help="0 leaves out the timing")
    flags = parse_flags(parser)
    warnings.simplefilter("ignore")
    print(f"PyTorch {torch.__version__}. Each batch shows distances to float.")
    passed = True
    for name in flags.flow or FLOWS:
        print(f"\n{name}", flush=True)
        torch.manual_seed(0)
        passed &= compare(FLOWS[name](), flags.rounds)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
