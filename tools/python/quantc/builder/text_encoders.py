"""The steps that the builds of embedders and classifiers share."""

import contextlib
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sentence_transformers.sentence_transformer.modules import Pooling

from ..compiler.errors import CompileError
from ..runtime.model import load
from ..tasks.folder import BuiltFolder, TaskKind
from ..tasks.text_encoder import Feed, Rows, Text, Tokenization
from .checkpoint import describe_missing
from .exporting import Exported, Tensors, export_module
from .job import Agreement, Built, Job
from .ladder import SKIP_PADDING, Ladder
from .pooling import pool
from .text_samples import Split
from .tokenizer_files import check_knows_words, write_tokenizer

_TOKEN_INPUTS = "input_ids", "attention_mask", "token_type_ids"
# A tokenizer that knows no limit has a huge one.
_LARGEST_LIMIT = 2**31
_LONGEST_TO_TRY = 1024
_RAGGED_BATCH = "A short text.", "And one that is a little longer than that.", "Three"


@dataclass(frozen=True)
class Head:
    """What differs between the tasks.

    `finish` makes the library's `output` of the last module's features. `run` calls the task's own
    method with texts and a prompt, and `compare` takes its rows and the float model's.
    """

    output: str
    finish: Callable[[Tensors], Any]
    run: Callable[[Any, Sequence[Text], str], Rows]
    compare: Callable[[Rows, Rows], Agreement]
    max_errors: Sequence[float]
    settings: dict[str, Any]


