"""Runs the command NAME, a module of timings or conformance: `python tools/bench NAME [flags]`."""

import runpy
import sys
from pathlib import Path

COMMANDS = {
    path.stem: f"{folder}.{path.stem}"
    for folder in ("timings", "conformance")
    for path in sorted(Path(__file__).with_name(folder).glob("[a-z]*.py"))
}

name = sys.argv.pop(1) if len(sys.argv) > 1 else "speed"
if name not in COMMANDS:
    sys.exit(f"there is no benchmark '{name}'; choose from {', '.join(COMMANDS)}")
runpy.run_module(COMMANDS[name], run_name="__main__", alter_sys=True)
