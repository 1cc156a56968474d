"""Wrote this folder's files with the first release. They must never be written again."""

import os
from pathlib import Path

import numpy as np

from harness import interpreted, quantc

os.chdir(Path(__file__).parent)
# Relative, since locations record it.
SOURCE = "source.mlir"

quantc("compile", SOURCE, "--emit", "imported", "-o", "imported.mlirbc")
quantc("compile", SOURCE, "--emit", "qc", "-o", "optimized.mlir")
quantc("compile", SOURCE, "--target", "x86-avx2", "-o", "stored.so")
quantc("compile", SOURCE, "--target", "x86-avx2", "--emit", "static", "-o", "stored.a")
x = np.arange(-20, 28, dtype=np.float32).reshape(6, 8) / 8
np.savez("results.npz", *interpreted(SOURCE)(x), x=x)
