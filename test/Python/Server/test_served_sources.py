"""Which of a server's sources get which flags of the build."""

import argparse

import pytest

from quantc.builder import building
from quantc.commands import serve
from quantc.commands.flags import open_models
from quantc.compiler.errors import ArgumentError
from quantc.tasks.folder import BuiltFolder
from tiny_decoders import write_decoder
from tiny_encoders import write_embedder


def open_sources(*words):
    serve.add_flags(parser := argparse.ArgumentParser())
    flags = parser.parse_args([*map(str, words), "--threads=1"])
    return open_models(flags, None, flags.sources)


def test_each_flag_goes_to_the_sources_that_it_suits(tmp_path, monkeypatch, reranker):
    monkeypatch.setenv("QUANTC_CACHE", str(tmp_path / "cache"))
    sources = write_embedder(tmp_path / "embed"), write_decoder(tmp_path / "chat"), reranker.folder
    words = *sources, "--kv-cache=int8", "--context=24", "--weights=float"
    embedder, model, _ = open_sources(*words)
    assert model.generator.context_length == 24
    assert BuiltFolder.read(model.folder).report["kv_cache"] == "int8"
    assert BuiltFolder.read(embedder.folder).report["weights"] == "float"
    # The next start finds the tasks in the cache, and so loads no PyTorch.
    monkeypatch.delattr(building, "_import_pipeline")
    assert open_sources(*words)[1].folder == model.folder


@pytest.mark.parametrize("flag", ["--kv-cache=int8", "--context=24", "--weights=int8"])
def test_a_flag_that_would_go_unheeded_is_refused(embedder, reranker, text_generator, flag):
    for other in reranker, text_generator:
        with pytest.raises(ArgumentError, match=r"is built already.*build the model again"):
            open_sources(other.folder, embedder.folder, flag)
