"""Transcribes three minutes of synthetic speech, beside transformers: word error and speed."""

import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import soundfile
import torch
import transformers
from rapidfuzz.distance import Levenshtein

import quantc
from common.flags import make_parser, parse_flags
from common.measure import Array, print_verdict
from inputs import corpora, sentences, synthetic
from models import hub

SECONDS = 180
MOST_EXTRA_ERROR = 0.01


def word_error(text: str, spoken: str) -> float:
    """Case and punctuation do not count."""
    heard, said = (re.findall(r"[\w']+", each.lower()) for each in (text, spoken))
    return float(Levenshtein.distance(heard, said) / len(said))


def load_peer(name: str) -> Callable[[Array], str]:
    """transformers decodes greedily in float32, and moves through the recording in its own way."""
    if not transformers.AutoConfig.from_pretrained(name).is_encoder_decoder:
        pipeline = transformers.pipeline("automatic-speech-recognition", name)
        return lambda samples: str(pipeline(samples, chunk_length_s=30)["text"])
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype=torch.float32)
    whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}

    def transcribe(samples: Array) -> str:
        rate = synthetic.SAMPLE_RATE
        inputs = processor(samples, sampling_rate=rate, return_tensors="pt", **whole)
        tokens = model.generate(**inputs, return_timestamps=True)
        return str(processor.decode(tokens[0], skip_special_tokens=True))

    return transcribe


def measure(transcribe: Callable[[], str], spoken: str) -> tuple[float, float]:
    start = time.perf_counter()
    text = transcribe()
    return time.perf_counter() - start, word_error(text, spoken)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", default=hub.WHISPER_TINY, help=f"or such as {hub.WAV2VEC2}")
    parser.add_argument("--weights", help="as in quantc build")
    parser.add_argument("--threads", type=int, default=1)
    flags = parse_flags(parser)
    torch.set_num_threads(flags.threads)
    transformers.logging.set_verbosity_error()
    texts = [*sentences.EVALUATION, *sentences.CALIBRATION, *corpora.sentences(100)]
    samples, spoken = synthetic.read_aloud(texts, SECONDS)
    model = quantc.from_pretrained(flags.model, threads=flags.threads, weights=flags.weights)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "speech.wav")
        soundfile.write(file, samples, synthetic.SAMPLE_RATE, "FLOAT")
        our_time, our_error = measure(partial(model.transcribe, file), spoken)
    their_time, their_error = measure(partial(load_peer(flags.model), samples), spoken)
    length = f"{len(samples) / synthetic.SAMPLE_RATE:.0f} s, {len(spoken.split())} words"
    print(f"{flags.model} in {model.report['weights']}: {length}, {flags.threads} threads")
    print(f"  word error {our_error:.1%}, and transformers' {their_error:.1%}")
    print(f"  {our_time:.1f} s, and transformers {their_time:.1f} s: {their_time / our_time:.2f}x")
    passed = our_error <= their_error + MOST_EXTRA_ERROR
    print_verdict(passed)
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
