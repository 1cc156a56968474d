"""GGUF files, and GPTQ and AWQ checkpoints, give the results of the model that they hold."""

import json
import math
import struct

import gguf
import numpy as np
import pytest
import torch
import transformers

import quantc
from published_models import write_gguf, write_grouped
from quantc.builder.building import build
from quantc.builder.checkpoint import load_model
from quantc.builder.configuration import read_config
from quantc.builder.isolation import isolated
from quantc.builder.options import BuildOptions
from quantc.builder.published.packed import describe_weights
from quantc.builder.source import find_source
from quantc.builder.tokenizer_files import load_tokenizer
from tiny_decoders import END, PAD, SPECIAL_TOKENS, START, make_model, make_tokenizer

TOKENS = torch.randint(4, 260, (1, 40), generator=torch.Generator().manual_seed(0))
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
QWEN3_MOE = EXPERTS | {"norm_topk_prob": True, "head_dim": 32}
ONE_LAYER = {"num_hidden_layers": 1}
SCALE = {"{}.attention.scale": 0.125}


def load(path):
    with isolated():
        source = find_source(path)
        config = read_config(source)
        config._attn_implementation = "eager"
        return load_model(source, config, transformers.AutoModelForCausalLM)


def compute_logits(model):
    with torch.no_grad():
        return model(TOKENS).logits[0].numpy()


def assert_loads_as(path, model, formats):
    loaded = load(path)
    assert describe_weights(loaded) == formats
    np.testing.assert_allclose(compute_logits(loaded), compute_logits(model), atol=5e-5)


def add_one_to_norms(name, floats):
    return floats + 1 if "norm" in name else floats


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


def scaling(**settings):
    return {f"{{}}.rope.scaling.{key}": value for key, value in settings.items()}


FAMILIES = {
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 32}, "llama", {}),
    "tied": ("llama", {"tie_word_embeddings": True}, "llama", {}),
    "linear": ("llama", rope("linear", factor=4.0), "llama", {"settings": scaling(factor=4.0)}),
    "yarn": (
        "qwen2",
        rope("yarn", factor=4.0, original_max_position_embeddings=128),
        "qwen2",
        {"settings": scaling(type="yarn", factor=4.0, original_context_length=128)},
    ),
    "longrope": (
        "phi3",
        rope("longrope", short_factor=[1.5] * 4, long_factor=[1, 2, 3, 4], attention_factor=1.25)
        | {"original_max_position_embeddings": 32, "partial_rotary_factor": 0.5},
        "phi3",
        {
            "settings": scaling(original_context_length=32, attn_factor=1.25)
            | {"{}.rope.dimension_count": 8},
            "tensors": {
                "rope_factors_short.weight": np.float32([1.5] * 4),
                "rope_factors_long.weight": np.float32([1, 2, 3, 4]),
            },
        },
    ),
    "head size": ("qwen3", {"head_dim": 32}, "qwen3", {}),
    "experts": ("qwen3_moe", QWEN3_MOE, "qwen3moe", {}),
    "soft caps": (
        "gemma2",
        {"sliding_window": 8, "query_pre_attn_scalar": 64, "final_logit_softcapping": 2.0},
        "gemma2",
        {"settings": SCALE, "change": add_one_to_norms},
    ),
    "two tables": (
        "gemma3_text",
        {"sliding_window": 8, "query_pre_attn_scalar": 64, "num_hidden_layers": 6}
        | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_local_base_freq": 50.0},
        "gemma3",
        {
            "settings": SCALE
            | scaling(type="linear", factor=8.0)
            | {"{}.rope.freq_base_swa": 50.0},
            "change": add_one_to_norms,
        },
    ),
    "transposed": ("gpt2", {"n_inner": 96}, "gpt2", {}),
    "no attention": (
        "mamba",
        {"time_step_rank": 8, "state_size": 8},
        "mamba",
        {
            "settings": {"{}.feed_forward_length": 0, "{}.attention.head_count": 0}
            | {"{}.ssm.time_step_rank": 8, "{}.ssm.state_size": 8, "{}.ssm.inner_size": 128},
            "change": lambda name, floats: -np.exp(floats) if name.endswith("ssm_a") else floats,
        },
    ),
    "convolutions": (
        "lfm2",
        {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
        "lfm2",
        {"settings": {"{}.attention.head_count_kv": [0, 2], "{}.shortconv.l_cache": 3}},
    ),
}


