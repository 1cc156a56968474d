"""Turns texts into vectors, as SentenceTransformer does."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..runtime.library import RunError
from ..runtime.text import check_text
from .folder import BuiltFolder
from .text_encoder import Rows, TextEncoder

# The least length that torch.nn.functional.normalize divides by.
_LEAST_NORM = 1e-12


def normalize(rows: Rows) -> Rows:
    unit: Rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), _LEAST_NORM)
    return unit


class Embedder(TextEncoder):
    """`truncate_dim` is how many of an embedding's first elements are kept, or None for all."""

    description = "an embedder"

    def __init__(self, folder: BuiltFolder, threads: int) -> None:
        super().__init__(folder, threads)
        self.truncate_dim: int | None = folder.settings["truncate_dim"]

    @property
    def width(self) -> int:
        whole: int = self._settings["width"]
        return min(whole, self.truncate_dim or whole)

    def encode(
        self,
        texts: str | Iterable[str],
        prompt_name: str | None = None,
        prompt: str | None = None,
        *,
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        task: str | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
    ) -> Rows:
        """Returns [texts, width], or [width] for one string.

        `task` is "query" or "document", for a model that cuts those to lengths of their own. The
        last two keywords have no effect, and let a call of SentenceTransformer stay as it is.
        """
        width = self.truncate_dim if truncate_dim is None else truncate_dim
        if width is not None and width < 1:
            raise RunError(f"truncate_dim is {width}; expected at least 1")
        listed = [texts] if isinstance(texts, str | bytes | Mapping | None) else texts
        checked = [check_text(text, f"text {number}") for number, text in enumerate(listed)]
        limit = self._settings["task_lengths"].get(task) or self.max_seq_length
        rows = self._run(checked, self._find_prompt(prompt_name, prompt), limit)
        rows = np.ascontiguousarray(rows[:, :width])
        if normalize_embeddings:
            rows = normalize(rows)
        return rows[0] if isinstance(texts, str) else rows

    def _find_name(self, *names: str) -> str | None:
        return next((name for name in names if name in self.prompts), None)

    def encode_query(
        self, texts: str | Iterable[str], prompt_name: str | None = None, **options: Any
    ) -> Rows:
        """As `encode`, with the model's prompt and length for queries."""
        return self.encode(texts, prompt_name or self._find_name("query"), task="query", **options)

    def encode_document(
        self, texts: str | Iterable[str], prompt_name: str | None = None, **options: Any
    ) -> Rows:
        """As `encode`, with the model's prompt and length for documents."""
        name = prompt_name or self._find_name("document", "passage", "corpus")
        return self.encode(texts, name, task="document", **options)
