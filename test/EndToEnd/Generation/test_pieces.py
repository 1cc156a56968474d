"""A prompt goes in pieces only where that cannot change the result."""

import re

import numpy as np
import pytest

import decoders
import quantc as package
from harness import quantc
from masked_decoders import (
    CAUSAL,
    CONTEXT,
    SWITCH,
    SWITCHING,
    VOCABULARY,
    WHOLE,
    WIDTH,
    write_decoder,
)
from onnx_text import run_reference, save, with_weights

PROMPT = np.random.default_rng(0).integers(VOCABULARY, size=200).tolist()


def load(path, *flags):
    library = path.with_suffix(".so")
    quantc("compile", path, "--generate", "--context", CONTEXT, *flags, "-o", library)
    return package.Generator(library, threads=1)


def describe(path, *flags):
    """The attributes of the generator."""
    flags = "--generate", "--context", CONTEXT, *flags, "--emit", "qc", "-o", "-"
    return re.search(r"attributes \{qc\.c.*", quantc("compile", path, *flags).stdout)[0]


def check(state, path, *runs):
    """The state has the logits that ONNX Runtime has after these runs."""
    pasts = [np.zeros((1, 0, WIDTH), np.float32)] * 2
    for tokens in runs:
        positions = np.arange(len(tokens))[None] + pasts[0].shape[1]
        logits, *pasts = run_reference(path, np.int64([tokens]), positions, *pasts)
    np.testing.assert_allclose(state.logits, logits[0, -1], atol=2e-5)


@pytest.mark.parametrize("name", CAUSAL)
def test_causal_attention_goes_in_pieces(tmp_path, name):
    attributes = describe(write_decoder(tmp_path, **CAUSAL[name]))
    assert "qc.causal" in attributes and "array<i64: 128, 128>" in attributes


@pytest.mark.parametrize("name", WHOLE)
def test_tokens_that_affect_earlier_ones_go_at_once(tmp_path, name):
    attributes = describe(write_decoder(tmp_path, **WHOLE[name]))
    assert "qc.causal" not in attributes and f"array<i64: {CONTEXT}, {CONTEXT}>" in attributes


@pytest.mark.parametrize("name", SWITCHING)
def test_a_choice_by_the_length_is_a_switch(tmp_path, name):
    attributes = describe(write_decoder(tmp_path, **SWITCHING[name]))
    assert "qc.causal" in attributes and f"qc.switches = array<i64: {SWITCH}>" in attributes


def test_a_builder_s_decoder_goes_in_pieces(tmp_path):
    flags = "--generate", "--emit", "qc", "-o"
    quantc("compile", decoders.write_int4(tmp_path), *flags, tmp_path / "stored.mlir")
    assert "qc.causal" in quantc("compile", tmp_path / "stored.mlir", *flags, "-").stdout


GROUPED = """com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2, {}>
    (x, x, x, past_key, past_value, last, total)"""
MULTI = """com.microsoft.MultiHeadAttention<num_heads=2, {}>
    (x, x, x, "", attention_mask, "", past_key, past_value)"""
PLAIN = 'Attention<q_num_heads=2, kv_num_heads=2, {}>(x, x, x, "", past_key, past_value)'
FUSED = {
    "grouped": (GROUPED, "causal"),
    "sinks": (GROUPED.format("softcap=2.0, smooth_softmax=1, {}"), "causal"),
    "multi": (MULTI, "unidirectional"),
    "plain": (PLAIN, "is_causal"),
}


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("name", FUSED)
def test_fused_attention_is_seen_through(tmp_path, name, is_causal):
    form, flag = FUSED[name]
    node = form.format(f"{flag}={int(is_causal)}")
    graph = f"""(int64[b,n] input_ids, int32[b,t] attention_mask, float[b,2,p,8] past_key,
        float[b,2,p,8] past_value) => (logits, present_key, present_value) <int32 one = {{1}}> {{
        x = Gather(table, input_ids) shape = Shape<start=1>(attention_mask)
        total = Cast<to=6>(shape) last = Sub(total, one)
        logits, present_key, present_value = {node} }}"""
    path = with_weights(save(tmp_path, graph, opset=23), table=np.eye(16, dtype=np.float32))
    assert ("qc.causal" in describe(path)) == is_causal


