"""Checks `quantc quantize` on pretrained models, against float and ONNX Runtime's quantizer."""

import argparse
import itertools
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np
import transformers
from rapidfuzz.distance import Levenshtein

from common.engines import ORT_SATURATES, Engine, OnnxRuntime, Quantc
from common.flags import make_parser, parse_flags
from common.measure import Array, Feed, distance, median_ratio, print_verdict, time_runs
from common.programs import BIN, Compiled, measure_command, output_of
from conformance import _int4
from inputs import corpora
from models import hub, networks, speed_suite
from models.onnx_export import cached, export, quantize_qdq

NEAR_TIE = 0.05
LEAST_SHARE, LEAST_SPEED, LEAST_SPEED_WITH_FLOAT = 0.9, 0.97, 0.85
# Part of the reason that `quantize` prints for a sensitive layer that it keeps in float.
SENSITIVE = "much of the error"
# ONNX Runtime's method, and whether it rounds the results of products. The first is its default.
PEER_SETTINGS = list(itertools.product(["MinMax", "Percentile"], [True, False]))
Feeds = tuple[list[Feed], list[Feed]]
# A score from 0 to 1, and the words that follow it in the report.
Score = tuple[float, str]


def text_feeds(name: str) -> Feeds:
    """Calibration has one shape, since ONNX Runtime's histograms need that."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def encode(texts: list[str], **options: object) -> Feed:
        encoded = tokenizer(texts, return_tensors="np", **options)
        return {key: encoded[key].astype(np.int64) for key in ("input_ids", "attention_mask")}

    calibration, held_out = corpora.texts(64, 500)
    padded = partial(encode, padding="max_length", truncation=True, max_length=32)
    return [padded(calibration[at::8]) for at in range(8)], [encode([text]) for text in held_out]


def array_feeds(key: str, parts: tuple[list[Array], list[Array]]) -> Feeds:
    return [{key: each[None]} for each in parts[0]], [{key: each[None]} for each in parts[1]]


def mean_cosine(actual: list[Array], expected: list[Array]) -> Score:
    got, wanted = (np.stack([each[0].mean(0) for each in side]) for side in (actual, expected))
    lengths = np.linalg.norm(got, axis=1) * np.linalg.norm(wanted, axis=1)
    return float(np.mean((got * wanted).sum(1) / lengths)), "mean cosine"


def agreement(actual: list[Array], expected: list[Array]) -> Score:
    got, wanted = (
        np.concatenate([each.reshape(-1, each.shape[-1]) for each in side])
        for side in (actual, expected)
    )
    odds = np.sort(np.exp(wanted - wanted.max(1, keepdims=True)), axis=1)
    is_tie = (odds[:, -1] - odds[:, -2]) / odds.sum(1) < NEAR_TIE
    agrees = got.argmax(1) == wanted.argmax(1)
    ties = f"{agrees[is_tie].sum()} of {is_tie.sum()} near ties"
    return float(agrees[~is_tie].mean()), f"of {(~is_tie).sum()} predictions agree, and {ties}"


def same_characters(actual: list[Array], expected: list[Array]) -> Score:
    def transcribe(logits: Array) -> list[int]:
        """Token 0 is the blank."""
        return [token for token, _ in itertools.groupby(logits[0].argmax(1).tolist()) if token]

    pairs = [(transcribe(a), transcribe(b)) for a, b in zip(actual, expected, strict=True)]
    length = sum(len(wanted) for _, wanted in pairs)
    edits = sum(Levenshtein.distance(*pair) for pair in pairs)
    return 1 - edits / length, f"of {length} characters agree"


@dataclass(frozen=True)
class HubModel:
    name: str
    head: str
    score: Callable[[list[Array], list[Array]], Score] = agreement
    least_score: float = 0.98
    feeds: Callable[[str], Feeds] = text_feeds
    is_convolutional: bool = False
    # Set if `name` is a Python package, which holds this ONNX file.
    file: str | None = None


def classifier_of_images(name: str) -> HubModel:
    def feeds(_: str) -> Feeds:
        return array_feeds("pixel_values", corpora.crops(21, 200))

    return HubModel(name, "ForImageClassification", feeds=feeds, is_convolutional="vit" not in name)


MODELS = {
    "minilm": HubModel(hub.MINILM, "", mean_cosine, 0.99),
    "sst2": HubModel(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "ForSequenceClassification"
    ),
    "bert-ner": HubModel("dslim/bert-base-NER", "ForTokenClassification"),
    "resnet-50": classifier_of_images("microsoft/resnet-50"),
    "mobilenetv3": classifier_of_images("timm/mobilenetv3_large_100.ra_in1k"),
    "vit": classifier_of_images("google/vit-base-patch16-224"),
    "wav2vec2": HubModel(
        hub.WAV2VEC2,
        "ForCTC",
        same_characters,
        feeds=lambda _: array_feeds("input_values", corpora.utterances(8, 50)),
    ),
    "rapidocr": HubModel(
        "rapidocr-onnxruntime",
        "",
        same_characters,
        feeds=lambda _: array_feeds("x", corpora.printed_lines(32, 100)),
        is_convolutional=True,
        file="rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx",
    ),
}


def prepare(
    source: Path, feeds: list[Feed], folder: Path, programs: Path = BIN
) -> list[str | Path]:
    """Saves the samples, and returns the command. It ends with the file that it writes."""
    samples, output = Path(tempfile.mkdtemp(dir=folder)), folder / "model.mlirbc"
    for index, feed in enumerate(feeds):
        np.savez(samples / f"{index}.npz", allow_pickle=False, **feed)
    return [programs / "quantc", "quantize", source, "--calibration", samples, "-o", output]


@dataclass(frozen=True)
class Outcome:
    compiled: Compiled
    error: float
    score: float
    has_sensitive_layers: bool


class ModelCheck:
    """Checks one model. ONNX Runtime's quantized files and their outputs are cached."""

    def __init__(self, key: str, flags: argparse.Namespace) -> None:
        self.key, self.flags, self.spec = key, flags, MODELS[key]
        self.cache: Path = flags.cache
        self.calibration, self.held_out = self.spec.feeds(self.spec.name)
        self.source = cached(self.cache / f"{key}.onnx", self.export)
        self.expected = self.load_peer_outputs(self.source)

    def export(self, path: Path) -> None:
        if self.spec.file:
            source = metadata.distribution(self.spec.name).locate_file(self.spec.file)
            shutil.copy(str(source), path)
            return

        open_axes = 1 if "pixel_values" in self.calibration[0] else 2
        export(
            networks.pretrained(self.spec.name, self.spec.head),
            self.calibration[0],
            open_axes,
            path,
        )

    def compute_outputs(self, engine: Engine) -> list[Array]:
        return [engine.run(feed) for feed in self.held_out]

    def load_peer_outputs(self, model: Path) -> list[Array]:
        def write(path: Path) -> None:
            np.savez(
                path, *self.compute_outputs(OnnxRuntime(model, threads=0, exact=ORT_SATURATES))
            )

        return list(np.load(cached(model.with_suffix(".answers.npz"), write)).values())

    def score_outputs(self, label: str, answers: list[Array]) -> tuple[float, float]:
        """Returns the distance to float, and the score."""
        flat = (np.concatenate([x.ravel() for x in side]) for side in (answers, self.expected))
        error = distance(*flat)
        score, remark = self.spec.score(answers, self.expected)
        print(f"  {label:42} distance {error:.4f}; {score:.4f} {remark}", flush=True)
        return error, score

    def find_best_peer(self) -> tuple[float, Path]:
        """The static setting of ONNX Runtime that is nearest to float."""
        tried = []
        for method, rounds_results in PEER_SETTINGS[: 1 if self.flags.one_peer else None]:
            write = partial(
                quantize_qdq,
                self.source,
                feeds=self.calibration,
                method=method,
                rounds_results=rounds_results,
            )
            if self.spec.is_convolutional and rounds_results:
                write = partial(write, operators=())
            file = cached(self.cache / f"{self.key}-{method}-{rounds_results:d}.onnx", write)
            label = f"ONNX Runtime, {method}" + ", float results" * (not rounds_results)
            tried.append((self.score_outputs(label, self.load_peer_outputs(file))[0], file))
        return min(tried)

    def quantize(self, label: str, folder: Path, programs: Path) -> Outcome:
        command = prepare(self.source, self.calibration, folder, programs)
        printed = output_of(*command)
        compiled = Compiled(Path(command[-1]), folder, programs=programs)
        error, score = self.score_outputs(label, self.compute_outputs(Quantc(compiled, threads=0)))
        return Outcome(compiled, error, score, has_sensitive_layers=SENSITIVE in printed)

    def is_accurate(self, ours: Outcome, folder: Path) -> bool:
        """A model that misses its score must at least halve the baseline's disagreements."""
        if not self.flags.baseline:
            return ours.score >= self.spec.least_score
        old = self.quantize("the baseline", Path(tempfile.mkdtemp(dir=folder)), self.flags.baseline)
        least_score = min(self.spec.least_score, (1 + old.score) / 2)
        return ours.score >= least_score and ours.error <= old.error

    def run(self, folder: Path) -> bool:
        peer_error, peer_file = self.find_best_peer()
        outcome = self.quantize("quantc", folder, BIN)
        ours, is_near = outcome.compiled, self.is_accurate(outcome, folder)
        theirs = Compiled(peer_file, Path(tempfile.mkdtemp(dir=folder)))
        libraries = {"ours": ours, "theirs": theirs}
        runs = {key: partial(Quantc(each).run, self.held_out[0]) for key, each in libraries.items()}
        times = time_runs(runs, rounds=9)
        speed = median_ratio(times["theirs"], times["ours"])
        share = ours.summary["int8_share"]
        least_speed = LEAST_SPEED_WITH_FLOAT if outcome.has_sensitive_layers else LEAST_SPEED
        print(f"  {share:.1%} in int8; {speed:.2f} times as fast as the nearest of those, compiled")
        return (
            is_near
            and outcome.error <= peer_error
            and share >= LEAST_SHARE
            and speed >= least_speed
        )


