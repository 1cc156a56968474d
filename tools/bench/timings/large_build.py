"""Builds a seeded bfloat16 decoder of 1.5 billion weights, and takes the time and the memory."""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common.flags import make_parser, parse_flags
from common.measure import print_verdict
from common.programs import BIN

MOST_SECONDS, MOST_BYTES = 600, 8e9


def write_checkpoint(folder: Path, width: int, layers: int) -> int:
    """Has the sizes of Qwen2.5-1.5B by default. Returns the number of weights."""
    import safetensors.torch
    import tokenizers
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(
        "llama",
        architectures=["LlamaForCausalLM"],
        vocab_size=151936,
        hidden_size=width,
        intermediate_size=width * 35 // 6 // 32 * 32,
        num_hidden_layers=layers,
        num_attention_heads=width // 128,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        dtype="bfloat16",
    )
    config.save_pretrained(folder)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    torch.manual_seed(0)
    tensors = {
        name: (torch.randn(each.shape).mul_(0.02) + (each.dim() == 1)).bfloat16()
        for name, each in model.named_parameters()
    }
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})

    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {word: index for index, word in enumerate(("<pad>", "<s>", "</s>", *letters))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "TokenizersBackend", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return sum(each.numel() for each in tensors.values())


def count_resident_bytes(process: int) -> int:
    """Of a process and all its descendants, with the pages of the files that they have mapped."""
    total = 0
    # A process may end at any time.
    with contextlib.suppress(OSError):
        found = re.search(r"VmRSS:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
        total = int(found[1]) * 1024 if found else 0
        for thread in Path(f"/proc/{process}/task").iterdir():
            children = map(int, (thread / "children").read_text().split())
            total += sum(map(count_resident_bytes, children))
    return total


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--weights", default="int4", help="as in quantc build")
    parser.add_argument("--width", type=int, default=1536, help="a multiple of 256")
    parser.add_argument("--layers", type=int, default=28)
    flags = parse_flags(parser)
    with tempfile.TemporaryDirectory() as name:
        source, built = Path(name, "source"), Path(name, "built")
        # A process of its own gives all its memory back before the build starts.
        with ProcessPoolExecutor(1) as pool:
            count = pool.submit(write_checkpoint, source, flags.width, flags.layers).result()
        start, peak = time.perf_counter(), 0
        command = BIN / "quantc", "build", source, f"--weights={flags.weights}", "-o", built
        with subprocess.Popen(command) as build:
            while build.poll() is None:
                peak = max(peak, count_resident_bytes(build.pid))
                time.sleep(0.02)
        seconds = time.perf_counter() - start
    print(f"{count / 1e9:.2f} billion weights: {seconds:.0f} s, and at most {peak / 1e9:.2f} GB")
    passed = build.returncode == 0 and seconds <= MOST_SECONDS and peak <= MOST_BYTES
    print_verdict(passed)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
