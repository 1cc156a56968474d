"""Mixtures of experts and gated delta layers, from a folder to its logits."""

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from harness import distance, quantc
from quantc import Generator
from quantc.builder.checkpoint import load_model
from quantc.builder.decoders.export import export_generator
from quantc.builder.source import find_source
from tiny_decoders import VOCABULARY, write_decoder

TOKENS = np.random.default_rng(0).integers(4, VOCABULARY, 150)
DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
}
# For each family, its settings, the type of its weights, and the op that it must get.
FAMILIES = {
    "qwen3_moe": (
        {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 36},
        torch.float32,
        "qc.indexed_dense",
    ),
    "gpt_oss": (
        {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 8},
        torch.bfloat16,
        "qc.indexed_dense",
    ),
    "qwen3_5_text": (DELTA, torch.float32, "qc.linear_attention"),
}


@pytest.fixture(scope="module", params=FAMILIES)
def exported(request, tmp_path_factory):
    """The exported folder, transformers' logits for each token, and the family's op."""
    config, dtype, op = FAMILIES[request.param]
    folder = write_decoder(tmp_path_factory.mktemp("source"), request.param, dtype, **config)
    model = load_model(
        find_source(folder), AutoConfig.from_pretrained(folder), AutoModelForCausalLM
    )
    path, _ = export_generator(model, tmp_path_factory.mktemp("export"))
    with torch.no_grad():
        return path, model(torch.from_numpy(TOKENS)[None]).logits[0].numpy(), op


def decode(model, folder, *flags):
    """Returns the logits after each token. A prompt must give the same bits."""
    quantc("compile", model, *flags, "-o", folder / "model.so")
    generator = Generator(folder / "model.so", threads=2)
    assert generator.is_causal
    state, rows = generator.start(), []
    for token in TOKENS:
        state.append([token])
        rows.append(state.logits.copy())
    for length in 7, len(TOKENS):
        state.rewind(1)
        state.append(TOKENS[1:length])
        assert state.logits.tobytes() == rows[length - 1].tobytes()
    return np.stack(rows)


def test_floats_give_transformers_logits(exported, tmp_path):
    path, expected, op = exported
    quantc("compile", path, "--generate", "--emit=qc", "-o", tmp_path / "model.mlir")
    assert op in (tmp_path / "model.mlir").read_text()
    assert distance(decode(tmp_path / "model.mlir", tmp_path), expected) < 1e-5


@pytest.mark.parametrize(("weights", "limit"), [("int8", 0.06), ("int4", 0.5)])
def test_weights_in_blocks(exported, tmp_path, weights, limit):
    path, expected, op = exported
    quantized = tmp_path / "model.mlir"
    done = quantc("quantize", path, "--generate", f"--weights={weights}", "-o", quantized)
    assert "qc.indexed_dense" not in quantized.read_text()
    assert ("it chooses the experts" in done.stdout + done.stderr) == (op == "qc.indexed_dense")
    logits = decode(quantized, tmp_path)
    # A token whose scores nearly tie may get another expert.
    assert np.median(list(map(distance, logits, expected))) < limit