def check_cost(flags: argparse.Namespace, folder: Path) -> bool:
    """Checks the time and memory of quantizing BERT-base, on samples of 128 tokens."""
    model = speed_suite.MODELS["bert-base-qdq"]
    source, _ = model.files("bert-base-qdq", flags.cache)
    texts, _ = corpora.texts(1024, 0)
    passages = [" ".join(texts[at::128]) for at in range(128)]
    feeds = [speed_suite.text_feed([passage], (1, 128)) for passage in passages]

    def measure(label: str, samples: list[Feed], programs: Path) -> tuple[float, float]:
        seconds, peak = measure_command(folder, *prepare(source, samples, folder, programs))
        print(
            f"  {label}, {len(samples)} samples: {seconds:.0f} s, {peak / 1e6:.0f} MB", flush=True
        )
        return seconds, peak

    seconds, peak = measure("quantc", feeds, BIN)
    is_cheap = seconds < 180 and peak < 3e9
    if flags.baseline:
        old_seconds, old_peak = measure("the baseline", feeds, flags.baseline)
        is_cheap &= seconds <= old_seconds and peak <= 1.5 * old_peak
    return measure("quantc", feeds * 10, BIN)[1] < 1.01 * peak and is_cheap


CHECKS: dict[str, Callable[[argparse.Namespace, Path], bool]] = {
    "cost": check_cost,
    "int4": lambda flags, folder: _int4.check(flags.cache, folder),
}


def main() -> int:
    parser = make_parser(__doc__, has_cache=True)
    parser.add_argument("--model", action="append", choices=[*MODELS, *CHECKS])
    parser.add_argument("--baseline", type=Path, help="the bin folder of another build to check")
    parser.add_argument(
        "--one-peer", action="store_true", help="ONNX Runtime's default setting only"
    )
    flags = parse_flags(parser)
    warnings.simplefilter("ignore")
    results = []
    for key in flags.model or [*MODELS, *CHECKS]:
        print(key, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            check = ModelCheck(key, flags).run if key in MODELS else partial(CHECKS[key], flags)
            results.append(check(Path(folder)))
        print_verdict(results[-1])
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
