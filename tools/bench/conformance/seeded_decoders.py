"""Checks the logits of seeded decoders of several families, as GenAI's builder exports them."""

import itertools
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

import quantc
from common.flags import make_parser, parse_flags
from common.measure import distance
from common.onnx_decoder import OnnxDecoder
from common.programs import Compiled
from models import hub
from models.decoder_exports import build_with_genai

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
# The int4 files quantize activations too, and one rounding that flips changes all later layers.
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
        transformers.AutoTokenizer.from_pretrained(hub.SMOL).save_pretrained(source)
    return build_with_genai(str(source), precision, cache)


def compile_folder(folder: Path, scratch: Path) -> tuple[Path, str]:
    """Returns the library, and a description of what compiling it took."""
    compiled = Compiled(folder, scratch / folder.name, "--generate")
    size = sum(file.stat().st_size for file in folder.glob("model.onnx*"))
    return compiled.library, f"{size / 1e6:.0f} MB compile in {compiled.describe_cost()}"


def check(name: str, precision: str, cache: Path, scratch: Path) -> bool:
    folder = build(name, precision, cache)
    library, costs = compile_folder(folder, scratch)
    ours, theirs = quantc.Generator(library).start(), OnnxDecoder(folder).start()
    for tokens in PROMPT, [7], [8], [9]:
        ours.append(tokens)
        theirs.append(tokens)
    error = distance(ours.logits, theirs.logits)
    print(f"{name}, {precision}: {error:.1e} from ONNX Runtime's logits; {costs}", flush=True)
    return error <= MAX_DISTANCES[precision]


def main() -> int:
    parser = make_parser(__doc__, has_cache=True)
    flags = parse_flags(parser)
    with tempfile.TemporaryDirectory() as scratch:
        cases = itertools.product((name for name in CONFIGS if name != LARGE), MAX_DISTANCES)
        passed = [check(name, precision, flags.cache, Path(scratch)) for name, precision in cases]
        _, costs = compile_folder(build(LARGE, "int4", flags.cache), Path(scratch))
        print(f"{LARGE}: {costs}")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
