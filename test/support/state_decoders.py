"""A small decoder for each kind of cache and state."""

import re

import numpy as np
import onnx

import decoders

VOCABULARY, WIDTH = 20, 16
CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64[1] at0 = {0}, int64[1] at1 = {1},
    int64[1] at2 = {2}, int64[1] end = {1000}, int64[1] back2 = {-2}, int64[1] back3 = {-3},
    int64[4] heads = {1, -1, 2, 8}, int64[3] rows = {1, -1, 16}, int32 short_one = {1}"""
IDS = "int64[b,n] input_ids"
# `q`, `k` and `v` are [1, 2, n, 8].
PROJECT = """x = Gather(table, input_ids) x2 = MatMul(x, mix) x3 = MatMul(x2, mix)
    r1 = Reshape(x, heads) r2 = Reshape(x2, heads) r3 = Reshape(x3, heads)
    q = Transpose<perm=[0,2,1,3]>(r1) k = Transpose<perm=[0,2,1,3]>(r2)
    v = Transpose<perm=[0,2,1,3]>(r3)"""
# Causal attention of `q` to `keys`, which are transposed, and `values`.
ATTEND = """scores = MatMul(q, keys) sizes = Shape(scores) three = Constant<value_int=3>()
    two = Constant<value_int=2>() total = Gather(sizes, three) count = Gather(sizes, two)
    earlier = Sub(total, count) columns = Range(zero, total, one) own = Range(earlier, total, one)
    column = Unsqueeze(own, at1) seen = LessOrEqual(columns, column)
    lowest = Constant<value_float=-1e4>() nothing = Constant<value_float=0.0>()
    mask = Where(seen, nothing, lowest) half = Cast<to=10>(mask) added = CastLike(half, scores)
    masked = Add(scores, added) weights = Softmax(masked) y = MatMul(weights, values)
    joined = Transpose<perm=[0,2,1,3]>(y) h = Reshape(joined, rows) logits = MatMul(h, head)"""
APPEND = """{0}key = Concat<axis=2>({1}key, k) {0}value = Concat<axis=2>({1}value, v)
    keys = Transpose<perm=[0,1,3,2]>({0}key) values = Identity({0}value)"""
PAIR = "{0}[b,2,p,8] past_key, {0}[b,2,p,8] past_value"
GROUPED = """x = Gather(table, input_ids) part = MatMul(x, narrow) other = Neg(part)
    shape = Shape<start=1>(attention_mask) total = Cast<to=6>(shape) last = Sub(total, short_one)
    h, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>
    (x, part, other, past_key, past_value, last, total) logits = MatMul(h, head)"""
CONVOLVE = """e = Gather(table, input_ids) channels = Transpose<perm=[0,2,1]>(e)
    mixed, present_conv = com.microsoft.CausalConvWithState<activation="silu">
    (channels, taps, bias, past_conv) x = Transpose<perm=[0,2,1]>(mixed)"""
RECUR = """x = Gather(table, input_ids) small = MatMul(x, mix) decay = LogSoftmax(x)
    gates2 = Slice(small, at0, at2, at2) beta = Sigmoid(gates2)
    h, last = com.microsoft.LinearAttention<q_num_heads=2, kv_num_heads=2>
    (x, x, small, past_s, decay, beta) logits = MatMul(h, head)"""
# Each token looks up its two best scores, in a list of all rows that it takes to be so far apart.
ROUTE = """ best, chosen = TopK(x, at2) n = Shape<start=1, end=2>(x) count = Squeeze(n)
    tokens = Range(zero, count, one) column = Unsqueeze(tokens, at1)
    width = Constant<value_int=16>()
    apart = Constant<value_int={}>() starts = Mul(column, apart) numbers = Range(zero, width, one)
    within = Gather(numbers, chosen) at = Add(starts, within) back = Neg(at1)
    all = Reshape(x, back) found = Gather(all, at) gain = ReduceSum(found, at2) h = Mul(x, gain)
    logits = MatMul(h, head)"""

# The inputs and the nodes of decoders with caches.
CACHES = {
    "plain": (PAIR.format("float"), PROJECT + APPEND.format("present_", "past_") + ATTEND),
    "float16": (PAIR.format("float16"), PROJECT + APPEND.format("present_", "past_") + ATTEND),
    "grouped float16": (
        "int64[b,t] attention_mask, float16[b,1,p,8] past_key, float16[b,1,p,8] past_value",
        GROUPED,
    ),
    "transposed keys": (
        "float[b,2,8,p] past_key, float[b,2,p,8] past_value",
        f"""{PROJECT} turned = Transpose<perm=[0,1,3,2]>(k)
        present_key = Concat<axis=3>(past_key, turned) keys = Identity(present_key)
        present_value = Concat<axis=2>(past_value, v) values = Identity(present_value) {ATTEND}""",
    ),
    "split and stacked": (
        "float[2,b,2,p,8] past",
        f"""{PROJECT} oldkey = Gather(past, zero) oldvalue = Gather(past, one)
        {APPEND.format("all", "old")} a = Unsqueeze(allkey, at0) c = Unsqueeze(allvalue, at0)
        present = Concat<axis=0>(a, c) {ATTEND}""",
    ),
    "stacked and split": (
        "float[2,b,2,p,8] past",
        f"""{PROJECT} a = Unsqueeze(k, at0) c = Unsqueeze(v, at0) both = Concat<axis=0>(a, c)
        present = Concat<axis=3>(past, both) all = Gather(present, zero)
        keys = Transpose<perm=[0,1,3,2]>(all) values = Gather(present, one) {ATTEND}""",
    ),
    "keys are values": (
        "float[b,2,p,8] past",
        f"""{PROJECT} present = Concat<axis=2>(past, k) keys = Transpose<perm=[0,1,3,2]>(present)
        values = Identity(present) {ATTEND}""",
    ),
    "fused": (
        "int32[b,t] attention_mask, float[2,b,2,p,8] past",
        """x = Gather(table, input_ids) qkv = Concat<axis=1>(mix, table16, mix)
        biases = Concat<axis=0>(bias, bias, bias)
        h, present = com.microsoft.Attention<num_heads=2, unidirectional=1>
        (x, qkv, biases, attention_mask, past) logits = MatMul(h, head)""",
    ),
}
# The same with states that each run replaces, and whether a prompt may go in pieces.
REPLACED = {
    "convolution": ("float[b,16,2] past_conv", f"{CONVOLVE} logits = MatMul(x, head)", True),
    "hybrid": (
        f"float[b,16,2] past_conv, {PAIR.format('float')}",
        CONVOLVE
        + PROJECT.replace("x = Gather(table, input_ids)", "")
        + APPEND.format("present_", "past_")
        + ATTEND,
        True,
    ),
    "delta rule": ("float[b,2,8,8] past_s", f"{RECUR} present_s = Identity(last)", True),
    "delta rule that forgets after each run": (
        "float[b,2,8,8] past_s",
        f"{RECUR} present_s = Tanh(last)",
        False,
    ),
    "router": ("float[b,16,2] past_conv", CONVOLVE + ROUTE.format(16), True),
    "router that reads other tokens' scores": (
        "float[b,16,2] past_conv",
        CONVOLVE + ROUTE.format(8),
        False,
    ),
    "lstm": (
        "float[1,b,16] past_h, float[1,b,16] past_c",
        """ids = Transpose(input_ids) x = Gather(table, ids)
        y, present_h, present_c = LSTM<hidden_size=16>(x, gates, gates, "", "", past_h, past_c)
        s = Squeeze(y, at1) h = Transpose<perm=[1,0,2]>(s) logits = MatMul(h, head)""",
        False,
    ),
    "sum": (
        "float[b,1,16] past_h",
        """x = Gather(table, input_ids) sums = ReduceSum(x, at1) all = Add(past_h, sums)
        present_h = Tanh(all) logits = MatMul(present_h, head)""",
        False,
    ),
    "window": (
        "float[b,2,p,8] past_key, float[b,2,p,8] past_value",
        f"""{PROJECT} {APPEND.format("all", "past_")} present_key = Slice(allkey, back3, end, at2)
        present_value = Slice(allvalue, back3, end, at2) {ATTEND}""",
        False,
    ),
}
MODELS = CACHES | REPLACED


def write(folder, inputs, nodes, *_):
    element = next(iter(re.findall(r"\bb?float16", inputs)), "float")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, element.upper()))
    outputs = ", ".join(
        f"{element}[{','.join('?' * rank)}] {name}"
        for rank, name in [(3, "logits")]
        + [
            (sizes.count(",") + 1, "present" + rest)
            for sizes, rest in re.findall(r"\[([^]]*)\] past(\w*)", inputs)
        ]
    )
    rng = np.random.default_rng(1)
    shapes = {
        "table": (VOCABULARY, WIDTH),
        "head": (WIDTH, VOCABULARY),
        "mix": (WIDTH, WIDTH),
        "table16": (WIDTH, WIDTH),
        "narrow": (WIDTH, 8),
        "taps": (WIDTH, 1, 3),
        "bias": (WIDTH,),
        "gates": (1, 4 * WIDTH, WIDTH),
    }
    arrays = {
        name: (rng.standard_normal(shape) / 3).astype(dtype) for name, shape in shapes.items()
    }
    spaced = re.sub(r"\)(\w)", r") \1", nodes)
    graph = f"({IDS}, {inputs}) => ({outputs}) <{CONSTANTS}> {{ {spaced} }}"
    return decoders.save(folder, "model.onnx", graph, **arrays)
