"""Recurrent layers."""

import re

import numpy as np
import pytest

from harness import compiled, interpreted, quantc
from onnx_text import build, check, check_on, normal, run_reference, with_weights

STEPS, DEPTH, WIDTH = 4, 5, 3
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(folder, operator, attributes, inputs, operands):
    sides, rows = 2 if "bidirectional" in attributes else 1, GATES[operator] * WIDTH
    outputs = "out1, out2, out3" if operator == "LSTM" else "out1, out2"
    node = f"{outputs} = {operator}<hidden_size={WIDTH}{attributes}>({operands})"
    weights = {"w": (rows, DEPTH), "r": (rows, WIDTH), "b": (2 * rows,), "p": (3 * WIDTH,)}
    arrays = {name: normal(sides, *shape) for name, shape in weights.items()}
    return with_weights(build(folder, inputs.replace("SIDES", str(sides)), "", node), **arrays)


def assert_close(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, 2e-5, 2e-5, strict=True)


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("RNN", ', direction="reverse", clip=0.7'),
        ("RNN", ', direction="bidirectional", activations=["Relu", "Softsign"]'),
        ("GRU", ', direction="bidirectional"'),
        ("GRU", ", linear_before_reset=1, clip=1.5"),
        ("LSTM", ', direction="bidirectional"'),
        ("LSTM", ", input_forget=1, clip=0.9"),
        (
            "LSTM",
            """, activations=["HardSigmoid", "Tanh", "ScaledTanh"],
            activation_alpha=[0.3, 1.5], activation_beta=[0.4, 0.6]""",
        ),
    ],
)
def test_with_every_input(tmp_path, operator, attributes):
    inputs = f"float[{STEPS},n,{DEPTH}] x, int32[m] lengths, float[SIDES,k,{WIDTH}] h"
    operands = "x, w, r, b, lengths, h" + (", h, p" if operator == "LSTM" else "")
    path = layer(tmp_path, operator, attributes, inputs, operands)
    sides = 2 if "bidirectional" in attributes else 1
    arrays = normal(STEPS, 4, DEPTH), np.int32([STEPS, 1, 0, 3]), normal(sides, 4, WIDTH)
    program = compiled(path) if sides == 2 and operator != "RNN" else interpreted(path)
    assert_close(program(*arrays), run_reference(path, *arrays))
    for length in (-1, STEPS + 1):
        assert "lengths" in program.refusal(arrays[0], np.int32([1, 1, length, 1]), arrays[2])


@pytest.mark.parametrize("operator", GATES)
def test_steps_that_no_row_reaches_are_skipped(tmp_path, operator):
    inputs, both = f"float[time,n,{DEPTH}] x, int32[n] lengths", ', direction="bidirectional"'
    path = layer(tmp_path, operator, both, inputs, "x, w, r, b, lengths")
    x = normal(12, 3, DEPTH) / 4
    check_on(path, *([x, np.int32(each)] for each in ([5, 0, 2], [1, 12, 7], [0, 0, 0])))
    loops = re.findall(r"qc.loop .*", quantc("compile", path, "--emit=qc", "-o", "-").stdout)
    assert len(loops) == 2 and all(re.search("to <[^>]*longest", each) for each in loops)


def test_batch_first(tmp_path):
    x, h = normal(STEPS, 5, DEPTH), normal(2, 5, WIDTH)
    both, operands = ', direction="bidirectional"', 'x, w, r, "", "", h'
    path = layer(tmp_path, "LSTM", both, f"float[4,5,{DEPTH}] x, float[2,5,3] h", operands)
    steps, *states = run_reference(path, x, h)
    inputs = f"float[n,4,{DEPTH}] x, float[n,2,3] h"
    path = layer(tmp_path, "LSTM", both + ", layout=1", inputs, operands)
    expected = [np.moveaxis(steps, 2, 0), *(each.swapaxes(0, 1) for each in states)]
    assert_close(interpreted(path)(x.swapaxes(0, 1), h.swapaxes(0, 1)), expected)


@pytest.mark.parametrize("operator", GATES)
def test_an_open_length(tmp_path, operator):
    both = ', direction="bidirectional"'
    path = layer(tmp_path, operator, both, f"float[time,n,{DEPTH}] x", "x, w, r, b")
    program = compiled(path, checked=True)
    for steps in (1, 7, 300):
        x = normal(steps, 2, DEPTH) / 4
        for got, want in zip(program(x), run_reference(path, x), strict=True):
            np.testing.assert_allclose(got[-7:], want[-7:], 1e-3, 1e-3, strict=True)


@pytest.mark.parametrize("parameters", [(2,), (2, 4 * WIDTH)])
def test_dynamically_quantized_lstm(tmp_path, parameters):
    node = f"""out1, out2, out3 = com.microsoft.DynamicQuantizeLSTM
        <hidden_size={WIDTH}, direction="bidirectional">(x, w, r, b, "", "", "", "", s, z, s, z)"""
    # ONNX Runtime's sums saturate with larger weights on some processors.
    w, r = (np.int8((normal(2, rows, 4 * WIDTH) * 20).clip(-63, 63)) for rows in (DEPTH, WIDTH))
    path = with_weights(
        build(tmp_path, f"float[{STEPS},n,{DEPTH}] x", "", node),
        w=w,
        r=r,
        b=normal(2, 8 * WIDTH),
        s=abs(normal(*parameters)) / 50,
        z=np.zeros(parameters, np.int8),
    )
    check(path, [2])
    assert "100" in quantc("inspect", path).stdout.partition("int8")[2].splitlines()[0]


def test_a_quantized_input_s_range_leaves_out_the_steps_that_no_row_reaches(tmp_path):
    node = f"""out = com.microsoft.DynamicQuantizeLSTM<hidden_size={WIDTH}>
        (x, w, r, "", lengths, "", "", "", s, z, s, z)"""
    w, r = (np.int8((normal(1, rows, 4 * WIDTH) * 20).clip(-63, 63)) for rows in (DEPTH, WIDTH))
    path = build(tmp_path, f"float[{STEPS},2,{DEPTH}] x, int32[2] lengths", "", node)
    x = normal(STEPS, 2, DEPTH)
    x[-1] *= 50
    path = with_weights(path, w=w, r=r, s=np.float32([0.02]), z=np.int8([0]))
    check_on(path, [x, np.int32([STEPS - 1, STEPS - 1])])
