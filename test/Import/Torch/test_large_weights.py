"""An archive's large weights stay mapped, and in their own type."""

import pytest
import torch

from harness import BIN, assert_same_bits, call, compiled, quantc
from quantc.torch.capture import save
from quantc.torch.half_weights import widen_lazily

IDS, MASK = torch.tensor([[5, 9, 1023], [7, 0, 0]]), torch.tensor([[1, 1, 1], [1, 0, 0]])


def measure_peak_bytes(*arguments):
    return 1024 * int(call("time", "-f", "%M", BIN / "quantc", *arguments).stderr.split()[-1])


def test_quantizing_needs_less_memory_than_the_archive(tmp_path):
    peaks, sizes = [], []
    for count in 1, 21:
        layers = (torch.nn.Linear(1024, 1024, dtype=torch.bfloat16) for _ in range(count))
        example = torch.zeros(2, 1024, dtype=torch.bfloat16)
        archive = tmp_path / "model.pt2"
        program = torch.export.export(torch.nn.Sequential(*layers), (example,))
        save(program.module(), (), None, archive)
        sizes.append(archive.stat().st_size)
        flags = "--weights=int4", "-o", tmp_path / "model.mlirbc"
        peaks.append(measure_peak_bytes("quantize", archive, *flags))
    # The result takes 4.5 of each 16 bits.
    assert peaks[1] - peaks[0] < 0.7 * (sizes[1] - sizes[0])


class Encoder(torch.nn.Module):
    """Reads its weights whole, sliced, transposed and as plain factors."""

    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(1024, 64)
        self.up = torch.nn.Linear(64, 256)
        self.down = torch.nn.Parameter(torch.randn(256, 128) / 16)
        self.gains = torch.nn.Parameter(torch.randn(64, 64))

    def forward(self, ids, mask):
        x = self.up(self.words(ids) * self.gains.mean(0)).relu() @ self.down[:, 32:96]
        return (x * mask[..., None]).sum(1)


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    """One model with the same weights, as bfloat16 and as float32."""
    torch.manual_seed(0)
    halves = Encoder().bfloat16().requires_grad_(False).state_dict()
    halves["up.weight"][3, 5] = 1e-39
    axes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    paths = []
    for convert in widen_lazily, torch.Tensor.float:
        model = Encoder().requires_grad_(False)
        model.load_state_dict({name: convert(x) for name, x in halves.items()}, assign=True)
        program = torch.export.export(model, (IDS, MASK), dynamic_shapes=(axes, axes))
        paths.append(tmp_path_factory.mktemp("archive") / "model.pt2")
        save(program, (), None, paths[-1])
    return paths


@pytest.mark.parametrize(
    "flag",
    ["--padded-by=mask", "--precision=int16", "--quantize-float", "--zero-subnormal-weights"],
)
def test_halves_give_the_bits_of_floats(archives, flag):
    narrow, wide = (compiled(path, "native", flag)(IDS.numpy(), MASK.numpy()) for path in archives)
    assert_same_bits(narrow, wide)


def test_subnormal_halves_are_reported(archives):
    command = "compile", archives[0], "--emit=qc", "-o", archives[0].with_suffix(".mlirbc")
    assert "1 weights of this and other layers are subnormal" in quantc(*command).stderr
    quantc(*command, "--zero-subnormal-weights")
    assert quantc("compile", command[-1], "-o", archives[0].with_suffix(".so")).stderr == ""