class TextEncoderBuild:
    """`model` is a SentenceTransformer or a CrossEncoder. Its files lack the weights `missing`."""

    def __init__(self, job: Job, model: Any, missing: list[str], head: Head) -> None:
        self._job, self._model, self._missing, self._head = job, model, missing, head
        self._check_takes_text()
        tokenizer = model.tokenizer
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)
        given = model.preprocess(["a"])
        inputs = [name for name in _TOKEN_INPUTS if name in given]
        if any(isinstance(each, Pooling) and not each.include_prompt for each in model):
            inputs.append("prompt_length")
        self._lower_limit_to_fit()
        limit = model.max_seq_length
        self._settings = {
            "inputs": inputs,
            "max_seq_length": limit if limit < _LARGEST_LIMIT else None,
            "truncation_side": tokenizer.truncation_side,
            "split_special_tokens": tokenizer.split_special_tokens,
            "pad_id": tokenizer.pad_token_id,
            "special_ids": sorted(tokenizer.all_special_ids),
            "prompts": model.prompts,
            "default_prompt_name": model.default_prompt_name,
            **head.settings,
        }
        write_tokenizer(job, tokenizer)
        self._tokenization = Tokenization(BuiltFolder(job.folder, job.task, self._settings), 0)

    def _check_takes_text(self) -> None:
        first, name = self._model[0], self._job.source.name
        if "text" not in first.modality_config or first.tokenizer is None:
            raise CompileError(f"{name} takes no text; build it with --task library")
        if "message" in first.modality_config or first.query_expansion:
            raise CompileError(
                f"{name} puts its texts into a chat template or expands them, which quantc does "
                "not do for this task; build it with --task library, and make its inputs yourself"
            )
        check_knows_words(self._job.source, first.tokenizer)

    def _lower_limit_to_fit(self) -> None:
        """Without a limit of its own, a tokenizer gets the number of the model's positions.

        Some models reserve the first few, so that they fail on a text of that length.
        """
        most = self._model.max_seq_length
        positions = getattr(self._job.config, "max_position_embeddings", None)
        if most != positions or most > _LONGEST_TO_TRY:
            return
        for limit in range(most, 0, -1):
            self._model.max_seq_length = limit
            with contextlib.suppress(IndexError, RuntimeError):
                self._model(self._model.preprocess(["a " * most]))
                return
        self._model.max_seq_length = most

    def _make_feed(self, texts: Sequence[Text], prompt: str) -> Feed:
        feed = self._tokenization.make_feed(texts, prompt, self._settings["max_seq_length"])
        return {name: feed[name] for name in self._settings["inputs"]}

    def _preprocess(self, text: Text, prompt: str) -> Any:
        """Returns the library's own features, if ours are the same."""
        features = self._model.preprocess([text], prompt=prompt)
        for name, ours in self._make_feed([text], prompt).items():
            if not np.array_equal(ours.ravel(), np.ravel(features.get(name, 0))):
                raise CompileError(
                    f"{self._job.source.name} prepares its {name} in a way that its tokenizer's "
                    "file does not hold; build it with --task library, and make its inputs yourself"
                )
        return features

    def _run_float(self, features: Any) -> Rows:
        rows: Rows = self._head.finish(self._model(features)).numpy()
        return rows

    def _run_reference(self, groups: dict[str, list[Text]]) -> Rows:
        """Each text runs alone, since padding changes the results of some models."""
        self._job.say("running the float model")
        features = (self._preprocess(x, prompt) for prompt, texts in groups.items() for x in texts)
        rows = np.concatenate([self._run_float(each) for each in features])
        if not np.isfinite(rows).all():
            if self._missing:
                raise describe_missing(self._job.source, self._model[0].model, self._missing)
            raise CompileError(f"{self._job.source.name} gives NaN or infinity even in PyTorch")
        return rows

    def _note_edge_cases(self) -> None:
        if limit := self._settings["max_seq_length"]:
            self._preprocess("One two " * limit + "three", "")
        # sentence-transformers embeds a text without tokens only as the padding of a batch.
        if self._job.task == TaskKind.EMBEDDER and not self._make_feed([""], "")["input_ids"].size:
            empty = self._run_float(self._model.preprocess(["", "a"], prompt=""))[0]
            self._settings["without_tokens"] = empty.tolist() if np.isfinite(empty).all() else None

    def _compute(self, inputs: Tensors) -> Tensors:
        features = {name: inputs[name] for name in _TOKEN_INPUTS if name in inputs}
        first, *others = self._model
        features = (
            {"attention_mask": torch.ones_like(inputs["input_ids"])} | first(features) | inputs
        )
        for module in others:
            if isinstance(module, Pooling):
                features["sentence_embedding"] = pool(module, features)
            else:
                features = module(features)
        return {self._head.output: self._head.finish(features)}

    def _takes_batches(self) -> bool:
        """A decoder that knows no padding token finds the last token only in a batch of one."""
        try:
            self._run_float(self._model.preprocess(list(_RAGGED_BATCH)))
        except ValueError:
            return False
        return True

    def _export(self) -> Exported:
        """The example has padding, so that the trace takes no shortcut for a full mask."""
        takes_batches = self._takes_batches()
        feed = self._make_feed(_RAGGED_BATCH if takes_batches else _RAGGED_BATCH[:1], "")
        example = {name: torch.from_numpy(array) for name, array in feed.items()}
        batch = {0: "batch"} if takes_batches else {}
        axes = {name: batch | ({1: "length"} if x.ndim == 2 else {}) for name, x in feed.items()}
        return export_module(self._job, self._model, self._compute, example, axes)

    def _group_by_prompt(self, texts: list[Text]) -> dict[str, list[Text]]:
        """Shares the texts among the model's prompts, and leaves out those without tokens."""
        prompts = list(dict.fromkeys(["", *self._model.prompts.values()]))
        groups: dict[str, list[Text]] = {}
        for text, prompt in zip(texts, itertools.cycle(prompts)):
            if self._make_feed([text], prompt)["input_ids"].size:
                groups.setdefault(prompt, []).append(text)
        return groups

    def _may_batch(self) -> bool:
        """Whether the library gives each text in a batch the bits that it gives the text alone."""
        library = load(self._job.library, threads=1)
        if SKIP_PADDING not in library.summary["built"]["options"] or not self._takes_batches():
            return False
        # The compiler keeps some padding for a model that reads a token's neighbours.
        alone = [library(**self._make_feed([text], ""))[0] for text in _RAGGED_BATCH]
        return np.array_equal(library(**self._make_feed(_RAGGED_BATCH, "")), alone)

    def _check(self, groups: dict[str, list[Text]], expected: Rows) -> Agreement:
        self._settings["is_batched"] = self._may_batch()
        task = self._job.open(self._settings)
        start = time.perf_counter()
        rows = np.concatenate([self._head.run(task, xs, prompt) for prompt, xs in groups.items()])
        rate = len(rows) / (time.perf_counter() - start)
        feeds = (
            self._tokenization.make_feed(xs, prompt, self._settings["max_seq_length"])
            for prompt, xs in groups.items()
        )
        tokens = sum(each["attention_mask"].sum() for each in feeds) / len(rows)
        note = "" if self._settings["is_batched"] else ", one at a time"
        speed = f"{rate:.0f} texts a second, of {tokens:.0f} tokens on average{note}"
        return replace(self._head.compare(rows, expected), speed=speed)

    def build(self, samples: Split) -> Built:
        calibration, checks = map(self._group_by_prompt, samples)
        expected = self._run_reference(checks)
        self._settings["width"] = expected.shape[1]
        self._note_edge_cases()
        ladder = Ladder(
            self._job,
            self._export(),
            lambda: self._check(checks, expected),
            [self._make_feed([x], prompt) for prompt, texts in calibration.items() for x in texts],
            self._head.max_errors,
            has_mask="attention_mask" in self._settings["inputs"],
        )
        return Built(self._settings, ladder.climb())
