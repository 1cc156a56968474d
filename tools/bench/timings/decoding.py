"""Times SmolLM2 with 4-bit weights, for one sequence and for many, beside GenAI and llama.cpp."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import quantc
from common.flags import add_baseline_flags, make_parser, parse_flags
from common.measure import median_ratio, time_in_turns
from common.programs import BIN, Compiled, compare_compile_times, output_of
from common.targets import SHARE_OF_RATIOS, Targets
from models import hub
from models.decoder_exports import build_with_genai
from models.gguf_files import make_gguf
from models.llama_programs import add_llama_flag, get_llama_programs
from timings._decoders import Decoder, GenAI, LlamaCpp, Quantc

_SEQUENCES, _PROMPT_LENGTHS, _LENGTH_BEFORE_DECODING = (1, 4, 8, 16, 32), (64, 512), 64
_DECODING_RATIO, _PROMPT_RATIO = 2 * SHARE_OF_RATIOS, 2.5 * SHARE_OF_RATIOS
# Two runs of one build differ by about this much.
_LEAST_SHARE_OF_BASELINE = 0.97
_TOKENS = np.random.default_rng(0).integers(100, 40000, (max(_SEQUENCES), max(_PROMPT_LENGTHS)))

Timers = dict[str, Callable[[], float]]


def race(timers: Timers, rounds: int, least: float | None, targets: Targets) -> str:
    """Returns the cells of a row. After the first round, only the fastest peer takes turns."""
    rates = time_in_turns(timers, 1)
    ours, *peers = timers
    fastest = sorted(peers, key=lambda name: rates[name][0])[-1:]
    for name, more in time_in_turns({x: timers[x] for x in (ours, *fastest)}, rounds - 1).items():
        rates[name] += more
    cells = [f"{np.median(each):.0f}" for each in rates.values()]
    for name in fastest:
        ratio = median_ratio(rates[ours], rates[name])
        cells.append(f"{ratio:.2f}" if least is None else targets.check_least(ratio, least))
    return " | ".join(cells)


def compare_rates(
    engines: dict[str, Decoder], threads: int, flags: argparse.Namespace, targets: Targets
) -> None:
    ratio_title = " To the fastest peer |" * (len(engines) > 1)
    print(f"| Tokens a second, {threads=} | {' | '.join(engines)} |{ratio_title}")
    for length in _PROMPT_LENGTHS:
        prompt = _TOKENS[0, :length]
        timers: Timers = {name: partial(x.time_prompt, prompt) for name, x in engines.items()}
        cells = race(timers, flags.rounds, _PROMPT_RATIO, targets)
        print(f"| A prompt of {length} | {cells} |", flush=True)
    for sequences in flags.sequences:
        work = _TOKENS[:sequences, :_LENGTH_BEFORE_DECODING], max(flags.tokens, 96 // sequences)
        timers = {name: partial(x.time_decoding, *work) for name, x in engines.items()}
        cells = race(timers, flags.rounds, _DECODING_RATIO if sequences > 1 else None, targets)
        print(f"| Decoding, {sequences} at once | {cells} |", flush=True)


def compare_with_baseline(ours: Quantc, other: Quantc, rounds: int, targets: Targets) -> None:
    for length in _PROMPT_LENGTHS:
        prompt = _TOKENS[:1, :length]
        timers: Timers = {
            "ours": partial(ours.time_decoding, prompt, 48),
            "other": partial(other.time_decoding, prompt, 48),
        }
        cells = race(timers, rounds, _LEAST_SHARE_OF_BASELINE, targets)
        print(f"| One sequence after {length} tokens, and the baseline's | {cells} |", flush=True)


def compute_logits(library: Path, programs: Path) -> str:
    """The logits after a prompt and a step, by the Python package of the library's build."""
    code = f"""import quantc
state = quantc.Generator({str(library)!r}).start()
state.append({_TOKENS[0, :31].tolist()})
state.append([100])
print(state.logits.tobytes().hex())"""
    package = programs.resolve().parents[1] / "tools/python"
    return output_of("env", f"PYTHONPATH={package}", sys.executable, "-c", code)


def compile_baseline(source: Path, ours: Compiled, flags: argparse.Namespace) -> Compiled:
    other = Compiled(source, ours.folder / "baseline", "--generate", programs=flags.baseline)
    compare_compile_times(ours, other, flags.compile_rounds)
    is_same = compute_logits(ours.library, BIN) == compute_logits(other.library, flags.baseline)
    print(f"  the baseline gives {'the same' if is_same else 'OTHER'} bits")
    return other


def compare_starts(source: Path, library: Path) -> None:
    prompt, start = _TOKENS[0, :32], time.perf_counter()
    next(quantc.Generator(library, threads=1).generate(prompt))
    middle = time.perf_counter()
    GenAI(source, threads=1).time_prompt(prompt)
    ours, theirs = middle - start, time.perf_counter() - middle
    print(f"First token, with loading: {ours:.2f} s, GenAI {theirs:.2f} s")


def open_peers(source: Path, threads: int, flags: argparse.Namespace) -> dict[str, Decoder]:
    programs = get_llama_programs(flags)
    llama = partial(LlamaCpp, programs, make_gguf(flags.cache, programs, "Q4_0"), threads)
    return {
        "GenAI": GenAI(source, threads),
        "llama.cpp": llama(flash_attention="off"),
        "llama.cpp, flash attention": llama(flash_attention="on"),
    }


def main() -> None:
    parser = make_parser(__doc__, has_cache=True)
    add_llama_flag(parser)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--sequences", type=int, nargs="+", choices=range(1, 33), metavar="N")
    parser.add_argument("--tokens", type=int, default=16, help="the least that a sequence decodes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.set_defaults(sequences=_SEQUENCES)
    add_baseline_flags(parser)
    flags, targets = parse_flags(parser), Targets()
    source = build_with_genai(hub.SMOL, "int4", flags.cache)
    with tempfile.TemporaryDirectory() as scratch:
        ours = Compiled(source, Path(scratch), "--generate")
        print(f"{ours.library.stat().st_size / 1e6:.0f} MB, compiled in {ours.describe_cost()}")
        other = compile_baseline(source, ours, flags) if flags.baseline else None
        if not flags.no_peers:
            compare_starts(source, ours.library)
        for threads in flags.threads:
            engine = Quantc(ours, threads)
            peers = {} if flags.no_peers else open_peers(source, threads, flags)
            compare_rates({"quantc": engine, **peers}, threads, flags, targets)
            if other:
                compare_with_baseline(engine, Quantc(other, threads), flags.rounds + 2, targets)
    targets.finish()


if __name__ == "__main__":
    main()
