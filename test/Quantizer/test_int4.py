"""Weights in 4 bits, and decoders."""

import json

import numpy as np
import pytest

import decoders
import float_models as m
from harness import BIN, TARGETS, assert_same_bits, call, compiled, distance, quantc

INT4 = "--weights", "int4"


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def decoder(folder, rng):
    """One attention layer, with a table of positions and an output layer that is tied."""
    words = rng.standard_normal((8192, m.WIDTH)) / 3
    weights = {name: m.matrix(rng) for name in ("wk", "wv", "wq")}
    weights |= {"words": words, "head": words.T, "places": rng.standard_normal((64, m.WIDTH))}
    nodes = """embedded = Gather(words, input_ids)
        placed = Gather(places, position_ids)
        x = Add(embedded, placed)
        k = MatMul(x, wk)
        present_keys = Concat<axis=1>(past_keys, k)
        q = MatMul(x, wq)
        turned = Transpose<perm=[0, 2, 1]>(present_keys)
        scores = MatMul(q, turned)
        visible = Cast<to=1>(attention_mask)
        odds = Mul(scores, visible)
        mixed = MatMul(odds, present_keys)
        bounded = Tanh(mixed)
        v = MatMul(bounded, wv)
        sum = Add(x, v)
        logits = MatMul(sum, head)"""
    inputs = """int64[1, new] input_ids, int64[1, total] attention_mask, int64[1, new] position_ids,
        float[1, earlier, 32] past_keys"""
    weights["wq"] /= 100
    (folder / "decoder").mkdir()
    path = folder / "decoder/model.onnx"
    return m.save(path, inputs, nodes, weights, outputs=["logits", "present_keys"])


def complete(ids):
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "position_ids": np.arange(ids.size)[None],
        "past_keys": np.zeros((1, 0, m.WIDTH), np.float32),
    }


def test_an_encoder_without_samples(tmp_path):
    model = m.encoder(tmp_path / "float.onnx")
    quantized, printed = m.quantize(model, [], *INT4)
    assert printed.startswith("int4     11 of 15 layers")
    assert quantized.stat().st_size < 0.25 * model.stat().st_size
    (held_out,) = m.sentences(1, [33])
    assert 0.02 < m.error(quantized, model, [held_out]) < 0.15
    results = [compiled(quantized, target)(*held_out.values()) for target in TARGETS[::2]]
    for result in results:
        assert_same_bits(result, results[0])
    done = quantc("quantize", quantized, *INT4, "-o", tmp_path / "again.mlirbc", status=1)
    assert "already quantized" in done.stderr


@pytest.mark.parametrize(("depth", "columns"), [(96, 80), (70, 3)])
def test_samples_lower_the_error(tmp_path, rng, depth, columns):
    weights = m.matrix(rng, depth, columns)
    weights[:32, 0] = 0
    model, directions = m.dense(tmp_path / "float.onnx", weights), rng.standard_normal((8, depth))
    samples = [{"x": np.float32(rng.standard_normal((128, 8)) @ directions)} for _ in range(10)]
    plain = m.error(m.quantize(model, [], *INT4)[0], model, samples[8:])
    assert plain < 0.12
    assert m.error(m.quantize(model, samples[:8], *INT4)[0], model, samples[8:]) < 0.5 * plain


def test_a_tied_table_is_stored_once(tmp_path, rng):
    model = decoder(tmp_path, rng)
    quantized, _ = m.quantize(model, [], *INT4)
    # Two copies in float take 64 bits for each weight. One in blocks takes 4.5.
    assert quantized.stat().st_size < 7 / 64 * model.stat().st_size
    assert m.error(quantized, model, [complete(rng.integers(0, 8192, (1, 20)))]) < 0.15


def test_a_small_table_stays_in_float(tmp_path, rng):
    weights = {"words": rng.standard_normal((32768, 32)), "turns": rng.standard_normal((1024, 16))}
    nodes = "out_words = Gather(words, ids) out_turns = Gather(turns, ids)"
    model = m.save(tmp_path / "float.onnx", "int64[n] ids", nodes, weights)
    words, turns = compiled(m.quantize(model, [], *INT4)[0])(np.array([5, -1]))
    assert 0.02 < distance(words, weights["words"][[5, -1]]) < 0.12
    np.testing.assert_array_equal(turns, np.float32(weights["turns"][[5, -1]]))


