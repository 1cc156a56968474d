"""Beam search beside transformers' own, which here gets each beam's logits from a fresh state."""

import json
import random

import numpy as np
import pytest
import torch
import transformers

import decoders
import quantc as package
import state_decoders
from harness import quantc

CONFIGURED = {"bad_words_ids": [[3, 4], [9]], "begin_suppress_tokens": [5], "eos_token_id": 2}
MODELS = {"plain": {}, "hybrid": CONFIGURED, "translator": {"forced_bos_token_id": 7}}
CHOICES = {
    "num_beams": [2, 3, 5],
    "length_penalty": [1.0, 1.0, 0.0, 0.6, 2.0, -1.0],
    "early_stopping": [False, True, "never"],
    "repetition_penalty": [1.0, 1.0, 1.4],
    "no_repeat_ngram_size": [0, 0, 2],
    "renormalize_logits": [False, False, True],
    "forced_eos_token_id": [None, None, 2],
}


def make_model(folder, name):
    if name == "translator":
        decoders.write_translator(folder, is_merged=True)
    else:
        state_decoders.write(folder, *state_decoders.MODELS[name])
    (folder / "generation_config.json").write_text(json.dumps(MODELS[name]))
    quantc("compile", folder, "--generate", "-o", folder / "model.so")
    return package.Generator(folder / "model.so", threads=2)


def start(model):
    return model.start(*([[[4, 8, 15, 16]]] if model.inputs else []))


def search_in_transformers(model, prompt, **settings):
    def compute_logits(tokens):
        state = start(model)
        for piece in prompt, *([x] for x in tokens[len(prompt) :]):
            state.append(piece)
        return state.logits

    class Proxy(transformers.GPT2LMHeadModel):
        def forward(self, input_ids, **_):
            logits = torch.tensor(np.array([compute_logits(x) for x in input_ids.tolist()]))
            return transformers.modeling_outputs.CausalLMOutputWithPast(logits=logits[:, None])

    sizes = {"vocab_size": model.vocabulary, "n_layer": 0, "n_embd": 4, "n_head": 1}
    proxy = Proxy(transformers.GPT2Config(**sizes, bos_token_id=None, eos_token_id=None))
    outputs = {"return_dict_in_generate": True, "output_scores": True, "use_cache": False}
    rules = transformers.GenerationConfig(**settings, **outputs, pad_token_id=0)
    found = proxy.generate(torch.tensor([prompt]), rules)
    counts = (found.beam_indices >= 0).sum(1).tolist()
    tokens = found.sequences[:, len(prompt) :].tolist()
    return [x[:count] for x, count in zip(tokens, counts, strict=True)], found.sequences_scores


@pytest.mark.parametrize("name", MODELS)
def test_results_and_scores_are_transformers(tmp_path, name):
    model, rng, endings = make_model(tmp_path, name), random.Random(0), set()
    for _ in range(25):
        settings = {key: rng.choice(values) for key, values in CHOICES.items()}
        settings["num_return_sequences"] = rng.randint(1, settings["num_beams"])
        prompt = [rng.randrange(20) for _ in range(1 if model.inputs else 3)]
        # A token that the model likes makes a reply end now and then.
        liked = rng.choice(list(model.generate(prompt, state=start(model), max_tokens=6)) or [2])
        ends, least, most = sorted({2, liked} - {7}), rng.choice([0, 0, 3]), rng.randint(4, 12)
        limits = {"eos_token_id": ends, "min_new_tokens": least, "max_new_tokens": most}
        tokens, scores = search_in_transformers(model, prompt, **MODELS[name] | settings | limits)

        state = start(model)
        beams = model.search_beams(
            prompt, state=state, stop=ends, min_tokens=least, max_tokens=most, **settings
        )
        assert [x.tokens + [x.end] * (x.end is not None) for x in beams] == tokens, settings
        np.testing.assert_allclose([x.score for x in beams], scores, rtol=1e-5, atol=1e-6)
        assert state.tokens == prompt
        endings |= {x.end is None for x in beams}
    assert endings == {False, True}


def test_the_limits_of_a_search(tmp_path):
    model = make_model(tmp_path, "plain")
    (beam,) = model.search_beams([1], num_beams=1, max_tokens=9)
    assert beam.tokens == list(model.generate([1], max_tokens=9))
    two = np.arange(20) < 2
    beams = model.search_beams([1], num_beams=30, num_return_sequences=9, max_tokens=2, allowed=two)
    assert sorted(x.tokens for x in beams) == [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert model.search_beams([1], num_beams=2, max_tokens=0)[0].tokens == []
    for options, cause in [
        ({"num_beams": 0}, "num_beams is from 1"),
        ({"num_beams": 2, "num_return_sequences": 3}, "num_return_sequences from 1 to that"),
        ({"num_beams": 2, "early_stopping": "yes"}, "early_stopping is"),
        ({"num_beams": 2, "allowed": two[2:]}, "leave no token"),
    ]:
        with pytest.raises(package.RunError, match=cause):
            model.search_beams([1], **options)
