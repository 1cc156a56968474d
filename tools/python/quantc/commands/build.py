"""Download, quantize, compile and check a model, into a folder that runs without PyTorch."""

import argparse
from pathlib import Path

from ..builder.building import build, describe_report, say_on_stderr
from ..builder.options import BuildOptions
from ..builder.source import find_source
from ..compiler.errors import ArgumentError
from ..tasks.folder import TaskKind, is_built
from .flags import add_source_flags

EXAMPLES = (
    "sentence-transformers/all-MiniLM-L6-v2 -o minilm",
    "HuggingFaceTB/SmolLM2-135M-Instruct --weights int4 --target x86-64 -o smol",
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_source_flags(parser, takes_built=False)
    parser.add_argument("-o", dest="output", type=Path, required=True, metavar="FOLDER")
    parser.add_argument(
        "--task", choices=list(map(str, TaskKind)), help="default: what the model's files say"
    )
    parser.add_argument("--context", type=int, metavar="N", help="a generator's most tokens")
    parser.add_argument("--target", default="native", metavar="T,...", help="as in quantc compile")


def run(flags: argparse.Namespace) -> None:
    if is_built(Path(flags.source)):
        raise ArgumentError(f"{flags.source} is built already; pass the model that it came from")
    options = BuildOptions(
        flags.weights, flags.samples, flags.task, flags.context, flags.target, flags.kv_cache
    )
    folder = build(find_source(flags.source), options, flags.output, say_on_stderr)
    print(f"{flags.output}: {sum(folder.files.values()) / 1e6:.1f} MB")
    print(*describe_report(folder), sep="\n")
