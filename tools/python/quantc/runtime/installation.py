"""Finds the files that were built or installed with this package."""

import csv
import shutil
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
LIBQUANTC = "libquantc.so.0"


def find_installed(program: str) -> Path | None:
    """Looks in a checkout's build folder, among the wheel's files, and then on PATH."""
    candidates = [PACKAGE / "../../../build/bin" / program]
    # Importing importlib.metadata would take longer than all the rest of a small session's start.
    for record in PACKAGE.parent.glob("quantc-*.dist-info/RECORD"):
        names = [row[0] for row in csv.reader(record.read_text("utf-8").splitlines()) if row]
        candidates += [PACKAGE.parent / name for name in names if name.endswith(f"/{program}")]
        # `pip install --target` moves the programs here, and does not record that.
        candidates.append(PACKAGE.parent / "bin" / program)
    found = next(filter(Path.is_file, candidates), None) or shutil.which(program)
    return Path(found) if found else None


def list_libquantc_paths() -> Iterator[Path]:
    """Yields the wheel's copy, the one beside the programs, and a name for the system to find."""
    if (own := PACKAGE / LIBQUANTC).is_file():
        yield own
    program = find_installed("quantc")
    if program and (path := program.resolve().parent / "../lib" / LIBQUANTC).is_file():
        yield path
    yield Path(LIBQUANTC)