@pytest.mark.parametrize("flags", [INT4, ()])
def test_token_ids_are_enough_for_a_decoder(tmp_path, rng, flags):
    model, texts = decoder(tmp_path, rng), rng.integers(0, 8192, (8, 1, 40))
    expected = m.quantize(model, [complete(ids) for ids in texts], *flags)[0].read_bytes()
    alone = [{"input_ids": ids[0]} for ids in texts]
    assert m.quantize(model, alone, *flags)[0].read_bytes() == expected


def test_a_folder_becomes_a_generator(tmp_path, rng):
    model, texts = decoder(tmp_path, rng), rng.integers(0, 8192, (8, 1, 40))
    model.with_name("config.json").write_text(json.dumps({"max_position_embeddings": 64}))
    plain, _ = m.quantize(model, [{"input_ids": ids} for ids in texts], *INT4)
    output, samples = tmp_path / "generator.mlirbc", model.with_name("samples")
    quantc("quantize", model.parent, *INT4, "--calibration", samples, "-o", output)
    quantc("compile", output, "--generate", "-o", tmp_path / "model.so")
    np.save(tmp_path / "prompt.npy", texts[0, 0])
    command = BIN / "quantc-run", tmp_path / "model.so", "--prompt", tmp_path / "prompt.npy"
    call(*command, "--tokens", 1, "--output-dir", tmp_path)
    logits = compiled(plain)(*complete(texts[0]).values())[0]
    assert np.load(tmp_path / "output_0.npy").ravel()[-1] == logits[0, -1].argmax()
    assert "64" in call(*command, "--tokens", 40, status=1).stderr


@pytest.mark.parametrize("flags", [INT4, ("--dynamic",)])
def test_grouped_attention_keeps_its_cache_in_place(tmp_path, rng, flags):
    """In int16 each token would round the whole cache, and compiling would warn of that."""
    past = "float[batch,1,past,32]"
    graph = f"""(int64[batch,new] input_ids, int64[batch,total] attention_mask,
        {past} "past_key_values.0.key", {past} "past_key_values.0.value")
        => (logits, "present.0.key", "present.0.value") <int64[1] one = {{1}}> {{
        count = ReduceSum(attention_mask, one) last = Sub(count, one) lasts = Cast<to=6>(last)
        shape = Shape<start=1>(attention_mask) length = Cast<to=6>(shape)
        x = Gather(words, input_ids) all = MatMul(x, qkv)
        seen, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
            <num_heads=2, kv_num_heads=1>
            (all, "", "", "past_key_values.0.key", "past_key_values.0.value", lasts, length)
        logits = MatMul(seen, head) }}"""
    shapes = {"words": (96, 64), "qkv": (64, 128), "head": (64, 96)}
    arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    model, rounded = decoders.save(tmp_path, "model.onnx", graph, **arrays), tmp_path / "q.mlirbc"
    quantc("quantize", model, *flags, "-o", rounded)
    done = quantc("compile", rounded, "--generate", "-o", tmp_path / "model.so")
    assert "int16" not in done.stdout and not done.stderr


def test_compare_pairs_layers_in_blocks(tmp_path):
    model = m.encoder(tmp_path / "float.onnx", layers=1)
    quantized, _ = m.quantize(model, m.sentences(0), *INT4)
    flags = "--reference", model, "--data", tmp_path / "samples", "--json"
    report = json.loads(quantc("compare", quantized, *flags).stdout)
    errors = {layer["name"]: layer["own_error"] for layer in report["layers"]}
    assert report["unmatched"] == []
    assert all(0.01 < errors[f"MatMul '{name}0'"] < 0.15 for name in ("q", "k", "up", "down"))
    assert 1e-5 < errors["MatMul 'scores0'"] < 1e-4, "it is in int16"


