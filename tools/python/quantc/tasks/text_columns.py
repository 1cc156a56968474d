"""Applies a built folder to columns of text in Arrow's tables, for `quantc.ray`."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .folder import MANIFEST, BuiltFolder, TaskKind
from .opening import open_task

_TEXT_TYPES = pa.string(), pa.large_string(), pa.string_view()


def _check_holds_text(name: str, schema: pa.Schema) -> None:
    if name not in schema.names:
        raise ValueError(f"the source has no column {name!r}; name one in `text`")
    kind = schema.field(name).type
    if (kind.value_type if pa.types.is_dictionary(kind) else kind) not in _TEXT_TYPES:
        raise ValueError(f"column {name!r} holds {kind}, and not text")


def _read_texts(name: str, batch: pa.Table) -> list[str]:
    if batch[name].null_count:
        raise ValueError(f"column {name!r} has nulls")
    return list(batch[name].to_pylist())


def _compute(
    model: Any, task: TaskKind, columns: Sequence[str], batch: pa.Table
) -> Mapping[str, NDArray[Any]]:
    texts, *others = (_read_texts(name, batch) for name in columns)
    if task == TaskKind.EMBEDDER:
        return {"embedding": model.encode(texts)}
    if task == TaskKind.CLASSIFIER:
        return {"score": model.predict(list(zip(texts, *others, strict=True)) if others else texts)}
    answer = model.chat if model.has_chat_template else model.complete
    # With a seed, a task that is retried gives the same replies.
    return {"reply": np.array([str(answer(text, seed=0)) for text in texts], object)}


class TextColumns:
    """Holds the folder's files, so that it can travel to a worker on another machine."""

    def __init__(self, path: Path, columns: str | Sequence[str], schema: pa.Schema) -> None:
        folder = BuiltFolder.read(path)
        folder.check_is_whole()
        self._columns = [columns] if isinstance(columns, str) else list(columns)
        if folder.task == TaskKind.TRANSCRIBER:
            raise ValueError(f"{path} is a transcriber, which takes no column of text")
        if not 0 < len(self._columns) <= (2 if folder.task == TaskKind.CLASSIFIER else 1):
            raise ValueError("`text` names one column or, for a reranker's pairs, two")
        for name in self._columns:
            _check_holds_text(name, schema)
        self._files = {name: (path / name).read_bytes() for name in (MANIFEST, *folder.files)}

    def open(self, threads: int) -> Callable[[pa.Table], Mapping[str, NDArray[Any]]]:
        """Returns what gives a batch's new columns. An open task needs its files no more."""
        with tempfile.TemporaryDirectory(prefix="quantc-") as path:
            for name, content in self._files.items():
                Path(path, name).write_bytes(content)
            folder = BuiltFolder.read(Path(path))
            return partial(_compute, open_task(folder, threads), folder.task, self._columns)
