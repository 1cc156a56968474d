"""`python -m quantc cache`, which is `quantc cache` with a way to fill it as sessions do."""

import argparse
import sys
import warnings
from collections.abc import Sequence

from ..compiler.errors import CompileError
from ..compiler.program import run_program
from ..runtime.library import RunError
from .session import InferenceSession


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
    if arguments.action == "fill":
        return 0 if _fill(arguments.models) else 1
    try:
        print(run_program(["cache", arguments.action]).output, end="")
    except CompileError as error:
        print(error, file=sys.stderr)
        return 1
    return 0
