"""Compares quantc with ONNX Runtime on pretrained models. docs/performance.md gives the method."""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort

import models
import sentences
from engines import BIN, ORT_SATURATES, Engine, OnnxRuntime, Quantc
from measure import distance, print_processor, time_in_turns


def distances(engines: dict[str, Engine], float_model: Engine) -> dict[str, float]:
    """Relative L2 distances over the real tokens of single sentences, a batch and a passage."""
    texts = sentences.EVALUATION
    batches = [*([text] for text in texts), texts, [sentences.passage(texts, 0)]]
    feeds = [models.tokenize(batch) for batch in batches]

    def states(engine: Engine) -> np.ndarray:
        return np.concatenate([engine.run(feed)[feed["attention_mask"] == 1] for feed in feeds])

    expected = states(float_model)
    return {name: distance(states(engine), expected) for name, engine in engines.items()}


def compare(model: models.Model, folder: Path, tokens: int, rounds: int) -> bool:
    """Prints one model's figures. Returns whether two threads give the bits of one."""
    quantc = Quantc(model.int8_file, folder)
    engines: dict[str, Engine] = {"quantc": quantc}
    engines["ONNX Runtime"] = OnnxRuntime(model.int8_file, exact=ORT_SATURATES)
    if ORT_SATURATES:
        engines["ONNX Runtime, saturating"] = OnnxRuntime(model.int8_file)

    feed = models.tokenize([sentences.passage(sentences.EVALUATION, 0)], tokens)
    errors = distances(engines, OnnxRuntime(model.float_file))
    times = time_in_turns(
        {name: partial(each.time, feed, 10) for name, each in engines.items()}, rounds
    )
    print(f"  {'engine':26}{'ms':>8}{'quantc is':>12}{'distance to float':>20}")
    for name in engines:
        ratio = statistics.median(np.divide(times[name], times["quantc"]))
        print(f"  {name:26}{statistics.median(times[name]):8.1f}{ratio:11.2f}x{errors[name]:20.4f}")

    summary = quantc.summary
    same_bits = quantc.run(feed).tobytes() == quantc.run(feed, threads=2).tobytes()
    size_ratio = quantc.library.stat().st_size / model.int8_file.stat().st_size
    int8_share = summary["int8_macs"] / summary["quantized_macs"]
    print(f"  {summary['targets'][0]}, with {int8_share:.1%} of quantized multiply-adds in int8")
    print(f"  two threads give {'the same' if same_bits else 'OTHER'} bits")
    print(f"  compiled in {quantc.compile_seconds:.1f} s and {quantc.compile_bytes / 1e6:.0f} MB")
    print(f"  the library is {size_ratio:.2f} times the ONNX file", flush=True)
    return same_bits


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench speed", description=__doc__)
    parser.add_argument("--model", action="append", choices=models.MODELS, help="default: all")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cache", type=Path, default=BIN.parent / "bench", help="for built models")
    flags = parser.parse_args()

    print_processor()
    print(f"ONNX Runtime {ort.__version__}{', in its exact mode' if ORT_SATURATES else ''}")
    flags.cache.mkdir(parents=True, exist_ok=True)
    sound = True
    for name in flags.model or models.MODELS:
        model = models.MODELS[name](flags.cache)
        print(f"\n{name}, {flags.tokens} tokens, one thread")
        with tempfile.TemporaryDirectory() as folder:
            sound &= compare(model, Path(folder), flags.tokens, flags.rounds)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
