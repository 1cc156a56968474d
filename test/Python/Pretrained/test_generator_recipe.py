"""`quantc build` of a text generator: its ladder of weights, and the check that climbs it."""

import pytest
import torch

import quantc
from harness import EMULATED, distance
from quantc.builder import building
from quantc.builder.decoders import agreement, layers
from quantc.builder.options import BuildOptions
from quantc.builder.source import find_source
from tiny_decoders import make_model, make_tokenizer, write_decoder

TEXTS = "The tide came in before noon.", "x", "Nobody had moved the boats."


def build(tmp_path, family="llama", config=None, **options):
    """Returns the built folder, and what the build said."""
    source = write_decoder(tmp_path / "model", family, **{"num_hidden_layers": 1} | (config or {}))
    said = []
    built = building.build(
        find_source(source), BuildOptions(**options), tmp_path / "built", said.append
    )
    return built, said


def write_samples(folder, *texts):
    (folder / "samples.txt").write_text("\n".join(texts))
    return folder / "samples.txt"


def test_the_default_is_int8_if_that_is_close(tmp_path):
    built, _ = build(tmp_path, config={"dtype": torch.bfloat16}, context=40)
    assert built.report["weights"] == "int8"
    figures = built.report["agreement"]["figures"]
    assert 1e-4 < figures["distance"] < 0.05
    assert figures["perplexity"] == pytest.approx(figures["float_perplexity"], rel=0.02)
    generator = quantc.Generator(built.library)
    assert generator.context_length == 40 and generator.is_causal


def test_a_type_of_kv_cache_is_built_and_measured(tmp_path):
    samples = write_samples(tmp_path, *TEXTS)
    built, _ = build(tmp_path, weights="float", samples=samples, kv_cache="int8")
    assert 1e-4 < built.report["agreement"]["figures"]["distance"] < 0.05
    assert "with a KV cache of int8" in building.describe_report(built)[0]
    assert b"--kv-cache=int8" in built.library.read_bytes()
    with pytest.raises(quantc.CompileError, match="built already, with a KV cache of int8"):
        quantc.from_pretrained(built.path, kv_cache="float16")
    keys = {building._locate("", BuildOptions(kv_cache=x)) for x in (None, "float16", "int8")}
    assert len(keys) == 3


@pytest.mark.skipif("x86-avx512" in EMULATED, reason="this processor cannot run x86-avx512")
def test_a_cap_on_the_target_is_part_of_the_key(monkeypatch):
    uncapped = building._locate("", BuildOptions())
    monkeypatch.setenv("QUANTC_MAX_TARGET", "x86-avx2")
    assert building._locate("", BuildOptions()) != uncapped


def test_weights_are_widened_until_they_are_close(tmp_path, monkeypatch):
    monkeypatch.setattr(agreement, "_MAX_DISTANCE", 1e-3)
    built, said = build(tmp_path, samples=write_samples(tmp_path, *TEXTS))
    assert built.report["weights"] == "int16"
    assert any(line.startswith("int8 is too far from float") for line in said)


def test_float_gives_transformers_answer_and_perplexity(tmp_path):
    samples = write_samples(tmp_path, TEXTS[0])
    built, _ = build(tmp_path, "t5", {"num_decoder_layers": 1}, weights="float", samples=samples)
    model = make_model("t5", num_hidden_layers=1, num_decoder_layers=1)
    ids = torch.tensor([make_tokenizer(adds_end=True).encode(TEXTS[0])])
    answer = model.generate(ids, max_new_tokens=32)
    expected = model(ids, labels=answer[:, 1:].contiguous())
    figures = built.report["agreement"]["figures"]
    assert figures["perplexity"] == pytest.approx(expected.loss.exp().item(), rel=1e-4)
    state = quantc.Generator(built.library).start(ids.numpy())
    state.append(answer[0, :-1].numpy())
    assert distance(state.logits, expected.logits[0, -1].detach().numpy()) < 1e-5


def test_a_graph_that_is_wrong_is_never_written(tmp_path, monkeypatch):
    convolve = layers._convolve_causally
    monkeypatch.setattr(layers, "_convolve_causally", lambda *x, **y: convolve(*x, **y) * 1.5)
    config = {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]}
    with pytest.raises(quantc.CompileError, match="even in float the result differs"):
        build(tmp_path, "lfm2", config, weights="float", samples=write_samples(tmp_path, *TEXTS))
    assert not (tmp_path / "built").exists()


def test_samples_with_nothing_to_predict_are_refused(tmp_path):
    with pytest.raises(quantc.CompileError, match="no sample has two tokens"):
        build(tmp_path, samples=write_samples(tmp_path, "x", "y"))
