"""Downloads the files of a model on Hugging Face's hub that a build reads, and no others."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from ..compiler.errors import CompileError
from ..runtime.extras import require_extra

_PART = r"\w[\w.-]*"
_NAME = re.compile(
    rf"(?P<repository>{_PART}(/{_PART})?)(?P<file>(/{_PART})+\.gguf)?(@(?P<revision>[\w./-]+))?"
)
_SETTINGS = "*.json", "*.txt", "*.model", "*.spm", "*.jinja", "*.codes", "*.tiktoken"
# These hold the same model again, for other engines.
_OTHER_FORMS = "onnx/*", "openvino/*", "coreml/*", "original/*", "runs/*"
# The safe format comes first. A repository often has both.
WEIGHTS = "model.safetensors", "pytorch_model.bin"


def is_name(text: str) -> bool:
    """OWNER/MODEL or OWNER/MODEL/FILE.gguf, each with an optional @REVISION."""
    match = _NAME.fullmatch(text)
    # A mistyped file's name is no reason to tell the hub of it.
    return bool(match and not match["repository"].endswith((".gguf", ".onnx", ".safetensors")))


def _list_shards(folder: Path, weights: str) -> list[str]:
    indices = folder.rglob(f"{weights}.index.json")
    return [
        str(index.with_name(shard).relative_to(folder))
        for index in indices
        for shard in set(json.loads(index.read_bytes())["weight_map"].values())
    ]


def _download_folder(name: str, repository: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class NoBar(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **{**options, "disable": True})

    def fetch(patterns: list[str], revision: str | None, is_large: bool) -> Path:
        # With the settings among them, the library never warns that no file matches.
        wanted = {"allow_patterns": [*_SETTINGS, *patterns], "ignore_patterns": list(_OTHER_FORMS)}
        bar = None if is_large and sys.stderr.isatty() else NoBar
        return Path(snapshot_download(repository, revision=revision, tqdm_class=bar, **wanted))

    folder = fetch([], revision, is_large=False)
    if not any(folder.glob("*.json")):
        raise CompileError(
            f"{name} has no config.json; if it holds GGUF files, name one: {repository}/FILE.gguf"
        )
    for weights in WEIGHTS:
        # The modules of sentence-transformers have subfolders, each with weights of its own.
        lacking = {x.parent for x in folder.rglob("config.json") if not _has_weights(x.parent)}
        if patterns := [str((x / weights).relative_to(folder)) for x in lacking]:
            # The folder is named after its commit, so a push meanwhile cannot mix two versions.
            fetch(patterns + _list_shards(folder, weights), folder.name, folder in lacking)
    return folder


def _has_weights(folder: Path) -> bool:
    for weights in WEIGHTS:
        shards = _list_shards(folder, weights)
        if (folder / weights).is_file() or (shards and all((folder / x).is_file() for x in shards)):
            return True
    return False


def download(name: str) -> Path:
    """Returns a folder or a GGUF file in the hub's own cache, which also serves when offline."""
    require_extra("text", "downloading a model", "huggingface_hub")
    from huggingface_hub import errors, hf_hub_download

    match = _NAME.fullmatch(name)
    assert match
    repository, file, revision = match.group("repository", "file", "revision")
    try:
        if file:
            return Path(hf_hub_download(repository, file[1:], revision=revision))
        return _download_folder(name, repository, revision)
    except errors.GatedRepoError:
        advice = f"accept its terms at https://huggingface.co/{repository}, and run 'hf auth login'"
        raise CompileError(f"{name} is gated; {advice}") from None
    except errors.RepositoryNotFoundError:
        advice = "check the spelling or, if it is private, run 'hf auth login'"
        raise CompileError(f"{name} is no folder here, and no model on the hub; {advice}") from None
    except errors.RevisionNotFoundError:
        raise CompileError(f"{repository} has no revision {revision!r}") from None
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        if isinstance(refusal := error.__cause__, errors.HfHubHTTPError):
            raise CompileError(
                f"the hub answers {refusal.response.status_code} for {name}; check the name and "
                "your access to it, or pass a folder that holds the model"
            ) from None
        raise CompileError(
            f"{name} has not been downloaded, and the hub cannot be reached; go online and unset "
            "HF_HUB_OFFLINE, or pass a folder that holds the model"
        ) from None
    except errors.EntryNotFoundError:
        raise CompileError(f"{repository} has no file {file[1:]!r}") from None
    except (errors.HfHubHTTPError, errors.HFValidationError) as error:
        raise CompileError(f"cannot download {name}: {error}") from None