@pytest.mark.parametrize("case", FAMILIES)
def test_gguf_gives_the_model_that_was_converted(tmp_path, case):
    family, config, architecture, options = FAMILIES[case]
    model = make_model(family, **config)
    assert_loads_as(write_gguf(tmp_path / "m.gguf", model, architecture, **options), model, "Q8_0")


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16"])
@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_gguf_of_floats(tmp_path, family, kind):
    model = make_model(family, **QWEN3_MOE if "moe" in family else {})
    path = write_gguf(tmp_path / "m.gguf", model, family.replace("_", ""), kind)
    assert_loads_as(path, model, None)


def test_gguf_divides_the_rotary_frequencies(tmp_path):
    bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    model = make_model(**rope("llama3", factor=8.0, original_max_position_embeddings=32, **bands))
    divisors = 500 ** -(torch.arange(8) / 8) / model.model.rotary_emb.inv_freq
    tensors = {"rope_freqs.weight": divisors.numpy()}
    assert_loads_as(write_gguf(tmp_path / "m.gguf", model, "llama", tensors=tensors), model, "Q8_0")


def test_gguf_with_reordered_columns(tmp_path):
    """llama.cpp lists one value head of each key head in turn, and transformers all of one."""

    def reorder(values, axis):
        heads = np.moveaxis(values, axis, 0)
        tiled = heads.reshape(2, 2, -1).swapaxes(0, 1).reshape(heads.shape)
        return np.moveaxis(tiled, 0, axis)

    def change(name, floats):
        if any(each in name for each in ("attn_qkv", "ssm_conv1d")):
            return np.concatenate([floats[:64], reorder(floats[64:], 0)])
        if "norm" in name:
            return floats if "ssm" in name else floats + 1
        if name.endswith("ssm_a"):
            floats = -np.exp(floats)
        is_by_head = "ssm" in name or "attn_gate" in name
        return reorder(floats, int("ssm_out" in name)) if is_by_head else floats

    heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    heads |= {"linear_key_head_dim": 16, "linear_value_head_dim": 32}
    rotation = rope("default", partial_rotary_factor=0.5, mrope_section=[2, 1, 1])
    model = make_model("qwen3_5_text", full_attention_interval=2, **heads, **rotation)
    state = {"conv_kernel": 4, "state_size": 16, "group_count": 2, "time_step_rank": 4}
    settings = {f"{{}}.ssm.{key}": value for key, value in (state | {"inner_size": 128}).items()}
    settings |= {"{}.rope.dimension_count": 8, "{}.rope.dimension_sections": [2, 1, 1, 0]}
    settings["{}.full_attention_interval"] = 2
    path = write_gguf(tmp_path / "m.gguf", model, "qwen35", settings=settings, change=change)
    assert_loads_as(path, model, "Q8_0")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"split.count": 3}}, "one of 3 parts; join them"),
        ({"settings": {"general.type": "adapter"}}, "of the type 'adapter'; pass"),
        ({"settings": {"{}.logit_scale": 0.5}}, "has llama.logit_scale = 0.5, which"),
        ({"settings": {"{}.expert_count": 8}}, "has llama.expert_count = 8, which"),
        ({"settings": {"{}.attention.sliding_window": 8}}, "sliding_window = 8, which"),
        ({"settings": scaling(attn_factor=2.0)}, "attn_factor = 2.0, which"),
        ({"settings": {"{}.rope.dimension_count": 8}}, "rotates 8 elements"),
        ({"tensors": {"blk.0.attn_sinks.weight": np.ones(4, "f4")}}, "has blk.0.attn_sinks"),
        ({"tensors": {"blk.1.ffn_up.weight": None}}, "lacks weights .* model.layers.1.mlp.up_proj"),
        ({"settings": {"{}.feed_forward_length": 96}}, r"is \[64, 128\] and not \[64, 96\]"),
    ],
)
def test_gguf_refuses_what_would_be_lost(tmp_path, options, message):
    with pytest.raises(quantc.CompileError, match=message):
        load(write_gguf(tmp_path / "m.gguf", make_model(), "llama", **options))


