"""Small decoders whose masks and positions are spelled out, in forms that are causal or not."""

import numpy as np

import decoders

VOCABULARY, WIDTH, CONTEXT, SWITCH = 20, 16, 256, 150

# Each part of the layer, in its usual form. `q` and `k` are the positions of queries and keys.
USUAL = {
    "rates": "rates = Identity(fast)",
    "mask": "seen = LessOrEqual(k, q) masked = Where(seen, scores, lowest)",
    "mix": "mixed = Identity(x)",
}
LONG = f"limit = Constant<value_int={SWITCH}>() "
CHOOSE = """rates = If(long) <then_branch = a () => (one_side) { one_side = Identity(slow) },
    else_branch = b () => (other_side) { other_side = Identity(fast) }>"""
SWITCHING = {
    "if": {"rates": LONG + "long = Greater(total, limit) " + CHOOSE},
    "where": {"rates": LONG + "short = LessOrEqual(total, limit) rates = Where(short, fast, slow)"},
    "largest position": {
        "rates": LONG
        + """last = ReduceMax<keepdims=0>(position_ids) long = GreaterOrEqual(last, limit)
        rates = Where(long, slow, fast)"""
    },
    "arithmetic": {
        "rates": LONG
        + """long = Greater(total, limit) i = Cast<to=7>(long) j = Add(i, one) f = Cast<to=1>(j)
        rates = Div(fast, f)"""
    },
}
CAUSAL = {
    "usual": {},
    "window": {
        "mask": """size = Constant<value_int=30>() start = Sub(q, size) near = Greater(k, start)
        before = LessOrEqual(k, q) seen = And(near, before) masked = Where(seen, scores, lowest)"""
    },
    "stored triangle": {
        "mask": """axes = Constant<value_ints=[0, 1]>() a = Unsqueeze(earlier, zeros)
        b = Unsqueeze(total, zeros) starts = Concat<axis=0>(a, zeros) ends = Concat<axis=0>(b, b)
        seen = Slice(triangle, starts, ends, axes) masked = Where(seen, scores, lowest)"""
    },
    "zeros and a triangle": {
        "mask": """n = Unsqueeze(count, zeros) p = Unsqueeze(earlier, zeros)
        square = Concat<axis=0>(n, n) left = Concat<axis=0>(n, p) full = Expand(lowest, square)
        upper = Trilu(full, one) blank = ConstantOfShape(left) bias = Concat<axis=1>(blank, upper)
        masked = Add(scores, bias)"""
    },
    "product": {
        "mask": """after = Greater(k, q) f = Cast<to=1>(after) bias = Mul(f, lowest)
        masked = Add(scores, bias)"""
    },
}
WHOLE = {
    "not causal": {"mask": "masked = Identity(scores)"},
    "sees the next token": {
        "mask": """next = Add(q, one) seen = LessOrEqual(k, next)
        masked = Where(seen, scores, lowest)"""
    },
    "sees its block": {
        "mask": """size = Constant<value_int=50>() a = Div(k, size) b = Div(q, size)
        seen = LessOrEqual(a, b) masked = Where(seen, scores, lowest)"""
    },
    "hides its own key": {"mask": "seen = Less(k, q) masked = Where(seen, scores, lowest)"},
    "weak mask": {
        "mask": """seen = LessOrEqual(k, q) low = Constant<value_float=-3.0>()
        masked = Where(seen, scores, low)"""
    },
    "angles that follow the length": {
        "rates": LONG
        + """most = Max(total, limit) a = Cast<to=1>(most) b = Cast<to=1>(limit) f = Div(a, b)
        rates = Div(fast, f)"""
    },
    "mean of the run": {"mix": "mean = ReduceMean(x, ones) mixed = Sub(x, mean)"},
    "running sum": {"mix": "sums = CumSum(x, one) mixed = Tanh(sums)"},
    "dynamic quantization": {
        "mix": """f = Cast<to=1>(q) grown = Mul(x, f) bytes, s, z = DynamicQuantizeLinear(grown)
        back = DequantizeLinear(bytes, s, z) mixed = Sin(back)"""
    },
}


def write_decoder(folder, **parts):
    """The second layer is always the usual one. It reads what the first gave earlier tokens."""
    rng, parts = np.random.default_rng(1), USUAL | parts
    graph = f"""(int64[1,new] input_ids, int64[1,new] position_ids, float[1,past,{WIDTH}] past_key,
        float[1,past,{WIDTH}] past_value) => (logits, present_key, present_value)
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] zeros = {{0}},
        int64[1] ones = {{1}}, float lowest = {{-1e30}}> {{
        old = Shape(past_key) earlier = Gather(old, one) fresh = Shape(input_ids)
        count = Gather(fresh, one) total = Add(earlier, count)
        k = Range(zero, total, one) q = Transpose(position_ids)
        x = Gather(table, input_ids) {parts["mix"]} {parts["rates"]}
        places = Cast<to=1>(q) angles = Mul(places, rates) waves = Cos(angles)
        own = Mul(mixed, waves) present_key = Concat<axis=1>(past_key, own)
        keys = Transpose<perm=[0,2,1]>(present_key) raw = MatMul(own, keys) scores = Sin(raw)
        {parts["mask"]} weights = Softmax(masked) y = MatMul(weights, present_key)
        present_value = Concat<axis=1>(past_value, y)
        values = Transpose<perm=[0,2,1]>(present_value) again = MatMul(y, values)
        causal = LessOrEqual(k, q) hidden = Where(causal, again, lowest) shares = Softmax(hidden)
        h = MatMul(shares, present_value) logits = MatMul(h, head) }}"""
    fast = np.float32(0.6 ** np.arange(WIDTH))
    arrays = {
        "table": rng.standard_normal((VOCABULARY, WIDTH), np.float32),
        "head": rng.standard_normal((WIDTH, VOCABULARY), np.float32),
        "triangle": np.tri(CONTEXT, dtype=bool),
    }
    return decoders.save(folder, "model.onnx", graph, fast=fast, slow=fast / 8, **arrays)
