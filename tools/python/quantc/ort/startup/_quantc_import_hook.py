"""Calls a function on onnxruntime once a program imports it, without importing it any sooner.

A child process loads this file without its package, and may be an older Python.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MODULE = "onnxruntime"


class _Finder:
    def __init__(self, act: Callable[[Any], None]) -> None:
        self._act = act

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != _MODULE:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (x.find_spec(name, path, target) for x in later if hasattr(x, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                execute(module)
                if module.__name__ == _MODULE:
                    self._act(module)

            spec.loader.exec_module = execute_and_act
        return spec


def when_imported(act: Callable[[Any], None]) -> None:
    if module := sys.modules.get(_MODULE):
        act(module)
    else:
        sys.meta_path.insert(0, _Finder(act))
