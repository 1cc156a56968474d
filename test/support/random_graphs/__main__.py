"""Checks many random graphs. docs/testing.md describes the checks."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from harness import BIN

from .trials import run_trial

COUNTS = {"import": 20000, "passes": 20000, "native": 5000, "regions": 5000, "targets": 300}

parser = argparse.ArgumentParser(prog="tools/dev check graphs", description=__doc__)
parser.add_argument("--check", action="append", choices=COUNTS, help="default: all")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, help=f"default: {COUNTS}")
parser.add_argument("--jobs", type=int, help="default: one for each core")
flags = parser.parse_args()

failures = 0
with ProcessPoolExecutor(flags.jobs) as pool:
    for check in flags.check or COUNTS:
        seeds = range(flags.first, flags.first + (flags.count or COUNTS[check]))
        trial = partial(run_trial, check, findings=BIN.parent / "findings")
        earlier, compared = failures, []
        for outcome in pool.map(trial, seeds):
            compared += outcome.compared
            if outcome.failure:
                print(outcome.failure, flush=True)
                failures += 1
        print(
            f"{check}: {failures - earlier} of {len(seeds)} graphs failed;",
            f"{sum(compared)} results compared, {compared.count(False)} empty or too large",
            flush=True,
        )
sys.exit(failures > 0)
