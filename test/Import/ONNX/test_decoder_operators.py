"""The attention operators of ONNX Runtime's decoders."""

import numpy as np
import pytest

from harness import compiled
from onnx_text import build, check_on, normal, with_weights

HEADS, GROUPS, WIDTH = 4, 2, 16
TABLES = {"cos": np.cos(normal(40, 8)), "sin": np.sin(normal(40, 8))}


def grouped(folder, attributes, rest="", is_packed=False):
    parts = "q, k, v" if not is_packed else 'all, "", ""'
    nodes = f"""all = Concat<axis=2>(q, k, v) s = Shape<start=1>(mask) total = Cast<to=6>(s)
        out1, out2, out3 = com.microsoft.GroupQueryAttention
        <num_heads={HEADS}, kv_num_heads={GROUPS}{attributes}>
        ({parts}, keys, values, lasts, total{rest})"""
    past = f"float[b,{GROUPS},p,{WIDTH}]"
    inputs = f"""float[b,n,{HEADS * WIDTH}] q, float[b,n,{GROUPS * WIDTH}] k,
        float[b,n,{GROUPS * WIDTH}] v, {past} keys, {past} values,
        int32[b] lasts, int64[b,t] mask"""
    return with_weights(build(folder, inputs, "", nodes), **TABLES, sinks=normal(HEADS))


def make_step(count, past, lengths):
    """`lengths` count the new tokens too."""
    batch = len(lengths)
    keys, cache = normal(batch, count, GROUPS * WIDTH), normal(batch, GROUPS, past, WIDTH)
    # ONNX Runtime leaves zeros where a row has no past.
    for row, length in enumerate(lengths):
        cache[row, :, length - count :] = 0
    mask = np.ones((batch, max(lengths)), np.int64)
    queries = normal(batch, count, HEADS * WIDTH)
    return [queries, keys, np.sin(keys), cache, np.sin(cache), np.int32(lengths) - 1, mask]


@pytest.mark.parametrize(
    ("attributes", "rest", "is_packed"),
    [
        ("", "", False),
        (", do_rotary=1", ", cos, sin", True),
        (", do_rotary=1, rotary_interleaved=1, local_window_size=3", ", cos, sin", False),
        (", softcap=1.5, scale=0.4", "", False),
        (", smooth_softmax=1", "", False),
        (", local_window_size=0", "", False),
        (", causal=0, qk_norm_epsilon=0.001", "", False),
        ("", ', "", "", "", "", sinks', False),
    ],
)
def test_grouped_query_attention(tmp_path, attributes, rest, is_packed):
    steps = (5, 0, [5, 5]), (1, 20, [21]), (3, 6, [9]), (1, 8, [9, 4]), (1, 30, [7, 12])
    steps += ((6, 0, [6, 2]),)
    check_on(grouped(tmp_path, attributes, rest, is_packed), *(make_step(*each) for each in steps))


def test_position_ids_count_except_in_a_first_prompt(tmp_path):
    path = grouped(tmp_path, ", do_rotary=1", ", cos, sin, mask")
    steps = [make_step(*each) for each in [(4, 0, [4, 4]), (1, 5, [6, 6]), (3, 2, [5])]]
    for step in steps:
        step[-1] = np.random.default_rng(0).integers(40, size=step[-1].shape)
    check_on(path, *steps)


def test_a_layer_without_new_keys_reads_a_shared_cache(tmp_path):
    nodes = """out1, out2, out3 = com.microsoft.GroupQueryAttention
        <num_heads=2, kv_num_heads=1, do_rotary=1>(q, k, k, past, past, lasts, total, cos, sin)"""
    inputs = "float[1,n,32] q, float[1,0,16] k, float[1,1,p,16] past, int32[1] lasts, int32 total"
    others = normal(1, 0, 16), normal(1, 1, 5, 16), np.int32([4]), np.array(5, np.int32)
    path = with_weights(build(tmp_path, inputs, "", nodes), **TABLES)
    check_on(path, *([normal(1, n, 32), *others] for n in (1, 2, 5)))


