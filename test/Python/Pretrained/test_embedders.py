"""Embedders give what sentence-transformers gives."""

import json
import subprocess
import sys

import numpy as np
import pytest
import transformers
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer, models, pre_tokenizers

import quantc
from harness import ROOT, call
from tiny_encoders import build, edit_json, make_tokenizer, write_embedder, write_network

TEXTS = ["The cat.", "", " ", "What is a DOG for? ", "long " * 200, "[SEP] é 東京", "a"]
PROMPTS = {"query": "Query: ", "document": "this is about ", "other": "why "}
MODES = "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"
EMBED = sys.executable, "-m", "quantc", "embed"
IN_PACKAGE = {"cwd": ROOT / "tools/python"}


def check_equal(model, source, method="encode", texts=TEXTS, batch_size=32, **options):
    reference = getattr(SentenceTransformer(str(source)), method)
    expected = reference(texts, batch_size=batch_size, **options)
    np.testing.assert_allclose(getattr(model, method)(texts, **options), expected, atol=2e-5)


def check_bits_ignore_batch(model):
    assert np.array_equal(model.encode(TEXTS), [model.encode(text) for text in TEXTS])


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    source = write_embedder(tmp_path_factory.mktemp("embedder"))
    return source, build(source)


def test_the_default_is_int8_and_close(default):
    source, model = default
    assert model.report["weights"] == "int8"
    cosines = np.sum(model.encode(TEXTS) * SentenceTransformer(str(source)).encode(TEXTS), axis=1)
    assert cosines.min() > 0.997
    check_bits_ignore_batch(model)
    check_bits_ignore_batch(quantc.from_pretrained(model.folder, threads=1))


def test_the_library_needs_only_tokens(default):
    _, model = default
    library = quantc.load(model.folder / "model.so")
    tokens = make_tokenizer()(TEXTS, padding=True, truncation=True, return_tensors="np")
    assert library.output_names == ["sentence_embedding"]
    assert np.array_equal(library(**tokens), model.encode(TEXTS))


def test_shapes_and_wrong_arguments(default):
    _, model = default
    assert model.encode("a").shape == (32,)
    assert model.encode([]).shape == (0, 32)
    assert np.array_equal(model.encode(iter(TEXTS * 50))[-7:], model.encode(np.array(TEXTS)))
    for arguments, options, message in [
        (["a", None], {}, "text 1 is of type NoneType"),
        ({"text": "a"}, {}, "text 0 is of type dict"),
        (b"a", {}, "text 0 is of type bytes"),
        ("\udc80", {}, "no valid Unicode"),
        ("a", {"prompt_name": "quer"}, "did you mean 'query'"),
        ("a", {"truncate_dim": 0}, "at least 1"),
    ]:
        with pytest.raises(quantc.RunError, match=message):
            model.encode(arguments, **options)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_each_pooling_mode_and_prompt(tmp_path, include_prompt):
    options = {"prompts": PROMPTS, "default_prompt_name": "other", "truncate_dim": 20}
    cased = make_tokenizer(do_lower_case=False, truncation_side="left")
    source = write_embedder(
        tmp_path, MODES, include_prompt=include_prompt, dense=24, options=options, tokenizer=cased
    )
    edit_json(source / "sentence_bert_config.json", do_lower_case=True, query_length=9)
    model = build(source, weights="float")
    assert "one at a time" not in model.report["agreement"]["speed"]
    for method in "encode", "encode_query", "encode_document":
        check_equal(model, source, method)
    check_equal(model, source, prompt="", truncate_dim=7, normalize_embeddings=True)
    check_equal(model, source, prompt_name="query", truncate_dim=100)
    check_bits_ignore_batch(model)

    reference = SentenceTransformer(str(source))
    model.max_seq_length = reference.max_seq_length = 6
    np.testing.assert_allclose(model.encode(TEXTS), reference.encode(TEXTS), atol=2e-5)


