"""Any other transformers model builds to a library with open sizes."""

import numpy as np
import pytest
import torch
import transformers

import quantc
from tiny_encoders import SIZES, build, make_tokenizer, write_network


def write_vision_model(folder, family, head="AutoModel"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, image_size=16, patch_size=8, **SIZES)
    model = getattr(transformers, head).from_config(config).eval()
    model.save_pretrained(folder)
    return model


def draw_pictures(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def test_a_token_classifier(tmp_path):
    head = "AutoModelForTokenClassification"
    model = build(write_network(tmp_path, head, id2label={0: "O", 1: "NAME", 2: "PLACE"}))
    assert (model.report["weights"], model.labels) == ("int16", ["O", "NAME", "PLACE"])
    tokens = make_tokenizer()(["a", "the cat has a dog", "why"], padding=True, return_tensors="pt")
    expected = getattr(transformers, head).from_pretrained(tmp_path)(**tokens).logits.detach()
    real = tokens["attention_mask"].unsqueeze(-1)
    np.testing.assert_allclose(model(**tokens), expected * real, atol=2e-3)


def test_a_picture_of_any_size(tmp_path):
    reference, model = write_vision_model(tmp_path, "dinov2"), build(tmp_path)
    pictures = draw_pictures(3, 3, 24, 40)
    expected = reference(torch.from_numpy(pictures))
    assert model.output_names == list(expected)
    for ours, theirs in zip(model(pictures), expected.values(), strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=5e-3)


def test_samples_allow_int8(tmp_path):
    reference = write_vision_model(tmp_path / "vit", "vit", "AutoModelForImageClassification")
    pictures, samples = draw_pictures(26, 3, 16, 16), tmp_path / "pictures.npy"
    np.save(samples, pictures.astype(np.uint8))
    with pytest.raises(quantc.CompileError, match="pixel_values as uint8"):
        build(tmp_path / "vit", samples=samples)
    np.save(samples, pictures)
    model = build(tmp_path / "vit", samples=samples)
    assert model.report["weights"] == "int8"
    assert model.inputs[0].shape == ("batch", 3, 16, 16)
    expected = reference(torch.from_numpy(pictures)).logits.detach()
    np.testing.assert_allclose(model(pictures), expected, atol=0.1)


def test_a_picture_whose_size_the_trace_fixes(tmp_path):
    stages = {"embed_dim": 16, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}
    config = transformers.SwinConfig(image_size=32, **stages)
    transformers.SwinModel(config).save_pretrained(tmp_path)
    assert build(tmp_path).inputs[0].shape == ("batch", 3, 32, 32)


def test_inputs_that_cannot_be_made_up(tmp_path):
    with pytest.raises(quantc.CompileError, match=r"made-up inputs.*pass --samples"):
        build(write_network(tmp_path, "AutoModelForMultipleChoice"))
