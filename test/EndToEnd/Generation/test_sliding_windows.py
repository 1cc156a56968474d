"""Attention over a cache: windows that slide, and heads that threads share."""

import re

import numpy as np
import pytest

import quantc as package
from harness import assert_same_bits, call, compiled, interpreted, quantc
from onnx_text import run_reference, save, with_weights

VOCABULARY, HEADS, WIDTH, WINDOW = 20, 4, 64, 21
PROMPT = np.random.default_rng(0).integers(1, VOCABULARY, size=150).tolist()
TABLE = np.random.default_rng(1).standard_normal((VOCABULARY, HEADS * WIDTH), np.float32) / 2


def write_decoder(folder, attributes, groups=2, table=TABLE):
    past = f"float[b,{groups},p,{WIDTH}]"
    graph = f"""(int64[b,n] input_ids, int32[b,t] attention_mask, {past} past_key,
        {past} past_value) => (logits, present_key, present_value) <int32 one = {{1}}> {{
        x = Gather(table, input_ids) own = Gather(narrow, input_ids)
        shape = Shape<start=1>(attention_mask) total = Cast<to=6>(shape) last = Sub(total, one)
        y, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads={HEADS}, kv_num_heads={groups}, {attributes}>
            (x, own, own, past_key, past_value, last, total)
        logits = MatMul(y, head) }}"""
    narrow = table[:, : groups * WIDTH].copy()
    return with_weights(save(folder, graph), table=table, narrow=narrow, head=TABLE.T.copy())


def store(path, *flags, context=256):
    stored = path.with_suffix(".mlir")
    quantc(
        "compile", path, "--generate", "--context", context, *flags, "--emit", "qc", "-o", stored
    )
    return stored


def find_logits(library, *pieces, threads=1):
    state = package.Generator(library, threads=threads).start()
    for piece in pieces:
        state.append(piece)
    return state.logits.copy()


@pytest.mark.parametrize("more", ["", ", softcap=2.0, smooth_softmax=1"], ids=["plain", "sinks"])
def test_a_window_is_read_from_the_packed_cache(tmp_path, more):
    path = write_decoder(tmp_path, f"local_window_size={WINDOW}{more}")
    stored = store(path)
    assert f"qc.windows = array<i64: {WINDOW}>" in stored.read_text()
    plan = quantc("compile", stored, "--emit", "kernels", "-o", "-")
    assert not plan.stderr and "qc.causal" in plan.stdout
    assert not re.search(r"plan\.nest <.*past \+ new>", plan.stdout)

    library = compiled(stored).command[-1]
    # The first run leaves nothing out.
    whole = interpreted(stored)(np.int64(PROMPT), np.int64([]))
    assert_same_bits([find_logits(library, PROMPT)], whole)
    assert_same_bits([find_logits(library, *([each] for each in PROMPT))], whole)
    ids, past = np.int64([PROMPT]), np.zeros((1, 2, 0, WIDTH), np.float32)
    expected, *_ = run_reference(path, ids, np.ones(ids.shape, np.int32), past, past)
    np.testing.assert_allclose(whole[0], expected[0, -1], atol=1e-4)


@pytest.mark.parametrize(
    ("kv_cache", "more"), [("float16", ""), ("int8", ", softcap=2.0, smooth_softmax=1")]
)
def test_a_converted_cache_keeps_its_window(tmp_path, kv_cache, more):
    path = write_decoder(tmp_path, f"local_window_size={WINDOW}{more}")
    # A stored generator has its slices already.
    later = compiled(store(path), "native", "--kv-cache", kv_cache).command[-1]
    expected = find_logits(later, *([each] for each in PROMPT))
    stored = store(path, "--kv-cache", kv_cache)
    plan = quantc("compile", stored, "--emit", "kernels", "-o", "-")
    assert not plan.stderr and f"qc.windows = array<i64: {WINDOW}>" in stored.read_text()
    assert not re.search(r"plan\.nest <.*past \+ new>", plan.stdout)
    assert plan.stdout.count("qc.reach") == 4
    assert_same_bits([expected], interpreted(stored)(np.int64(PROMPT), np.int64([])))


def test_each_product_for_a_few_tokens_prefetches_the_other_s_cache(tmp_path):
    stored = store(write_decoder(tmp_path, "scale=0.1"))
    code = quantc("compile", stored, "--target=x86-avx2", "--emit=llvm", "-o", "-").stdout
    assert len(re.findall(r"define .*tile_f32_2x16_fetching_4", code)) == 2


def test_nan_before_the_window_is_left_out(tmp_path):
    table = TABLE.copy()
    table[0] = np.nan
    stored = store(write_decoder(tmp_path, f"local_window_size={WINDOW}", table=table))
    earlier, last = [0, *PROMPT[:40]], PROMPT[40:41]
    logits = find_logits(compiled(stored).command[-1], earlier, last)
    assert np.isfinite(logits).all()
    assert_same_bits([logits], interpreted(stored)(np.int64(last), np.int64(earlier)))


@pytest.mark.parametrize(
    ("attributes", "kv_cache"),
    [("scale=0.1", "float32"), ("local_window_size=530", "float32"), ("scale=0.1", "int8")],
)
def test_threads_that_share_a_head_change_no_bit(tmp_path, attributes, kv_cache):
    """Three threads split attention from about 770 keys on, and 64 threads from about 400."""
    stored = store(
        write_decoder(tmp_path, attributes, groups=1), "--kv-cache", kv_cache, context=1024
    )
    program, prompt = compiled(stored, checked=True), np.int64(PROMPT * 6)
    assert "plan.if" in quantc("compile", stored, "--emit", "kernels", "-o", "-").stdout
    pieces = prompt[:-3].tolist(), prompt[-3:].tolist()
    expected = find_logits(program.command[-1], *pieces)
    for threads in 3, 64:
        assert_same_bits([find_logits(program.command[-1], *pieces, threads=threads)], [expected])
    np.save(tmp_path / "ids.npy", prompt)
    flags = "--prompt", tmp_path / "ids.npy", "--tokens", 2, "--output-dir", tmp_path
    call(*program.command, *flags, "--threads", 3)
    assert np.load(tmp_path / "output_0.npy")[0] == expected.argmax()
