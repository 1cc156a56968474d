"""Builds any transformers model into a library that takes and gives arrays."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from ...compiler.errors import ArgumentError, CompileError
from ...runtime.library import RunError
from ..array_samples import convert_feed, make_up_feed, read_feeds
from ..checkpoint import describe_missing
from ..exporting import Tensors, export_module
from ..job import Agreement, Built, Choice, Job
from ..ladder import Feed, Ladder
from ..loading_rules import MODEL_OPTIONS, refuse_packed_weights, spoil_missing_weights
from ..open_sizes import PICTURE_AXES, find_growth, grow, keep_axes, name_axes
from ..samples import split_samples

_MOST_SAMPLES = 32
# These are relative distances. Made-up inputs tell little of real ones, so their limit is stricter.
_MOST_ERROR, _MOST_ERROR_IF_MADE_UP, _MOST_ERROR_OF_ONE = 0.06, 0.01, 0.2
_MAX_ERRORS = 0.045, 0.02
# What models raise for inputs that do not fit them.
_REFUSALS = ValueError, RuntimeError, IndexError, TypeError, AssertionError


def _load(job: Job) -> tuple[Any, list[str]]:
    """Also returns the weights that the files lack."""
    refuse_packed_weights(job)
    name, *_ = job.config.architectures or ["AutoModel"]
    found: Any = getattr(transformers, name, None)
    is_model = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
    kind: Any = found if is_model else transformers.AutoModel
    options = MODEL_OPTIONS | job.source.loading_options
    model, loading = kind.from_pretrained(
        job.source.folder, config=job.config, output_loading_info=True, **options
    )
    model.config.use_cache, model.config.return_dict = False, True
    return model.eval(), spoil_missing_weights(job, model, loading)


def _to_tensors(feed: Feed) -> Tensors:
    return {name: torch.from_numpy(array) for name, array in feed.items()}


def _compare(
    feeds: Sequence[Feed], actual: Sequence[Feed], expected: Sequence[Feed]
) -> tuple[float, ...]:
    """Returns the distance of the worst output over all feeds, and the largest on one feed."""
    squares = np.zeros((len(feeds), len(expected[0]), 2))
    for number, (feed, ours, theirs) in enumerate(zip(feeds, actual, expected, strict=True)):
        for at, (name, exact) in enumerate(theirs.items()):
            if ours[name].shape != exact.shape:
                return np.inf, np.inf
            # Padded positions are skipped, and a score that is masked is infinite in both.
            counts = np.isfinite(exact) | (ours[name] != exact)
            if "attention_mask" in feed and exact.shape[:2] == feed["attention_mask"].shape:
                counts[feed["attention_mask"] == 0] = False
            wide = exact[counts].astype(np.float64)
            squares[number, at] = np.square(ours[name][counts] - wide).sum(), np.square(wide).sum()
    return tuple(
        float(np.sqrt(x[..., 0] / np.maximum(x[..., 1], 1e-30)).max())
        for x in (squares.sum(axis=0), squares)
    )


class _LibraryBuild:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._model, missing = _load(job)
        self._calibration: list[Feed] = []
        if job.options.samples:
            split = split_samples(read_feeds(job.options.samples, self._model), _MOST_SAMPLES)
            self._calibration, self._checks = (list(map(convert_feed, each)) for each in split)
        else:
            self._checks = [make_up_feed(job, self._model)]
        self._outputs = self._choose_outputs(missing)
        has_labels = "logits" in self._outputs and self._count_logits() == job.config.num_labels
        labels = job.config.id2label if has_labels else {}
        self.settings = {"labels": [labels[number] for number in sorted(labels)]}

    def _count_logits(self) -> int:
        """A segmentation has its classes before the picture's axes."""
        logits = self._run_float(self._checks[0])["logits"]
        return int(logits.shape[1 if logits.ndim == 4 else -1])

    def _choose_outputs(self, missing: list[str]) -> list[str]:
        """Leaves out those that are no tensors, or that come from weights that the files lack."""
        self._job.say("running the float model")
        try:
            results = self._model(**_to_tensors(self._checks[0]))
        except _REFUSALS as error:
            kind = "its samples" if self._job.options.samples else "made-up inputs"
            raise CompileError(
                f"{self._job.source.name} does not run on {kind} ({error}); pass --samples with "
                ".npz files of what its processor gives"
            ) from error
        tensors = {name: x for name, x in results.items() if torch.is_tensor(x)}
        names = [name for name, x in tensors.items() if not (missing and x.isnan().any())]
        if names[:1] != list(tensors)[:1]:
            raise describe_missing(self._job.source, self._model, missing)
        if not names or any(tensors[name].isnan().any() for name in names):
            raise CompileError(f"{self._job.source.name} gives NaN or no tensor, even in PyTorch")
        return names

    def _compute(self, inputs: Tensors) -> Tensors:
        results = self._model(**inputs)
        return {name: results[name] for name in self._outputs}

    def _run_float(self, feed: Feed) -> Feed:
        return {name: x.numpy() for name, x in self._compute(_to_tensors(feed)).items()}

    def _runs(self, feed: Feed) -> bool:
        try:
            self._run_float(feed)
        except _REFUSALS:
            return False
        return True

    def _check(self, feeds: list[Feed], expected: list[Feed]) -> Agreement:
        model = self._job.open(self.settings)
        start = time.perf_counter()
        actual = [dict(zip(model.output_names, model.run(x), strict=True)) for x in feeds]
        seconds = time.perf_counter() - start
        count = sum(len(next(iter(feed.values()))) for feed in feeds)
        error, worst = _compare(feeds, actual, expected)
        is_real = bool(self._job.options.samples)
        limit = _MOST_ERROR if is_real else _MOST_ERROR_IF_MADE_UP
        return Agreement(
            error <= limit and worst <= _MOST_ERROR_OF_ONE,
            f"distance {error:.4f} over {count} {'samples' if is_real else 'made-up inputs'}",
            f"{count / seconds:.1f} inputs a second",
            {"error": error, "worst_error": worst},
        )

    def _climb(self, growth: dict[str, int]) -> Choice:
        """The axes in `growth` stay open. Besides the samples, one input of other sizes checks."""
        first = self._checks[0]
        axes = name_axes(first)
        example = _to_tensors(grow(first, axes, {"batch": growth.get("batch", 0)}))
        open_axes = keep_axes(axes, growth)
        # Export is very slow on the formulas of a picture's windows, and a fixed size will do.
        has_open_picture = not growth.keys().isdisjoint(PICTURE_AXES)
        exported = export_module(
            self._job, self._model, self._compute, example, open_axes, only_traces=has_open_picture
        )
        feeds = [*self._checks, grow(first, axes, growth)]
        return Ladder(
            self._job,
            exported,
            partial(self._check, feeds, list(map(self._run_float, feeds))),
            self._calibration,
            _MAX_ERRORS,
            has_mask="input_ids" in first and all(map(_is_padded_on_the_right, self._checks)),
            has_real_inputs=bool(self._job.options.samples),
        ).climb()

    def build(self) -> Choice:
        first = self._checks[0]
        growth = find_growth(first, name_axes(first), self._runs)
        try:
            return self._climb(growth)
        except (CompileError, RunError) as error:
            if isinstance(error, ArgumentError) or growth.keys().isdisjoint(PICTURE_AXES):
                raise
            self._job.say(f"the picture's size cannot stay open: {str(error).splitlines()[0]}")
        return self._climb({name: x for name, x in growth.items() if name not in PICTURE_AXES})


def _is_padded_on_the_right(feed: Feed) -> bool:
    return "attention_mask" in feed and bool((np.diff(feed["attention_mask"] * 1) <= 0).all())


def build(job: Job) -> Built:
    library = _LibraryBuild(job)
    return Built(library.settings, library.build())
