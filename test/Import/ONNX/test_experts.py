"""ONNX Runtime's mixtures of experts and its linear attention."""

import numpy as np
import pytest

from block_weights import make_blocks, pack
from harness import quantc
from onnx_text import build, check_on, normal, with_weights

EXPERTS, WIDTH = 5, 32
SWIGLU = 'activation_type="swiglu", swiglu_fusion=1, normalize_routing_weights=1'
WITHOUT_BIASES = 'up, up_scales, "", down, down_scales'
CLAMPED = f"{SWIGLU}, activation_alpha=1.702, activation_beta=1.0, swiglu_limit=0.7"


def write_mixture(folder, operator, attributes, operands, **weights):
    inputs = f"float[n,{WIDTH}] x, float[n,{EXPERTS}] scores"
    node = f"out = com.microsoft.{operator}<k=2, {attributes}>(x, scores, {operands})"
    return with_weights(build(folder, inputs, "", node), **weights)


def check_mixture(path, **options):
    check_on(path, *([normal(n, WIDTH), normal(n, EXPERTS)] for n in (1, 23)), **options)


@pytest.mark.parametrize(
    "attributes",
    [CLAMPED, SWIGLU, *(f'activation_type="{x}"' for x in ("relu", "gelu", "silu", "identity"))],
)
def test_float_experts(tmp_path, attributes):
    inner = 24
    first = inner * (1 + ("swiglu" in attributes))
    weights = {
        "up": normal(EXPERTS, first, WIDTH) / 6,
        "up_biases": normal(EXPERTS, first),
        "down": normal(EXPERTS, WIDTH, inner) / 5,
        "down_biases": normal(EXPERTS, WIDTH),
    }
    check_mixture(write_mixture(tmp_path, "MoE", attributes, ", ".join(weights), **weights))


def test_float_experts_without_biases(tmp_path):
    weights = {"up": normal(EXPERTS, 16, WIDTH) / 6, "down": normal(EXPERTS, WIDTH, 8)}
    check_mixture(write_mixture(tmp_path, "MoE", SWIGLU, 'up, "", down', **weights))


def make_packed(bits, block, inner=64):
    rng, weights = np.random.default_rng(0), {}
    for name, columns, depth in ("up", 2 * inner, WIDTH), ("down", WIDTH, inner):
        codes, scales = make_blocks(rng, EXPERTS * columns, depth, bits, block or depth)
        weights[name] = codes.reshape(EXPERTS, columns, -1)
        weights[f"{name}_scales"] = scales.reshape(EXPERTS, columns, *[-1] * bool(block))
        weights[f"{name}_biases"] = normal(EXPERTS, columns)
    return weights


@pytest.mark.parametrize(
    ("bits", "block", "has_zero_points"),
    [(4, 32, False), (4, 16, True), (8, 32, True), (4, 0, False), (8, 0, False), (2, 16, False)],
)
def test_packed_experts(tmp_path, bits, block, has_zero_points):
    weights = make_packed(bits, block, inner=64 if block else 20)
    operands = ", ".join(weights)
    if has_zero_points:
        operands += ', "", "", "", up_zeros, down_zeros'
        for name in "up", "down":
            shape = weights[f"{name}_scales"].shape
            weights[f"{name}_zeros"] = pack(
                np.random.default_rng(1).integers(2**bits, size=shape), bits
            )
    attributes = f"{CLAMPED}, expert_weight_bits={bits}" + f", block_size={block}" * bool(block)
    # For blocks of 8 bits, ONNX Runtime rounds the activations whatever the accuracy level.
    path = write_mixture(tmp_path, "QMoE", attributes, operands, **weights)
    check_mixture(path, tolerance=0.03 if bits == 8 and block else 1e-4)


def test_packed_experts_in_integers(tmp_path):
    weights, attributes = make_packed(4, 32), f"{SWIGLU}, block_size=32, accuracy_level=4"
    path = write_mixture(tmp_path, "QMoE", attributes, WITHOUT_BIASES, **weights)
    assert quantc("compile", path, "--emit", "qc", "-o", "-").stdout.count(" integer") == 2
    targets = "x86-avx2", "x86-amx", "aarch64-i8mm"
    check_on(
        path,
        *([normal(n, WIDTH), normal(n, EXPERTS)] for n in (1, 23)),
        tolerance=0.05,
        targets=targets,
    )


@pytest.mark.parametrize("normalizes", [0, 1])
def test_other_weights_than_the_routers(tmp_path, normalizes):
    weights = make_packed(4, 32)
    operands = ", ".join(weights) + ', "", "", "", "", "", "", shares'
    attributes = (
        f'activation_type="swiglu", swiglu_fusion=1, normalize_routing_weights={normalizes}'
    )
    shares = abs(normal(EXPERTS, 7).T) + 0.1
    path = write_mixture(
        tmp_path, "QMoE", f"{attributes}, block_size=32", operands, **weights, shares=shares
    )
    check_on(path, [normal(7, WIDTH), normal(7, EXPERTS)], tolerance=1e-4)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (f"{SWIGLU}, block_size=32, weights_prepacked=1", "prepacked for CUDA"),
        (f"{SWIGLU}, block_size=32, use_sparse_mixer=1", "use_sparse_mixer"),
        (f"{SWIGLU}, block_size=16", "do not fit"),
    ],
)
def test_refusals(tmp_path, attributes, message):
    weights = make_packed(4, 32)
    path = write_mixture(tmp_path, "QMoE", attributes, ", ".join(weights), **weights)
    assert message in quantc("compile", path, "-o", tmp_path / "model.so", status=1).stderr


@pytest.mark.parametrize(
    ("rule", "heads", "operands"),
    [
        ("gated_delta", (2, 2, 4), "state, per_head, rates"),
        ("gated_delta", (4, 2, 2), "state, per_row, rates"),
        ("gated", (2, 2, 2), '"", per_row'),
        ("delta", (2, 2, 2), 'state, "", rates'),
        ("linear", (2, 1, 2), "state"),
    ],
)
def test_linear_attention(tmp_path, rule, heads, operands):
    queries, keys, values = heads
    widths = {"q": queries * 8, "k": keys * 8, "v": values * 6, "a": values, "rows": values * 8}
    inputs = ", ".join(f"float[b,n,{width}] {name}" for name, width in widths.items())
    nodes = f"""per_head, rates = com.microsoft.LinearAttentionGate(a, biases, factors, a)
        sizes = Abs(rows) per_row = Neg(sizes)
        y, out1 = com.microsoft.LinearAttention
        <q_num_heads={queries}, kv_num_heads={values}, update_rule="{rule}">(q, k, v, {operands})
        out2 = com.microsoft.GatedRMSNorm<epsilon=0.01>(y, scales, y)"""
    path = build(tmp_path, f"{inputs}, float[2,{values},8,6] state", "", nodes)
    with_weights(path, biases=normal(values), factors=-abs(normal(values)), scales=normal(6))
    cases = ([normal(2, n, width) / 3 for width in widths.values()] for n in (1, 5))
    check_on(path, *([*rows, normal(2, values, 8, 6)] for rows in cases))
