"""Scores texts and pairs of texts, as CrossEncoder or the text-classification pipeline does."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..runtime.library import RunError
from ..runtime.text import check_text
from .folder import BuiltFolder
from .text_encoder import Rows, Text, TextEncoder


def _check_item(item: Any, number: int) -> Text:
    if isinstance(item, Mapping):
        second = item.get("text_pair")
        item = item.get("text") if second is None else (item.get("text"), second)
    if not isinstance(item, list | tuple | np.ndarray):
        return check_text(item, f"text {number}")
    if len(item) != 2:
        raise RunError(f"pair {number} has {len(item)} parts; expected two texts")
    return check_text(item[0], f"text {number}"), check_text(item[1], f"text {number}")


class Classifier(TextEncoder):
    """`labels` names the columns of the scores."""

    description = "a classifier or a reranker"
    _advice_on_length = "pass truncation=True, or shorten it"

    def __init__(self, folder: BuiltFolder, threads: int) -> None:
        super().__init__(folder, threads)
        self.labels: list[str] = list(folder.settings["labels"])

    def _is_one_item(self, given: Any) -> bool:
        if isinstance(given, str | bytes | Mapping):
            return True
        # Two strings are one pair to CrossEncoder, and two texts to the pipeline.
        is_flat = isinstance(given, list | tuple | np.ndarray) and len(given) == 2
        if not (is_flat and isinstance(given[0], str) and isinstance(given[1], str)):
            return False
        return self._settings["takes_pairs"] or (isinstance(given, tuple) and len(self.labels) == 1)

    def predict(
        self,
        texts_or_pairs: Any,
        prompt_name: str | None = None,
        prompt: str | None = None,
        *,
        truncation: bool | None = None,
        batch_size: int | None = None,
        show_progress_bar: bool | None = None,
    ) -> Rows:
        """Returns [items, labels]. One item alone, or a model with one label, lacks that axis.

        By default a long text is cut if the model's own library cuts it. The last two keywords have
        no effect, and let a call of CrossEncoder stay as it is.
        """
        is_one = self._is_one_item(texts_or_pairs)
        listed = [texts_or_pairs] if is_one else texts_or_pairs
        items = [_check_item(item, number) for number, item in enumerate(listed)]
        truncates = self._settings["truncates"] if truncation is None else truncation
        limit = self.max_seq_length if truncates else None
        scores = self._run(items, self._find_prompt(prompt_name, prompt), limit)
        scores = scores[:, 0] if len(self.labels) == 1 else scores
        return scores[0] if is_one else scores

    def rank(
        self,
        query: str,
        documents: Iterable[str],
        top_k: int | None = None,
        return_documents: bool = False,
        **options: Any,
    ) -> list[dict[str, Any]]:
        """Gives each document's `corpus_id` and `score`, the best first."""
        if len(self.labels) != 1:
            raise RunError(f"ranking takes a model with one label, and this has {len(self.labels)}")
        if isinstance(documents, str):
            raise RunError("documents is one string; pass a list of them")
        pairs = [(query, document) for document in documents]
        scores = self.predict(pairs, **options)
        return [
            {"corpus_id": number, "score": float(scores[number])}
            | ({"text": pairs[number][1]} if return_documents else {})
            for number in np.argsort(-scores, kind="stable")[:top_k].tolist()
        ]