def test_gguf_refuses_to_guess(tmp_path):
    def refuse(message, family, architecture, config, **options):
        path = write_gguf(
            tmp_path / "m.gguf", make_model(family, **config), architecture, **options
        )
        with pytest.raises(quantc.CompileError, match=message):
            load(path)

    refuse("does not state the scale", "gemma2", "gemma2", {})
    silent = SCALE | {"{}.attention.sliding_window": None}
    refuse("does not state its attention.sliding_window", "gemma2", "gemma2", {}, settings=silent)
    refuse("has the architecture 'granite'.* folder of safetensors", "llama", "granite", {})
    mixed = {"kind": lambda name: "Q4_0" if "gate" in name else "Q8_0"}
    refuse("joins matrices of different types", "qwen3_moe", "qwen3moe", QWEN3_MOE, **mixed)


def test_damaged_gguf_files(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", make_model(), "llama")
    whole = path.read_bytes()
    # A tensor's name is followed by its rank, its two sizes, and its type.
    at = whole.index(b"token_embd.weight") + len("token_embd.weight") + 20

    def retype(number):
        return whole[:at] + struct.pack("<I", number) + whole[at + 4 :]

    for content, message in [
        *((whole[:end], "truncated.*download or copy it again") for end in (6, 30, 2000, at, -64)),
        (retype(gguf.GGMLQuantizationType.IQ2_XS), "in the type IQ2_XS, .* such as Q4_K_M"),
        (retype(200), "in the type number 200, "),
        (b"GGUF\0\0\0\3" + whole[8:], "low bytes first; convert the model again"),
    ]:
        path.write_bytes(content)
        with pytest.raises(quantc.CompileError, match=message):
            load(path)


def test_gguf_tokenizer(tmp_path):
    def read(rule):
        settings = {"tokenizer.ggml.pre": rule}
        return load_tokenizer(find_source(write_gguf(path, model, "llama", settings=settings)))

    def split(tokenizer, text):
        return tokenizer.convert_ids_to_tokens(tokenizer.encode(text))

    path, model = tmp_path / "m.gguf", make_model()
    make_tokenizer(adds_end=True).save_pretrained(tmp_path)
    assert split(read("smollm"), f"ab  1{END}") == ["a", "b", "ĠĠ", "1", END]
    assert split(read("gpt-2"), "ab  1") == ["a", "b", "Ġ", "Ġ", "1"]
    assert split(read("llama-bpe"), "ab") == [START, "ab"]
    assert len(read("qwen2")) == model.config.vocab_size
    assert read_config(find_source(path)).eos_token_id == [*map(SPECIAL_TOKENS.index, (PAD, END))]
    with pytest.raises(quantc.CompileError, match="cuts text by the rule 'viking'"):
        read("viking")


@pytest.mark.parametrize(
    ("family", "config", "settings"),
    [
        *(("llama", {}, {"bits": bits, "desc_act": True}) for bits in (2, 4, 8)),
        ("qwen2", {}, {"checkpoint_format": "gptq_v2", "group_size": 48}),
        ("llama", {"intermediate_size": 1056}, {"group_size": -1}),
        ("llama", {"intermediate_size": 2048}, {"group_size": 1024, "desc_act": True}),
        ("gpt2", {}, {}),
        ("qwen3_moe", EXPERTS, {}),
        ("qwen3_moe", EXPERTS, {"quant_method": "awq", "version": "GEMM"}),
    ],
)
def test_grouped_checkpoints(tmp_path, family, config, settings):
    model = make_model(family, **config)
    label = f"{settings.get('bits', 4)}-bit {settings.get('quant_method', 'gptq').upper()}"
    assert_loads_as(write_grouped(tmp_path, model, **settings), model, label)


def test_early_gptq_checkpoint(tmp_path):
    """Its settings are in a file of their own, and each layer has a bias."""
    model = make_model()
    write_grouped(tmp_path, model, {"model.layers.0.mlp.up_proj.bias": torch.zeros(128)})
    config = json.loads((tmp_path / "config.json").read_text())
    del config["quantization_config"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "quantize_config.json").write_text('{"bits": 4, "group_size": 32}')
    assert_loads_as(tmp_path, model, "4-bit GPTQ")


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("llama", {"quant_method": "bitsandbytes"}, "by the method 'bitsandbytes', .* a GGUF file"),
        ("llama", {"checkpoint_format": "marlin"}, "GPTQ's format 'marlin'"),
        ("llama", {"quant_method": "awq", "version": "gemv"}, "AWQ's format 'gemv'"),
        ("llama", {"rotation": "hadamard"}, "has 'rotation'"),
        ("llama", {"tensors": {"model.layers.0.mlp.act.scales": torch.ones(128)}}, "activations"),
        ("qwen3_moe", {"desc_act": True}, "joins matrices of different types or orders"),
    ],
)
def test_refuses_other_checkpoints(tmp_path, family, settings, message):
    model = make_model(family, **EXPERTS if "moe" in family else {})
    with pytest.raises(quantc.CompileError, match=message):
        load(write_grouped(tmp_path, model, **settings))


