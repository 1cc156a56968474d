"""Builds a text generator from a decoder, or from an encoder with a decoder."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import transformers

from ...compiler.errors import ArgumentError
from ...compiler.program import Words
from ...runtime.generation import Generator
from ..candidates import Candidate, choose_candidate
from ..chat_files import write_text_files
from ..checkpoint import load_model
from ..decoders.agreement import measure
from ..decoders.examples import make_examples
from ..decoders.export import export_generator
from ..job import Agreement, Built, Job
from ..published.packed import describe_weights
from ..text_samples import OWN_TEXTS, read_samples
from ..tokenizer_files import load_tokenizer


def _choose_texts(job: Job) -> list[str]:
    own = OWN_TEXTS / ("requests.txt" if job.config.is_encoder_decoder else "passages.txt")
    return list(map(str, read_samples(job.options.samples or own, has_pairs=False)))


def _list_candidates(job: Job, exported: Path, flags: Words) -> Iterator[Candidate]:
    def quantize(weights: str) -> tuple[Path, Words]:
        quantized = job.scratch / "quantized.mlirbc"
        job.run_compiler("quantize", exported, [*flags, f"--weights={weights}", "-o", quantized])
        return quantized, []

    for weights in [job.options.weights] if job.options.weights else ["int8", "int16", "float"]:
        if weights == "float":
            yield Candidate(weights, lambda: (exported, flags), is_exact=True)
        elif weights == "int16":
            yield Candidate(weights, lambda: (exported, [*flags, "--precision=int16"]))
        else:
            yield Candidate(weights, partial(quantize, weights))


def _list_packed_candidates(
    job: Job, formats: str, exported: Path, flags: Words
) -> Iterator[Candidate]:
    """Published codes are never rounded again, so only the activations leave a choice."""
    if not job.options.weights:
        in_bytes = [*flags, "--quantize-dynamically"]
        yield Candidate(f"{formats} with int8 activations", lambda: (exported, in_bytes))
    yield Candidate(f"{formats} with float activations", lambda: (exported, flags), is_exact=True)


def _load(job: Job) -> Any:
    auto_class: Any = transformers.AutoModelForCausalLM
    if job.config.is_encoder_decoder:
        auto_class = transformers.AutoModelForSeq2SeqLM
    job.config._attn_implementation = "eager"
    return load_model(job.source, job.config, auto_class)


def build(job: Job) -> Built:
    texts, tokenizer, model = _choose_texts(job), load_tokenizer(job.source), _load(job)
    formats = describe_weights(model)
    if formats and job.options.weights not in (None, "float"):
        raise ArgumentError(
            f"{job.source.name} has its weights in {formats} already; leave out --weights"
        )
    settings = write_text_files(job, tokenizer, model.generation_config)
    job.say("running the float model")
    examples = make_examples(model, tokenizer, texts, job.scratch, job.options.context)
    job.say("exporting")
    exported, flags = export_generator(model, job.scratch / "export", context=job.options.context)

    def check() -> Agreement:
        return measure(Generator(job.library), examples, is_float=job.options.weights == "float")

    if formats:
        candidates = _list_packed_candidates(job, formats, exported, flags)
    else:
        candidates = _list_candidates(job, exported, flags)
    return Built(settings, choose_candidate(job, candidates, check))
