"""One step for several states: its rules and errors. test_batch_invariance.py tests its bits."""

import re

import numpy as np
import pytest

import decoders
import quantc as package
from decoders import CONTEXT, VOCABULARY
from harness import quantc

PROMPT = np.random.default_rng(0).integers(VOCABULARY, size=140).tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return decoders.write_int4(tmp_path_factory.mktemp("int4"))


@pytest.fixture(scope="module")
def model(folder):
    quantc("compile", folder, "--generate", "-o", folder / "generator.so")
    return package.Generator(folder / "generator.so", threads=2)


def after(model, tokens):
    state = model.start()
    state.append(tokens)
    return state


def list_batched_products(source):
    """The symbols that count the rows of the products outside the batch loops."""
    plan = quantc("compile", source, "--generate", "--emit", "kernels", "-o", "-").stdout
    return set(re.findall(r'plan\.nest <"(#tokens|#runs)", \d+> \{[^}]*?plan\.tiled_product', plan))


def test_layers_take_all_tokens_and_the_head_a_row_of_each_run(folder):
    assert list_batched_products(folder) == {"#tokens", "#runs"}


def test_the_later_runs_of_an_encoder_decoder_share_their_products(tmp_path):
    assert list_batched_products(decoders.write_translator(tmp_path, is_merged=True)) == {"#runs"}


def test_more_states_and_tokens_than_a_batch_holds(model):
    prompts = [PROMPT[start : start + 1 + start % 3 * 30] for start in range(70)]
    states = [model.start() for _ in prompts]
    model.step(zip(states, prompts, strict=True))
    for state, prompt in zip(states, prompts, strict=True):
        assert state.tokens == prompt
        assert state.logits.tobytes() == after(model, prompt).logits.tobytes()


@pytest.mark.parametrize(("element", "dtype"), [("i8", np.int8), ("ui8", np.uint8)])
def test_a_product_of_bytes_reads_the_inputs_of_its_own_state(tmp_path, element, dtype):
    """Every target converts one of the two operands, for one of the two types."""
    row, matrix = f"tensor<1x4x{element}>", f"tensor<4x4x{element}>"
    (tmp_path / "bytes.mlir").write_text(
        f"""func.func @main(%tokens: tensor<?xi64, #qc.dims<new>>,
            %earlier: tensor<?xi64, #qc.dims<past>>, %x: {row}, %w: {matrix}) -> tensor<4xf32>
            attributes {{qc.context = 100, qc.pieces = array<i64: 1, 1>}} {{
          %y = qc.dense %x, %w : {row}, {matrix} -> tensor<1x4xi32>
          %floats = qc.cast %y : tensor<1x4xi32> -> tensor<1x4xf32>
          %logits = qc.reshape %floats : tensor<1x4xf32> -> tensor<4xf32>
          return %logits : tensor<4xf32>
        }}"""
    )
    quantc("compile", tmp_path / "bytes.mlir", "--generate", "-o", tmp_path / "bytes.so")
    model = package.Generator(tmp_path / "bytes.so")
    inputs = np.random.default_rng(0).integers(100, size=(3, 5, 4))
    states = [model.start(dtype(x[:1]), dtype(x[1:])) for x in inputs]
    model.step((state, [1]) for state in states)
    np.testing.assert_array_equal([x.logits for x in states], [x[1:] @ x[0] for x in inputs])


def test_rows_of_logits(model):
    first, second, idle = model.start(), after(model, PROMPT[:3]), after(model, [1])
    rows = model.step([(first, PROMPT), (second, PROMPT[3:5]), (idle, [])], [100, 0, 0])
    assert [x.shape for x in rows] == [(100, VOCABULARY), (0, VOCABULARY), (0, VOCABULARY)]
    expected = [after(model, PROMPT[:length]).logits for length in range(41, 141)]
    assert rows[0].tobytes() == np.stack(expected).tobytes()
    assert first.logits.tobytes() == expected[-1].tobytes()
    assert idle.logits.tobytes() == after(model, [1]).logits.tobytes()
    assert model.step([]) == []


@pytest.mark.parametrize(
    ("tokens", "rows", "words"),
    [
        ([VOCABULARY], 0, "vocabulary"),
        ([1] * CONTEXT, 0, "context is full"),
        ([1], 2, "cannot give 2 rows"),
        ([1], -1, "cannot give -1 rows"),
        ([1], [1], "1 numbers for 2 states"),
    ],
)
def test_one_bad_append_leaves_all_states_as_they_were(model, tokens, rows, words):
    good, bad = after(model, [5]), after(model, [5])
    with pytest.raises(package.RunError, match=words):
        model.step([(good, [1, 2, 3]), (bad, tokens)], rows)
    for state in good, bad:
        assert state.tokens == [5]
        assert state.logits.tobytes() == after(model, [5]).logits.tobytes()


def test_a_state_occurs_once_and_is_the_model_s_own(model, folder):
    state = model.start()
    with pytest.raises(package.RunError, match="appends 0 and 2 have the same state"):
        model.step([(state, [1]), (model.start(), [1]), (state, [2])])
    quantc("compile", folder, "--generate", "--context", 9, "-o", folder / "other.so")
    with pytest.raises(package.RunError, match="another model"):
        model.step([(state, [1]), (package.Generator(folder / "other.so").start(), [1])])
    assert state.tokens == []


@pytest.mark.parametrize("pauses", [0, 1, 2, 5, 9, 14])
def test_an_interrupted_step_leaves_the_earlier_tokens(model, monkeypatch, pauses):
    resume, left = model._api.qc_state_resume, iter(range(pauses))

    def resume_or_interrupt(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return resume(*arguments)

    states, prompts = [after(model, [5]) for _ in range(3)], [PROMPT, [7], PROMPT[:4]]
    expected = [after(model, [5, *prompt]).logits.tobytes() for prompt in prompts]
    monkeypatch.setattr(package.runtime.stepping, "MILLISECONDS_BETWEEN_PAUSES", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model._api, "qc_state_resume", resume_or_interrupt)
        model.step(zip(states, prompts[::-1], strict=True))
    assert [state.tokens for state in states] == [[5]] * 3
    model.step(zip(states, prompts, strict=True))
    assert [state.logits.tobytes() for state in states] == expected
