"""Pretrained models, each quantized by ONNX Runtime in two ways, compiled as they are."""

import argparse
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
from onnxruntime import quantization

import generation
import sentences
import signals
from engines import ORT_SATURATES, Array, Compiled, OnnxRuntime, Quantc, add_cache_flag
from measure import distance, print_processor
from onnx_files import cached, export, quantize_qdq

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


def picture_feeds(_name: str, texts: list[str]) -> Feeds:
    return [{"pixel_values": signals.draw_pictures(count, len(texts) + count)} for count in (2, 1)]


def wave_feeds(_name: str, texts: list[str]) -> Feeds:
    return [{"input_values": signals.speak(texts[index], 4 + index)[None]} for index in range(2)]


def spectrogram_feeds(name: str, texts: list[str]) -> Feeds:
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    speech = signals.speak(sentences.passage(texts, 0), 30) / 10
    features = extract(speech, sampling_rate=signals.SAMPLE_RATE, return_tensors="np")
    return [{"input_features": features["input_features"]}]


@dataclass(frozen=True)
class Subject:
    name: str
    kind: str
    feeds: Callable[[str, list[str]], Feeds]
    open_axes: int


SUBJECTS = {
    "minilm": Subject("sentence-transformers/all-MiniLM-L6-v2", "", text_feeds, 2),
    "mpnet": Subject("sentence-transformers/all-mpnet-base-v2", "", text_feeds, 2),
    "distilbert": Subject("distilbert/distilbert-base-uncased", "", text_feeds, 2),
    "roberta": Subject("FacebookAI/roberta-base", "", text_feeds, 2),
    "bert-ner": Subject("dslim/bert-base-NER", "ForTokenClassification", text_feeds, 2),
    "vit": Subject("google/vit-base-patch16-224", "ForImageClassification", picture_feeds, 1),
    "dinov2": Subject("facebook/dinov2-small", "", picture_feeds, 1),
    "resnet-50": Subject("microsoft/resnet-50", "ForImageClassification", picture_feeds, 1),
    "whisper-encoder": Subject("openai/whisper-tiny", "", spectrogram_feeds, 1),
    "wav2vec2": Subject("facebook/wav2vec2-base-960h", "ForCTC", wave_feeds, 2),
}


def export_subject(subject: Subject, example: dict[str, Array], path: Path) -> None:
    model = getattr(transformers, f"AutoModel{subject.kind}").from_pretrained(subject.name)
    encoder = model.encoder if model.config.is_encoder_decoder else model
    export(encoder, example, subject.open_axes, path)


def check(label: str, source: Path, quantized: Path, feeds: Feeds) -> bool:
    def outputs(engine: Any) -> Array:
        return np.concatenate([engine.run(feed).ravel() for feed in feeds])

    expected = outputs(OnnxRuntime(source))
    theirs = distance(outputs(OnnxRuntime(quantized, exact=ORT_SATURATES)), expected)
    with tempfile.TemporaryDirectory() as folder:
        compiled = Compiled(quantized, Path(folder))
        ours = distance(outputs(Quantc(compiled)), expected)
    share = compiled.summary["int8_macs"] / compiled.summary["quantized_macs"]
    passed = ours <= MAX_DISTANCE_RATIO * theirs and share >= MIN_INT8_SHARE
    reasons = Counter(each["reason"] for each in compiled.summary["float_products"])
    rest = "; ".join(f"{count} in float: {reason}" for reason, count in reasons.items())
    verdict = "ok" if passed else "FAILED"
    print(f"{label:26}{ours:8.4f}{theirs:8.4f}{share:8.1%}  {verdict}  {rest}", flush=True)
    return passed


def check_subject(key: str, cache: Path) -> bool:
    subject = SUBJECTS[key]
    calibration = subject.feeds(subject.name, sentences.CALIBRATION)
    source = cached(cache / f"{key}.onnx", partial(export_subject, subject, calibration[0]))
    forms: dict[str, Callable[[Path], object]] = {
        "dynamic": partial(quantization.quantize_dynamic, source),
        "static": partial(quantize_qdq, source, feeds=calibration),
    }
    feeds = subject.feeds(subject.name, sentences.EVALUATION)
    files = {
        f"{key} {form}": cached(cache / f"{key}-{form}.onnx", each) for form, each in forms.items()
    }
    return all([check(label, source, file, feeds) for label, file in files.items()])  # noqa: C419


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench coverage", description=__doc__)
    parser.add_argument("--model", action="append", choices=[*SUBJECTS, "distilgpt2"])
    add_cache_flag(parser)
    flags = parser.parse_args()
    flags.cache.mkdir(parents=True, exist_ok=True)
    print_processor()
    print(f"Distance to float of quantc and of ONNX Runtime {ort.__version__}; share in int8")
    results = [
        check_subject(key, flags.cache) if key in SUBJECTS else generation.check(flags.cache)
        for key in flags.model or [*SUBJECTS, "distilgpt2"]
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
