"""Times short sentences under --padded-by, and checks that each keeps its bits."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from common.engines import Quantc
from common.flags import make_parser, parse_flags
from common.measure import Feed, median_ratio, print_verdict, time_runs
from common.programs import Compiled
from models.speed_suite import MODELS

FLAG = "--padded-by=attention_mask"
SENTENCES, FEWEST_TOKENS, MOST_TOKENS, ROUNDS = 64, 4, 14, 7


def count_changed_rows(batched: Quantc, alone: Quantc, feed: Feed) -> int:
    changed = 0
    for row, states in enumerate(batched.run(feed)):
        tokens = feed["attention_mask"][row].sum()
        own = alone.run({name: array[row : row + 1, :tokens] for name, array in feed.items()})
        changed += own.tobytes() != states[:tokens].tobytes()
    return changed


def report(name: str, path: Path, folder: Path, feed: Feed) -> bool:
    plain, skipping = Compiled(path, folder / "plain"), Compiled(path, folder / "skipping", FLAG)
    engines = {"plain": Quantc(plain), "one": Quantc(skipping), "two": Quantc(skipping, threads=2)}
    times = time_runs({key: partial(each.run, feed) for key, each in engines.items()}, ROUNDS)
    changed = sum(
        count_changed_rows(engines[key], engines["plain"], feed) for key in ("one", "two")
    )
    print(
        f"{name}: {np.median(times['one']):.1f} ms on one thread,"
        f" {median_ratio(times['plain'], times['one']):.2f}x the speed without the flag;"
        f" two threads {median_ratio(times['one'], times['two']):.2f}x one;"
        f" {changed} rows with other bits than alone",
        end="",
    )
    print_verdict(changed == 0)
    return changed == 0


def main() -> None:
    parser = make_parser(__doc__, has_cache=True)
    about = "an encoder whose first output has a row for each token; by default minilm-dynamic"
    parser.add_argument("--model", action="append", choices=MODELS, help=about)
    flags = parse_flags(parser)
    lengths = np.random.default_rng(0).integers(FEWEST_TOKENS, MOST_TOKENS + 1, (SENTENCES, 1))
    mask = np.arange(MOST_TOKENS) < lengths
    passed = True
    for name in flags.model or ["minilm-dynamic"]:
        model = MODELS[name]
        feed = {key: array * mask for key, array in model.feed((SENTENCES, MOST_TOKENS)).items()}
        source, timed = model.files(name, flags.cache)
        for path, label in {source: f"{name}, before quantizing", timed: name}.items():
            with tempfile.TemporaryDirectory() as folder:
                passed &= report(label, path, Path(folder), feed)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
