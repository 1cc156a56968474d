"""Inputs that do not fit are refused by name, alike by compiled code and by the interpreter."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from harness import compiled, interpreted

IDS = np.ones((2, 5), np.int64)


@pytest.fixture(scope="module", params=["eval", "native", "aarch64-neon"])
def make_program(request, tmp_path_factory):
    source = Path(__file__).with_name("models") / "bert-legacy.onnx"
    model = Path(shutil.copy(source, tmp_path_factory.mktemp("bert")))
    if request.param == "eval":
        return lambda *flags: interpreted(model, *flags)
    return lambda *flags: compiled(model, request.param, *flags)


def with_id(value):
    ids = IDS.copy()
    ids[1, 3] = value
    return ids


def test_refusals(make_program):
    program, long = make_program(), np.ones((1, 25), np.int64)
    outside = "an index from input 'input_ids' is outside the table, whose size is 40"
    for inputs, message in [
        ([IDS], "input 'attention_mask' is missing"),
        ([IDS] * 3, "the model has 2 inputs, but 3 were given"),
        ([IDS, IDS.astype(np.float32)], "input 'attention_mask' has type f32, expected i64"),
        ([IDS[0], IDS], "input 'input_ids' has rank 1, expected 2"),
        (
            [IDS, IDS[:, :4]],
            "input 'attention_mask' has size 4 on axis 1, expected 5; "
            "input 'input_ids' has size 5 on axis 1",
        ),
        ([long, long], "sequence must be at most 24; input 'input_ids' has size 25 on axis 1"),
        ([with_id(40), IDS], outside),
        ([with_id(-41), IDS], outside),
        ([with_id(2**62), IDS], outside),
    ]:
        assert message in program.refusal(*inputs)
    assert program(with_id(39), IDS)[0].shape == (2, 5, 32)


def test_sizes_fixed_and_bounded_by_flags(make_program):
    program = make_program("--dim", "batch=2", "--dim", "sequence=3..5")
    assert program(IDS, IDS)[0].shape == (2, 5, 32)
    assert "has size 1 on axis 0, expected 2" in program.refusal(IDS[:1], IDS[:1])
    assert "sequence must be in 3..5" in program.refusal(IDS[:, :2], IDS[:, :2])


def test_sizes_renamed_by_input_shape(make_program):
    program = make_program("--input-shape", "attention_mask=i64:rows,5", "--dim", "rows=1..2")
    assert program(IDS, IDS)[0].shape == (2, 5, 32)
    assert "has size 4 on axis 1, expected 5" in program.refusal(IDS[:, :4], IDS[:, :4])
