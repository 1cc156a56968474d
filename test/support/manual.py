"""Runs the code blocks of a page of the manual."""

import re
import shutil
from pathlib import Path

from harness import ROOT, call

EXAMPLE = ROOT / "docs/example"


def read_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def check_excerpt(excerpt, whole):
    """Its lines must be there in order. Three dots stand for any text."""
    lines = map(str.strip, whole.splitlines())
    for wanted in excerpt.splitlines():
        pattern = ".*".join(map(re.escape, wanted.strip().split("...")))
        assert any(re.fullmatch(pattern, line) for line in lines), wanted


def run_page(page, scope=None, edit=lambda code: code):
    """Runs it in the current folder. Returns its Python names, and what its commands printed.

    A block of text must have been printed, and one of any other language must be in an example. One
    of MLIR must be an excerpt of what the last commands printed. `edit` may change each block.
    """
    shutil.copytree(EXAMPLE, Path.cwd(), dirs_exist_ok=True)
    scope, printed, latest = scope or {}, "", ""
    for language, code in read_blocks(page):
        code = edit(code)
        if language == "python":
            exec(code, scope)
        elif language == "text":
            assert code in printed
        elif language == "mlir":
            check_excerpt(code, latest)
        elif language != "sh":
            assert any(code in path.read_text() for path in EXAMPLE.iterdir()), code
        # CI itself runs the first kind. The page's test makes what the second would download.
        elif not code.startswith("tools/dev") and "pip install" not in code:
            latest = call("bash", "-eo", "pipefail", "-c", code).stdout
            printed += latest
    return scope, printed
