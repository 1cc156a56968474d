"""Builds two Q4_K_M files, and compares their size, their logits and their speed with llama.cpp."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import quantc
from common.flags import make_parser, parse_flags
from common.measure import distance, print_verdict
from common.programs import BIN, measure_command, output_of
from common.token_rates import Timer, race, time_llama, time_quantc
from models.gguf_files import find_llama_programs, make_gguf

_MOST_GROWTH = 1.15
# Both engines round the activations, in blocks of different sizes.
_MOST_DISTANCE = 0.1
_TEXT = "The river rose  12 feet in 1936, and the town moved up the hill. Its oldest street is"


def compare_results(programs: Path, file: Path, folder: Path) -> bool:
    """Prints whether both cut a text into the same tokens, and how near their logits are."""
    saved = folder.with_name("logits")
    flags = "--save-logits", "--logits-output-dir", saved, "--log-disable"
    output_of(programs / "llama-debug", "-m", file, "-p", _TEXT, *flags)
    tokens = np.fromfile(saved / f"llamacpp-{file.stem}-tokens.bin", np.int32).tolist()
    expected = np.fromfile(saved / f"llamacpp-{file.stem}.bin", np.float32)
    model = quantc.from_pretrained(folder)
    state = model.generator.start()
    state.append(tokens)
    is_same = model.tokenizer.encode(_TEXT).ids == tokens
    apart = distance(state.logits, expected)
    print(f"  {'the same' if is_same else 'OTHER'} tokens; the logits are {apart:.3f} apart")
    return bool(is_same and apart <= _MOST_DISTANCE)


def compare_rates(peer: Path | None, file: Path, library: Path, rounds: int) -> None:
    prompt = np.random.default_rng(0).integers(100, 40000, 256).tolist()
    titles = " llama.cpp, prompt | llama.cpp, decoding |" if peer else ""
    print(f"| Threads | Prompt, tokens/s | Decoding, tokens/s |{titles}")
    for threads in 1, 2:
        timers: dict[str, Timer] = {
            "quantc": partial(time_quantc, quantc.Generator(library, threads=threads)),
        }
        if peer:
            timers["llama.cpp"] = partial(time_llama, peer, file, threads)
        print(f"| {threads} | {race(timers, prompt, rounds)} |", flush=True)


def main() -> None:
    parser = make_parser(__doc__, has_cache=True)
    about = "a llama-bench built for this processor; conda-forge's uses no AVX, so it is not timed"
    parser.add_argument("--llama-bench", type=Path, help=about)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parse_flags(parser)
    programs, passed = find_llama_programs(flags.cache), True
    for is_seeded in False, True:
        file = make_gguf(flags.cache, programs, "Q4_K_M", is_seeded=is_seeded)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "built")
            command = BIN / "quantc", "build", file, "-o", folder
            seconds, peak = measure_command(Path(scratch), *command)
            size = (folder / "model.so").stat().st_size
            growth = size / file.stat().st_size
            print(f"{file.name}: built in {seconds:.0f} s and {peak / 1e9:.1f} GB")
            print(f"  the library has {size / 1e6:.0f} MB, {growth:.3f} times the file's")
            passed &= compare_results(programs, file, folder) and growth <= _MOST_GROWTH
            compare_rates(flags.llama_bench, file, folder / "model.so", flags.rounds)
    print_verdict(passed)
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
