"""Turn texts into vectors: the arguments, or else each line of a file or of standard input."""

import argparse
import contextlib
import io
import json
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from ..compiler.errors import ArgumentError
from ..runtime.lines import read_lines
from ..tasks.folder import TaskKind
from .flags import add_source_flags, open_model

EXAMPLES = (
    'sentence-transformers/all-MiniLM-L6-v2 "A first text" "And a second"',
    "minilm --input lines.txt -o vectors.npy",
)

Batches = Iterable[NDArray[np.float32]]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_source_flags(parser, has_decoder=False)
    parser.add_argument("texts", nargs="*", metavar="TEXT")
    parser.add_argument("--input", type=Path, metavar="FILE", help="a text on each line")
    about = "an .npy or a .jsonl file; default: a JSON list on each line of standard output"
    parser.add_argument("-o", dest="output", type=Path, metavar="FILE", help=about)
    prompts = parser.add_mutually_exclusive_group()
    prompts.add_argument("--prompt-name", metavar="NAME", help="one of the model's, such as query")
    prompts.add_argument("--prompt", metavar="TEXT", help="goes before each text")
    parser.add_argument("--truncate-dim", type=int, metavar="N", help="keep the first N elements")
    parser.add_argument("--normalize", action="store_true", help="scale each vector to length 1")


def _write_json(batches: Batches, file: IO[bytes]) -> None:
    for rows in batches:
        if np.isfinite(rows).all():
            # Nine digits give each float32 back, and Python would print seventeen.
            form = f"[{', '.join(['%.9g'] * rows.shape[1])}]\n"
            lines = [form % tuple(row) for row in rows.tolist()]
        else:
            lines = [json.dumps(row) + "\n" for row in rows.tolist()]
        file.write("".join(lines).encode())
        file.flush()


def _write_array(batches: Batches, width: int, file: IO[bytes]) -> None:
    def write_header(count: int) -> None:
        fields = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
        np.lib.format.write_array_header_1_0(file, fields)

    # NumPy leaves room in a header for the first size to grow.
    write_header(count := 0)
    for rows in batches:
        file.write(rows.tobytes())
        count += len(rows)
    file.seek(0)
    write_header(count)


def _write_file(batches: Batches, width: int, output: Path) -> None:
    """An earlier file stays as it is until all texts are done."""
    path = output.resolve()
    unfinished = path.with_name(f".{path.name}.{os.getpid()}.unfinished")
    try:
        with unfinished.open("xb") as file:
            if path.exists():
                shutil.copymode(path, unfinished)
            if output.suffix == ".npy":
                _write_array(batches, width, file)
            else:
                _write_json(batches, file)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def _check_output(output: Path, source: io.BufferedIOBase | None) -> None:
    if output.suffix not in (".npy", ".jsonl"):
        raise ArgumentError(f"-o names {output}; expected a name that ends in .npy or .jsonl")
    if not output.parent.is_dir() or (output.exists() and not output.is_file()):
        raise ArgumentError(f"cannot write {output}; name a file in a folder that exists")
    if source and output.exists() and os.path.samestat(os.fstat(source.fileno()), output.stat()):
        raise ArgumentError(f"{output} holds the texts; name another file for the vectors")


def run(flags: argparse.Namespace) -> None:
    if flags.texts and flags.input:
        raise ArgumentError("give texts or --input, and not both")
    with contextlib.ExitStack() as stack:
        source = None
        if flags.input:
            source = stack.enter_context(flags.input.open("rb"))
        elif not flags.texts:
            source = cast(io.BufferedIOBase, sys.stdin.buffer)
        if flags.output:
            _check_output(flags.output, source)
        model = open_model(flags, TaskKind.EMBEDDER)

        def encode(texts: list[str]) -> Any:
            return model.encode(
                texts,
                flags.prompt_name,
                flags.prompt,
                normalize_embeddings=flags.normalize,
                truncate_dim=flags.truncate_dim,
                task=flags.prompt_name,
            )

        # This also refuses a wrong flag before any text is read.
        width = encode([]).shape[1]
        texts = read_lines(source, str(flags.input or "the input")) if source else [flags.texts]
        if flags.output:
            _write_file(map(encode, texts), width, flags.output)
        else:
            _write_json(map(encode, texts), sys.stdout.buffer)
