"""usage: python -m quantc SCRIPT [ARG...]      runs a program with quantc's sessions
python -m quantc -m MODULE [ARG...]   in place of ONNX Runtime's
python -m quantc cache list | fill MODEL... | clear
"""

import pkgutil
import runpy
import sys
import types
from pathlib import Path

from ._patch import patch_onnxruntime

_EXIT_USAGE = 2


def _refuse(message: str) -> int:
    print(f"quantc: error: {message}\n{__doc__}", end="", file=sys.stderr)
    return _EXIT_USAGE


def _replace_main() -> types.ModuleType:
    """runpy's public functions put this module back when the program's last line has run.

    The program's threads and pools may then still be pickling its functions by name.
    """
    sys.modules["__main__"] = types.ModuleType("__main__")
    return sys.modules["__main__"]


def _run_module(name: str, *, sets_argv: bool) -> None:
    """Through the function that Python's own -m calls."""
    _replace_main()
    runpy._run_module_as_main(name, sets_argv)  # type: ignore[attr-defined]


def _run_script(path: Path) -> None:
    # A folder or a zip file.
    is_package = pkgutil.get_importer(str(path)) is not None
    if not sys.flags.safe_path:
        del sys.path[0]
    if is_package:
        sys.path.insert(0, str(path))
        _run_module("__main__", sets_argv=False)
        return
    if not sys.flags.safe_path:
        sys.path.insert(0, str(path.resolve().parent))
    program = _replace_main()
    program.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(program))


def main(words: list[str]) -> int:
    """The program sees the arguments and the path that Python would have given it."""
    match words:
        case ["-h" | "--help"]:
            print(__doc__, end="")
        case ["cache", *rest]:
            from ._cache_command import run_cache_command  # Imports NumPy.

            return run_cache_command(rest)
        case ["-m", module, *rest]:
            patch_onnxruntime()
            sys.argv[:] = [module, *rest]
            _run_module(module, sets_argv=True)
        case [script, *_] if not script.startswith("-"):
            if not Path(script).exists():
                return _refuse(f"cannot open {script!r}: no such file")
            patch_onnxruntime()
            sys.argv[:] = words
            _run_script(Path(script).absolute())
        case _:
            return _refuse("expected a script, -m MODULE, or cache")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
