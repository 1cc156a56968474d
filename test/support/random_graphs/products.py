"""Matrix products, convolutions and pools, with what quantizers put around them."""

import math
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from .builder import BYTES, FLOAT, I32, MAX_RANK, U8, largest
from .graph import Value, is_fixed
from .movements import is_nonempty, permuted, reshaped
from .quantization import Grid, finish_quantized, grid_for, quantize_dynamically, round_trip
from .reductions import softmax


def maybe_quantized(b, x):
    return round_trip(b, x, b.choose(*BYTES)) if b.chance(0.8) else x


def byte_weights(b, shape, dtype):
    """Some are small, since targets without VNNI have other kernels for such weights."""
    values = b.array(dtype, shape)
    return b.constant(values // b.choose(1, 1, 2, 4) if dtype != U8 else values)


def weights(b, shape, axis):
    if b.chance(0.15):
        return b.constant(b.array(FLOAT, shape)), None
    axis = b.choose(axis, axis, axis, None, None, b.between(0, len(shape) - 1))
    grid = grid_for(b, Value("", FLOAT, shape), b.choose(*BYTES), axis)
    return grid.dequantize(b, byte_weights(b, shape, grid.zero.dtype)), grid


def bias_for(b, count, spread, grid):
    """A float bias, or a quantized one, whose scale may or may not be the accumulator's."""
    if not (grid and b.grid and grid.scale.shape in ((), (count,))) or b.chance(0.4):
        return b.constant(b.array(FLOAT, (count,), spread))
    scale = b.graph.constants[grid.scale.name] * b.graph.constants[b.grid.scale.name]
    scale = b.constant(scale * b.choose(1, 1, 1, 3), FLOAT)
    limit = b.choose(2**12, 2**12, 2**31 - 1)
    values = b.constant(b.rng.integers(-limit, limit, count), I32)
    return Grid(scale, b.constant(np.zeros(scale.shape), I32)).dequantize(b, values)


def finish_product(b, y, factors, depth, bias=None):
    """Adds what a pass may fuse with the product."""
    sums = [y]
    if bias and b.chance(0.7):
        y = b.node("Add", *b.choose((y, bias), (bias, y)), shape=y.shape, spread=y.spread)
        sums.append(y)
    if b.chance(0.15):
        y = b.node("Mul", y, b.constant(b.choose(0.125, -0.3), FLOAT))
    if b.chance(0.25):
        y = b.node("Relu", y)
    if y.rank and b.chance(0.15):
        y = permuted(b, y)

    def magnitude(arrays):
        terms = math.prod(largest(arrays[x.name]) for x in factors) * math.sqrt(depth)
        return terms + max(largest(arrays[x.name]) for x in sums)

    if b.chance(0.5):
        return b.finish(y, magnitude, is_rewritten=True)
    grid = grid_for(b, y, axis=y.rank - 1 if y.rank and b.chance(0.1) else None)
    y = b.finish(grid.dequantize(b, finish_quantized(b, y, grid, magnitude)))
    b.grid = grid if not grid.scale.rank else b.grid
    return y


def has_fixed_depth(value):
    return is_fixed(value.shape[-1])


def columns_for(b, x):
    return b.size(8000 // max(math.prod(x.shape[:-1]), 1))


def dense(b):
    x = maybe_quantized(b, b.pick(ranks=range(1, MAX_RANK + 1), fits=has_fixed_depth))
    depth, columns = x.shape[-1], columns_for(b, x)
    form = {"shape": (*x.shape[:-1], columns), "spread": x.spread * math.sqrt(depth + 1)}
    is_gemm = x.rank > 1 and is_nonempty(x) and b.chance(0.3)
    w, grid = weights(b, (columns, depth) if is_gemm else (depth, columns), 0 if is_gemm else 1)
    bias = bias_for(b, columns, form["spread"], grid)
    if not is_gemm:
        return finish_product(b, b.node("MatMul", x, w, **form), (x, w), depth, bias)
    y = b.node("Gemm", b.node("Flatten", x, axis=x.rank - 1), w, bias, transB=1)
    sizes = b.node("Concat", b.node("Shape", x, end=-1), b.integers([columns]), axis=0)
    return finish_product(b, b.node("Reshape", y, sizes, allowzero=1, **form), (x, w), depth)


def dynamic_dense(b):
    x = b.pick(ranks=range(2, MAX_RANK + 1), fits=has_fixed_depth)
    q, grid = quantize_dynamically(b, x)
    depth, columns = x.shape[-1], columns_for(b, x)
    of_weights = grid_for(
        b, Value("", FLOAT, (depth, columns)), b.choose(*BYTES), b.choose(1, None)
    )
    w = byte_weights(b, (depth, columns), of_weights.zero.dtype)
    form = {"dtype": I32, "shape": (*x.shape[:-1], columns)}
    sums = b.node("MatMulInteger", q, w, grid.zero, of_weights.zero, **form)
    if b.chance(0.2):
        return b.finish(replace(sums, spread=2500))
    reals = b.node("Cast", sums, dtype=FLOAT, to=TensorProto.FLOAT)
    y = b.node("Mul", reals, b.node("Mul", grid.scale, of_weights.scale), spread=x.spread * 4)
    return finish_product(b, y, (y,), 1, bias_for(b, columns, y.spread, None))


def multiply(b, x, other):
    x, other = maybe_quantized(b, x), maybe_quantized(b, other)
    spread = x.spread * other.spread * math.sqrt(x.shape[-1] + 1)
    y = b.node("MatMul", x, other, shape=(*x.shape[:-1], other.shape[-1]), spread=spread)
    return finish_product(b, y, (x, other), x.shape[-1])


def batch_product(b):
    x = b.pick(ranks=range(2, MAX_RANK + 1))
    batch = tuple(size if b.chance(0.8) else 1 for size in x.shape[b.between(0, x.rank - 2) : -2])
    columns = columns_for(b, x)
    shape = (*batch, x.shape[-1], b.open(columns) if b.chance(0.3) else columns)
    multiply(b, x, b.operand_for(x, shape, broadcasts=False))


def attention(b):
    x = b.pick(
        ranks=(3,), fits=lambda v: has_fixed_depth(v) and v.shape[0] * v.shape[1] ** 2 < 9000
    )
    batch, tokens, width = x.shape
    heads = b.choose(*(n for n in (1, 2, 3) if width % n == 0))
    split = b.finish(reshaped(b, x, (batch, tokens, heads, width // heads)))
    queries, keys = (b.finish(permuted(b, split, order)) for order in ([0, 2, 1, 3], [0, 2, 3, 1]))
    scores = multiply(b, queries, keys)
    if b.chance(0.5):
        scores = b.finish(b.node("Add", scores, b.operand_for(scores)))
    weighting = softmax(b, scores)
    if all(x is y for x, y in zip(weighting.shape, (batch, heads, tokens, tokens), strict=True)):
        multiply(b, weighting, queries)


def windows(b, x, pads_less_than_kernel=False):
    """The attributes of a sliding window that fits, and the sizes that it gives."""
    axes = []
    for size in x.shape[2:]:
        dilation, stride = b.choose(1, 1, 1, 2), b.choose(1, 1, 2, 3)
        kernel = b.choose(*(n for n in (1, 2, 3, 3, 5) if (n - 1) * dilation < size))
        most = kernel - 1 if pads_less_than_kernel else 2
        before, after = (b.between(0, most) * b.chance(0.6) for _ in range(2))
        count = (size + before + after - (kernel - 1) * dilation - 1) // stride + 1
        axes.append((kernel, dilation, stride, before, after, b.derive(count, size)))
    kernels, dilations, strides, before, after, sizes = zip(*axes, strict=True)
    form = {"dilations": dilations, "strides": strides, "pads": before + after}
    return {"kernel_shape": kernels, **form}, sizes


def pick_image(b, dtypes=(FLOAT,)):
    if b.chance(0.3):
        # Other values have most of their elements in their last axes, and so have few channels.
        channels = max(1, b.size(), b.size())
        sizes = b.shape(b.choose(1, 2, 2), max_elements=1500 // channels)
        if all(sizes):
            shape = (1, channels, *sizes)
            return b.input(b.array(b.choose(*dtypes), shape), shape)
    return b.pick(dtypes, (3, 4, 4, 5), lambda x: all(x.shape[1:]) and is_fixed(x.shape[1]))


def convolution(b):
    x = maybe_quantized(b, pick_image(b))
    (form, sizes), channels = windows(b, x), x.shape[1]
    groups = b.choose(1, 1, 1, channels, *(n for n in (2, 3) if channels % n == 0))
    depth = channels // groups * math.prod(form["kernel_shape"])
    most = min(4000 // (math.prod(sizes) * max(x.shape[0], 1)), 50_000 // depth)
    count = groups * max(1, b.size(most // groups))
    w, grid = weights(b, (count, channels // groups, *form["kernel_shape"]), 0)
    spread = x.spread * math.sqrt(depth)
    bias = [bias_for(b, count, spread, grid)] * b.chance(0.7)
    form.update(shape=(x.shape[0], count, *sizes), spread=spread, group=groups)
    finish_product(b, b.node("Conv", x, w, *bias, **form), (x, w), depth)


def integer_convolution(b):
    """On unsigned bytes, which ONNX Runtime multiplies exactly on every processor."""
    x = pick_image(b, (U8,))
    (form, sizes), count = windows(b, x), max(1, b.size(17))
    w = byte_weights(b, (count, x.shape[1], *form["kernel_shape"]), U8)
    zeros = (b.constant(b.array(U8, ())) for _ in range(2))
    form.update(dtype=I32, shape=(x.shape[0], count, *sizes), spread=2500)
    b.finish(b.node("ConvInteger", x, w, *zeros, **form))


def pool(b):
    x = pick_image(b, (FLOAT, *BYTES))
    form, sizes = windows(b, x, pads_less_than_kernel=True)
    form.update(shape=(*x.shape[:2], *sizes))
    if x.dtype != FLOAT or b.chance(0.5):
        b.finish(b.node("MaxPool", x, **form))
    else:
        y = b.node("AveragePool", x, count_include_pad=b.between(0, 1), **form)
        b.finish(y, lambda arrays: largest(arrays[x.name]), is_rewritten=True)


STEPS = {
    dense: 7,
    dynamic_dense: 2,
    batch_product: 3,
    attention: 1.5,
    convolution: 4,
    integer_convolution: 0.5,
    pool: 2,
}
