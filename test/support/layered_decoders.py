"""A decoder of any layers, from ONNX Runtime's operators, wide enough for tiles and threads."""

import re

import numpy as np

import decoders
from block_weights import make_blocks

VOCABULARY, WIDTH, CONTEXT, WINDOW = 211, 128, 320, 21
_HEAD_WIDTH, _EXPERTS, _INNER = 32, 5, 96

# In a layer's text, `n` is its normalized input, `y` its result, and @ stands for its number.
# `Project(x, depth, columns)` is a product with weights of its own.
_ATTENTION = f"""all@ = Project(n@, {WIDTH}, {WIDTH + 4 * _HEAD_WIDTH})
    seen@, present_key@, present_value@ = com.microsoft.GroupQueryAttention
    <num_heads=4, kv_num_heads=2, do_rotary=1{{}}>
    (all@, "", "", past_key@, past_value@, last, total, cos, sin)
    y@ = Project(seen@, {WIDTH}, {WIDTH})"""
_CACHES = [f"float[b,2,p,{_HEAD_WIDTH}] past_{name}@" for name in ("key", "value")]
# The pasts and the nodes of each kind of layer.
_LAYERS = {
    "attention": (_CACHES, _ATTENTION.format("")),
    "window": (_CACHES, _ATTENTION.format(f", local_window_size={WINDOW}")),
    "feed forward": (
        [],
        f"""up@ = Project(n@, {WIDTH}, 352) gate@ = Project(n@, {WIDTH}, 352) s@ = Sigmoid(gate@)
        gated@ = Mul(up@, s@) y@ = Project(gated@, 352, {WIDTH})""",
    ),
    "convolution": (
        [f"float[b,{WIDTH},2] past_conv@"],
        f"""channels@ = Transpose<perm=[0,2,1]>(n@) mixed@, present_conv@ =
        com.microsoft.CausalConvWithState<activation="silu">(channels@, taps, gain, past_conv@)
        rows@ = Transpose<perm=[0,2,1]>(mixed@) y@ = Project(rows@, {WIDTH}, {WIDTH})""",
    ),
    "linear attention": (
        ["float[b,2,16,16] past_s@"],
        f"""q@ = Project(n@, {WIDTH}, 32) k@ = LpNormalization(q@) v@ = Project(n@, {WIDTH}, 32)
        g@ = Project(n@, {WIDTH}, 2) beta@ = Sigmoid(g@) decay@ = Mul(beta@, forgetting)
        read@, present_s@ = com.microsoft.LinearAttention<q_num_heads=2, kv_num_heads=2>
        (q@, k@, v@, past_s@, decay@, beta@) y@ = Project(read@, 32, {WIDTH})""",
    ),
    "experts": (
        [],
        """scores@ = MatMul(n@, router) listed@ = Reshape(scores@, by_token)
        y@ = Mix(n@, listed@)""",
    ),
}


class _Weights:
    """Spells out the products, and keeps their seeded weights."""

    def __init__(self, is_packed, accuracy_level):
        self._rng, self._is_packed = np.random.default_rng(0), is_packed
        self._packing = f"block_size=32, accuracy_level={accuracy_level}"
        angles = np.float32(np.arange(CONTEXT)[:, None] * 0.6 ** np.arange(_HEAD_WIDTH // 2))
        self.arrays = {
            "table": self._draw(VOCABULARY, WIDTH, depth=1),
            "gain": np.float32(self._rng.uniform(0.5, 2, WIDTH)),
            "taps": self._draw(WIDTH, 1, 3, depth=3),
            "router": self._draw(WIDTH, _EXPERTS, depth=WIDTH),
            "cos": np.cos(angles),
            "sin": np.sin(angles),
        }

    def _draw(self, *shape, depth):
        return np.float32(self._rng.standard_normal(shape) / depth**0.5)

    def _keep(self, *arrays):
        names = [f"weights{len(self.arrays) + index}" for index in range(len(arrays))]
        self.arrays.update(zip(names, arrays, strict=True))
        return ", ".join(names)

    def project(self, match):
        x, depth, columns = match[1], int(match[2]), int(match[3])
        if not self._is_packed:
            return f"MatMul({x}, {self._keep(self._draw(depth, columns, depth=depth))})"
        weights = self._keep(*make_blocks(self._rng, columns, depth))
        sizes = f"K={depth}, N={columns}, bits=4"
        return f"com.microsoft.MatMulNBits<{sizes}, {self._packing}>({x}, {weights})"

    def _keep_experts(self, columns, depth):
        if not self._is_packed:
            return self._keep(self._draw(_EXPERTS, columns, depth, depth=depth))
        blocks = make_blocks(self._rng, _EXPERTS * columns, depth)
        return self._keep(*(each.reshape(_EXPERTS, columns, -1) for each in blocks))

    def mix(self, match):
        up, down = self._keep_experts(2 * _INNER, WIDTH), self._keep_experts(WIDTH, _INNER)
        rule = 'k=2, activation_type="swiglu", swiglu_fusion=1, normalize_routing_weights=1'
        operator = f"QMoE<{rule}, {self._packing}>" if self._is_packed else f"MoE<{rule}>"
        return f'com.microsoft.{operator}({match[1]}, {up}, "", {down})'


def write(folder, layers, is_packed=True, accuracy_level=4):
    """`layers` are keys of _LAYERS. Packed weights have 4 bits, and at level 4 meet integers."""
    pasts, nodes = [], ""
    for index, kind in enumerate(layers):
        own_pasts, body = _LAYERS[kind]
        pasts += [each.replace("@", str(index)) for each in own_pasts]
        layer = f"""n@ = SimplifiedLayerNormalization<axis=-1>(x@, gain) {body}
            x{index + 1} = Add(x@, y@) """
        nodes += layer.replace("@", str(index))
    presents = [each.split()[1].replace("past", "present") for each in pasts]
    graph = f"""(int64[b,n] input_ids, int32[b,t] attention_mask, {", ".join(pasts)})
        => (logits, {", ".join(presents)})
        <int32 one = {{1}}, float forgetting = {{-0.1}}, int64[2] by_token = {{-1, {_EXPERTS}}}> {{
        shape = Shape<start=1>(attention_mask) total = Cast<to=6>(shape) last = Sub(total, one)
        x0 = Gather(table, input_ids) {nodes}
        h = SimplifiedLayerNormalization<axis=-1>(x{len(layers)}, gain)
        logits = Project(h, {WIDTH}, {VOCABULARY}) }}"""
    weights = _Weights(is_packed, accuracy_level)
    graph = re.sub(r"Project\((\w+), (\d+), (\d+)\)", weights.project, graph)
    graph = re.sub(r"Mix\((.*?)\)", weights.mix, graph)
    return decoders.save(folder, "model.onnx", graph, **weights.arrays)
