"""Uses the first release's Python API and flags, and prints the first row of scores."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import quantc

HERE = Path(__file__).parent
x = np.load(HERE / "results.npz")["x"]

model = quantc.load(HERE / "stored.so", threads=2)
assert [(port.name, port.dtype, port.shape) for port in model.inputs] == [("x", "f4", ("n", 8))]
assert (model.outputs[0].name, model.summary["targets"]) == ("scores", [model.target])
assert np.array_equal(model(x=x)[0], model.run({"x": x})[0])
try:
    model(x[0])
    sys.exit("a wrong rank was taken")
except quantc.RunError:
    pass

options = quantc.SessionOptions()
options.intra_op_num_threads = 1
peer = quantc.InferenceSession(HERE / "imported.mlirbc", options, flags=["--dim", "n=1..9"])
assert (peer.get_inputs()[0].type, peer.get_outputs()[0].shape) == ("tensor(float)", ["n", 4])
assert peer.get_providers()
print(*peer.run(["scores"], {"x": x})[0][0])

module, rows = torch.nn.Linear(32, 4), torch.ones(3, 32)
for run in [
    quantc.compile(module, (rows,), ({0: "batch"},), output="float.so"),
    quantc.quantize(module, [rows] * 4, output="int8.so", max_error=0.5, ranges="min-max"),
]:
    assert torch.allclose(run(rows), module(rows), atol=0.1)

np.save("x.npy", x)
for command in [
    "quantc compile {} -o a.so --target x86-64 --name a --emit so --dim n=6 --depfile a.d",
    "quantc compile {} -o a.a --target aarch64-neon --emit static --input-shape x=f32:rows,8",
    "quantc eval {} --input x=x.npy --example-input x.npy --output-dir out",
    "quantc inspect a.so --json",
    "quantc-run a.so --input x.npy --output-dir out --threads 2 --bench 1 --profile",
]:
    words = [word.format(HERE / "optimized.mlir") for word in command.split()]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
