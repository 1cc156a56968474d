"""Compiles pretrained models that ONNX Runtime has quantized, and checks their accuracy."""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import transformers

from common.engines import ORT_SATURATES, OnnxRuntime, Quantc
from common.flags import make_parser, parse_flags
from common.measure import Array, distance
from common.programs import Compiled, share_in_int8
from conformance import _distilgpt2
from inputs import sentences, synthetic
from models import hub, networks
from models.onnx_export import cached, export, quantize_both_ways

MAX_DISTANCE_RATIO, MIN_INT8_SHARE = 1.2, 0.95
Feeds = list[dict[str, Array]]


def text_feeds(name: str, texts: list[str]) -> Feeds:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batches = [
        tokenizer(part, padding=True, return_tensors="np") for part in (texts[:8], texts[8:])
    ]
    return [
        {key: each[key].astype(np.int64) for key in ("input_ids", "attention_mask")}
        for each in batches
    ]


def image_feeds(_name: str, texts: list[str]) -> Feeds:
    return [{"pixel_values": synthetic.draw_images(count, len(texts) + count)} for count in (2, 1)]


def wave_feeds(_name: str, texts: list[str]) -> Feeds:
    return [{"input_values": synthetic.speak(texts[index], 4 + index)[None]} for index in range(2)]


def spectrogram_feeds(name: str, texts: list[str]) -> Feeds:
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    speech = synthetic.speak(sentences.passage(texts, 0), 30) / 10
    features = extract(speech, sampling_rate=synthetic.SAMPLE_RATE, return_tensors="np")
    return [{"input_features": features["input_features"]}]


@dataclass(frozen=True)
class HubModel:
    name: str
    head: str
    feeds: Callable[[str, list[str]], Feeds]
    open_axes: int


MODELS = {
    "minilm": HubModel(hub.MINILM, "", text_feeds, 2),
    "mpnet": HubModel("sentence-transformers/all-mpnet-base-v2", "", text_feeds, 2),
    "distilbert": HubModel("distilbert/distilbert-base-uncased", "", text_feeds, 2),
    "roberta": HubModel("FacebookAI/roberta-base", "", text_feeds, 2),
    "bert-ner": HubModel("dslim/bert-base-NER", "ForTokenClassification", text_feeds, 2),
    "vit": HubModel("google/vit-base-patch16-224", "ForImageClassification", image_feeds, 1),
    "dinov2": HubModel("facebook/dinov2-small", "", image_feeds, 1),
    "resnet-50": HubModel("microsoft/resnet-50", "ForImageClassification", image_feeds, 1),
    "whisper-encoder": HubModel(hub.WHISPER_TINY, "", spectrogram_feeds, 1),
    "wav2vec2": HubModel(hub.WAV2VEC2, "ForCTC", wave_feeds, 2),
}


def export_model(spec: HubModel, example: dict[str, Array], path: Path) -> None:
    model = networks.pretrained(spec.name, spec.head)
    encoder = model.encoder if model.config.is_encoder_decoder else model
    export(encoder, example, spec.open_axes, path)


def check(label: str, source: Path, quantized: Path, feeds: Feeds) -> bool:
    def outputs(engine: Any) -> Array:
        return np.concatenate([engine.run(feed).ravel() for feed in feeds])

    expected = outputs(OnnxRuntime(source))
    theirs = distance(outputs(OnnxRuntime(quantized, exact=ORT_SATURATES)), expected)
    with tempfile.TemporaryDirectory() as folder:
        compiled = Compiled(quantized, Path(folder))
        ours = distance(outputs(Quantc(compiled)), expected)
    share = share_in_int8(compiled.summary)
    passed = ours <= MAX_DISTANCE_RATIO * theirs and share >= MIN_INT8_SHARE
    reasons = Counter(each["reason"] for each in compiled.summary["float_products"])
    rest = "; ".join(f"{count} in float: {reason}" for reason, count in reasons.items())
    verdict = "ok" if passed else "FAILED"
    print(f"{label:26}{ours:8.4f}{theirs:8.4f}{share:8.1%}  {verdict}  {rest}", flush=True)
    return passed


def check_model(key: str, cache: Path) -> bool:
    spec = MODELS[key]
    calibration = spec.feeds(spec.name, sentences.CALIBRATION)
    source = cached(cache / f"{key}.onnx", partial(export_model, spec, calibration[0]))
    feeds = spec.feeds(spec.name, sentences.EVALUATION)
    files = quantize_both_ways(source, calibration)
    results = [check(f"{key} {form}", source, file, feeds) for form, file in files.items()]
    return all(results)


def main() -> int:
    parser = make_parser(__doc__, has_cache=True)
    parser.add_argument("--model", action="append", choices=[*MODELS, "distilgpt2"])
    flags = parse_flags(parser)
    print(f"Distance to float of quantc and of ONNX Runtime {ort.__version__}; share in int8")
    results = [
        check_model(key, flags.cache) if key in MODELS else _distilgpt2.check(flags.cache)
        for key in flags.model or [*MODELS, "distilgpt2"]
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
