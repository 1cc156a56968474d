"""Arrays as users save them, for compiled code, the interpreter and Python alike."""

import itertools

import numpy as np
import pytest
import torch

import quantc
from harness import assert_same_bits, call, compiled, interpreted, save_inputs
from onnx_text import save

GRAPH = """(float[2,3] x, int64[2,3] ids, float k, bool[2] on) => (float[2,3] y, int64[2,3] same,
    bool[2] off) { y = Mul(x,k) same = Identity(ids) off = Not(on) }"""
X = np.arange(6, dtype=np.float32).reshape(2, 3) / 3
IDS = np.array([[1, -2, 3], [100, 0, -128]])
INPUTS = [X, IDS, np.float32(2), np.array([True, False])]
EXPECTED = [X * 2, IDS, np.array([False, True])]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    model = save(tmp_path_factory.mktemp("моя модель = 1"), GRAPH)
    return compiled(model), interpreted(model)


def test_every_version_order_and_endianness(programs, tmp_path):
    flags = save_inputs(tmp_path, INPUTS)
    for major, order, endian in itertools.product((1, 2, 3), "CF", "<>"):
        for path, array in zip(flags[1::2], INPUTS, strict=True):
            with path.open("wb") as file:
                stored = np.array(array, array.dtype.newbyteorder(endian), order=order)
                np.lib.format.write_array(file, stored, (major, 0))
        for program in programs:
            assert_same_bits(program(flags=flags), EXPECTED)


@pytest.mark.parametrize("dtype", ["i1", ">i2", "i4"])
def test_integers_of_another_width(programs, dtype):
    inputs = [X, IDS.astype(dtype), INPUTS[2], INPUTS[3].astype(dtype)]
    for program in programs:
        assert_same_bits(program(*inputs), EXPECTED)
    assert_same_bits(quantc.load(programs[0].command[1]).run(inputs), EXPECTED)


def test_float64_is_rounded_with_one_note(programs, tmp_path):
    inputs = [np.arange(6).reshape(2, 3) / 3, IDS, np.array(2, ">f8"), INPUTS[3]]
    for program in programs:
        assert_same_bits(program(*inputs), EXPECTED)
        done = call(*program.command, *save_inputs(tmp_path, inputs), "--output-dir", tmp_path)
        assert done.stderr == f"{tmp_path}/input_0.npy: note: float64 is rounded to float32\n"
    with pytest.warns(UserWarning, match="float64 is rounded"):
        assert_same_bits(quantc.load(programs[0].command[1]).run(inputs), EXPECTED)


@pytest.mark.parametrize(
    ("position", "array", "message"),
    [
        (0, np.full((2, 3), 1e39), "element 0 does not fit the input's type, f32"),
        (0, IDS, "input 'x' has type i64, expected f32"),
        (0, X.astype(np.float16), "has type f16, expected f32"),
        (0, X.astype(np.complex64), "type '<c8' is not supported"),
        (1, IDS.astype(np.uint64), "element 1 does not fit the input's type, i64"),
        (1, IDS.astype(float), "has type f64, expected i64"),
        (3, np.array([1, 2]), "element 1 does not fit the input's type, bool"),
    ],
)
def test_no_value_is_changed_silently(programs, position, array, message):
    inputs = [*INPUTS[:position], array, *INPUTS[position + 1 :]]
    for program in programs:
        assert message in program.refusal(*inputs)
    with pytest.raises(quantc.RunError, match="input '"):
        quantc.load(programs[0].command[1]).run(inputs)


@pytest.mark.parametrize(("name", "dtype"), [("double", "float64"), ("bfloat16", "bfloat16")])
def test_wide_and_short_floats_pass_unchanged(tmp_path, name, dtype):
    path = save(tmp_path, f"({name}[n] x) => ({name}[n] y) {{ y = Neg(x) }}")
    x = np.array([1 / 3, -3e38, 1e-30]).astype(dtype)
    program = compiled(path)
    # NumPy loads bfloat16 as raw bytes.
    for each in program, interpreted(path):
        assert each(x)[0].tobytes() == (-x).tobytes()
        assert "has type f16" in each.refusal(np.ones(3, np.float16))
    call(*program.command, "--bench=1", "--dim=n=3")

    model = quantc.load(program.command[1])
    for given in x, x.tolist(), np.load(save_inputs(tmp_path, [x])[1]):
        assert_same_bits(model.run([given]), [-x])
    tensor = torch.tensor(x.tolist(), dtype=getattr(torch, dtype), requires_grad=True)
    torch.testing.assert_close(model(tensor), -tensor, rtol=0, atol=0)
