"""Compares the greedy tokens of exported decoders with ONNX Runtime's, and races Whisper."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ctranslate2
import numpy as np
import transformers

import quantc
import sentences
from decoder_files import (
    SMOL,
    OnnxDecoder,
    build_with_genai,
    convert_with_ctranslate2,
    export_with_optimum,
)
from engines import BIN, Array, add_cache_flag, output_of
from measure import print_processor, time_briefly, time_in_turns
from signals import SAMPLE_RATE, speak

WHISPERS = "openai/whisper-tiny", "openai/whisper-base"
WHISPER_TASK = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
NEW_TOKENS, ROUNDS = 24, 5
Decoder = quantc.Generator | OnnxDecoder
# The encoder's inputs, and the decoder's first tokens.
Request = tuple[list[Array], list[int]]


def make_request(name: str, text: str) -> Request:
    encode = transformers.AutoTokenizer.from_pretrained(name).encode
    config = transformers.AutoConfig.from_pretrained(name)
    if name in WHISPERS:
        extract = transformers.WhisperFeatureExtractor.from_pretrained(name)
        features = extract(speak(text, 30) / 10, sampling_rate=SAMPLE_RATE).input_features
        return [np.array(features)], encode(WHISPER_TASK, add_special_tokens=False)
    if config.is_encoder_decoder:
        ids = np.array([encode(f"Translate to German: {text}")])
        return [ids], [config.decoder_start_token_id]
    return [], encode(text)[:8]


def compare_tokens(ours: Decoder, theirs: Decoder, again: Decoder, request: Request) -> str:
    """A near tie is a gap within two deviations of the change in ONNX Runtime's own logits when
    it takes all the tokens at once."""
    inputs, history = request
    states, tokens = [decoder.start(*inputs) for decoder in (ours, theirs)], history
    gaps, noise = [], 0.0
    for _ in range(NEW_TOKENS):
        for state in states:
            state.append(tokens)
        actual, expected = (state.logits for state in states)
        (at_once := again.start(*inputs)).append(history)
        noise = max(noise, 2 * float(np.std(at_once.logits - expected)))
        tokens = [int(expected.argmax())]
        history = history + tokens
        if actual.argmax() != tokens[0]:
            gaps.append(float(expected.max() - expected[actual.argmax()]))
    if not gaps:
        return "same"
    verdict = "near ties" if max(gaps) <= noise else "FAILED"
    return f"{verdict} ({len(gaps)}, gap {max(gaps):.2f}, noise {noise:.2f})"


def transcribe(decoder: Decoder, request: Request, count: int) -> None:
    state = decoder.start(*request[0])
    state.append(request[1])
    for _ in range(count):
        state.append([int(state.logits.argmax())])


def race_whisper(name: str, folder: Path, library: Path, cache: Path, threads: int) -> None:
    """Each engine decodes as many tokens as CTranslate2 finds."""
    request = make_request(name, " ".join(sentences.EVALUATION[:6]))
    converted = str(convert_with_ctranslate2(name, cache))
    peer = ctranslate2.models.Whisper(converted, compute_type="int8", intra_threads=threads)
    features = ctranslate2.StorageView.from_array(request[0][0])
    run_peer = partial(peer.generate, features, [request[1]], beam_size=1)
    count = len(run_peer()[0].sequences_ids[0])
    runs: dict[str, Callable[[], object]] = {
        "quantc": partial(transcribe, quantc.Generator(library, threads=threads), request, count),
        "ONNX Runtime": partial(transcribe, OnnxDecoder(folder, threads), request, count),
        "CTranslate2": run_peer,
    }
    times = time_in_turns({key: partial(time_briefly, run) for key, run in runs.items()}, ROUNDS)
    ours = times.pop("quantc")
    ratios = (f"{key} {np.median(np.divide(each, ours)):.2f}x" for key, each in times.items())
    print(f"  {threads} threads, {count} tokens: {statistics.median(ours):.0f} ms;", *ratios)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench decoders", description=__doc__)
    parser.add_argument("part", nargs="?", default="", help="a part of the names of the models")
    add_cache_flag(parser)
    flags = parser.parse_args()
    print_processor()
    flags.cache.mkdir(parents=True, exist_ok=True)
    exported = SMOL, "openai-community/gpt2", "google/flan-t5-small", *WHISPERS
    makers = [(name, partial(export_with_optimum, name)) for name in exported]
    failed = False
    for name, make in (SMOL, partial(build_with_genai, SMOL, "int4")), *makers:
        if flags.part not in name:
            continue
        folder = make(flags.cache)
        with tempfile.TemporaryDirectory() as scratch:
            library = Path(scratch, "model.so")
            output_of(BIN / "quantc", "compile", folder, "--generate", "-o", library)
            # With an int8 table, ONNX Runtime's optimizations move its own logits far.
            peers = OnnxDecoder(folder, optimized=False), OnnxDecoder(folder, optimized=False)
            compare = partial(compare_tokens, quantc.Generator(library), *peers)
            verdicts = [compare(make_request(name, text)) for text in sentences.EVALUATION[:4]]
            print(f"{folder.name}: {'; '.join(verdicts)}", flush=True)
            failed |= any("FAILED" in verdict for verdict in verdicts)
            for threads in (1, 2) if name in WHISPERS else ():
                race_whisper(name, folder, library, flags.cache, threads)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
