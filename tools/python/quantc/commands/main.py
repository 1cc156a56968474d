"""Parses a command's flags, runs it, and turns its failure into a message and a status."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from ..compiler.errors import ArgumentError, CompileError
from ..runtime.library import RunError

_EXIT_FAILURE, _EXIT_USAGE, _EXIT_BY_SIGNAL = 1, 2, 128


def run_command(name: str, words: Sequence[str]) -> int:
    """A command is a module with a docstring, `EXAMPLES`, `add_flags` and `run`."""
    command = importlib.import_module(f"{__package__}.{name}")
    examples = "".join(f"\n  quantc {name} {each}" for each in command.EXAMPLES)
    parser = argparse.ArgumentParser(
        f"quantc {name}",
        description=command.__doc__,
        epilog=f"examples:{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.add_flags(parser)
    flags = parser.parse_intermixed_args(words)
    # As exceptions, these let a build remove its unfinished files.
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, frame: sys.exit(_EXIT_BY_SIGNAL + number))
    try:
        command.run(flags)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _EXIT_BY_SIGNAL + signal.SIGINT
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BY_SIGNAL + signal.SIGPIPE
    except (CompileError, RunError, ImportError, OSError, UnicodeError) as error:
        print(f"quantc: error: {error}", file=sys.stderr)
        return _EXIT_USAGE if isinstance(error, ArgumentError) else _EXIT_FAILURE
    return 0
