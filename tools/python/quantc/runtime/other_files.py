"""Says what a path holds that was given in place of a model."""

import os
import subprocess
from pathlib import Path
from typing import BinaryIO

from .installation import find_installed

NOT_COMPILED = "not a compiled model; make one with quantc compile"


def explain(path: str | os.PathLike[str]) -> str | None:
    """What quantc-run says of it. None on a machine that has this package and not its programs."""
    name = os.fspath(path)
    name = f"./{name}" if name.startswith("-") else name
    try:
        # quantc-run would load a library.
        if Path(name).is_file():
            with Path(name).open("rb") as file:
                if file.read(5) == b"\x7fELF\x02":
                    return "this is a compiled library; open it with quantc.load"
        elif Path(name).exists() and not Path(name).is_dir():
            return None
        command = [str(find_installed("quantc-run")), name]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except (OSError, ValueError):
        return None
    return done.stderr.partition(": error: ")[2].strip() or None


def open_model(path: str | os.PathLike[str]) -> BinaryIO:
    """Raises what `open` raises, with advice for a folder or the name of a model on a hub."""
    try:
        return Path(path).open("rb")
    except (FileNotFoundError, IsADirectoryError) as error:
        cause = (explain(path) or error.strerror or "").removeprefix("cannot open: ")
        raise type(error)(error.errno, cause, error.filename) from None
