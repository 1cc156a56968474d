"""Recurrent layers and loops, which are unrolled."""

import numpy as np
import onnx
import pytest

from harness import compiled, interpreted, quantc
from onnx_text import build, check, run_reference

STEPS, DEPTH, WIDTH = 4, 5, 3
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def with_weights(path, **arrays):
    model = onnx.load(path)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in arrays.items())
    onnx.save(model, path)
    return path


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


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


def test_batch_first(tmp_path):
    x, h = normal(STEPS, 5, DEPTH), normal(2, 5, WIDTH)
    both, operands = ', direction="bidirectional"', 'x, w, r, "", "", h'
    path = layer(tmp_path, "LSTM", both, f"float[4,5,{DEPTH}] x, float[2,5,3] h", operands)
    steps, *states = run_reference(path, x, h)
    inputs = f"float[n,4,{DEPTH}] x, float[n,2,3] h"
    path = layer(tmp_path, "LSTM", both + ", layout=1", inputs, operands)
    expected = [np.moveaxis(steps, 2, 0), *(each.swapaxes(0, 1) for each in states)]
    assert_close(interpreted(path)(x.swapaxes(0, 1), h.swapaxes(0, 1)), expected)


def test_an_open_length_needs_a_flag(tmp_path):
    path = layer(tmp_path, "GRU", "", f"float[time,1,{DEPTH}] x", "x, w, r")
    assert "time, is open; fix it with --dim" in quantc("inspect", path, status=1).stderr
    assert "above the limit of 2048" in quantc("inspect", path, "--dim=time=2049", status=1).stderr
    x = normal(6, 1, DEPTH)
    assert_close(interpreted(path, "--dim=time=6")(x), run_reference(path, x))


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


BODY = """body = step (int64 i, bool go, float[n,3] x, int64 count) =>
    (bool more, float[n,3] next, int64 counted, float[n,3] seen) <int64 two = {2}> {
        real = Cast<to=1>(i) scaled = Mul(x, outer) next = Add(scaled, real) seen = Neg(next)
        counted = Add(count, two) more = CONDITION }"""


def loop(folder, trips, condition, inputs="float[n,3] start"):
    constants = """int64 zero = {0}, int64 five = {5}, int64 huge = {9223372036854775807},
        bool yes = {1}, float outer = {0.5}"""
    body = BODY.replace("CONDITION", condition)
    nodes = f"x, out1, out2 = Loop<{body}>({trips}, yes, start, zero) out3 = Abs(x)"
    return build(folder, inputs, constants, nodes)


@pytest.mark.parametrize(
    ("trips", "condition"),
    [("five", "Identity(go)"), ("huge", "Less(counted, five)"), ('""', "Less(i, five)")],
)
def test_loop(tmp_path, trips, condition):
    check(loop(tmp_path, trips, condition), [2])


@pytest.mark.parametrize(
    ("trips", "condition", "message"),
    [
        ("given", "Identity(go)", "the trip count depends on tensor values"),
        ("five", "Less(i, given)", "the condition depends on tensor values"),
        ("huge", "Identity(go)", "steps are above the limit of 2048"),
        ('""', "Less(zero, counted)", "does not end within the limit of 2048 steps"),
        ("zero", "Identity(go)", "the shape of a scan output is unknown"),
    ],
)
def test_loop_that_cannot_be_unrolled(tmp_path, trips, condition, message):
    path = loop(tmp_path, trips, condition, "float[n,3] start, int64 given")
    assert message in quantc("inspect", path, status=1).stderr


def test_loop_without_a_condition_draws_anew_in_each_step(tmp_path):
    nodes = """out = Loop<body = step (int64 i, bool go) => (bool more, float[1] drawn)
        { more = Not(go) drawn = RandomUniform<shape=[1], seed=1.0>() }>(five, "")"""
    (drawn,) = interpreted(build(tmp_path, "float[1] x", "int64 five = {5}", nodes))(normal(1))
    assert len(set(drawn.flat)) == 5


def test_scan(tmp_path):
    nodes = """out1, out2, out3 = Scan<num_scan_inputs=2, scan_input_axes=[1, 0],
        scan_input_directions=[0, 1], scan_output_axes=[-1, 0], scan_output_directions=[1, 0],
        body = step (float[n] state, float[n] a, float[n] b) =>
            (float[n] next, float[n] p, float[n] q)
            { p = Mul(state, a) next = Add(p, b) q = Neg(next) }>(first, x, y)"""
    check(build(tmp_path, "float[n] first, float[n,4] x, float[4,n] y", "", nodes), [1, 3])
