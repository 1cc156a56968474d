"""The models of the speed suite: how each is fetched or built, quantized and fed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

import networks
import sentences
import signals
from engines import Feed
from onnx_files import PRODUCTS, cached, export, quantize_qdq

BERT = "google-bert/bert-base-uncased"
Size = tuple[int, int]


def text_feed(texts: list[str], size: Size) -> Feed:
    """Each row is a passage, from another sentence on. All the models share a vocabulary."""
    batch, tokens = size
    passages = [" ".join([sentences.passage(texts, row)] * 5) for row in range(batch)]
    encode = transformers.AutoTokenizer.from_pretrained(BERT)
    return _as_feed(encode(passages, truncation=True, max_length=tokens, return_tensors="np"))


def _as_feed(encoded: Any) -> Feed:
    names = ("input_ids", "attention_mask", "token_type_ids")
    return {name: encoded[name].astype(np.int64) for name in names}


def wave_feed(texts: list[str], size: Size) -> Feed:
    batch, seconds = size
    passages = [sentences.passage(texts, row) for row in range(batch)]
    return {"input_values": np.stack([signals.speak(text, seconds) for text in passages])}


def picture_feed(texts: list[str], size: Size) -> Feed:
    return {"pixel_values": signals.draw_pictures(size[0], seed=len(texts[0]), size=size[1])}


@dataclass(frozen=True)
class Model:
    network: Callable[[], Any]
    make_feed: Callable[[list[str], Size], Feed] = text_feed
    # The batch, and the tokens, seconds or pixels of a side.
    size: Size = (1, 128)
    is_dynamic: bool = False
    operators: Sequence[str] = PRODUCTS
    # Of float and int8 files that are taken as they were published.
    repository: str | None = None
    unused_input: str | None = None

    def feed(self, size: Size, first: int = 0) -> Feed:
        texts = sentences.EVALUATION
        return self._used(self.make_feed(texts[first:] + texts[:first], size))

    def _used(self, feed: Feed) -> Feed:
        return {name: array for name, array in feed.items() if name != self.unused_input}

    def load(self) -> Any:
        torch.manual_seed(0)
        return self.network()

    def other_sizes(self) -> list[Size]:
        return [(1, 16), (1, 64), (1, 512), (8, 128)] if self.make_feed is text_feed else []

    def calibration(self) -> list[Feed]:
        texts = sentences.CALIBRATION
        feeds = [self.make_feed(texts[first:] + texts[:first], self.size) for first in (0, 4)]
        if self.make_feed is text_feed:
            # Padding shows which nodes touch the mask.
            encode = transformers.AutoTokenizer.from_pretrained(BERT)
            feeds.insert(0, _as_feed(encode(texts[:8], padding=True, return_tensors="np")))
        return [self._used(feed) for feed in feeds]

    def files(self, name: str, cache: Path) -> tuple[Path, Path]:
        """The float file and the int8 one."""
        if self.repository:
            fetch = partial(hf_hub_download, self.repository, subfolder="onnx")
            return Path(fetch("model.onnx")), Path(fetch("model_quantized.onnx"))
        feeds = self.calibration()
        source = cached(
            cache / f"{name.rpartition('-')[0]}-float.onnx",
            lambda path: export(
                self.load(), feeds[0], 1 if self.make_feed is picture_feed else 2, path
            ),
        )
        qdq = partial(quantize_qdq, feeds=feeds, operators=self.operators)
        quantize = quantization.quantize_dynamic if self.is_dynamic else qdq
        return source, cached(cache / f"{name}.onnx", lambda path: quantize(source, path))


def _pretrained(name: str, kind: str = "") -> Callable[[], Any]:
    return partial(getattr(transformers, f"AutoModel{kind}").from_pretrained, name)


MODELS = {
    "minilm-dynamic": Model(
        _pretrained("sentence-transformers/all-MiniLM-L6-v2"),
        is_dynamic=True,
        repository="Xenova/all-MiniLM-L6-v2",
    ),
    "bert-base-dynamic": Model(_pretrained(BERT), is_dynamic=True),
    "bert-base-qdq": Model(_pretrained(BERT)),
    "mobilebert-qdq": Model(networks.seeded_mobilebert, size=(1, 384)),
    "deberta-qdq": Model(
        partial(networks.seeded_deberta, vocabulary=128100), unused_input="token_type_ids"
    ),
    "wav2vec2-qdq": Model(_pretrained("facebook/wav2vec2-base-960h", "ForCTC"), wave_feed, (1, 5)),
    "resnet-50-qdq": Model(
        _pretrained("microsoft/resnet-50", "ForImageClassification"),
        picture_feed,
        (1, 224),
        operators=(),
    ),
    "mobilenet-v2-qdq": Model(networks.seeded_mobilenet, picture_feed, (1, 224), operators=()),
    "unet-qdq": Model(networks.seeded_unet, picture_feed, (1, 224), operators=()),
}
