"""Runs libraries that call ONNX Runtime, unedited, with and without `python -m quantc`.

The fallback is off, and the results must agree within rounding. Nothing is timed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import library_programs

# Chroma and FastEmbed would each download their own copy of this model.
MINILM = "Xenova/all-MiniLM-L6-v2"
MINILM_FILES = (
    "onnx/model.onnx",
    "config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.txt",
)
TOLERANCE = 1e-4
OFFLINE = {"HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1", "ANONYMIZED_TELEMETRY": "False"}


def compare(name: str, minilm: Path) -> bool:
    folder = minilm.parent
    cache = folder / f"{name}-cache"
    environment = os.environ | OFFLINE | {"QUANTC_FALLBACK": "0", "QUANTC_CACHE": str(cache)}
    results = []
    for launcher in [], ["-m", "quantc"]:
        output = folder / "results.npz"
        command = [sys.executable, *launcher, library_programs.__file__, name, str(minilm)]
        if subprocess.run([*command, str(output)], env=environment).returncode:
            print(f"{name}: fails {'with' if launcher else 'without'} quantc")
            return False
        results.append(dict(np.load(output)))

    compiled = len(list(cache.glob("*/*.so")))
    agrees, findings = compiled > 0, [f"{compiled} compiled"]
    for key, expected in results[0].items():
        actual = results[1][key]
        if expected.dtype.kind == "f" and expected.shape == actual.shape:
            difference = float(np.abs(actual - expected).max())
            agrees &= difference <= TOLERANCE
            findings.append(f"{key} within {difference:.1e}")
        else:
            is_equal = np.array_equal(actual, expected)
            agrees &= is_equal
            findings.append(f"{len(expected)} {key} {'equal' if is_equal else 'DIFFER'}")
    print(f"{name}: {'agrees' if agrees else 'FAILS'}; {', '.join(findings)}", flush=True)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=library_programs.PROGRAMS)
    names = parser.parse_args().only or library_programs.PROGRAMS
    with tempfile.TemporaryDirectory() as folder:
        minilm = Path(folder, "onnx")
        minilm.mkdir()
        for file in MINILM_FILES:
            (minilm / Path(file).name).symlink_to(hf_hub_download(MINILM, file))
        failures = [name for name in names if not compare(name, minilm)]
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
