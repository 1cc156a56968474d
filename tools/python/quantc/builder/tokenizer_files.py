"""Loads a model's tokenizer, and stores it in the form that runs without transformers."""

from typing import Any

import transformers

from ..compiler.errors import CompileError
from ..runtime import text
from ..tasks.folder import TOKENIZER
from .job import Job
from .published.gguf_file import GgufFile
from .published.gguf_tokenizer import load_gguf_tokenizer
from .source import Source

_PROBE = " Héllo, World!  It's 12345.6 km\nto 東京 🙂\tend "


def check_knows_words(source: Source, tokenizer: Any) -> None:
    """Where the files are missing, transformers makes up a tokenizer that knows no word."""
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise CompileError(f"{source.name} has no tokenizer; save one into its folder")


def load_tokenizer(source: Source) -> Any:
    if source.gguf_file:
        return load_gguf_tokenizer(GgufFile(source.folder / source.gguf_file))
    tokenizer = transformers.AutoTokenizer.from_pretrained(source.folder, **source.loading_options)
    check_knows_words(source, tokenizer)
    return tokenizer


def write_tokenizer(job: Job, tokenizer: Any) -> None:
    """Refuses a tokenizer that has logic of its own in Python."""
    if backend := getattr(tokenizer, "backend_tokenizer", None):
        stored = text.load_tokenizer(backend)
        if stored.encode(_PROBE).ids == tokenizer(_PROBE)["input_ids"]:
            stored.save(str(job.folder / TOKENIZER), pretty=False)
            return
    raise CompileError(
        f"the tokenizer of {job.source.name}, a {type(tokenizer).__name__}, cannot run without "
        "transformers; build the model with --task library, and tokenize in your own program"
    )
