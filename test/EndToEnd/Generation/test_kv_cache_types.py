"""`--kv-cache`: keys and values in another type than the model's."""

import json
import re

import numpy as np
import onnx
import pytest

import decoders
import quantc as package
from harness import assert_same_bits, call, compiled, distance, interpreted, quantc
from onnx_text import with_weights
from state_decoders import CACHES, MODELS, VOCABULARY, write

PROMPT = np.random.default_rng(0).integers(1, VOCABULARY, size=150).tolist()
STORED = {"float16": "f16", "int8": "i8"}
# The least and the most distance of the logits from those of a float32 cache.
ERRORS = {"float16": (1e-6, 1e-3), "int8": (1e-4, 2e-2)}


def store(path, kv_cache=None):
    stored = path.with_name(f"{kv_cache}.mlir")
    flags = "--generate", "--context=200", *[f"--kv-cache={kv_cache}"] * bool(kv_cache)
    quantc("compile", path, *flags, "--emit=qc", "-o", stored)
    return stored


def load(stored):
    return package.Generator(compiled(stored).command[-1], threads=1)


def find_logits(generator, *pieces, inputs=()):
    state = generator.start(*inputs)
    for piece in pieces:
        state.append(piece)
    return state.logits.copy()


def interpret(stored, earlier, tokens):
    return interpreted(stored)(np.int64(tokens), np.int64(earlier))[0]


def read_weights(path):
    return {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer}


@pytest.mark.parametrize(
    ("name", "kv_cache"),
    [("plain", "float16"), ("hybrid", "float16"), *((name, "int8") for name in CACHES)],
)
def test_each_layout_is_near_floats_however_a_prompt_is_cut(tmp_path, name, kv_cache):
    path = write(tmp_path, *MODELS[name])
    stored = store(path, kv_cache)
    generator = load(stored)
    logits = find_logits(generator, PROMPT)
    assert generator.is_causal
    assert_same_bits([find_logits(generator, *([each] for each in PROMPT))], [logits])
    batch = [(generator.start(), PROMPT[:length]) for length in (7, len(PROMPT), 1)]
    assert_same_bits(generator.step(batch, logit_rows=[0, 1, 0])[1], [logits])
    assert_same_bits([interpret(stored, PROMPT[:-3], PROMPT[-3:])], [logits])
    least, most = ERRORS[kv_cache]
    assert least < distance(logits, interpret(store(path, "float32"), [], PROMPT)) < most

    plan = quantc("compile", stored, "--emit=kernels", "-o", "-")
    ports = re.findall(r"plan.state_port .* cache .*", plan.stdout)
    assert len(ports) == 4 and plan.stdout.count("plan.pack ") == 2 and not plan.stderr
    assert sum("packed" in x and f"x{STORED[kv_cache]}>" in x for x in ports) == 2


def test_bytes_are_rounded_as_the_manual_says(tmp_path):
    path = write(tmp_path, *CACHES["plain"])
    weights = read_weights(path)
    queries = weights["table"][PROMPT[:9]]
    keys = queries @ weights["mix"]

    def round_heads(x):
        scales = abs(x.reshape(-1, 2, 8)).max(2, keepdims=True) / 127
        return np.round(x.reshape(-1, 2, 8) / scales) * scales

    powers = np.exp(np.einsum("hd,phd->hp", queries[-1].reshape(2, 8), round_heads(keys)))
    shares = powers / powers.sum(1, keepdims=True)
    mixed = np.einsum("hp,phd->hd", shares, round_heads(keys @ weights["mix"]))
    logits = interpret(store(path, "int8"), [], PROMPT[:9])
    assert distance(logits, mixed.ravel() @ weights["head"]) < 1e-5


@pytest.mark.parametrize("target", ["x86-avx2", "x86-avx512", "aarch64-neon"])
def test_each_target_reads_bytes_alike(tmp_path, target):
    stored = store(write(tmp_path, *CACHES["grouped float16"]), "int8")
    assert "plan.find_keys" in quantc("compile", stored, "--emit=kernels", "-o", "-").stdout
    np.save(tmp_path / "ids.npy", PROMPT[:100])
    flags = "--prompt", tmp_path / "ids.npy", "--tokens", 20, "--output-dir", tmp_path
    call(*compiled(stored, target, checked=True).command, *flags)
    expected = list(load(stored).generate(PROMPT[:100], max_tokens=20))
    assert np.load(tmp_path / "output_0.npy").tolist() == expected


