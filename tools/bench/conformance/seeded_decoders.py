"""Decoders of several families with seeded weights, through ONNX Runtime GenAI's builder."""

import argparse
import itertools
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

import quantc
from decoder_files import SMOL, OnnxDecoder, build_with_genai
from engines import BIN, add_cache_flag, measure_command
from measure import distance, print_processor

LARGE = "1.5-billion"
SMALL = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1024,
    "pad_token_id": 0,
    "eos_token_id": 1,
}
# For each name, the type of model and its sizes.
CONFIGS: dict[str, tuple[str, dict[str, Any]]] = {
    "qwen2": ("qwen2", SMALL),
    "qwen3": ("qwen3", SMALL | {"head_dim": 64}),
    "gemma": ("gemma", SMALL | {"head_dim": 64}),
    "gemma2": ("gemma2", SMALL | {"head_dim": 64, "sliding_window": 16}),
    "phi": ("phi", SMALL),
    "phi3": ("phi3", SMALL),
    LARGE: (
        "qwen2",
        {
            "hidden_size": 1536,
            "intermediate_size": 8960,
            "num_hidden_layers": 28,
            "num_attention_heads": 12,
            "num_key_value_heads": 2,
            "tie_word_embeddings": True,
            "eos_token_id": 1,
        },
    ),
}
PROMPT = list(range(10, 53))
# The int4 files round activations to bytes, and one rounding that tips moves all later layers.
MAX_DISTANCES = {"fp32": 1e-5, "int4": 0.02}


def build(name: str, precision: str, cache: Path) -> Path:
    source = cache / f"seeded-{name}"
    if not source.exists():
        torch.manual_seed(0)
        family, sizes = CONFIGS[name]
        config = transformers.AutoConfig.for_model(family, **sizes)
        transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16").save_pretrained(
            source
        )
        # The builder copies a tokenizer, which plays no part here.
        transformers.AutoTokenizer.from_pretrained(SMOL).save_pretrained(source)
    return build_with_genai(str(source), precision, cache)


def compile_folder(folder: Path, library: Path) -> str:
    command = BIN / "quantc", "compile", folder, "--generate", "-o", library
    seconds, peak_bytes = measure_command(library.parent, *command)
    size = sum(file.stat().st_size for file in folder.glob("model.onnx*"))
    return f"{size / 1e6:.0f} MB compile in {seconds:.0f} s and {peak_bytes / 1e6:.0f} MB"


def check(name: str, precision: str, cache: Path, scratch: Path) -> bool:
    folder, library = build(name, precision, cache), scratch / f"{name}-{precision}.so"
    costs = compile_folder(folder, library)
    ours, theirs = quantc.Generator(library).start(), OnnxDecoder(folder).start()
    for tokens in PROMPT, [7], [8], [9]:
        ours.append(tokens)
        theirs.append(tokens)
    error = distance(ours.logits, theirs.logits)
    print(f"{name}, {precision}: {error:.1e} from ONNX Runtime's logits; {costs}", flush=True)
    return error <= MAX_DISTANCES[precision]


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/dev bench seeded_decoders", description=__doc__)
    add_cache_flag(parser)
    flags = parser.parse_args()
    print_processor()
    with tempfile.TemporaryDirectory() as scratch:
        cases = itertools.product((name for name in CONFIGS if name != LARGE), MAX_DISTANCES)
        passed = [check(name, precision, flags.cache, Path(scratch)) for name, precision in cases]
        costs = compile_folder(build(LARGE, "int4", flags.cache), Path(scratch, "large.so"))
        print(f"{LARGE}: {costs}")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
