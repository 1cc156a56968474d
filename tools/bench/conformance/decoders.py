"""Compares the greedy tokens of exported decoders with ONNX Runtime's."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import quantc
from common.flags import make_parser, parse_flags
from common.onnx_decoder import OnnxDecoder
from common.programs import Compiled
from inputs import sentences
from inputs.prompts import Request, make_request
from models import hub
from models.decoder_exports import build_with_genai, export_with_optimum

NEW_TOKENS = 24
EXPORTED = (
    hub.SMOL,
    "openai-community/gpt2",
    hub.FLAN_T5,
    hub.WHISPER_TINY,
    hub.WHISPER_BASE,
)
Decoder = quantc.Generator | OnnxDecoder


def compare_tokens(ours: Decoder, theirs: Decoder, again: Decoder, request: Request) -> str:
    """The engines may choose different tokens only at a near tie.

    That is a gap between two logits within ONNX Runtime's own noise: twice the standard deviation
    of the change in its logits when `again` takes all the tokens at once.
    """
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


def main() -> int:
    parser = make_parser(__doc__, has_cache=True)
    parser.add_argument("part", nargs="?", default="", help="a part of the names of the models")
    flags = parse_flags(parser)
    makers = [(name, partial(export_with_optimum, name)) for name in EXPORTED]
    failed = False
    for name, make in (hub.SMOL, partial(build_with_genai, hub.SMOL, "int4")), *makers:
        if flags.part not in name:
            continue
        folder = make(flags.cache)
        with tempfile.TemporaryDirectory() as scratch:
            library = Compiled(folder, Path(scratch), "--generate").library
            # With an int8 embedding table, ONNX Runtime's optimizer changes its logits a lot.
            peers = OnnxDecoder(folder, optimized=False), OnnxDecoder(folder, optimized=False)
            compare = partial(compare_tokens, quantc.Generator(library), *peers)
            verdicts = [compare(make_request(name, text)) for text in sentences.EVALUATION[:4]]
            print(f"{folder.name}: {'; '.join(verdicts)}", flush=True)
            failed |= any("FAILED" in verdict for verdict in verdicts)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
