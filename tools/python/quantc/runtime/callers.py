"""Looks up the stack for the code that called this package."""

import inspect
import warnings


def list_callers() -> list[str]:
    """The top-level package of each frame, from this function's caller outwards."""
    packages, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        packages.append(str(frame.f_globals.get("__name__")).partition(".")[0])
    return packages


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """The warning points at the innermost line outside this package."""
    depth = next((i for i, name in enumerate(list_callers()) if name != "quantc"), 0)
    warnings.warn(message, category, stacklevel=depth + 1)
