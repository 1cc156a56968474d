"""The compiler keeps the very numbers of packed weights, and keeps them packed."""

import gguf
import numpy as np
import pytest
import torch

import quantc
from harness import quantc as run_quantc
from quantc.builder.published.gguf_file import BLOCK_TYPES
from quantc.builder.published.operators import gguf_weights, grouped_weights
from quantc.torch import aten_graph

ROWS, DEPTH = 48, 512


def make_blocks(kind, rows=ROWS):
    """Random bytes, but for the blocks that would give an infinity or a NaN."""
    number = gguf.GGMLQuantizationType[kind]
    values, size = gguf.GGML_QUANT_SIZES[number]
    count = rows * DEPTH // values
    blocks = np.random.default_rng(number).integers(0, 256, (2 * count, size), np.uint8)
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(gguf.dequantize(blocks, number)).all(axis=1)
    return torch.tensor(blocks[is_finite][:count].reshape(rows, -1))


class Uses(torch.nn.Module):
    def __init__(self, use, *tensors):
        super().__init__()
        self.use = use
        for index, tensor in enumerate(tensors):
            self.register_buffer(f"tensor_{index}", tensor)

    def forward(self, *inputs):
        return self.use(*inputs, *self.buffers())


def save(folder, module, *inputs):
    aten_graph.save_program(torch.export.export(module, inputs), folder / "model.pt2")
    return folder / "model.pt2"


def run(archive, *inputs):
    run_quantc("compile", archive, "-o", archive.with_suffix(".so"))
    return quantc.load(archive.with_suffix(".so"))(*(each.numpy() for each in inputs))


def count_block_products(archive):
    return run_quantc("compile", archive, "--emit=qc", "-o", "-").stdout.count("qc.block_dense")


def look_up_and_multiply(ids, x, weights):
    return torch.nn.functional.embedding(ids, weights), torch.nn.functional.linear(x, weights)


@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_each_type_gives_the_floats_of_the_gguf_package(tmp_path, kind):
    blocks, inputs = make_blocks(kind), (torch.arange(ROWS), torch.eye(DEPTH))
    expected = gguf.dequantize(blocks.numpy(), gguf.GGMLQuantizationType[kind])
    module = Uses(lambda ids, x, w: look_up_and_multiply(ids, x, gguf_weights(w, kind)), blocks)
    archive = save(tmp_path, module, *inputs)
    rows, columns = run(archive, *inputs)
    assert rows.tobytes() == expected.tobytes()
    np.testing.assert_array_equal(columns.T, expected)
    assert count_block_products(archive) == 1


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_groups_in_any_order(tmp_path, bits):
    torch.manual_seed(bits)
    codes = torch.randint(256, (ROWS, DEPTH * bits // 8), dtype=torch.uint8)
    zero_points = torch.randint(1 << bits, (ROWS, DEPTH // 64), dtype=torch.uint8)
    parts = codes, torch.randn(zero_points.shape).half(), zero_points, torch.randperm(DEPTH) // 64
    module = Uses(
        lambda i, x, *w: look_up_and_multiply(i, x, grouped_weights(*w, bits, 64)), *parts
    )
    inputs = torch.arange(ROWS), torch.eye(DEPTH)
    results = run(save(tmp_path, module, *inputs), *inputs)
    for actual, expected in zip(results, module(*inputs), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("use", "products"),
    [
        (lambda ids, x, w: torch.addmm(x[:, :ROWS], x, w.flatten(0, 1).T), 0),
        (lambda ids, x, w: torch.bmm(w[ids], x.unsqueeze(-1)), 1),
        (lambda ids, x, w: w[ids] * x[:, None], 0),
    ],
    ids=["flattened", "experts", "no product"],
)
def test_uses_of_a_stack(tmp_path, use, products):
    stack = make_blocks("Q4_K").reshape(3, 16, -1)
    module = Uses(lambda ids, x, w: use(ids, x, gguf_weights(w, "Q4_K")), stack)
    inputs = torch.tensor([2, 0, -2, 2]), torch.eye(DEPTH)[[5, 300, 7, 511]]
    archive = save(tmp_path, module, *inputs)
    np.testing.assert_array_equal(run(archive, *inputs), module(*inputs))
    assert count_block_products(archive) == products


def test_refuses_a_type_that_it_cannot_unpack(tmp_path):
    module = Uses(lambda x, w: x @ gguf_weights(w, "IQ2_XS").T, make_blocks("IQ2_XS"))
    archive = save(tmp_path, module, torch.eye(DEPTH))
    refusal = run_quantc("compile", archive, "-o", tmp_path / "model.so", status=1).stderr
    assert "the type 'IQ2_XS' is not supported; expected one of Q4_0, " in refusal
