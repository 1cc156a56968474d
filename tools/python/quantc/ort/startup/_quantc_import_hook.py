"""Calls a function on a module once a program imports it, without importing it any sooner.

A child process loads this file without its package, and may be an older Python.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _Finder:
    def __init__(self, name: str, act: Callable[[Any], None]) -> None:
        self._name, self._act = name, act

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (x.find_spec(name, path, target) for x in later if hasattr(x, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                execute(module)
                if module.__name__ == name:
                    self._act(module)

            spec.loader.exec_module = execute_and_act
        return spec


def when_imported(name: str, act: Callable[[Any], None]) -> None:
    if module := sys.modules.get(name):
        act(module)
    else:
        sys.meta_path.insert(0, _Finder(name, act))
