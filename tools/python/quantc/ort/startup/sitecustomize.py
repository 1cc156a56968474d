"""Python runs this at the start of each child of a process that has patched ONNX Runtime."""

import importlib.machinery
import importlib.util
import os
import sys

from _quantc_import_hook import when_imported  # type: ignore[import-not-found]

# Importing pathlib would slow the start of every child.
_FOLDER = os.path.dirname(__file__)  # noqa: PTH120


def _execute(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


def _patch(onnxruntime: object) -> None:
    """Takes the parent's quantc, which need not be on this process's path."""
    if sys.version_info < (3, 11):  # noqa: UP036
        print("quantc needs Python 3.11, so this process keeps ONNX Runtime", file=sys.stderr)
        return
    if "quantc" not in sys.modules:
        package_parent = _FOLDER.rsplit(os.sep, 3)[0]
        _execute(importlib.machinery.PathFinder.find_spec("quantc", [package_parent]))
    importlib.import_module("quantc.ort.redirect").redirect(onnxruntime)


when_imported("onnxruntime", _patch)
# This file hides the installation's own sitecustomize, which must still run.
sys.path[:] = [each for each in sys.path if each != _FOLDER]
_execute(importlib.machinery.PathFinder.find_spec("sitecustomize"))
