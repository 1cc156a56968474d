"""Decoders whose embedding, or whose keys for cross-attention, come from another file."""

import json

import numpy as np
import pytest

import quantc as package
from decoders import save
from harness import quantc
from onnx_text import normal

TABLE, TOKENS = normal(4, 4), [2, 1, 0, 2, 2]
LOOKUP = """(int64[b,n] input_ids) => (inputs_embeds)
    { inputs_embeds = Gather(table, input_ids) }"""
# Its logits are the sum of all embeddings so far.
SUMMER = """(float[b,n,4] inputs_embeds, float[b,p,4] past_0) => (logits, present_0)
    <int64[1] one = {1}> { present_0 = Concat<axis=1>(past_0, inputs_embeds)
    logits = ReduceSum(present_0, one) }"""


def configure(folder, **parts):
    (folder / "genai_config.json").write_text(json.dumps({"model": parts}))


def make_generator(source, folder):
    quantc("compile", source, "--generate", "-o", folder / "generator.so")
    return package.Generator(folder / "generator.so", threads=1)


def read_logits(generator, *inputs):
    state = generator.start(*inputs)
    state.append(TOKENS[:3])
    state.append(TOKENS[3:])
    return state.logits


def refusal(folder):
    return quantc("compile", folder, "--generate", "-o", folder / "a.so", status=1).stderr


@pytest.mark.parametrize(
    ("decoder", "factor"),
    [("decoder_model_merged_q4.onnx", 2), ("model_q4.onnx", 2), ("model_int8.onnx", 1)],
)
def test_the_hub_s_embedding_is_of_the_decoder_s_variant_or_plain(tmp_path, decoder, factor):
    (folder := tmp_path / "onnx").mkdir()
    save(folder, decoder, SUMMER)
    save(folder, "embed_tokens.onnx", LOOKUP, table=TABLE)
    save(folder, "embed_tokens_q4.onnx", LOOKUP, table=2 * TABLE)
    logits = read_logits(make_generator(tmp_path, tmp_path))
    np.testing.assert_allclose(logits, factor * TABLE[TOKENS].sum(0), atol=1e-5)


def test_a_configured_embedding_gets_no_pictures_and_may_have_another_type(tmp_path):
    embedding = """(int64[b,n] input_ids, float16[pictures,4] image_features) => (inputs_embeds)
        <int64 picture = {3}> { rows = Gather(table, input_ids) marks = Equal(input_ids, picture)
        places = NonZero(marks) indices = Transpose(places)
        inputs_embeds = ScatterND(rows, indices, image_features) }"""
    save(tmp_path, "lookup.onnx", embedding, table=np.float16(TABLE))
    save(tmp_path, "text.onnx", SUMMER)
    configure(tmp_path, decoder={"filename": "text.onnx"}, embedding={"filename": "lookup.onnx"})
    generator = make_generator(tmp_path, tmp_path)
    expected = np.float32(np.float16(TABLE))[TOKENS].sum(0)
    np.testing.assert_allclose(read_logits(generator), expected, atol=1e-5)
    with pytest.raises(package.RunError):
        generator.start().append([3])


def test_further_embeddings_go_by_name_and_text_has_one_position_on_each_axis(tmp_path):
    embedding = """(int64[b,n] input_ids) => (extra, inputs_embeds)
        { inputs_embeds = Gather(table, input_ids) extra = Abs(inputs_embeds) }"""
    decoder = """(float[b,n,4] inputs_embeds, float[b,n,4] extra, int64[4,b,n] position_ids,
        float[b,p,4] past_0) => (logits, present_0) <int64[1] one = {1}>
        { places = Transpose<perm=[1,2,0]>(position_ids) real = Cast<to=1>(places)
        scaled = Mul(real, extra) x = Add(inputs_embeds, scaled)
        present_0 = Concat<axis=1>(past_0, x) logits = ReduceSum(present_0, one) }"""
    save(tmp_path, "embed_tokens.onnx", embedding, table=TABLE)
    save(tmp_path, "model.onnx", decoder)
    expected = (TABLE[TOKENS] + np.arange(5)[:, None] * abs(TABLE[TOKENS])).sum(0)
    np.testing.assert_allclose(read_logits(make_generator(tmp_path, tmp_path)), expected, atol=1e-5)