def build_and_compare(source, model, folder, weights=None):
    """Returns the library's distance from the model, and the report."""
    samples = folder.with_name("samples.txt")
    samples.write_text("A short text keeps the build's own check quick.\n")
    built = build(find_source(source), BuildOptions(weights, samples), folder, lambda text: None)
    state = quantc.Generator(folder / "model.so").start()
    state.append(TOKENS[0].tolist())
    expected = compute_logits(model)[-1]
    return math.dist(state.logits, expected) / math.hypot(*expected), built.report


def test_builds_a_gguf_file_and_stores_its_table_once(tmp_path):
    model = make_model(tie_word_embeddings=True, vocab_size=4096, hidden_size=512, **ONE_LAYER)
    path = write_gguf(tmp_path / "m.gguf", model, "llama", "Q5_0", {"{}.vocab_size": 4096})
    distance, report = build_and_compare(path, model, tmp_path / "built")
    assert distance < 0.05
    assert report["weights"].startswith("Q5_0")
    assert (tmp_path / "built/model.so").stat().st_size < 1.5 * path.stat().st_size
    chat = quantc.from_pretrained(tmp_path / "built")
    assert chat.generator.end_tokens == [0, 1]
    assert isinstance(chat.chat([{"role": "user", "content": "Hello"}], max_tokens=3), str)
    with pytest.raises(quantc.CompileError, match="has its weights in Q5_0 already"):
        build_and_compare(path, model, tmp_path / "built", "int4")
    with pytest.raises(quantc.CompileError, match="builds only to a text generator"):
        build(find_source(path), BuildOptions(task="embedder"), tmp_path / "built", print)


def test_builds_experts_from_a_gguf_file(tmp_path):
    model = make_model("qwen3_moe", **ONE_LAYER, **QWEN3_MOE | {"num_experts": 256})
    path = write_gguf(tmp_path / "m.gguf", model, "qwen3moe", "MXFP4")
    assert build_and_compare(path, model, tmp_path / "built", "float")[0] < 1e-5
    assert (tmp_path / "built/model.so").stat().st_size < 1.5 * path.stat().st_size


def test_builds_a_gptq_checkpoint(tmp_path):
    model = make_model("gpt2", **ONE_LAYER)
    folder = write_grouped(tmp_path / "gptq", model, desc_act=True)
    assert build_and_compare(folder, model, tmp_path / "built", "float")[0] < 1e-5
