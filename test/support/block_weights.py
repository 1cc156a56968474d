"""Seeded weights in the packed form of ONNX Runtime's MatMulNBits."""

import numpy as np


def pack(codes, bits):
    """Packs the codes into bytes, low bits first. Each row is padded to a whole byte."""
    count = 8 // bits
    padded = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % count)])
    groups = padded.reshape(*codes.shape[:-1], -1, count)
    return np.uint8((groups << np.arange(0, 8, bits)).sum(-1))


def make_blocks(rng, columns, depth, bits=4, block=32):
    """Returns the packed codes and the scales."""
    shape = columns, -(-depth // block)
    codes = rng.integers(0, 2**bits, (*shape, block))
    scales = rng.uniform(-2, 2, shape) / 2 ** (bits - 1) / depth**0.5
    return pack(codes, bits), np.float32(scales)
