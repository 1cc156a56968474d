"""The command-line flags that several commands have."""

import argparse
import sys
from pathlib import Path

from common.measure import describe_processor
from common.programs import BIN


def make_parser(description: str | None, has_cache: bool = False) -> argparse.ArgumentParser:
    command = f"tools/dev bench {Path(sys.argv[0]).stem}"
    parser = argparse.ArgumentParser(prog=command, description=description)
    if has_cache:
        about = "for the models that are fetched or built"
        parser.add_argument("--cache", type=Path, default=BIN.parent / "bench", help=about)
    return parser


def add_baseline_flags(parser: argparse.ArgumentParser) -> None:
    """For a command that can time another build of quantc beside this one."""
    parser.add_argument("--baseline", type=Path, help="the bin folder of another build to time")
    parser.add_argument("--no-peers", action="store_true", help="time no engine but quantc")
    about = "with --baseline, compile this many times and compare the best"
    parser.add_argument("--compile-rounds", type=int, default=1, help=about)


def parse_flags(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Also creates the cache, and prints the processor, since the figures depend on it."""
    flags = parser.parse_args()
    if "cache" in flags:
        flags.cache.mkdir(parents=True, exist_ok=True)
    print(f"Processor: {describe_processor()}")
    return flags
