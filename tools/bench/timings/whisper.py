"""Times Whisper's transcription beside ONNX Runtime and CTranslate2."""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ctranslate2

import quantc
from common.flags import make_parser, parse_flags
from common.measure import median_ratio, time_runs
from common.onnx_decoder import OnnxDecoder
from common.programs import Compiled
from inputs import sentences
from inputs.prompts import Request, make_request
from models import hub
from models.decoder_exports import convert_with_ctranslate2, export_with_optimum

ROUNDS = 5


def transcribe(decoder: quantc.Generator | OnnxDecoder, request: Request, count: int) -> None:
    state = decoder.start(*request[0])
    state.append(request[1])
    for _ in range(count):
        state.append([int(state.logits.argmax())])


def race(name: str, folder: Path, library: Path, cache: Path, threads: int) -> None:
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
    times = time_runs(runs, ROUNDS)
    ours = times.pop("quantc")
    ratios = (f"{key} {median_ratio(each, ours):.2f}x" for key, each in times.items())
    print(f"  {threads} threads, {count} tokens: {statistics.median(ours):.0f} ms;", *ratios)


def main() -> None:
    flags = parse_flags(make_parser(__doc__, has_cache=True))
    for name in hub.WHISPER_TINY, hub.WHISPER_BASE:
        print(name, flush=True)
        folder = export_with_optimum(name, flags.cache)
        with tempfile.TemporaryDirectory() as scratch:
            library = Compiled(folder, Path(scratch), "--generate").library
            for threads in 1, 2:
                race(name, folder, library, flags.cache, threads)


if __name__ == "__main__":
    main()
