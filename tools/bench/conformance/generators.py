"""Builds text generators with no flags, and compares them with transformers' float models."""

import importlib
import math
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import quantc
from common.flags import make_parser, parse_flags
from common.measure import distance
from common.programs import BIN, Compiled
from inputs import corpora, sentences
from models import hub
from models.decoder_exports import build_with_genai
from quantc.builder.building import build
from quantc.builder.decoders.export import export_generator
from quantc.builder.options import BuildOptions
from quantc.builder.source import find_source

PASSAGES, TOKENS_OF_PASSAGE = 6, 256
MAX_CHANGE_OF_PERPLEXITY, LEAST_SAME_TRANSLATIONS = 0.02, 10
MAX_DISTANCE = 2e-5
WINDOW = {"sliding_window": 8}
# Each family's settings, besides the tiny sizes of the tests.
FAMILIES: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("llama", "qwen3", "gpt2", "olmo2", "granite", "smollm3", "gpt_neox")},
    **{name: {} for name in ("falcon", "opt", "bloom", "phi", "mamba", "t5", "bart")},
    **dict.fromkeys(("phi3", "mistral"), WINDOW),
    "gemma2": WINDOW | {"attn_logit_softcapping": 2.0},
    "gemma3_text": WINDOW | {"layer_types": ["sliding_attention", "full_attention"]},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 8, "n_groups": 1, "state_size": 8, "chunk_size": 8},
}


def build_generator(name: str, scratch: Path, options: BuildOptions) -> quantc.Generator:
    start = time.perf_counter()
    built = build(find_source(name), options, scratch / Path(name).name, lambda text: None)
    cost = f"{time.perf_counter() - start:.0f} s, {built.library.stat().st_size / 1e6:.0f} MB"
    print(f"{name} in {built.report['weights']} ({cost}): {built.report['agreement']['text']}")
    return quantc.Generator(built.library)


def load(name: str, auto_class: Any) -> tuple[Any, Any]:
    model = auto_class.from_pretrained(name, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(name)


def check_perplexity(scratch: Path) -> bool:
    generator = build_generator(hub.SMOL, scratch, BuildOptions())
    model, tokenizer = load(hub.SMOL, transformers.AutoModelForCausalLM)
    tokens = tokenizer.encode("\n".join(corpora.texts(0, 100)[1]))
    ours, theirs = [], []
    for passage in torch.tensor(tokens).split(TOKENS_OF_PASSAGE)[:PASSAGES]:
        state, rows = generator.start(), []
        for token in passage[:-1].tolist():
            state.append([token])
            rows.append(state.logits)
        ours.append(torch.nn.functional.cross_entropy(torch.tensor(np.array(rows)), passage[1:]))
        theirs.append(model(passage[None], labels=passage[None]).loss)
    actual, expected = (math.exp(np.mean(losses)) for losses in (ours, theirs))
    change = actual / expected - 1
    print(f"Perplexity on other texts: {actual:.2f}, and {expected:.2f} in float ({change:+.2%})")
    return abs(change) <= MAX_CHANGE_OF_PERPLEXITY


def check_translations(scratch: Path) -> bool:
    generator = build_generator(hub.FLAN_T5, scratch, BuildOptions())
    model, tokenizer = load(hub.FLAN_T5, transformers.AutoModelForSeq2SeqLM)
    same = 0
    for sentence in sentences.EVALUATION:
        ids = torch.tensor([tokenizer.encode(f"Translate to German: {sentence}")])
        _, *expected = model.generate(ids, max_new_tokens=64)[0].tolist()
        actual = generator.generate([], state=generator.start(ids.numpy()), max_tokens=64)
        same += [*actual] == [x for x in expected if x not in generator.end_tokens]
    print(f"Translations as in float: {same} of {len(sentences.EVALUATION)}")
    return same >= LEAST_SAME_TRANSLATIONS


def measure_distance(model: Any, scratch: Path) -> float:
    """The largest distance from transformers' logits, after prompts and after single tokens."""
    exported, flags = export_generator(model, scratch)
    generator = quantc.Generator(Compiled(exported, scratch, *flags).library)
    tokens = torch.arange(10, 70)[None]
    inputs = [tokens[:, 3:14]] if model.config.is_encoder_decoder else []
    state, distances = generator.start(*(each.numpy() for each in inputs)), []
    for cut in 13, 14, 15, 40, 41, 60:
        state.append(tokens[0, len(state.tokens) : cut].numpy())
        named = zip(("input_ids", "decoder_input_ids"), (*inputs, tokens[:, :cut]), strict=False)
        distances.append(distance(state.logits, model(**dict(named)).logits[0, -1].numpy()))
    return float(np.max(distances))


def check_families(scratch: Path) -> bool:
    sys.path.append(str(BIN.parents[1] / "test/support"))
    make_model = importlib.import_module("tiny_decoders").make_model
    distances = []
    for family, config in FAMILIES.items():
        distances.append(measure_distance(make_model(family, **config), scratch / family))
        print(f"{family}, seeded, in float: {distances[-1]:.1e} from transformers' logits")
    return all(each <= MAX_DISTANCE for each in distances)


def measure_rates(generator: quantc.Generator, prompt: int = 256, count: int = 32) -> list[float]:
    """Tokens for each second of this process's time, in a prompt and after it."""
    state, start = generator.start(), time.process_time()
    state.append(list(range(10, 10 + prompt)))
    prompted = time.process_time()
    for _ in range(count):
        state.append([state.sample()])
    return [prompt / (prompted - start), count / (time.process_time() - prompted)]


def compare_speed(scratch: Path, cache: Path) -> None:
    """The same model in int4, from `quantc build` and from GenAI's builder, on one thread."""
    build_generator(hub.SMOL, scratch, BuildOptions("int4"))
    exported = Compiled(build_with_genai(hub.SMOL, "int4", cache), scratch / "genai", "--generate")
    libraries = scratch / Path(hub.SMOL).name / "model.so", exported.library
    generators = [quantc.Generator(library, threads=1) for library in libraries]
    ours, theirs = np.max([[*map(measure_rates, generators)] for _ in range(5)], axis=0)
    for step, rate, other in zip(("A prompt", "Decoding"), ours, theirs, strict=True):
        print(f"{step}: {rate:.0f} tokens a second, and {other:.0f} from GenAI's file")


def main() -> int:
    parts = {
        "perplexity": check_perplexity,
        "translations": check_translations,
        "families": check_families,
    }
    parser = make_parser(__doc__, has_cache=True)
    parser.add_argument("--only", choices=parts, help="run one check")
    parser.add_argument(
        "--genai", action="store_true", help="instead, time int4 beside GenAI's file"
    )
    flags = parse_flags(parser)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        if flags.genai:
            compare_speed(Path(scratch), flags.cache)
            return 0
        chosen = [parts[flags.only]] if flags.only else parts.values()
        passed = [part(Path(scratch)) for part in chosen]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