def test_a_decoder_of_tokens_reads_no_embedding(tmp_path):
    decoder = SUMMER.replace("float[b,n,4] inputs_embeds", "int64[b,n] input_ids")
    decoder = decoder.replace("{ present_0", "{ inputs_embeds = Gather(table, input_ids) present_0")
    save(tmp_path, "text.onnx", decoder, table=TABLE)
    (tmp_path / "embed_tokens.onnx").write_text("no model")
    logits = read_logits(make_generator(tmp_path, tmp_path))
    np.testing.assert_allclose(logits, TABLE[TOKENS].sum(0), atol=1e-5)


def test_an_embedding_that_is_missing_or_needs_more_is_refused(tmp_path):
    save(tmp_path, "model.onnx", SUMMER)
    assert "embed_tokens.onnx" in refusal(tmp_path)
    configure(tmp_path, embedding={"filename": "lookup.onnx"})
    assert "lacks 'lookup.onnx'" in refusal(tmp_path)
    save(tmp_path, "lookup.onnx", LOOKUP.replace("ids) =>", "ids, float[4] mood) =>"), table=TABLE)
    assert "'mood' of the embedding" in refusal(tmp_path)


def test_quantizing_keeps_the_embedding(tmp_path):
    decoder = SUMMER.replace(
        "logits = ReduceSum(present_0, one)", "logits = MatMul(inputs_embeds, head)"
    )
    table, head = normal(9, 64), normal(64, 32)
    save(tmp_path, "model.onnx", decoder.replace(",4]", ",64]"), head=head)
    save(tmp_path, "embed_tokens.onnx", LOOKUP, table=table)
    quantc("quantize", tmp_path, "--dynamic", "-o", tmp_path / "small.mlirbc")
    logits = read_logits(make_generator(tmp_path / "small.mlirbc", tmp_path))
    np.testing.assert_allclose(logits, table[TOKENS[-1]] @ head, atol=0.5)


def test_an_encoder_may_give_the_keys_to_attend_to(tmp_path):
    """As in the Whisper folders of ONNX Runtime GenAI, but with names that only its file pairs."""
    encoder = """(float[b,3,4] sound) => (hidden_states, heard_0)
        { hidden_states = Neg(sound) heard_0 = Tanh(sound) }"""
    decoder = """(int32[b,n] input_ids, float[b,p,4] past_0, float[b,3,4] keys_0)
        => (logits, present_0) <int64[1] one = {1}> { x = Gather(table, input_ids)
        present_0 = Concat<axis=1>(past_0, x) total = ReduceSum(present_0, one)
        keys = Transpose<perm=[0,2,1]>(keys_0) logits = MatMul(total, keys) }"""
    save(tmp_path, "encoder.onnx", encoder)
    save(tmp_path, "decoder.onnx", decoder, table=TABLE)
    inputs, outputs = {"cross_past_key_names": "keys_%d"}, {"cross_present_key_names": "heard_%d"}
    configure(
        tmp_path,
        bos_token_id=2,
        decoder={"filename": "decoder.onnx", "num_hidden_layers": 1, "inputs": inputs},
        encoder={"filename": "encoder.onnx", "outputs": outputs},
    )
    generator, sound = make_generator(tmp_path, tmp_path), normal(1, 3, 4)
    expected = np.tanh(sound[0]) @ TABLE[TOKENS].sum(0)
    np.testing.assert_allclose(read_logits(generator, sound), expected, atol=1e-5)
    # The file's start token is not the decoder's.
    with pytest.raises(package.RunError):
        next(generator.generate([], state=generator.start(sound)))
    (tmp_path / "encoder.onnx").unlink()
    assert "lacks 'encoder.onnx'" in refusal(tmp_path)
