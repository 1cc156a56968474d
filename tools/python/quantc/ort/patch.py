"""Makes a program's ONNX Runtime sessions quantc's, in its process and in that one's children."""

import os
from pathlib import Path
from typing import Any

from .startup._quantc_import_hook import when_imported


def _take_over(onnxruntime: Any) -> None:
    from .redirect import take_over  # Imports NumPy, which is the program's to do first.

    take_over(onnxruntime)


def patch_onnxruntime() -> None:
    """Sessions that are made from here on are quantc's. See docs/python.md."""
    when_imported(_take_over)
    folder = str(Path(__file__).resolve().with_name("startup"))
    paths = os.environ.get("PYTHONPATH", "")
    if folder not in paths.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, paths]))
