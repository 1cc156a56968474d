"""Times one dense layer with int8 input and output, beside the processor's peak and oneDNN."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch

from common.engines import Quantc
from common.flags import make_parser, parse_flags
from common.measure import median_ratio, time_briefly, time_in_turns
from common.programs import Compiled

ROWS, DEPTH, COLUMNS = 128, 768, 3072
INPUT_SCALE, OUTPUT_SCALE, ZERO_POINT = 0.02, 0.05, 128
LEAST_SHARE = 0.85


def race(function: str, folder: Path, rounds: int) -> bool:
    """The layer adds a bias, applies the function and quantizes the result."""
    rng = np.random.default_rng(0)
    x = rng.normal(ZERO_POINT, 20, (ROWS, DEPTH)).clip(0, 255).astype(np.uint8)
    weights = rng.normal(0, 30, (COLUMNS, DEPTH)).clip(-127, 127).astype(np.int8)
    scales, bias = rng.uniform(0.002, 0.004, (2, COLUMNS)).astype(np.float32)
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        dense (uint8[rows,{DEPTH}] x) => (uint8[rows,{COLUMNS}] y)
        <float before = {{{INPUT_SCALE}}}, float after = {{{OUTPUT_SCALE}}},
         uint8 zero = {{{ZERO_POINT}}}> {{
          a = DequantizeLinear(x,before,zero) b = DequantizeLinear<axis=0>(weights,scales)
          c = Gemm<transB=1>(a,b,bias) d = {function}(c) y = QuantizeLinear(d,after,zero) }}""")
    for name, array in {"weights": weights, "scales": scales, "bias": bias}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, folder / "dense.onnx")
    compiled = Compiled(folder / "dense.onnx", folder)

    ours = partial(Quantc(compiled).run, {"x": x})
    theirs = partial(
        torch.ops.onednn.qlinear_pointwise,
        *(torch.from_numpy(x), INPUT_SCALE, ZERO_POINT),
        torch.ops.onednn.qlinear_prepack(torch.from_numpy(weights), x.shape),
        *(torch.from_numpy(scales), torch.zeros(COLUMNS, dtype=torch.int64)),
        *(torch.from_numpy(bias), OUTPUT_SCALE, ZERO_POINT, None),
        *(("gelu", [], "none") if function == "Gelu" else ("none", [], "")),
    )

    def measure_share() -> float:
        return float(compiled.profile({"x": x})[1].rstrip("%")) / 100

    timers: dict[str, Callable[[], float]] = {
        "ours": partial(time_briefly, ours),
        "theirs": partial(time_briefly, theirs),
        "share": measure_share,
    }
    our_ms, their_ms, shares = time_in_turns(timers, rounds).values()
    ratio, share = median_ratio(their_ms, our_ms), np.median(shares)
    steps = np.abs(ours().astype(int) - theirs().numpy()).max()
    print(f"{function}: {share:.1%} of the peak; oneDNN {ratio:.2f}x, within {steps} steps")
    return bool(share >= LEAST_SHARE or ratio > 1)


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    flags = parse_flags(parser)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        results = [race(function, Path(folder), flags.rounds) for function in ("Identity", "Gelu")]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
