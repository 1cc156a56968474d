"""Part of `bench coverage`: decodes with distilgpt2 as a plain model, without `--generate`."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import quantc
from common.engines import ORT_SATURATES, OnnxRuntime
from common.measure import Array
from common.programs import Compiled, share_in_int8
from inputs import sentences
from models import hub
from models.onnx_export import cached, quantize_both_ways

NAME, LAYERS, HEADS, WIDTH = hub.DISTILGPT2, 6, 12, 64
PAST = [f"past_{layer}_{part}" for layer in range(LAYERS) for part in ("key", "value")]
INPUTS = ["input_ids", "attention_mask", "position_ids", *PAST]
NEW_TOKENS = 20
Run = Callable[[dict[str, Array]], list[Array]]


class _Step(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            NAME, attn_implementation="eager"
        )

    def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache()
        for layer in range(LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(
            ids, attention_mask=mask, position_ids=positions, past_key_values=cache
        )[0]
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def _feed(ids: list[int], past: list[Array]) -> dict[str, Array]:
    total = past[0].shape[2] + len(ids)
    arrays = (
        np.array([ids]),
        np.ones((1, total), np.int64),
        np.arange(total - len(ids), total)[None],
    )
    return dict(zip(INPUTS, [*arrays, *past], strict=True))


def _past(length: int) -> list[Array]:
    return [np.zeros((1, HEADS, length, WIDTH), np.float32) for _ in PAST]


def _export(path: Path) -> None:
    axes = {name: {0: "batch", 2: "past"} for name in PAST}
    axes |= {name: {0: "batch", 1: "total" if "mask" in name else "new"} for name in INPUTS[:3]}
    example = tuple(map(torch.from_numpy, _feed([5, 6, 7], _past(2)).values()))
    torch.onnx.export(
        _Step().eval(),
        example,
        path,
        input_names=INPUTS,
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def _generate(run: Run, prompt: list[int], count: int) -> Iterator[tuple[dict[str, Array], Array]]:
    """The inputs of each step, and the logits of its next token."""
    ids, past = prompt, _past(0)
    for _ in range(count):
        feed = _feed(ids, past)
        logits, *past = run(feed)
        yield feed, logits[0, -1]
        ids = [int(logits[0, -1].argmax())]


def _compare(ours: Run, theirs: Run, exact: Run, prompt: list[int]) -> str:
    """A near tie is a gap between two logits below the error that quantization puts on them."""
    steps = zip(
        _generate(ours, prompt, NEW_TOKENS), _generate(theirs, prompt, NEW_TOKENS), strict=True
    )
    for (_, our_logits), (feed, logits) in steps:
        if our_logits.argmax() != logits.argmax():
            error = np.std(logits - exact(feed)[0][0, -1])
            return "near tie" if logits.max() - logits[our_logits.argmax()] < error else "FAILED"
    return "same text"


def check(cache: Path) -> bool:
    source = cached(cache / "distilgpt2.onnx", _export)
    encode, exact = (
        transformers.AutoTokenizer.from_pretrained(NAME).encode,
        OnnxRuntime(source).run_all,
    )
    feeds = [
        feed for text in sentences.CALIBRATION[:4] for feed, _ in _generate(exact, encode(text), 2)
    ]
    passed = True
    for form, file in quantize_both_ways(source, feeds).items():
        with tempfile.TemporaryDirectory() as folder:
            built = Compiled(file, Path(folder))
            model = quantc.load(built.library)
        theirs = OnnxRuntime(file, exact=ORT_SATURATES).run_all
        verdicts = [
            _compare(partial(_run, model), theirs, exact, encode(text)[:8])
            for text in sentences.EVALUATION[:4]
        ]
        share = share_in_int8(built.summary)
        print(f"{'distilgpt2 ' + form:42}{share:8.1%}  {', '.join(verdicts)}", flush=True)
        passed &= "FAILED" not in verdicts and share >= 0.95
    return passed


def _run(model: quantc.Model, feed: dict[str, Array]) -> list[Array]:
    return list(model(**feed))
