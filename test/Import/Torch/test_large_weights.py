"""The compiler holds an archive's weights in memory only one at a time."""

import torch

from harness import BIN, call
from quantc.torch.capture import save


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