def test_a_decoder_whose_tokenizer_pads_on_the_left_and_adds_nothing(tmp_path):
    pieces = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<end>", padding_side="left"
    )
    source = write_embedder(
        tmp_path, "lasttoken", family="llama", tokenizer=tokenizer, num_key_value_heads=1
    )
    model = build(source, weights="float")
    assert "one at a time" not in model.report["agreement"]["speed"]
    check_equal(model, source)
    check_bits_ignore_batch(model)


def test_a_plain_encoder_that_reads_its_padding(tmp_path):
    """MobileBERT's embedding reads the next token, and this head has no pooler to load."""
    sizes = {"embedding_size": 16, "intra_bottleneck_size": 16, "num_feedforward_networks": 1}
    source = write_network(tmp_path, "AutoModelForMaskedLM", "mobilebert", **sizes)
    model = build(source, weights="float", task="embedder")
    check_equal(model, source, batch_size=1)
    check_bits_ignore_batch(model)


DENSE = "2_Dense/config.json"


@pytest.mark.parametrize(
    ("file", "fields", "message"),
    [
        ("modules.json", {"type": "planted.Module"}, "never runs code"),
        ("modules.json", {"type": "sentence_transformers.base.model.torch"}, "never runs code"),
        ("modules.json", {"type": "sentence_transformers.models.Router"}, "has the module Router"),
        (DENSE, {"activation_function": "planted.Module"}, "no module of torch.nn"),
        ("sentence_bert_config.json", {"model_kwargs": {"use_kernels": True}}, "use_kernels"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "a SparseEncoder"),
        ("config.json", {"num_hidden_layers": 2}, "lacks weights"),
        (
            "sentence_bert_config.json",
            {"processing_kwargs": {"text": {"add_special_tokens": False}}},
            "prepares its input_ids",
        ),
    ],
)
def test_refusals(tmp_path, monkeypatch, file, fields, message):
    source = write_embedder(tmp_path / "model", dense=8)
    (source / "planted.py").write_text("raise SystemExit('it ran')")
    monkeypatch.syspath_prepend(source)
    edit_json(source / file, **fields)
    with pytest.raises(quantc.CompileError, match=message):
        build(source)


def test_the_command_writes_json_and_arrays(default, tmp_path):
    _, model = default
    printed = call(*EMBED, model.folder, "one", "--truncate-dim=5", "two", **IN_PACKAGE).stdout
    rows = np.float32([json.loads(line) for line in printed.splitlines()])
    assert np.array_equal(rows, model.encode(["one", "two"], truncate_dim=5))

    lines, output = tmp_path / "lines.txt", tmp_path / "vectors.npy"
    command = *EMBED, model.folder, "--input", lines, "-o", output
    lines.write_bytes("\ufeffone\r\n\r\nlast".encode())
    call(*command, **IN_PACKAGE)
    lines.write_bytes(b"one\ncaf\xe9\n")
    assert "line 2 of" in call(*command, status=1, **IN_PACKAGE).stderr
    assert np.array_equal(np.load(output), model.encode(["one", "", "last"]))
    assert sorted(tmp_path.iterdir()) == [lines, output]

    same = lines.rename(tmp_path / "texts.jsonl")
    failed = call(*EMBED, model.folder, "--input", same, "-o", same, status=2, **IN_PACKAGE)
    assert "holds the texts" in failed.stderr


def test_the_command_answers_each_line_as_it_comes_without_pytorch(default):
    _, model = default
    script = f"""
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
from quantc.commands.main import run_command
sys.exit(run_command("embed", [{str(model.folder)!r}]))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes, **IN_PACKAGE) as process:
        for text in "one", "two":
            print(text, file=process.stdin, flush=True)
            row = np.float32(json.loads(process.stdout.readline()))
            assert np.array_equal(row, model.encode(text))
    assert process.returncode == 0
