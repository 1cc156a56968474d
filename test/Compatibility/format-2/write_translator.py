"""Wrote a generator with an encoder, with the release of format 2. It must never run again."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

import decoders
import quantc as package
from harness import quantc

SOURCE, TOKENS = np.int64([[3, 1, 4, 1, 5]]), [9, 2, 6, 5, 3]

here = Path(__file__).resolve().parent
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    decoders.write_translator(Path(), is_merged=True)
    quantc("compile", ".", "--generate", "--emit", "qc", "-o", "translator.mlir")
    quantc("compile", "translator.mlir", "-o", "translator.so")
    state = package.Generator("./translator.so").start(SOURCE)
    state.append(TOKENS[:3])
    state.append(TOKENS[3:])
    np.savez(here / "translated.npz", source=SOURCE, tokens=TOKENS, logits=state.logits)
    shutil.copy("translator.mlir", here)
