"""Prints the seconds and bytes that ONNX Runtime needs to load MODEL and answer INPUTS.npz.

Starting Python and importing the library are left out, in ONNX Runtime's favour.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np

from common.engines import OnnxRuntime


def peak_bytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


if __name__ == "__main__":
    feed = dict(np.load(sys.argv[2]))
    before, start = peak_bytes(), time.perf_counter()
    OnnxRuntime(Path(sys.argv[1])).run(feed)
    print(time.perf_counter() - start, peak_bytes() - before)
