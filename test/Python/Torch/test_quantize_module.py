"""quantc.quantize on live float models."""

import pytest
import torch
from torch import nn

import quantc
import torch_models
from float_models import inspect
from harness import distance


class Pooler(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(32, 64), nn.Linear(64, 8)

    def forward(self, x, mask=None):
        hidden = nn.functional.gelu(self.up(x))
        return self.down((hidden if mask is None else hidden * mask[..., None]).mean(1))


FORMS = {
    "tensor": lambda x, mask: x,
    "array": lambda x, mask: x.numpy(),
    "list": lambda x, mask: [x, mask],
    "dictionary": lambda x, mask: {"mask": mask, "x": x},
}


def draw(batch, length):
    return torch.randn(batch, length, 32), (torch.rand(batch, length) < 0.8).long()


@pytest.mark.parametrize("form", FORMS)
def test_batches_from_a_generator_leave_their_sizes_open(tmp_path, form):
    model = torch_models.create(Pooler)
    batches = (FORMS[form](*draw(16, length)) for length in (4, 9, 16, 6))
    run = quantc.quantize(model, batches, output=tmp_path / "model.so")
    assert inspect(tmp_path / "model.so")["int8_share"] == 1
    inputs = draw(3, 11)[: 1 if form in ("tensor", "array") else 2]
    assert 1e-4 < distance(run(*inputs).numpy(), model(*inputs).detach().numpy()) < 0.02


def test_an_exported_program_with_options_and_a_qc_file(tmp_path):
    x = draw(4, 5)[0]
    program = torch.export.export(torch_models.create(Pooler), (x,))
    output = tmp_path / "model.mlirbc"
    quantc.quantize(program, [x], output=output, dynamic=True, keep_float="linear_1")
    (kept,) = inspect(output)["float_products"]
    assert "'linear_1'" in kept["name"]


def test_nothing_is_written_of_batches_that_cannot_calibrate(tmp_path):
    model, zeros = torch_models.create(Pooler), [torch.zeros(4, 5, 32)] * 8
    with pytest.raises(quantc.CompileError, match="every sample is constant"):
        quantc.quantize(model, zeros, output=tmp_path / "model.so")
    assert not list(tmp_path.iterdir())


def test_the_output_replaces_no_saved_model(tmp_path):
    model, x, saved = torch_models.create(Pooler), draw(8, 5)[0], tmp_path / "model.pt"
    torch.save(model.state_dict(), saved)
    before = saved.read_bytes()
    with pytest.raises(quantc.CompileError, match="would replace a PyTorch archive"):
        quantc.quantize(model, [x], output=saved)
    assert saved.read_bytes() == before


def test_one_tensor_is_no_list_of_batches():
    with pytest.raises(quantc.CompileError, match="pass a list"):
        quantc.quantize(torch.nn.Linear(32, 8), torch.randn(128, 32))


def test_bad_batches():
    model, x = torch_models.create(Pooler), draw(4, 5)[0]
    with pytest.raises(quantc.CompileError, match="batches is empty"):
        quantc.quantize(model, iter([]))
    with pytest.raises(quantc.CompileError, match="data_1': input 'x' holds NaN"):
        quantc.quantize(model, [x, x * torch.nan])


def test_a_model_in_bfloat16():
    model, x = torch_models.create(Pooler).bfloat16(), draw(16, 9)[0].bfloat16()
    run = quantc.quantize(model, [x])
    assert run.summary["int8_share"] == 1
    assert distance(run(x).float().numpy(), model(x).detach().float().numpy()) < 0.03
