"""Finds the files of a model that a user names."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..compiler.errors import CompileError
from ..tasks.folder import LIBRARY, MANIFEST
from . import hub

_GGUF_MAGIC = b"GGUF"
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Source:
    """`name` may be stored and shown, so it holds no local path. `gguf_file` lies in `folder`.

    The folder of a snapshot from the hub is named after its commit, so its files never change.
    """

    name: str
    folder: Path
    gguf_file: str | None = None
    is_snapshot: bool = False

    @property
    def loading_options(self) -> dict[str, Any]:
        """The keywords for each `from_pretrained` of transformers."""
        gguf = {"gguf_file": self.gguf_file} if self.gguf_file else {}
        return {"trust_remote_code": False, "local_files_only": True, **gguf}

    def read_json(self, name: str) -> Any:
        """None if the model has no such file."""
        if self.gguf_file or not (path := self.folder / name).is_file():
            return None
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise CompileError(f"{path} is no valid JSON ({error}); fetch it again") from None

    def list_files(self) -> list[Path]:
        """The files that a build may read."""
        if self.gguf_file:
            return [self.folder / self.gguf_file]
        paths = *self.folder.glob("*"), *self.folder.glob("[!.]*/*")
        return sorted(x for x in paths if x.is_file() and not x.name.startswith("."))


def _read_start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER))


def _refuse_pointer(path: Path) -> None:
    if _read_start(path) == _LFS_POINTER:
        raise CompileError(f"{path} is a Git LFS pointer; fetch the file with 'git lfs pull'")


def _find_in_file(name: str, path: Path) -> Source:
    _refuse_pointer(path)
    if _read_start(path).startswith(_GGUF_MAGIC):
        return Source(name, path.parent, path.name)
    if (path.parent / "config.json").is_file() and path.suffix != ".onnx":
        raise CompileError(f"{path} is one file of a model; pass its folder, {path.parent}")
    raise CompileError(
        f"{path} is no GGUF file; pass a model's name or folder, or give an ONNX model or a "
        "PyTorch archive to 'quantc compile'"
    )


def _find_in_folder(name: str, folder: Path) -> Source:
    if any((folder / each).is_file() for each in ("config.json", "modules.json")):
        for path in *folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin"):
            _refuse_pointer(path)
        return Source(name, folder)
    if (folder / LIBRARY).is_file():
        raise CompileError(f"{folder} has a library, but no {MANIFEST}; copy or build it again")
    if files := sorted(map(str, folder.glob("*.gguf"))):
        raise CompileError(f"{folder} has no config.json; pass one of {', '.join(files)}")
    raise CompileError(f"{folder} has no config.json; pass a folder that save_pretrained wrote")


def _find_at(name: str, path: Path) -> Source:
    return _find_in_folder(name, path) if path.is_dir() else _find_in_file(name, path)


def find_source(source: str | os.PathLike[str]) -> Source:
    """A path that exists comes first. Other text is a name on the hub, and is downloaded."""
    path = Path(source).expanduser().absolute()
    if path.exists() and os.fspath(source):
        return _find_at(Path(os.path.normpath(path)).name, path)
    if isinstance(source, str) and hub.is_name(source):
        return replace(_find_at(source, hub.download(source)), is_snapshot=True)
    raise CompileError(f"cannot open {os.fspath(source)!r}: no such file or folder")
