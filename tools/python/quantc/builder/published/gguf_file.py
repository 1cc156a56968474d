"""Reads a GGUF file's header, and maps its tensors."""

import math
import struct
from pathlib import Path
from typing import Any, NoReturn

import gguf
import numpy as np
import torch
from transformers.integrations.gguf import reader

from ...compiler.errors import CompileError
from .operators import gguf_weights
from .packed import Packed

FLOAT_TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
# lib/Import/Torch/GgufBlocks.cpp has the layout of each.
BLOCK_TYPES = (
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"),
    *("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"),
    *("IQ4_NL", "IQ4_XS", "MXFP4"),
)
_TYPE_NAMES = {each.value: each.name for each in gguf.GGMLQuantizationType}
_VERSIONS = 2, 3
TOKENS = "tokenizer.ggml.tokens"


class GgufFile:
    """In `metadata`, a list of strings is only its length. `tensors` are floats or `Packed`.

    The `gguf` package's own reader takes many seconds for a vocabulary.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        # PyTorch wants memory that it may write. The file stays as it is.
        self._bytes = np.memmap(path, np.uint8, mode="c").view(np.ndarray)
        try:
            self._check_version()
            self.metadata, count, position = reader._read_metadata(self._bytes, str(path))
            table, position = reader._read_tensor_table(self._bytes, count, position)
        except (struct.error, ValueError, OverflowError):
            self.refuse("is truncated or damaged in its header; download or copy it again")
        self._check_is_whole_model()
        self.architecture: str = self.metadata["general.architecture"]
        alignment = self.metadata.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
        start = gguf.GGUFWriter.ggml_pad(position, alignment)
        self.tensors = {
            name: self._map(name, shape, kind, start + offset)
            for name, shape, kind, offset in table
        }

    def refuse(self, problem: str) -> NoReturn:
        raise CompileError(f"{self.path.name} {problem}") from None

    def read_tokens(self) -> list[str]:
        return list(reader.read_gguf_metadata(str(self.path), (TOKENS,))[0][TOKENS])

    def _check_version(self) -> None:
        (version,) = struct.unpack_from("<I", self._bytes.data, 4)
        if version not in _VERSIONS:
            self.refuse(
                "is not in version 2 or 3 of GGUF with the low bytes first; convert the model again"
            )

    def _check_is_whole_model(self) -> None:
        if (parts := self.metadata.get("split.count", 1)) > 1:
            self.refuse(
                f"is one of {parts} parts; join them with llama.cpp's "
                "'llama-gguf-split --merge FIRST_PART whole.gguf'"
            )
        if (kind := self.metadata.get("general.type", "model")) != "model":
            self.refuse(f"is of the type '{kind}'; pass the file of a whole language model")

    def _map(self, name: str, shape: tuple[int, ...], number: int, start: int) -> Any:
        kind = _TYPE_NAMES.get(number, f"number {number}")
        if kind not in (*FLOAT_TYPES, *BLOCK_TYPES):
            self.refuse(
                f"has {name} in the type {kind}, which is not supported; take a file such as "
                f"Q4_K_M, whose types are among {', '.join((*FLOAT_TYPES, *BLOCK_TYPES))}"
            )
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[number]
        if not shape or 0 in shape or shape[-1] % block_values:
            self.refuse(f"is damaged, since {name} is no whole blocks; download or copy it again")
        end = start + math.prod(shape) // block_values * block_bytes
        if end > len(self._bytes):
            self.refuse(f"is truncated, since {name} lies past its end; download or copy it again")
        rows = torch.from_numpy(self._bytes[start:end]).reshape(*shape[:-1], -1)
        if kind in FLOAT_TYPES:
            floats = rows.view(FLOAT_TYPES[kind])
            return floats if len(shape) > 1 else floats.float()
        if len(shape) == 1:
            return gguf_weights(rows, kind)
        return Packed(kind, shape[-1], gguf_weights, (rows,), settings=(kind,))
