"""Finding a source, and writing and caching its folder. A stand-in takes the recipe's place."""

import json
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import huggingface_hub
import pytest
from huggingface_hub import errors

import quantc
from harness import BIN, ROOT, call
from quantc.builder import building, hub
from quantc.builder.options import BuildOptions
from quantc.builder.source import find_source
from quantc.tasks.folder import BuiltFolder, TaskKind


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QUANTC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    Path("model").mkdir()
    Path("model/config.json").write_text("{}")


@pytest.fixture
def fill(monkeypatch):
    """Its library is a copy of the configuration."""

    def copy_configuration(source, options, folder, scratch, say):
        shutil.copy(source.folder / "config.json", folder / "model.so")
        agreement = {"is_close": True, "text": "equal", "speed": ""}
        report = {"source": source.name, "weights": "float", "agreement": agreement}
        BuiltFolder(folder, TaskKind.LIBRARY, {}, report).write_manifest()

    monkeypatch.setattr(building, "_fill", stand_in := mock.Mock(side_effect=copy_configuration))
    return stand_in


def build(destination="out"):
    return building.build(find_source("model"), BuildOptions(), Path(destination), print)


def build_cached(**options):
    return building.build_cached(find_source("model"), BuildOptions(**options), print)


def list_files():
    return {str(x): x.is_file() and x.read_bytes() for x in Path().rglob("*")}


@pytest.mark.parametrize("failure", [KeyboardInterrupt, quantc.CompileError("refused")])
def test_an_interrupted_build_changes_nothing(fill, failure):
    build()
    before, fill.side_effect = list_files(), failure
    with pytest.raises((KeyboardInterrupt, quantc.CompileError)):
        build()
    assert list_files() == before


def kill_a_build(statement):
    script = f"""
import os, pathlib, signal
from quantc.builder import building, options, source
building._fill = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
given = source.find_source("model"), options.BuildOptions()
{statement}"""
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "tools/python")}
    call(sys.executable, "-c", script, status=-signal.SIGKILL, env=variables)


def test_a_killed_build_leaves_the_earlier_folder(fill):
    build()
    before = list_files()
    kill_a_build("building.build(*given, pathlib.Path('out'), print)")
    assert before.items() < list_files().items()
    Path("model/config.json").write_text("[]")
    assert build().library.read_text() == "[]"
    assert list_files().keys() == before.keys()


def test_only_a_builds_own_files_are_replaced(fill):
    build()
    Path("out/notes.txt").write_text("mine")
    before = list_files()
    for destination, cause in [
        ("out", "holds notes.txt"),
        ("model", "holds config.json"),
        ("out/notes.txt", "is a file"),
        (".", "in use"),
    ]:
        with pytest.raises(quantc.CompileError, match=cause):
            build(destination)
    assert list_files() == before


def test_the_cache_builds_once_for_each_content(fill):
    with ThreadPoolExecutor() as pool:
        (path,) = {each.path for each in pool.map(lambda _: build_cached(), range(3))}
    assert fill.call_count == 1
    assert path.parent.stat().st_mode & 0o077 == 0
    assert build_cached(weights="int16").path != path
    times = Path("model/config.json").stat()
    Path("model/config.json").write_text("[]")
    os.utime("model/config.json", ns=(times.st_atime_ns, times.st_mtime_ns))
    library = build_cached().library
    assert library.read_text() == "[]"
    library.write_text("[")
    assert build_cached().library.read_text() == "[]"


def test_naming_the_models_own_task_costs_no_second_build(fill):
    Path("model/config.json").write_text('{"model_type": "bert"}')
    assert build_cached(task=TaskKind.LIBRARY).path == build_cached().path
    assert build_cached(task="library").path == build_cached().path
    assert fill.call_count == 1
    assert build_cached(task=TaskKind.EMBEDDER).path != build_cached().path


def test_built_folders_are_listed_trimmed_and_cleared(fill, monkeypatch):
    first = build_cached().path
    assert "model, built in float" in call(BIN / "quantc", "cache", "list").stdout
    monkeypatch.setenv("QUANTC_CACHE_LIMIT", "1")
    assert build_cached(weights="int16").path.exists() and not first.exists()
    kill_a_build("building.build_cached(*given, print)")
    call(BIN / "quantc", "cache", "clear")
    assert not list(Path("cache").glob("*/*"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 99}, "^[^(]*later release"),
        ({"files": {"../model/config.json": 2}}, "outside the folder"),
        ({"files": {"model.so": 3}}, "model.so is truncated"),
        ({"files": {"tokenizer.json": 3}}, "tokenizer.json is missing"),
        ({"task": None}, "is damaged"),
    ],
)
def test_a_damaged_folder(fill, change, cause):
    manifest = build().path / "quantc.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(quantc.RunError, match=cause):
        quantc.from_pretrained("out")


@pytest.mark.parametrize(
    ("words", "cause", "status"),
    [
        ("build nobody/nothing -o out", "go online", 1),
        ("build ./absent -o out", "no such file or folder", 1),
        ("build absent.gguf -o out", "no such file or folder", 1),
        ("build model/config.json -o out", "pass its folder", 1),
        ("build . -o out", "has no config.json", 1),
        ("build model --samples absent -o out", "cannot open the samples", 2),
        ("build model", "-o", 2),
    ],
)
def test_bad_commands(words, cause, status):
    refusal = call(BIN / "quantc", *words.split(), status=status).stderr
    assert cause in refusal and "Traceback" not in refusal
    assert not Path("out").exists()


def test_nothing_is_imported_from_the_current_folder():
    for name in "quantc.py", "argparse.py":
        Path(name).write_text("raise SystemExit(9)")
    assert "usage: quantc chat" in call(BIN / "quantc", "help", "chat").stdout


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(ImportError, match=r"extra 'build'.*pip install gguf$"):
        build()


def test_a_later_tokenizers_is_refused(monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")
    with pytest.raises(ImportError, match="tokenizers<1"):
        build()


@pytest.mark.parametrize(
    ("kind", "cause"),
    [(errors.GatedRepoError, "accept its terms"), (errors.RepositoryNotFoundError, "spelling")],
)
def test_refusals_of_the_hub(monkeypatch, kind, cause):
    refuse = mock.Mock(side_effect=kind("refused", response=mock.MagicMock()))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(quantc.CompileError, match=cause):
        quantc.from_pretrained("owner/model")


def test_only_what_a_build_reads_is_downloaded(monkeypatch):
    shards = ["model-1.safetensors", "model-2.safetensors"]
    wanted = ["config.json", "model.safetensors.index.json", *shards]
    wanted += ["2_Dense/config.json", "2_Dense/pytorch_model.bin"]
    others = ["pytorch_model.bin", "modeling.py", "onnx/config.json", "consolidated.safetensors"]

    def download(repository, revision, tqdm_class, **patterns):
        assert repository == "owner/model"
        assert revision == ("snapshot" if Path("snapshot").exists() else "v2")
        for name in huggingface_hub.utils.filter_repo_objects(wanted + others, **patterns):
            Path("snapshot", name).parent.mkdir(parents=True, exist_ok=True)
            Path("snapshot", name).write_text(json.dumps({"weight_map": dict(enumerate(shards))}))
        return "snapshot"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    folder = hub.download("owner/model@v2")
    assert {str(x.relative_to(folder)) for x in folder.rglob("*.*")} == set(wanted)
