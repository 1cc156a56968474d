"""Convolutions whose taps lie mostly on padding, as in DeepLab's widest dilations."""

import numpy as np
import pytest

from harness import quantc
from onnx_text import build, check_on, normal, with_weights

CASES = {
    "half": ((8, 8), "dilations = [4, 4], pads = [4, 4, 4, 4]"),
    "only the middle": ((5, 7), "dilations = [9, 9], pads = [9, 9, 9, 9]"),
    "uneven": ((6, 9), "dilations = [5, 3], pads = [10, 1, 2, 7]"),
    "tiny picture": ((2, 2), "pads = [1, 1, 1, 1]"),
}


@pytest.mark.parametrize("is_integer", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_padded_taps_are_skipped(tmp_path, case, is_integer):
    (height, width), attributes = CASES[case]
    x, weights = normal(2, 64, height, width), normal(19, 64, 3, 3) / 24
    inputs, nodes = f"float[n, 64, {height}, {width}] x", f"out = Conv<{attributes}>(x, w)"
    if is_integer:
        x, weights = np.uint8((x * 40 + 128).clip(0, 255)), np.int8(weights * 300)
        inputs, nodes = (
            inputs.replace("float", "uint8"),
            f"out = ConvInteger<{attributes}>(x, w, a, b)",
        )
    model = with_weights(build(tmp_path, inputs, "uint8 a = {77}, int8 b = {3}", nodes), w=weights)
    assert "qc.conv" not in quantc("compile", model, "--emit", "qc", "-o", "-").stdout
    check_on(model, [x], targets=("native", "x86-avx2"))