def write_mixer(folder, keys, values):
    """Each token has these as its key and its value."""
    inputs, nodes = CACHES["plain"]
    nodes = nodes.replace("MatMul(x, mix)", "Gather(own_keys, input_ids)")
    path = write(folder, inputs, nodes.replace("MatMul(x2, mix)", "Gather(own_values, input_ids)"))
    return with_weights(path, own_keys=keys, own_values=values)


@pytest.mark.parametrize("size", [1e7, 1e-9])
def test_halves_neither_overflow_nor_vanish(tmp_path, size):
    keys, values = np.random.default_rng(2).standard_normal((2, VOCABULARY, 16), np.float32)
    keys[1] = values[2] = 0
    path = write_mixer(tmp_path, keys, values * np.float32(size))
    logits = find_logits(load(store(path, "float16")), PROMPT[:40])
    assert distance(logits, interpret(store(path), [], PROMPT[:40])) < 1e-3


@pytest.mark.parametrize("kv_cache", STORED)
def test_what_is_not_finite_reaches_the_logits(tmp_path, kv_cache):
    keys, values = np.random.default_rng(2).standard_normal((2, VOCABULARY, 16), np.float32)
    keys[1, 3], keys[2, 3], values[3, 3], values[4, 3] = [np.nan, -np.inf] * 2
    generator = load(store(write_mixer(tmp_path, keys, values), kv_cache))
    assert np.isfinite(find_logits(generator, [5, 6, 7], [8])).all()
    for token in 1, 2, 3, 4:
        assert not np.isfinite(find_logits(generator, [5, token, 7], [8])).any()


def test_float32_widens_a_file_s_halves(tmp_path):
    path = write(tmp_path, *CACHES["float16"])
    assert store(path, "float16").read_text() == store(path).read_text()
    wide = store(path, "float32")
    assert not re.search(r"qc.cache<[^>]*f16", wide.read_text())
    assert 0 < distance(find_logits(load(wide), PROMPT), interpret(store(path), [], PROMPT)) < 1e-3


def test_an_encoder_s_keys_are_converted_too(tmp_path):
    path = decoders.write_translator(tmp_path, is_merged=True) / "decoder_model_merged.onnx"
    stored, sentence = store(path, "int8"), np.int64([PROMPT[:21]])
    plan = quantc("compile", stored, "--emit=kernels", "-o", "-").stdout
    assert len(re.findall(r"constant packed .*xi8", plan)) == 2
    narrow, wide = (
        find_logits(load(each), PROMPT[:3], PROMPT[3:6], inputs=[sentence])
        for each in (stored, store(path))
    )
    assert 1e-4 < distance(narrow, wide) < 2e-2


def test_the_flag_is_recorded_and_applies_once(tmp_path):
    path, library = write(tmp_path, *CACHES["plain"]), tmp_path / "a.so"
    stored = store(path, "int8")
    quantc("compile", stored, "--kv-cache=int8", "-o", library)
    summary = json.loads(quantc("inspect", "--json", library).stdout)
    assert "--kv-cache=int8" in summary["built"]["options"]
    done = quantc("compile", stored, "--kv-cache=float32", "-o", library, status=1)
    assert "converted to int8 already" in done.stderr


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (CACHES["plain"], [], "the model is no generator; add --generate"),
        (MODELS["window"], ["--generate"], "no cache of floats that grows"),
        (
            (CACHES["plain"][0], CACHES["plain"][1].replace("values = Identity", "values = Tanh")),
            ["--generate"],
            "Tanh .* reads 'past_value', and is not a float product",
        ),
    ],
)
def test_what_cannot_be_converted_is_refused(tmp_path, model, flags, message):
    path = write(tmp_path, *model)
    done = quantc("compile", path, *flags, "--kv-cache=int8", "-o", tmp_path / "a.so", status=1)
    assert re.search(message, done.stderr)
