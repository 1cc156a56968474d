"""Runs the recipe for a model's task. This module and the recipes import PyTorch."""

import contextlib
import dataclasses
import importlib
from collections.abc import Callable, Iterator
from pathlib import Path

import safetensors

from ..compiler.errors import ArgumentError, CompileError
from ..compiler.program import get_version
from ..tasks.folder import BuiltFolder, TaskKind
from .configuration import find_task, read_config
from .isolation import isolated
from .job import Built, Job
from .options import BuildOptions
from .source import Source


@contextlib.contextmanager
def _naming_failures(source: Source) -> Iterator[None]:
    """transformers reports a file that it cannot use by exceptions of many kinds."""
    try:
        yield
    except (CompileError, MemoryError):
        raise
    except safetensors.SafetensorError as error:
        advice = "download or copy the model again"
        raise CompileError(
            f"the weights of {source.name} are truncated or damaged ({error}); {advice}"
        ) from error
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip()}"
        raise CompileError(f"cannot build {source.name}: {cause}") from error


def read_task(source: Source) -> TaskKind:
    """The task that a build takes if it is given none."""
    with isolated(), _naming_failures(source):
        return find_task(source, read_config(source))


def fill_folder(
    source: Source, options: BuildOptions, folder: Path, scratch: Path, say: Callable[[str], None]
) -> None:
    with isolated(), _naming_failures(source):
        config = read_config(source)
        task = TaskKind(options.task or find_task(source, config))
        if options.context and task != TaskKind.GENERATOR:
            raise ArgumentError(f"only a text generator has a context, and {source.name} is none")
        transcribes_tokens = task == TaskKind.TRANSCRIBER and config.is_encoder_decoder
        if options.kv_cache and task != TaskKind.GENERATOR and not transcribes_tokens:
            raise ArgumentError(f"only a decoder has a KV cache, and {source.name} has none")
        if source.gguf_file and task != TaskKind.GENERATOR:
            raise ArgumentError("a GGUF file builds only to a text generator; leave out --task")
        # Only this recipe is imported, since some libraries take seconds to load.
        recipe = importlib.import_module(f"{__package__}.recipes.{task}")
        built: Built = recipe.build(Job(source, options, task, config, folder, scratch, say))
    report = {
        "source": source.name,
        "quantc": get_version(),
        "weights": built.choice.weights,
        **({"kv_cache": options.kv_cache} if options.kv_cache else {}),
        "agreement": dataclasses.asdict(built.choice.agreement),
    }
    BuiltFolder(folder, task, built.settings, report).write_manifest()
