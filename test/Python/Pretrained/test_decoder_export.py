"""Exported decoders give transformers' logits, and get all that `--generate` can prove."""

import pytest
import torch

import quantc as package
from harness import distance, quantc
from quantc.builder.decoders.export import Encoder, export_generator
from tiny_decoders import VOCABULARY, make_model

WINDOW, ORIGINAL_LENGTH = 8, 24
TOKENS, SOURCE = (
    torch.randint(4, VOCABULARY, (1, n), generator=torch.Generator().manual_seed(n))
    for n in (60, 11)
)
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "original_max_position_embeddings": ORIGINAL_LENGTH,
    "short_factor": [1.0] * 8,
    "long_factor": [1.0 + each for each in range(8)],
}
DYNAMIC_ROPE = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}
# For each family, its settings and the attributes that its generator must have.
FAMILIES = {
    "llama": ({"rope_parameters": DYNAMIC_ROPE}, []),
    "qwen3": ({}, []),
    "gemma3_text": (
        {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]},
        [f"qc.windows = array<i64: {WINDOW}>"],
    ),
    "lfm2": ({"layer_types": ["conv", "full_attention"]}, []),
    "phi3": (
        {"original_max_position_embeddings": ORIGINAL_LENGTH, "rope_parameters": LONG_ROPE},
        [f"qc.switches = array<i64: {ORIGINAL_LENGTH}>"],
    ),
}


def compile_model(model, folder, **options):
    """Returns the generator, its `qc` text and its kernels."""
    path, flags = export_generator(model, folder, **options)
    text, library = folder / "generator.mlir", folder / "generator.so"
    quantc("compile", path, *flags, "--emit=qc", "-o", text)
    # There is a warning if each token must copy a cache.
    assert not quantc("compile", text, "-o", library).stderr
    return package.Generator(library, threads=1), text.read_text()


def check_logits(generator, run, *inputs):
    """Gives prompts and single tokens, each with and without a past."""
    for cuts in [1, 2, 20, 21, 40, 41, 60], [13, 14]:
        state = generator.start(*inputs)
        for cut in cuts:
            state.append(TOKENS[0, len(state.tokens) : cut].numpy())
            with torch.no_grad():
                expected = run(TOKENS[:, :cut]).logits[0, -1].numpy()
            assert distance(state.logits, expected) < 1e-5, cut


@pytest.mark.parametrize("family", FAMILIES)
def test_a_decoder_gives_transformers_logits(family, tmp_path):
    config, attributes = FAMILIES[family]
    model = make_model(family, **config)
    generator, text = compile_model(model, tmp_path)
    check_logits(generator, model)
    assert all(each in text for each in ("qc.causal", *attributes))
    assert generator.end_tokens == [1]

    at_once, one_by_one = generator.start(), generator.start()
    at_once.append(TOKENS[0].numpy())
    for token in TOKENS[0].tolist():
        one_by_one.append([token])
    assert at_once.logits.tobytes() == one_by_one.logits.tobytes()


def test_an_encoder_can_be_replaced(tmp_path):
    model = make_model("t5")

    class Doubling(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = model.get_encoder()

        def forward(self, halves):
            return self.encoder(halves * 2).last_hidden_state

    encoder = Encoder(Doubling(), {"halves": SOURCE[:, :6] // 2}, {"halves": [1]})
    generator, _ = compile_model(model, tmp_path, encoder=encoder, context=70)
    assert ([x.name for x in generator.inputs], generator.context_length) == (["halves"], 70)
    for halves in SOURCE // 2, SOURCE[:, :1] // 2:
        check_logits(
            generator, lambda x, h=halves: model(h * 2, decoder_input_ids=x), halves.numpy()
        )


@pytest.mark.parametrize(
    ("family", "config"),
    [("mamba", {}), ("mamba2", {"num_heads": 8, "n_groups": 1, "state_size": 8, "chunk_size": 8})],
    ids=["loop", "chunks"],
)
def test_a_graph_that_takes_only_some_lengths_gets_single_tokens(family, config, tmp_path):
    model = make_model(family, num_hidden_layers=1, **config)
    check_logits(compile_model(model, tmp_path)[0], model)


def test_a_sequence_may_fill_a_table_of_positions(tmp_path):
    """This family slices a stored mask, and PyTorch assumes that a slice is not the whole."""
    config = {"num_layers": 1, "attention_types": [[["global"], 1]]}
    model = make_model("gpt_neo", max_position_embeddings=TOKENS.numel(), **config)
    generator, text = compile_model(model, tmp_path)
    check_logits(generator, model)
    assert "qc.pieces = array<i64: 128, 128>" in text


def test_positions_that_each_token_rescales_are_refused(tmp_path):
    model = make_model(rope_parameters=DYNAMIC_ROPE, max_position_embeddings=32)
    with pytest.raises(package.CompileError, match="beyond 32 tokens the model rescales"):
        export_generator(model, tmp_path, context=33)


@pytest.mark.parametrize(
    ("family", "config", "message"),
    [
        ("openai-gpt", {}, "keeps nothing in transformers' cache"),
        ("recurrent_gemma", {"num_hidden_layers": 3, "lru_width": 64}, "keeps a state in 'model"),
    ],
)
def test_a_model_that_does_not_use_the_cache_is_refused(family, config, message, tmp_path):
    with pytest.raises(package.CompileError, match=message):
        export_generator(make_model(family, **config), tmp_path)