def test_a_folder_with_an_encoder_and_two_decoders(tmp_path, rng):
    folder, words = tmp_path / "folder", rng.standard_normal((1024, m.WIDTH))
    folder.mkdir()
    weights = {"words": words, "w": m.matrix(rng), "head": words.T, "axes": [1]}
    ids, hidden = "int64[1, n] input_ids", "float[1, s, 32] encoder_hidden_states"
    nodes = "x = Gather(words, input_ids) out = MatMul(x, w)"
    m.save(folder / "encoder_model.onnx", ids, nodes, weights)
    for name, past, joined in [
        ("decoder_model", "", "Identity(k)"),
        ("decoder_with_past_model", ", float[1, p, 32] past_keys", "Concat<axis=1>(past_keys, k)"),
    ]:
        nodes = f"""x = Gather(words, input_ids)
            k = MatMul(x, w)
            present_keys = {joined}
            context = ReduceMean(encoder_hidden_states, axes)
            sum = Add(x, context)
            logits = MatMul(sum, head)"""
        outputs = "logits", "present_keys"
        m.save(folder / f"{name}.onnx", f"{ids}, {hidden}{past}", nodes, weights, outputs)
    texts = rng.integers(0, 1024, (8, 2, 1, 30))
    samples = [{"input_ids": source, "decoder_input_ids": target} for source, target in texts]
    flags = "--calibration", m.save_samples(tmp_path / "samples", samples)
    output = tmp_path / "generator.mlirbc"
    assert quantc("quantize", folder, *INT4, *flags, "-o", output).stderr == ""
    # The three files hold five copies of the table.
    assert output.stat().st_size < 0.3 * words.size * 4
    quantc("compile", output, "--generate", "-o", tmp_path / "model.so")
    np.save(tmp_path / "source.npy", texts[0, 0])
    np.save(tmp_path / "prompt.npy", [7])
    command = BIN / "quantc-run", tmp_path / "model.so", "--prompt", tmp_path / "prompt.npy"
    call(*command, "--input", tmp_path / "source.npy", "--tokens", 3, "--output-dir", tmp_path)
    # A token's own row of the tied table fits it best.
    assert np.load(tmp_path / "output_0.npy").ravel().tolist() == [7, 7, 7]


def test_a_folder_with_an_encoder_alone_gives_a_plain_model(tmp_path):
    (tmp_path / "folder").mkdir()
    model, output = m.dense(tmp_path / "folder/model.onnx"), tmp_path / "again.mlirbc"
    quantc("quantize", model.parent, *INT4, "-o", output)
    assert output.read_bytes() == m.quantize(model, [], *INT4)[0].read_bytes()


def test_a_head_gets_6_bits(tmp_path, rng):
    weights = {"words": rng.standard_normal((1024, 32)), "head": m.matrix(rng, 32, 1024)}
    # As many columns as the table has rows do not make a head of a layer that others follow.
    weights |= {"up": m.matrix(rng, 32, 1024), "down": m.matrix(rng, 1024, 32)}
    nodes = """out_rows = Gather(words, ids) out_scores = MatMul(x, head)
        out_up = MatMul(x, up) out_down = MatMul(out_up, down)"""
    model = m.save(tmp_path / "float.onnx", "int64[n] ids, float[n, 32] x", nodes, weights)
    x = np.float32(rng.standard_normal((5, 32)))
    _, scores, up, _ = compiled(m.quantize(model, [], *INT4)[0])(np.arange(5), x)
    assert distance(scores, x @ weights["head"]) < 0.03 < 0.06 < distance(up, x @ weights["up"])


def test_int8_alone_gives_blocks(tmp_path, rng):
    model = decoder(tmp_path, rng)
    quantized, printed = m.quantize(model, [], "--weights", "int8")
    assert printed.startswith("int8") and "stored in 8 bits" in printed
    assert quantized.stat().st_size < 10.5 / 64 * model.stat().st_size
    assert m.error(quantized, model, [complete(rng.integers(0, 8192, (1, 20)))]) < 0.012


def test_blocks_of_8_bits_keep_rows_and_small_weights_apart(tmp_path, rng):
    weights = m.matrix(rng, 70, 19)
    weights[:32, 0], weights[32:, 1] = 0, weights[32:, 1] * 1e-6
    model, x = m.dense(tmp_path / "float.onnx", weights), np.float32(rng.standard_normal((9, 70)))
    x[0] *= 1e6
    x[1, :32] = 0
    program = compiled(m.quantize(model, [], "--weights", "int8")[0])
    (together,) = program(x)
    assert_same_bits(program(x[1:2]), [together[1:2]])
    assert distance(together[1], x[1] @ weights) < 0.015
    assert together[1, 1] == pytest.approx((x[1] @ weights)[1], rel=0.1)
