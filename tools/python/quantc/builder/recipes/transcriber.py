"""Builds a speech recognizer, CTC or encoder-decoder, into a library that takes samples."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto as auto

from ...compiler.errors import CompileError
from ...compiler.program import Words
from ...tasks.speech.ctc import CHUNK_SECONDS
from ...tasks.speech.windows import WindowSettings
from ...tasks.transcriber import FLOOR_LIBRARY
from ..candidates import Candidate, choose_candidate
from ..checkpoint import load_model
from ..decoders.export import ENCODER_PREFIX, Encoder, export_generator
from ..exporting import export_module
from ..job import Agreement, Built, Job
from ..ladder import Ladder
from ..speech.checks import Check
from ..speech.features import LogMel, Waveform, load_extractor, make_features
from ..speech.settings import hide_unspoken_tokens, read_ctc_settings, read_token_rules
from ..speech.sounds import make_up_sound, read_clips
from ..tokenizer_files import load_tokenizer, write_tokenizer

# The made-up clips have these lengths, which both differ from the exported example's.
_MADE_UP_SECONDS, _EXAMPLE_SECONDS = (4.3, 0.7), 1


class _AudioEncoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, features: LogMel | Waveform, model: Any) -> None:
        super().__init__()
        self.features, self.encoder = features, model.get_encoder()

    def encode(self, samples: torch.Tensor) -> Any:
        return self.encoder(self.features(samples), return_dict=True)

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        return self.encode(samples).last_hidden_state


@dataclasses.dataclass(frozen=True)
class _Parts:
    """The model as transformers has it, and its features as they are compiled."""

    job: Job
    model: Any
    extractor: Any
    tokenizer: Any
    features: LogMel | Waveform

    @property
    def rate(self) -> int:
        return int(self.extractor.sampling_rate)

    @property
    def window(self) -> int:
        return int(self.features.window or CHUNK_SECONDS * self.rate)

    def make_example(self) -> dict[str, torch.Tensor]:
        length = min(_EXAMPLE_SECONDS * self.rate, self.window // 2)
        return {"samples": torch.from_numpy(make_up_sound(length, self.rate))[None]}

    def make_check(self, settings: dict[str, Any]) -> Callable[[], Agreement]:
        options = self.job.options
        if options.samples:
            clips = read_clips(options.samples, self.window, self.rate)
        else:
            lengths = (min(round(x * self.rate), self.window) for x in _MADE_UP_SECONDS)
            clips = [make_up_sound(length, self.rate, seed=length) for length in lengths]
        check = Check(self.model, self.extractor, self.tokenizer, clips, options)
        return lambda: check.measure(self.job.open(settings).decoder)


def _build_ctc(parts: _Parts) -> Built:
    job, model = parts.job, parts.model
    if parts.features.window:
        raise CompileError(f"{job.source.name} is a CTC model, but its extractor pads to a window")
    settings = {"ctc": dataclasses.asdict(read_ctc_settings(model, parts.tokenizer, parts.rate))}
    check = parts.make_check(settings)
    exported = export_module(
        job,
        model,
        lambda inputs: {"logits": model(parts.features(inputs["samples"])).logits},
        parts.make_example(),
        {"samples": {1: "length"}},
    )
    ladder = Ladder(job, exported, check, has_real_inputs=bool(job.options.samples))
    return Built(settings, ladder.climb())


def _list_candidates(parts: _Parts, exported: Path, flags: Words) -> Iterator[Candidate]:
    """A decoder's step is bound by reading its weights, and the encoder by multiplying."""
    job = parts.job
    # A spectrogram's logarithm would magnify the rounding of its faint bands.
    exact = [f"--keep-float={ENCODER_PREFIX}{name}" for name in parts.features.layers]

    def quantize(*words: str) -> tuple[Path, Words]:
        path = job.scratch / "quantized.mlirbc"
        job.run_compiler("quantize", exported, [*flags, *exact, *words, "-o", path])
        return path, ["--precision=int16"]

    asked, wide_encoder = job.options.weights, f"--keep-float={ENCODER_PREFIX}*"
    if asked == "int4":
        yield Candidate(asked, partial(quantize, "--weights=int4"))
    if asked == "int8" or (not asked and job.options.samples):
        yield Candidate("int8", partial(quantize, "--dynamic"))
    if not asked:
        yield Candidate("int16 and int8", partial(quantize, "--weights=int8", wide_encoder))
    if asked in (None, "int16"):
        yield Candidate("int16", lambda: (exported, [*flags, "--precision=int16"]))
    if asked in (None, "float"):
        yield Candidate("float", lambda: (exported, flags), is_exact=True)


def _compile_floor(job: Job, features: LogMel) -> None:
    exported = export_module(
        dataclasses.replace(job, say=lambda text: None),
        features,
        lambda inputs: {"floor": features.measure_floor(inputs["samples"])},
        {"samples": torch.zeros(1, features.window)},
        {},
    )
    flags: Words = [f"--target={job.options.target}", "-o", job.folder / FLOOR_LIBRARY]
    job.run_compiler("compile", exported.path, [*exported.flags, *flags])


def _build_encoder_decoder(parts: _Parts) -> Built:
    job, model, rules = parts.job, parts.model, read_token_rules(parts.model)
    module, example = _AudioEncoder(parts.features, model), parts.make_example()
    encoder = Encoder(module, example, {"samples": [1]}, type(module.encode(**example)))
    # A timestamp counts the positions of the encoder's output.
    step = 1 if rules.no_timestamps is None else parts.window // model.config.max_source_positions
    windows = WindowSettings(parts.rate, parts.window, step, parts.features.margin)
    settings = {"windows": dataclasses.asdict(windows), "rules": dataclasses.asdict(rules)}
    check = parts.make_check(settings)
    hide_unspoken_tokens(parts.tokenizer)
    write_tokenizer(job, parts.tokenizer)
    job.say("exporting")
    exported, flags = export_generator(model, job.scratch / "exported", encoder=encoder)
    if isinstance(parts.features, LogMel):
        _compile_floor(job, parts.features)
    return Built(settings, choose_candidate(job, _list_candidates(parts, exported, flags), check))


def build(job: Job) -> Built:
    config = job.config
    if config.is_encoder_decoder and type(config) in auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING:
        auto_class, build_parts = transformers.AutoModelForSpeechSeq2Seq, _build_encoder_decoder
    elif type(config) in auto.MODEL_FOR_CTC_MAPPING:
        auto_class, build_parts = transformers.AutoModelForCTC, _build_ctc
    else:
        raise CompileError(
            f"{job.source.name} is a {config.model_type} model; a transcriber is a CTC model, or "
            "a speech encoder with a decoder"
        )
    # Only training masks frames, with a weight that many checkpoints leave out.
    config.mask_time_prob = config.mask_feature_prob = 0.0
    extractor = load_extractor(job.source)
    features, tokenizer = make_features(extractor), load_tokenizer(job.source)
    model = load_model(job.source, config, auto_class)
    return build_parts(_Parts(job, model, extractor, tokenizer, features))
