"""Small decoders with seeded weights, in the forms that their exporters write."""

import json

import numpy as np
import onnx

from block_weights import make_blocks
from onnx_text import parse, with_weights

VOCABULARY, WIDTH, CONTEXT = 100, 64, 160


def save(folder, name, graph, **arrays):
    onnx.save(parse(graph), folder / name)
    return with_weights(folder / name, **arrays)


def write_int4(folder):
    """Writes a Llama with one layer and tied embeddings, as ONNX Runtime GenAI's builder does."""
    rng, arrays = np.random.default_rng(0), {}
    for name, columns in {"qkv": 128, "o": WIDTH, "head": VOCABULARY}.items():
        arrays[name], arrays[f"{name}_scales"] = make_blocks(rng, columns, WIDTH)
    angles = np.float32(np.arange(CONTEXT)[:, None] * 0.3 ** np.arange(8))

    def multiply(x, name):
        return f"""com.microsoft.MatMulNBits<K={WIDTH}, N={len(arrays[name])}, bits=4,
            block_size=32, accuracy_level=4>({x}, {name}, {name}_scales)"""

    past = "float[batch,2,past,16]"
    graph = f"""(int64[batch,new] input_ids, int64[batch,total] attention_mask,
        {past} "past_key_values.0.key", {past} "past_key_values.0.value")
        => (logits, "present.0.key", "present.0.value")
        <int64[1] one = {{1}}, int64[2] rows = {{{VOCABULARY}, -1}}> {{
        count = ReduceSum(attention_mask, one) last = Sub(count, one) lasts = Cast<to=6>(last)
        shape = Shape<start=1>(attention_mask) length = Cast<to=6>(shape)
        table = Reshape(head, rows)
        x = com.microsoft.GatherBlockQuantized<block_size=32>(table, input_ids, head_scales)
        n = SimplifiedLayerNormalization<axis=-1>(x, gain) all = {multiply("n", "qkv")}
        seen, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
            <num_heads=4, kv_num_heads=2, do_rotary=1>
            (all, "", "", "past_key_values.0.key", "past_key_values.0.value", lasts, length,
            cos, sin)
        mixed = {multiply("seen", "o")}
        h = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-5>(x, mixed, gain)
        logits = {multiply("h", "head")} }}"""
    gain = np.float32(rng.uniform(1, 3, WIDTH))
    save(folder, "model.onnx", graph, **arrays, cos=np.cos(angles), sin=np.sin(angles), gain=gain)
    settings = {"model": {"context_length": CONTEXT, "decoder": {"filename": "model.onnx"}}}
    (folder / "genai_config.json").write_text(json.dumps(settings))
    return folder


def attend(is_first):
    """Returns the nodes of a layer with self-attention and cross-attention."""
    own = "Identity(x)" if is_first else 'Concat<axis=1>("past_key_values.0.decoder.key", x)'
    kept = 'Identity("past_key_values.0.encoder.key")'
    cross = "Tanh(encoder_hidden_states)" if is_first else kept
    return f"""x = Gather(table, input_ids) own = {own} cross = {cross}
        a = Attention<q_num_heads=2, kv_num_heads=2, is_causal={int(is_first)}>(x, own, own)
        b = Attention<q_num_heads=2, kv_num_heads=2>(a, cross, cross)
        h = Sub(a, b) scores = MatMul(h, head)"""


def write_translator(folder, is_merged):
    """Writes an encoder and a decoder as Optimum does: the decoder in one file, or in two."""
    rng = np.random.default_rng(1)
    table = rng.standard_normal((VOCABULARY, 8), np.float32)
    weights = {"table": table, "head": rng.standard_normal((8, VOCABULARY), np.float32)}
    encoder = """(int64[b,s] input_ids, int64[b,s] attention_mask) => (last_hidden_state)
        <int64[1] end = {2}> { x = Gather(table, input_ids) m = Cast<to=1>(attention_mask)
        u = Unsqueeze(m, end) last_hidden_state = Mul(x, u) }"""
    save(folder, "encoder_model.onnx", encoder, table=table[::-1].copy())
    (folder / "config.json").write_text('{"is_encoder_decoder": true, "n_positions": 40}')

    ids, hidden = "int64[b,n] input_ids", "float[b,s,8] encoder_hidden_states"
    pasts = """float[b,p,8] "past_key_values.0.decoder.key",
        float[b,e,8] "past_key_values.0.encoder.key" """
    outputs = 'logits, "present.0.decoder.key", "present.0.encoder.key"'

    def write(name, inputs, nodes):
        save(folder, name, f"({inputs}) => ({outputs}) {{ {nodes} }}", **weights)
        model = onnx.load(folder / name)
        model.opset_import[0].version = 23
        onnx.save(model, folder / name)

    if is_merged:
        sides = (f"side () => (scores, own, cross) {{ {attend(x)} }}" for x in (False, True))
        nodes = "{} = If<then_branch = {}, else_branch = {}>(use_cache_branch)"
        inputs = f"{ids}, {hidden}, {pasts}, bool[1] use_cache_branch"
        write("decoder_model_merged.onnx", inputs, nodes.format(outputs, *sides))
        return folder
    naming = """ logits = Identity(scores) "present.0.decoder.key" = Identity(own)
        "present.0.encoder.key" = Identity(cross)"""
    write("decoder_model.onnx", f"{ids}, {hidden}", attend(True) + naming)
    write("decoder_with_past_model.onnx", f"{ids}, {pasts}", attend(False) + naming)
    return folder
