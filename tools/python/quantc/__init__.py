"""Runs compiled models, and compiles and quantizes others. See docs/python.md."""

# The names are in `_public`, which is loaded at their first use. So `python -m quantc` does not
# import NumPy before the program does, which may first set variables such as OMP_NUM_THREADS.

import importlib
from typing import TYPE_CHECKING

from .torch.registration import register_backend as _register_backend

_register_backend()

if TYPE_CHECKING:
    from ._public import *  # noqa: F403
else:

    def _load() -> dict[str, object]:
        public = importlib.import_module("._public", __name__)
        globals().update({x: getattr(public, x) for x in public.__all__}, __all__=public.__all__)
        return globals()

    def __getattr__(name: str) -> object:
        if name not in _load():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return list(_load())