def test_a_sliding_cache_must_hold_all_earlier_positions(tmp_path):
    path = grouped(tmp_path, ", local_window_size=3, sliding_window_cache=1", "", False)
    check_on(path, make_step(1, 12, [12]), make_step(2, 9, [9]))
    assert "evicts none" in compiled(path).refusal(*make_step(1, 4, [9]))


@pytest.mark.parametrize(
    ("shape", "attributes", "positions"),
    [
        ((2, 3, 32), "", [[4, 5, 6], [0, 1, 39]]),
        ((2, 4, 3, 16), "<interleaved=1>", [7]),
        ((2, 3, 48), "<num_heads=2, rotary_embedding_dim=16>", [0]),
        ((1, 3, 32), "<num_heads=2, rotary_embedding_dim=4>", [[2, 1, 39]]),
    ],
)
def test_rotary_embedding(tmp_path, shape, attributes, positions):
    positions = np.int64(positions)
    inputs = f"float{list(shape)} x, int64{list(positions.shape)} at"
    nodes = f"out = com.microsoft.RotaryEmbedding{attributes}(x, at, cos, sin)"
    check_on(
        with_weights(build(tmp_path, inputs, "", nodes), **TABLES), [normal(*shape), positions]
    )


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 32), "mrope_section=[2, 3, 3], num_heads=2"),
        ((2, 4, 3, 16), "mrope_section=[5, 2, 1], mrope_layout=1, interleaved=1"),
        (
            (2, 3, 48),
            "mrope_section=[2, 3, 3], mrope_layout=1, num_heads=2, rotary_embedding_dim=16",
        ),
    ],
)
def test_multimodal_rotary_embedding(tmp_path, shape, attributes):
    positions = np.random.default_rng(0).integers(40, size=(3, 2, 3))
    inputs = f"float{list(shape)} x, int64[3,2,3] at"
    nodes = f"out = com.microsoft.MRotaryEmbedding<{attributes}>(x, at, cos, sin)"
    path = with_weights(build(tmp_path, inputs, "", nodes), **TABLES)
    check_on(path, [normal(*shape), positions])


@pytest.mark.parametrize(
    ("operands", "attributes"),
    [
        ("q, k, k, bias, mask", ""),
        ('q, q, q, "", "", "", past, past', ", unidirectional=1"),
        ('q, k, k, "", "", "", past, past', ", unidirectional=1"),
        ("q, k, k", ", unidirectional=1"),
        ("k, q, q", ", unidirectional=1"),
        ('q, past, past, "", "", scores', ", scale=0.2"),
    ],
)
def test_multi_head_attention(tmp_path, operands, attributes):
    outputs = "out1, out2, out3" if operands.endswith("past") else "out"
    nodes = f"{outputs} = com.microsoft.MultiHeadAttention<num_heads=2{attributes}>({operands})"
    inputs = "float[b,n,16] q, float[b,m,16] k, float[b,2,m,8] past, int32[b,m] mask"
    path = build(tmp_path, inputs, "", nodes)
    with_weights(path, bias=normal(48), scores=normal(1, 2, 3, 5))
    mask = np.int32([[1, 1, 1, 0, 0], [1] * 5])
    counts = [3] if "scores" in operands else [3, 1]
    others = normal(2, 5, 16), normal(2, 2, 5, 8), mask
    check_on(path, *([normal(2, n, 16), *others] for n in counts))


@pytest.mark.parametrize(
    ("attributes", "rest", "kept"),
    [
        ('activation="silu"', ", bias, past", 2),
        ("ndim=1", "", 2),
        ("dilation=2", ', "", past', 4),
        ("channels_last=1", ", bias, past", 2),
    ],
)
def test_causal_convolution(tmp_path, attributes, rest, kept):
    is_last = "channels_last" in attributes
    order = slice(None, None, -1 if is_last else 1)
    sizes = [",".join(("5", str(length))[order]) for length in ("n", kept)]
    nodes = f"out1, out2 = com.microsoft.CausalConvWithState<{attributes}>(x, taps{rest})"
    model = build(tmp_path, f"float[b,{sizes[0]}] x, float[b,{sizes[1]}] past", "", nodes)
    model = with_weights(model, taps=normal(5, 1, 3), bias=normal(5))
    check_on(model, *([normal(2, *(5, n)[order]), normal(2, *(5, kept)[order])] for n in (1, 7)))