def test_a_stored_generator_is_judged_again(tmp_path):
    path, stored = write_decoder(tmp_path, **WHOLE["not causal"]), tmp_path / "stored.mlir"
    quantc("compile", path, "--generate", "--context", CONTEXT, "--emit", "qc", "-o", stored)
    stored.write_text(stored.read_text().replace(f"i64: {CONTEXT}, {CONTEXT}", "i64: 128, 128"))
    again = quantc("compile", stored, "--emit", "qc", "-o", "-").stdout
    assert f"array<i64: {CONTEXT}, {CONTEXT}>" in again


def test_the_cache_is_computed_again_on_each_side_of_a_switch(tmp_path):
    path = write_decoder(tmp_path, **SWITCHING["if"])
    state = load(path).start()
    for kept, length in (0, 200), (100, 180), (100, 120), (120, 150), (150, 151), (151, 152):
        state.rewind(kept)
        state = state.copy()
        state.append(PROMPT[kept:length])
        check(state, path, PROMPT[:length])


def test_a_rewind_forgets_the_later_tokens_of_a_run(tmp_path):
    path = write_decoder(tmp_path, **WHOLE["not causal"])
    state = load(path).start()
    state.append(PROMPT)
    check(state, path, PROMPT)
    state.append([1, 2, 3])
    check(state, path, PROMPT, [1, 2, 3])
    state.rewind(len(PROMPT) + 1)
    state.append([4])
    check(state, path, PROMPT, [1], [4])
    state.rewind(10)
    state = state.copy()
    state.append([5, 6])
    check(state, path, PROMPT[:10], [5, 6])


@pytest.mark.parametrize(
    ("length", "first", "later", "expected"),
    [
        (1, "ReduceSum(x, one)", "Add(past_h, x)", [1, 1, 1, 2]),
        ("?", "Slice(x, last, end, one)", "Slice(all, last, end, one)", [0, 0, 1, 2]),
    ],
)
def test_a_state_that_later_runs_rewrite_follows_the_tokens(
    tmp_path, length, first, later, expected
):
    def write(name, inputs, nodes):
        graph = f"""({inputs}) => (logits, present_h) <int64[1] one = {{1}},
            int64[1] last = {{-3}}, int64[1] end = {{1000}}>
            {{ x = Gather(table, input_ids) {nodes} logits = ReduceSum(present_h, one) }}"""
        decoders.save(tmp_path, name, graph, table=np.eye(4, dtype=np.float32))

    write("decoder_model.onnx", "int64[1,n] input_ids", f"present_h = {first}")
    write(
        "decoder_with_past_model.onnx",
        f"int64[1,1] input_ids, float[1,{length},4] past_h",
        f"all = Concat<axis=1>(past_h, x) present_h = {later}",
    )
    quantc("compile", tmp_path, "--generate", "-o", tmp_path / "a.so")
    state = package.Generator(tmp_path / "a.so").start()
    for tokens in [0, 1], [2], [1, 1, 0]:
        state.append(tokens)
    state.rewind(3)
    state.append([3, 3])
    assert state.logits.tolist() == expected


@pytest.mark.parametrize(
    ("condition", "other", "status"),
    [
        ("Equal(earlier, zero)", "x", 0),
        ("Greater(earlier, zero)", "x", 1),
        ("Greater(highest, zero)", "x", 1),
        ("Greater(highest, zero)", "past", 1),
    ],
)
def test_only_the_first_run_may_do_without_the_past(tmp_path, condition, other, status):
    graph = f"""(int64[1,n] input_ids, float[1,p,4] past) => (logits, present)
        <int64 zero = {{0}}, int64[1] one = {{1}}> {{ x = Gather(table, input_ids)
        highest = ReduceMax(input_ids) earlier = Shape<start=1, end=2>(past) c = {condition}
        present = If(c) <then_branch = a () => (u) {{ u = Identity({other}) }},
            else_branch = b () => (v) {{ v = Concat<axis=1>(past, x) }}>
        logits = ReduceSum(present, one) }}"""
    path = decoders.save(tmp_path, "model.onnx", graph, table=np.eye(4, dtype=np.float32))
    if status:
        done = quantc("compile", path, "--generate", "-o", tmp_path / "a.so", status=1)
        assert "cannot grow in place" in done.stderr
    else:
        state = load(path).start()
        state.append([1, 1])
        state.append([3])
        assert state.logits.tolist() == [0, 2, 0, 1]
