"""Makes quantc run a program's ONNX Runtime sessions, in its child processes too."""

import os
from pathlib import Path
from typing import Any

from .startup._quantc_import_hook import when_imported


def _redirect(onnxruntime: Any) -> None:
    # This imports NumPy, so it waits until the program has set variables such as OMP_NUM_THREADS.
    from .redirect import redirect

    redirect(onnxruntime)


def patch_onnxruntime() -> None:
    """Sessions that are made from here on are quantc's. See docs/python.md."""
    when_imported("onnxruntime", _redirect)
    folder = str(Path(__file__).resolve().with_name("startup"))
    paths = os.environ.get("PYTHONPATH", "")
    if folder not in paths.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, paths]))
