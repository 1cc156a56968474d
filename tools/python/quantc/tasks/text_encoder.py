"""What embedders and classifiers share: prompts, tokens, and a row of results for each text."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from ..runtime.library import RunError
from ..runtime.model import load, refuse_name
from .folder import TOKENIZER, BuiltFolder
from .task import Task

# This bounds the memory of a call. The library makes groups of its own from the rows of a run.
_TEXTS_IN_A_RUN = 256

Text = str | tuple[str, str]
Feed = dict[str, NDArray[Any]]
Rows = NDArray[np.float32]


def _is_long_pair(text: Text, limit: int) -> bool:
    return not isinstance(text, str) and min(map(len, text)) > limit


class Tokenization:
    """Turns texts into a library's inputs, as the model's own library would."""

    def __init__(self, folder: BuiltFolder, threads: int) -> None:
        self._saved = (folder.path / TOKENIZER).read_text("utf-8")
        self._settings, self._threads = folder.settings, threads
        # A tokenizer holds its limit, and other threads may be using it. So each limit has its own.
        self._by_limit: dict[int | None, Any] = {}

    def _get_tokenizer(self, limit: int | None) -> Any:
        if limit not in self._by_limit:
            tokenizer = Tokenizer.from_str(self._saved)
            tokenizer.encode_special_tokens = self._settings["split_special_tokens"]
            tokenizer.no_padding()
            tokenizer.no_truncation()
            if limit is not None:
                if limit <= tokenizer.num_special_tokens_to_add(False):
                    raise RunError(f"max_seq_length is {limit}, which leaves no room for a text")
                tokenizer.enable_truncation(limit, direction=self._settings["truncation_side"])
            self._by_limit[limit] = tokenizer
        return self._by_limit[limit]

    def _encode_long_pair(self, pair: Sequence[str], limit: int) -> Any:
        """The tokenizer would join each piece that it cuts off one text with each of the other's.

        That takes memory with the square of the length. So each text is cut first, and the longer
        one stays longer, since that decides which gets the odd token.
        """
        whole = self._get_tokenizer(None)
        parts = [whole.encode_batch_fast([x], add_special_tokens=False)[0] for x in pair]
        shorter = min(map(len, parts))
        for part in parts:
            kept = limit + (len(part) > shorter)
            part.truncate(kept, direction=self._settings["truncation_side"])
        return self._get_tokenizer(limit).post_process(*parts)

    def _encode(self, texts: Sequence[Text], limit: int | None) -> list[Any]:
        if limit and any(_is_long_pair(x, limit) for x in texts):
            return [
                self._encode_long_pair(x, limit)
                if _is_long_pair(x, limit)
                else self._encode([x], limit)[0]
                for x in texts
            ]
        encode = self._get_tokenizer(limit).encode_batch_fast
        # The tokenizer spreads a batch over all processors.
        return [encode([x])[0] for x in texts] if self._threads == 1 else list(encode(texts))

    def _count_prompt_tokens(self, prompt: str) -> int:
        """Counts a start token too, but no end token."""
        ids = self._encode([prompt], self._settings["max_seq_length"])[0].ids if prompt else []
        return len(ids) - bool(ids and ids[-1] in self._settings["special_ids"])

    def make_feed(self, texts: Sequence[Text], prompt: str, limit: int | None) -> Feed:
        """Pads on the right, and always gives a mask."""
        if prompt:
            texts = [prompt + x if isinstance(x, str) else (prompt + x[0], x[1]) for x in texts]
        encodings = self._encode(texts, limit)
        ids, type_ids = [x.ids for x in encodings], (x.type_ids for x in encodings)
        return self._pad(ids, type_ids, prompt)

    @functools.cached_property
    def _vocabulary(self) -> int:
        return int(self._get_tokenizer(self._settings["max_seq_length"]).get_vocab_size())

    def make_feed_of_ids(self, ids: Sequence[list[int]], first: int) -> Feed:
        """Takes the tokens as they are, and adds none. `first` numbers the texts in messages."""
        limit, vocabulary = self._settings["max_seq_length"], self._vocabulary
        for number, row in enumerate(ids, first):
            if limit and len(row) > limit:
                raise RunError(f"text {number} has {len(row)} tokens, and the model takes {limit}")
            if row and not 0 <= min(row) <= max(row) < vocabulary:
                raise RunError(f"text {number} has a token outside the vocabulary of {vocabulary}")
        return self._pad(ids, ([0] * len(row) for row in ids), "")

    def _pad(self, ids: Sequence[list[int]], type_ids: Iterable[list[int]], prompt: str) -> Feed:
        lengths = np.fromiter(map(len, ids), np.int64)
        mask = np.arange(lengths.max()) < lengths[:, None]

        def pad(rows: Iterable[list[int]], filler: int) -> NDArray[np.int64]:
            padded = np.full(mask.shape, filler, np.int64)
            padded[mask] = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
            return padded

        feed = {
            "input_ids": pad(ids, self._settings["pad_id"]),
            "attention_mask": mask.astype(np.int64),
        }
        if "token_type_ids" in self._settings["inputs"]:
            feed["token_type_ids"] = pad(type_ids, 0)
        if "prompt_length" in self._settings["inputs"]:
            feed["prompt_length"] = np.full(len(ids), self._count_prompt_tokens(prompt))
        return feed


class TextEncoder(Task):
    """`max_seq_length`, `prompts` and `default_prompt_name` are as in sentence-transformers."""

    _advice_on_length = "lower max_seq_length"

    def __init__(self, folder: BuiltFolder, threads: int) -> None:
        super().__init__(folder, threads)
        self.max_seq_length: int | None = folder.settings["max_seq_length"]
        self.prompts: dict[str, str] = dict(folder.settings["prompts"])
        self.default_prompt_name: str | None = folder.settings["default_prompt_name"]
        self._settings = folder.settings
        self._tokenization = Tokenization(folder, threads)
        self._model = load(folder.library, threads=threads)

    def _find_prompt(self, prompt_name: str | None, prompt: str | None) -> str:
        name = self.default_prompt_name if prompt_name is None else prompt_name
        if prompt is not None or name is None:
            return prompt or ""
        if name not in self.prompts:
            raise refuse_name("prompt", name, self.prompts)
        return self.prompts[name]

    def _run_feed(self, feed: Feed) -> Rows:
        return self._model.run([feed[name] for name in self._model.input_names])[0]

    def _run_rows(self, feed: Feed, rows: Rows, first: int) -> None:
        """Fills `rows`. `first` is the number of the feed's first text, for messages."""
        lengths = feed["attention_mask"].sum(axis=1)
        if not lengths.all():
            if (empty := self._settings.get("without_tokens")) is None:
                raise RunError(
                    f"text {first + lengths.argmin()} has no tokens, so it has no result"
                )
            rows[lengths == 0] = empty
        present = np.flatnonzero(lengths)
        # Where padding could change a result, each text runs alone, with none.
        for group in (
            [present] if self._settings["is_batched"] and present.size else present[:, None]
        ):
            length = lengths[group].max()
            part = {k: x[group, :length] if x.ndim == 2 else x[group] for k, x in feed.items()}
            try:
                rows[group] = self._run_feed(part)
            except RunError as error:
                if length <= (most := self._settings["max_seq_length"] or length):
                    raise
                raise RunError(
                    f"text {first + group[lengths[group].argmax()]} has {length} tokens, and the "
                    f"model takes {most}; {self._advice_on_length}"
                ) from error

    def run_batch(self, texts: Sequence[Any], first: int) -> tuple[Rows, list[int]]:
        """For a server. Returns the library's row for each text, and its number of tokens.

        The texts are valid strings or pairs, or else all lists of token ids. `first` is the number
        of the first, for messages.
        """
        if isinstance(texts[0], list):
            feed = self._tokenization.make_feed_of_ids(texts, first)
        else:
            prompt = self._find_prompt(None, None)
            feed = self._tokenization.make_feed(texts, prompt, self.max_seq_length)
        rows = np.empty((len(texts), self._settings["width"]), np.float32)
        self._run_rows(feed, rows, first)
        return rows, feed["attention_mask"].sum(axis=1).tolist()

    def _run(self, texts: Sequence[Text], prompt: str, limit: int | None) -> Rows:
        rows = np.empty((len(texts), self._settings["width"]), np.float32)
        for first in range(0, len(texts), _TEXTS_IN_A_RUN):
            part = slice(first, first + _TEXTS_IN_A_RUN)
            feed = self._tokenization.make_feed(texts[part], prompt, limit)
            self._run_rows(feed, rows[part], first)
        return rows
