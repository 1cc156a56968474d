"""From a checkpoint's files to a float32 model, and on to an archive and a library."""

import json
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import quantc
from harness import distance
from harness import quantc as run_quantc
from quantc.builder.checkpoint import load_model
from quantc.builder.configuration import read_config
from quantc.builder.source import find_source
from quantc.torch.capture import save
from quantc.torch.half_weights import HalfWeights

CAUSAL = transformers.AutoModelForCausalLM
SIZES = {
    "vocab_size": 2051,
    "hidden_size": 96,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 48,
}
IDS = torch.tensor([[5, 2050, 17, 3, 900]])


def write(folder, family="llama", dtype=torch.bfloat16, saving=None, **fields):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES, **fields)
    CAUSAL.from_config(config).to(dtype).save_pretrained(folder, **saving or {})
    return folder


def load(folder, auto_class=CAUSAL):
    source = find_source(folder)
    return load_model(source, read_config(source), auto_class)


def edit_weights(folder, change):
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    change(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def edit_config(folder, **fields):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def assert_agrees_with_float32(folder):
    expected = CAUSAL.from_pretrained(folder, dtype=torch.float32)(IDS).logits.detach()
    model = load(folder)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            torch.testing.assert_close(model(IDS).logits, expected, rtol=0, atol=2e-6)
    return model


@pytest.mark.parametrize(
    ("family", "dtype", "fields"),
    [
        # It scales its embeddings by a buffer that no file holds, and that must not be rounded.
        ("gemma3_text", torch.bfloat16, {}),
        ("gpt2", torch.float16, {}),
        # Loading stacks the matrices of its experts.
        ("mixtral", torch.bfloat16, {"num_local_experts": 3}),
    ],
)
def test_halves_compute_as_float32(tmp_path, family, dtype, fields):
    model = assert_agrees_with_float32(
        write(tmp_path, family, dtype, {"max_shard_size": "200KB"}, **fields)
    )
    assert model.dtype == torch.float32
    assert all(each.stored.dtype == dtype for each in model.parameters() if each.dim() > 1)


def test_the_file_and_not_the_configuration_gives_the_types(tmp_path):
    edit_config(write(tmp_path, dtype=torch.float32), dtype="bfloat16")
    assert_agrees_with_float32(tmp_path)


def test_weights_cannot_change():
    weights = HalfWeights(torch.ones(2, 2, dtype=torch.float16))
    with pytest.raises(RuntimeError, match="in place"):
        weights.t().mul_(2)


def test_the_generation_settings_are_read(tmp_path):
    (write(tmp_path) / "generation_config.json").write_text('{"eos_token_id": [7, 9]}')
    assert load(tmp_path).generation_config.eos_token_id == [7, 9]
    (tmp_path / "generation_config.json").unlink()
    edit_config(tmp_path, suppress_tokens=[4])
    assert load(tmp_path).generation_config.suppress_tokens == [4]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"num_hidden_layers": 3}, "lacks weights .*layers.2.* and 10 more"),
        ({"num_hidden_layers": 1}, "do not use: model.layers.1"),
        ({"attention_bias": False}, "do not use: .*k_proj.bias"),
        ({"intermediate_size": 64}, r"down_proj.weight is \[96, 128\] and not \[96, 64\]"),
    ],
)
def test_weights_must_fit_the_configuration(tmp_path, fields, message):
    edit_config(write(tmp_path, attention_bias=True), **fields)
    with pytest.raises(quantc.CompileError, match=message):
        load(tmp_path)


def test_the_head_of_another_task_is_passed_over_but_none_is_made_up(tmp_path):
    assert not hasattr(load(write(tmp_path), transformers.AutoModel), "lm_head")
    edit_weights(tmp_path, lambda tensors: tensors.pop("lm_head.weight"))
    with pytest.raises(quantc.CompileError, match=r"lacks weights .*: lm_head\.weight;"):
        load(tmp_path)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_truncated_file(tmp_path, name):
    tensors = safetensors.torch.load_file(write(tmp_path) / "model.safetensors")
    if name.endswith(".bin"):
        torch.save(tensors, tmp_path / name)
        (tmp_path / "model.safetensors").unlink()
    assert_agrees_with_float32(tmp_path)
    content = (tmp_path / name).read_bytes()
    for length in 0, 100, len(content) - 100:
        (tmp_path / name).write_bytes(content[:length])
        with pytest.raises(quantc.CompileError, match=f"{name} is truncated or damaged.*download"):
            load(tmp_path)


def test_a_missing_shard(tmp_path):
    shard = min(write(tmp_path, saving={"max_shard_size": "200KB"}).glob("*.safetensors"))
    shard.unlink()
    with pytest.raises(quantc.CompileError, match=f"lacks {shard.name}"):
        load(tmp_path)


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids, use_cache=False).logits


@pytest.mark.parametrize(("family", "dtype"), [("llama", torch.bfloat16), ("gpt2", torch.float16)])
def test_halves_reach_the_library_once(tmp_path, family, dtype):
    fields = {"tie_word_embeddings": True, "max_position_embeddings": 64}
    model = Logits(load(write(tmp_path / "source", family, dtype, **fields)))
    half_bytes = 2 * sum(each.numel() for each in model.parameters())
    archive = tmp_path / "model.pt2"
    save(torch.export.export(model, (IDS,)), (), None, archive)
    with zipfile.ZipFile(archive) as file:
        stored = sum(each.file_size for each in file.infolist() if "/weight_" in each.filename)
    assert stored < 1.05 * half_bytes

    def build(name, source):
        run_quantc("compile", source, "-o", tmp_path / name)
        return quantc.load(tmp_path / name)(IDS.numpy())

    exact = build("float.so", archive)
    assert distance(exact, model(IDS).numpy()) < 1e-5
    for weights, share, limit in ("int8", 0.65, 0.02), ("int4", 0.45, 0.25):
        quantized = tmp_path / f"{weights}.mlirbc"
        run_quantc("quantize", archive, f"--weights={weights}", "-o", quantized)
        assert quantized.stat().st_size < share * half_bytes
        assert distance(build(f"{weights}.so", quantized), exact) < limit

    # The same values in float32 give the very same bits.
    wide = Logits(CAUSAL.from_pretrained(tmp_path / "source", dtype=torch.float32))
    save(torch.export.export(wide, (IDS,)), (), None, archive)
    np.testing.assert_array_equal(build("wide.so", archive), exact)
    assert (tmp_path / "float.so").stat().st_size < 1.01 * (tmp_path / "wide.so").stat().st_size
