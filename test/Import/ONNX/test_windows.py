"""Transposed convolutions and pools with seeded random windows, against ONNX Runtime."""

import math
import re

import numpy as np
import pytest

from harness import assert_same_bits, compiled, interpreted, quantc
from onnx_text import build, check, normal, with_weights


def listed(values):
    return ",".join(map(str, np.ravel(values)))


def transposed_layer(rng, rank, groups):
    """The shape of the weights, and the attributes."""
    sizes, steps = rng.integers(1, 6, rank), rng.integers(1, 5, rank)
    dilations = rng.choice([1, 1, 1, 2, 3], rank)
    pads = rng.integers(0, (sizes - 1) * dilations // 2 + 1, (2, rank))
    attributes = f"""group={groups}, strides=[{listed(steps)}], dilations=[{listed(dilations)}],
        pads=[{listed(pads)}], output_padding=[{listed(rng.integers(0, steps))}]"""
    return (6, rng.integers(1, 4), *sizes), attributes


def source(rank):
    return f"float[2,6,{'3,' * (rank - 1)}n] x"


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_transposed_convolutions(tmp_path, rank, groups):
    rng, constants, nodes = np.random.default_rng([rank, groups]), [], []
    for i in range(6):
        shape, attributes = transposed_layer(rng, rank, groups)
        for name, each in (("w", shape), ("b", [shape[1] * groups])):
            values = rng.integers(-8, 9, each) / 8
            constants.append(f"float[{listed(each)}] {name}{i} = {{{listed(values)}}}")
        nodes.append(f"out{i} = ConvTranspose<{attributes}>(x, w{i}{f', b{i}' * (i % 2)})")
    check(build(tmp_path, source(rank), ", ".join(constants), " ".join(nodes)), sizes=(1, 2, 9))


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_quantized_transposed_convolution_stays_in_integers(tmp_path, seed, per_channel):
    rng = np.random.default_rng(seed)
    shape, attributes = transposed_layer(rng, 2, 1)
    count = shape[1] if per_channel else 1
    sizes = f"[{count}]" if per_channel else ""
    constants = f"""float s = {{0.03125}}, uint8 z = {{120}},
        int8[{listed(shape)}] w = {{{listed(rng.integers(-127, 128, shape))}}},
        float{sizes} ws = {{{listed(2.0 ** -rng.integers(5, 9, count))}}},
        int8{sizes} wz = {{{listed(rng.integers(-9, 9, count))}}}"""
    nodes = f"""q = QuantizeLinear(x, s, z) xf = DequantizeLinear(q, s, z)
        wf = DequantizeLinear<axis=1>(w, ws, wz) out = ConvTranspose<{attributes}>(xf, wf)"""
    path = build(tmp_path, source(2), constants, nodes)
    check(path, sizes=(1, 9))
    quantc("compile", path, "--emit", "qc", "-o", tmp_path / "optimized.mlir")
    (product,) = (
        line
        for line in (tmp_path / "optimized.mlir").read_text().splitlines()
        if "qc.conv" in line or "qc.dense" in line
    )
    assert "xi32" in product


@pytest.mark.parametrize(
    ("sizes", "steps", "pads", "groups"),
    [
        ((3, 3), (2, 2), (1, 1, 1, 1), 1),
        ((5, 4), (3, 2), (0, 3, 4, 0), 2),
        ((7,), (4,), (5, 0), 1),
        ((3, 1, 4), (2, 1, 3), (0,) * 6, 1),
    ],
)
@pytest.mark.parametrize("in_int8", [False, True])
def test_phases_with_fewer_taps_multiply_no_zeros(tmp_path, sizes, steps, pads, groups, in_int8):
    weights = np.int8(np.where(normal(6, 16, *sizes) > 0, 3, -5))
    rounding = "q = QuantizeLinear(x, s) xf = DequantizeLinear(q, s) wf = DequantizeLinear(w, s)"
    attributes = f"strides=[{listed(steps)}], pads=[{listed(pads)}], group={groups}"
    nodes = rounding if in_int8 else "xf = Identity(x) wf = Cast<to=1>(w)"
    nodes += f" out = ConvTranspose<{attributes}>(xf, wf, b)"
    path = build(tmp_path, source(len(sizes)), "float s = {0.03125}", nodes)
    check(with_weights(path, w=weights, b=normal(16 * groups)), sizes=(2, 9))
    optimized = quantc("compile", path, "--emit", "qc", "-o", "-").stdout
    filters = re.findall(r"qc\.conv .*, tensor<([\dx]+)x(f32|i8)>", optimized)
    assert sum(math.prod(map(int, shape.split("x"))) for shape, _ in filters) == weights.size
    assert (
        groups > 1
        or "plan.pack " not in quantc("compile", path, "--emit=kernels", "-o", "-").stdout
    )
    assert groups > 1 or {element for _, element in filters} == {"i8" if in_int8 else "f32"}


def test_a_window_beyond_the_map_costs_what_it_covers(tmp_path):
    window = "kernel_shape=[100000,100000], strides=[100000,100000], ceil_mode=1"
    nodes = f"out1 = AveragePool<{window}>(x) out2 = MaxPool<{window}>(x)"
    path = build(tmp_path, "float[n,3,4,8] x", "", nodes)
    x = np.arange(192, dtype=np.float32).reshape(2, 3, 4, 8)
    expected = [x.mean((2, 3), keepdims=True), x.max((2, 3), keepdims=True)]
    for program in interpreted(path), compiled(path):
        assert_same_bits(program(x), expected)


@pytest.mark.parametrize("bound", ["Relu(x)", "Max(x, low)"])
def test_only_a_maximum_after_a_relu_pads_with_zeros(tmp_path, bound):
    nodes = f"y = {bound} out0 = MaxPool<kernel_shape=[3,2], pads=[2,1,1,1]>(y)"
    check(build(tmp_path, source(2), "float low = {-0.5}", nodes), sizes=(1, 2, 9))
