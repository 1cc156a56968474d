"""`python -m quantc cache`."""

import argparse
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

from ..compiler.cache_folder import close_to_others, find_root, list_entries, read_limit, trim
from ..compiler.errors import CompileError
from ..runtime.library import RunError, read_summary
from .session import InferenceSession


def _describe(library: Path) -> str:
    try:
        built = read_summary(library)["built"]
    except RunError:
        return "damaged"
    text = " ".join([built["sources"][0]["name"], *built["options"]])
    return "".join(each if each.isprintable() else "?" for each in text)


def _list() -> None:
    entries = list_entries()
    for entry in reversed(entries):
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used))
        print(f"{used} {entry.bytes / 1e6:9.1f} MB  {_describe(entry.library)}")
    total = sum(entry.bytes for entry in entries)
    print(f"{find_root()}: {total / 1e6:.1f} of {read_limit() / 1e6:.1f} MB")


def _fill(models: Sequence[str]) -> bool:
    """Goes on after a model that is refused."""
    succeeded = True
    for model in models:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "cannot use the cache")
                InferenceSession(model)
        except (CompileError, RunError, OSError, UserWarning) as error:
            print(f"{model}: {error}", file=sys.stderr)
            succeeded = False
    return succeeded


def run_cache_command(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m quantc cache")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("list", help="show each library, the last used first")
    fill = actions.add_parser("fill", help="compile models as a session would, with QUANTC_FLAGS")
    fill.add_argument("models", nargs="+", metavar="MODEL")
    actions.add_parser("clear", help="remove every library")
    arguments = parser.parse_args(words)
    try:
        close_to_others()
        if arguments.action == "fill":
            return 0 if _fill(arguments.models) else 1
        if arguments.action == "list":
            _list()
        else:
            trim(0)
    except (CompileError, OSError) as error:
        print(f"quantc: error: {error}", file=sys.stderr)
        return 1
    return 0
