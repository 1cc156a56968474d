"""`python -m quantc`, which runs a program with quantc's sessions, or one of the commands."""

import pkgutil
import runpy
import sys
import types
from pathlib import Path

from .commands import NAMES as COMMAND_NAMES
from .ort.patch import patch_onnxruntime

_EXIT_USAGE = 2
_USAGE = """\
usage: python -m quantc SCRIPT [ARG...]
       python -m quantc -m MODULE [ARG...]
       python -m quantc {build | embed | chat | transcribe | serve} SOURCE ...
       python -m quantc cache {list | fill MODEL... | clear}
       python -m quantc {--help | --version}
"""
_HELP = """
Runs a Python program unedited, with quantc's sessions in place of ONNX Runtime's.
Each model is compiled at its first use, and kept in a cache. `cache` lists those
models, compiles some ahead of time, or removes them all.

environment variables:
  QUANTC_FLAGS          flags of `quantc compile` for each model, such as --quantize-float
  QUANTC_FALLBACK=0     what quantc refuses is an error, and does not go to ONNX Runtime
  QUANTC_CACHE          the cache's folder (default: ~/.cache/quantc)
  QUANTC_CACHE_LIMIT    the cache's largest size (default: 10G)
  QUANTC_CACHE_BYTES=1  also keep the models that a program gives as bytes
  QUANTC_MAX_TARGET     the best target to use, such as x86-avx2

example:
  QUANTC_FLAGS=--quantize-float python -m quantc app.py
"""


def _refuse(message: str) -> int:
    print(f"quantc: error: {message}\n{_USAGE}", end="", file=sys.stderr)
    return _EXIT_USAGE


def _print_version() -> int:
    from .compiler.errors import CompileError  # Imports NumPy.
    from .ort.options import get_build_info

    try:
        print(get_build_info())
    except CompileError as error:
        print(f"quantc: error: {error}", file=sys.stderr)
        return 1
    return 0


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
            print(_USAGE + _HELP, end="")
        case ["--version"]:
            return _print_version()
        case ["cache", *rest]:
            from .ort.cache_command import run_cache_command  # Imports NumPy.

            return run_cache_command(rest)
        case [name, *rest] if name in COMMAND_NAMES:
            from .commands.main import run_command  # Imports NumPy.

            return run_command(name, rest)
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
            return _refuse("expected a script, -m MODULE, or a command")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
