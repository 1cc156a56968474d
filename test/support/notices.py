"""Checks the third-party notices of an installation against what the build links."""

import re

from harness import ROOT, call

# The start of an archive's name, or a flag of the linker's, and the notice that covers it.
NOTICES = {
    "libLLVM": "llvm",
    "libMLIR": "llvm",
    "liblld": "llvm",
    "libQuantcONNXSchema": "onnx",
    "libprotobuf": "protobuf",
    "libz.": "zlib",
    "libzstd": "zstd",
    "-static-lib": "gcc",
}


def list_linked_notices():
    for program in "quantc", "quant-opt", "quantc-run":
        link = call("ninja", "-C", ROOT / "build", "-t", "commands", "-s", f"bin/{program}").stdout
        for name in re.findall(r"lib[^/\s]+\.a\b|(?<!\S)-static\S*|(?<!\S)-l\S+", link):
            notices = [notice for start, notice in NOTICES.items() if name.startswith(start)]
            assert notices or name.startswith("libQuantc"), f"{name} has no notice"
            yield from notices


def check_notices(prefix):
    folder = prefix / "share/doc/quantc/notices"
    listed = set(re.findall(r"`(\S+)\.txt`", (folder / "README.md").read_text()))
    assert {"llvm", "onnx"} <= set(list_linked_notices()) <= listed
    assert listed == {path.stem for path in folder.glob("*.txt")}
    for path in folder.glob("*.txt"):
        assert re.search("copyright|public domain", path.read_text(), re.IGNORECASE), path
