"""Wrote this folder's files with the release of format 2. They must never be written again."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

import decoders
import quantc as package
from block_weights import make_blocks
from harness import interpreted, quantc
from onnx_text import save, with_weights

# It has the ops that format 2 added: branches, loops, late sizes, searches and 4-bit weights.
GRAPH = """(float[n,8] x) => (scores, positions, chosen, sums, counted, kept, half)
    <float zero = {0}, float one = {1}, int64 three = {3}, int64[3] rows = {1, -1, 4},
    int64[3] row = {1, 1, -1}, int64[1] most = {3}, float[1] overlap = {0.5}> {
    wide = Concat<axis=1>(x, x, x, x)
    scores = com.microsoft.MatMulNBits<K=32, N=4, bits=4, block_size=32>(wide, codes, scales)
    above = Greater(x, one) positions = NonZero(above)
    top = ReduceMax<keepdims=0>(x) positive = Greater(top, zero)
    chosen = If<then_branch = a () => (t) { t = Concat<axis=0>(x, x) },
        else_branch = b () => (e) { e = Neg(x) }>(positive)
    last, sums = Loop<body = step (int64 i, bool go, float[n,8] before) => (more, after, total) {
        more = Identity(go) after = Add(before, x) total = ReduceMax(after) }>(three, "", x)
    counted = Range(zero, top, one)
    boxes = Reshape(scores, rows) means = ReduceMax(boxes, lastAxis) weights = Reshape(means, row)
    kept = NonMaxSuppression(boxes, weights, most, overlap)
    half = Cast<to=10>(x) }"""
PROMPT = [3, 1, 4, 1, 5]
TARGET = "--target", "x86-avx2"

here = Path(__file__).resolve().parent
with tempfile.TemporaryDirectory() as folder:
    # Paths are relative, since the files record them.
    os.chdir(folder)
    codes, scales = make_blocks(np.random.default_rng(0), 4, 32)
    model = with_weights(save(Path(), GRAPH), codes=codes, scales=scales, lastAxis=np.int64([2]))
    quantc("compile", model, "--emit", "imported", "-o", "source.mlir")
    quantc("compile", model, "--emit", "imported", "-o", "imported.mlirbc")
    quantc("compile", model, "--emit", "qc", "-o", "optimized.mlir")
    quantc("compile", model, *TARGET, "-o", "stored.so")
    quantc("compile", model, *TARGET, "--emit", "static", "-o", "stored.a")
    x = np.arange(-20, 28, dtype=np.float32).reshape(6, 8) / 8
    np.savez("results.npz", *interpreted(model)(x), x=x)

    Path("decoder").mkdir()
    source = decoders.write_int4(Path("decoder")), "--generate"
    quantc("compile", *source, "--emit", "qc", "-o", "generator.mlirbc")
    quantc("compile", *source, *TARGET, "-o", "generator.so")
    generator = package.Generator("generator.so")
    state = generator.start()
    state.append(PROMPT)
    tokens = list(generator.generate(PROMPT, max_tokens=8))
    np.savez("generated.npz", prompt=PROMPT, logits=state.logits, tokens=tokens)

    for pattern in "*.mlir", "*.mlirbc", "*.so", "*.npz", "stored.a", "stored.h":
        for path in Path().glob(pattern):
            shutil.copy(path, here)
