"""Plays many random scripts on every decoder. docs/testing.md describes the check."""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import ALL_TARGETS

from .subjects import SUBJECTS
from .trials import ACTIONS, Trials

parser = argparse.ArgumentParser(prog="tools/dev check steps", description=__doc__)
parser.add_argument("--decoder", action="append", choices=SUBJECTS, metavar="NAME")
parser.add_argument("--target", action="append", choices=ALL_TARGETS, help="default: all in turn")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=32, help="seeds for each decoder; default: 32")
parser.add_argument("--actions", type=int, default=ACTIONS, help="the length of a script")
parser.add_argument("--jobs", type=int, help="default: one for each core")
flags = parser.parse_args()


def check(name):
    targets = flags.target or ALL_TARGETS
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(SUBJECTS[name], Path(folder))
        found = (
            trials.find_difference(seed, targets[seed % len(targets)], actions=flags.actions)
            for seed in range(flags.first, flags.first + flags.count)
        )
        return name, list(filter(None, found))


failures = 0
with ProcessPoolExecutor(flags.jobs) as pool:
    for name, differences in pool.map(check, flags.decoder or SUBJECTS):
        summary = f"{name}: {len(differences)} of {flags.count} scripts failed"
        print(summary, *differences, sep="\n  ", flush=True)
        failures += len(differences)
sys.exit(failures > 0)
