"""`qc.linear_attention` against NumPy, and its kernel against the interpreter."""

import numpy as np
import pytest

from harness import TARGETS, assert_same_bits, compiled, interpreted
from onnx_text import normal

HEADS, DEPTH = 3, 5


def write(folder, width, has_rates):
    def of_tokens(size):
        return f"tensor<{HEADS}x?x{size}xf32, #qc.dims<n>>"

    keys, values, rates = of_tokens(DEPTH), of_tokens(width), of_tokens(1)
    state = f"tensor<{HEADS}x{DEPTH}x{width}xf32>"
    (folder / "model.mlir").write_text(f"""
    func.func @main(%q: {keys}, %k: {keys}, %v: {values}, %d: {keys}, %b: {rates}, %s: {state})
        -> ({values}, {state}) {{
      %y, %next = qc.linear_attention %q, %k, %v decays %d from %s
          {f"rates %b : {rates}" if has_rates else ""} : {keys}, {values}, {state}
      return %y, %next : {values}, {state}
    }}""")
    return folder / "model.mlir"


def make_inputs(tokens, width):
    rng = np.random.default_rng(tokens)
    rows = [rng.random((HEADS, tokens, n), np.float32) for n in (DEPTH, DEPTH, width, DEPTH, 1)]
    return [rows[0], rows[1] - 0.5, *rows[2:], normal(HEADS, DEPTH, width)]


@pytest.mark.parametrize("has_rates", [True, False])
def test_the_interpreter_follows_the_formula(tmp_path, has_rates):
    *rows, state = inputs = make_inputs(6, 4)
    outputs = []
    for query, key, value, decay, rate in zip(*(x.swapaxes(0, 1) for x in rows), strict=True):
        state = state * decay[..., None]
        update = (value - np.einsum("hk,hkv->hv", key, state)) * rate if has_rates else value
        state = state + key[..., None] * update[:, None]
        outputs.append(np.einsum("hk,hkv->hv", query, state))
    got = interpreted(write(tmp_path, 4, has_rates))(*inputs)
    np.testing.assert_allclose(got[0], np.stack(outputs, 1), atol=1e-5)
    np.testing.assert_allclose(got[1], state, atol=1e-5)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(("width", "has_rates"), [(87, True), (64, False)])
def test_the_kernel_has_the_interpreters_bits(tmp_path, target, width, has_rates):
    model = write(tmp_path, width, has_rates)
    program = compiled(model, target, checked=True)
    for tokens in 0, 1, 9:
        inputs = make_inputs(tokens, width)
        assert_same_bits(program(*inputs), interpreted(model)(*inputs), f"for {tokens} tokens")
