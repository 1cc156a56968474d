"""Every command and code sample of the manual and of --help."""

import contextlib
import json
import re
import shlex
import shutil
import socket
from pathlib import Path

import numpy as np
import onnx
import torch

import decoders
import quantc
import quantc.ray
import tiny_decoders
import tiny_encoders
import tiny_speech
from harness import BIN, ROOT, call, distance
from manual import EXAMPLE, read_blocks, run_page
from onnx_text import run_reference
from servers import Client, serve_by_command

# Their commands download, and run in `tools/dev bench install`.
DOWNLOADING = {"install.md", "search.md"}
SCORES = "rises 0.939, falls 0.003, flat 0.057\nrises 0.003, falls 0.939, flat 0.057\n"


def test_no_page_is_left_out():
    tested = set(re.findall(r'run_page\("docs/(\w+\.md)"', Path(__file__).read_text()))
    for page in (ROOT / "docs").glob("*.md"):
        blocks = [code for language, code in read_blocks(page) if language in ("sh", "python")]
        if not all(code.startswith("tools/dev") for code in blocks):
            assert page.name in tested | DOWNLOADING


def test_links_lead_somewhere():
    for page in *ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md"):
        for name, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
                ]


def write_minilm_stand_in(folder):
    """A small encoder with the files and the names of sizes that the published one has."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    (folder / "onnx").mkdir(parents=True)
    model = onnx.load("model_quantized.onnx")
    for port in model.graph.input:
        batch, length = port.type.tensor_type.shape.dim
        batch.dim_param, length.dim_param = "batch_size", "sequence_length"
    onnx.save(model, folder / "onnx/model_quantized.onnx")
    words = {"?": 0, "something": 1, "to": 2, "eat": 3, "Fresh": 1, "bread": 2, ".": 3}
    tokenizer = Tokenizer(models.WordLevel(words, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    saved = json.loads(tokenizer.to_str())
    saved["model"]["vocab"] = words  # Saving keeps only one word of each number.
    (folder / "tokenizer.json").write_text(json.dumps(saved))


def test_readme(workspace):
    write_minilm_stand_in(workspace / "build/minilm")
    tiny_encoders.write_embedder(workspace / "sentence-transformers/all-MiniLM-L6-v2")
    (workspace / "docs").symlink_to(ROOT / "docs")
    model = torch.nn.Sequential(torch.nn.Embedding(9, 4))
    ids = torch.ones((2, 3), dtype=torch.int64)
    scope, printed = run_page("README.md", {"quantc": quantc, "converted": model, "ids": ids})
    assert "from float, over 8 samples" in printed and len(scope["vectors"]) == 2
    assert '"median_ms"' in printed and "Fresh bread.\n" in printed
    assert torch.equal(scope["run"](ids[:1]), model(ids[:1]))
    assert (EXAMPLE / "classify.c").read_text() in (ROOT / "README.md").read_text()


def test_models(workspace):
    """A folder comes before a name on the hub."""
    tiny_encoders.write_embedder(workspace / "sentence-transformers/all-MiniLM-L6-v2")
    tiny_encoders.write_reranker(workspace / "cross-encoder/ms-marco-MiniLM-L6-v2")
    tiny_decoders.write_decoder(workspace / "HuggingFaceTB/SmolLM2-135M-Instruct")
    tiny_speech.write_whisper(workspace / "openai/whisper-tiny")
    tiny_speech.write_recording(workspace / "speech.wav")
    scope, printed = run_page("docs/models.md")
    assert "mean cosine" in printed and " --> " in printed
    np.testing.assert_array_equal(np.load("vectors.npy"), scope["vectors"])
    np.testing.assert_array_equal(
        quantc.from_pretrained("minilm").encode("A first text"), scope["vectors"][0]
    )
    assert scope["best"][0]["score"] == max(scope["scores"])
    assert scope["reply"].tokens and scope["text"].segments
    # This page takes the decoder that the last one has built.
    scope = run_page("docs/sampling.md")[0]
    assert len(scope["reply"].logprobs) == len(scope["reply"].tokens) > 0
    assert all(reply.ending for reply in scope["replies"])


def test_tools(workspace):
    source = workspace / "HuggingFaceTB/SmolLM2-135M-Instruct"
    tiny_decoders.write_decoder(source, max_position_embeddings=1024)
    scope = run_page("docs/tools.md")[0]
    assert scope["mood"] in ("happy", "sad") and scope["city"] in ("Oslo", "Rome")
    assert scope["reply"].finish_reason == "tool_calls" and not scope["answer"].tool_calls


def test_architecture(workspace):
    assert "llvm.func" in run_page("docs/architecture.md")[1]


def test_usage(workspace):
    assert '"median_ms"' in run_page("docs/usage.md")[1]


def test_interface(workspace):
    scope = run_page("docs/interface.md")[0]
    assert scope["passed_over"] == ["--quantize-float"]
    assert {each["kind"] for each in scope["diagnostics"]} == {"progress", "skipped-flag"}


def test_onnx(workspace):
    printed = run_page("docs/onnx.md")[1]
    assert all(text in printed for text in ('"median_ms"', "GMAC/s", "from float"))


def test_embedding(workspace):
    printed = run_page("docs/embedding.md")[1]
    assert printed.count(SCORES) == 2
    assert "rises 0.939\n" in printed
    assert call(workspace / "classify_rs").stdout == "[0.939, 0.003, 0.057]\n"
    assert call(workspace / "classify", cwd="/").stdout == SCORES
    (command,) = re.findall(r"`(cc classify.c .*)`", (ROOT / "README.md").read_text())
    assert command in (ROOT / "docs/embedding.md").read_text()


def test_python(workspace):
    scope = run_page("docs/python.md")[0]
    inputs = scope["ids"], np.ones_like(scope["ids"])
    assert distance(scope["states"], run_reference("model.onnx", *inputs)[0]) < 0.05
    np.testing.assert_array_equal(scope["states"], scope["model"](*inputs))


def test_pytorch(workspace):
    model = run_page("docs/pytorch.md")[0]["model"]
    libraries = sorted(workspace.glob("*.so"))
    assert [path.stem for path in libraries] == [
        "eager",
        "exported",
        "fx",
        "pt2e",
        "restored",
        "torchao",
    ]
    x = torch.randn(3, 16)
    for library in libraries:
        assert distance(quantc.load(library)(x).numpy(), model(x).detach().numpy()) < 0.1, library


def test_quantization(workspace):
    module, batches = torch.nn.Linear(32, 8), list(torch.randn(8, 16, 32))
    names = {"quantc": quantc, "module": module, "batches": batches}
    run = run_page("docs/quantization.md", names)[0]["run"]
    assert distance(run(batches[0]).numpy(), module(batches[0]).detach().numpy()) < 0.02
    assert "<svg" in Path("report.html").read_text()


def test_generation(workspace, capsys):
    from tokenizers import Tokenizer, models, pre_tokenizers

    text = "? Once upon a time And then translate English to German : Good morning"
    words = text.split() + [f"w{i}" for i in range(decoders.VOCABULARY - len(text.split()))]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    for folder in Path("smol"), Path("t5"):
        folder.mkdir()
        tokenizer.save(str(folder / "tokenizer.json"))
    decoders.write_int4(Path("smol"))
    decoders.write_translator(Path("t5"), is_merged=True)
    Path("t5/generation_config.json").write_text('{"decoder_start_token_id": 0}')
    scope = run_page("docs/generation.md")[0]
    first, second, translation = map(str.split, capsys.readouterr().out.splitlines())
    story = tokenizer.decode(scope["state"].tokens).split()
    assert story == [*words[1:5], *first, "And", "then", *second] and first and second
    assert translation == tokenizer.decode(scope["heard"].tokens[1:]).split() != []


def test_scale(workspace):
    embedder = tiny_encoders.build(
        tiny_encoders.write_embedder(workspace / "tiny"), weights="float"
    )
    Path("minilm").symlink_to(embedder.folder)
    with quantc.ray._connect(None):
        scope = run_page("docs/scale.md")[0]
    for row in scope["vectors"].to_pylist():
        assert row["embedding"] == embedder.encode(row["text"]).tolist()
    assert len(scope["vectors"]) == 2
    rows = scope["embedded"].to_pylist()
    assert len(rows) == 2
    for row in rows:
        ids = np.array([row["ids"]])
        expected = run_reference("model.onnx", ids, np.ones_like(ids))[0][0].mean(0)
        assert distance(np.array(row["embedding"]), expected) < 0.05


def test_serving(workspace, capsys):
    """Both servers get free ports in place of the page's."""
    from ray import serve

    # Built folders stand for the names, which saves each process the import of PyTorch.
    for name, write in {
        "sentence-transformers/all-MiniLM-L6-v2": tiny_encoders.write_embedder,
        "HuggingFaceTB/SmolLM2-135M-Instruct": tiny_decoders.write_decoder,
    }.items():
        built = quantc.from_pretrained(write(workspace / "sources" / name), weights="float")
        shutil.copytree(built.folder, name)
    Path("smol").symlink_to(name)
    command = read_blocks("docs/serving.md")[0][1]
    assert command.startswith("quantc serve ")
    with serve_by_command(*shlex.split(command)[2:]) as own, quantc.ray._connect(None):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            ray_port = probe.getsockname()[1]
        ports = {"8000": str(own.port), "8080": str(ray_port)}

        def edit(code):
            return "" if code == command else re.sub("8000|8080", lambda x: ports[x[0]], code)

        try:
            scope, printed = run_page("docs/serving.md", edit=edit)
            with contextlib.closing(Client(ray_port)) as replica:
                answer = replica.post("chat/completions", messages=scope["messages"], max_tokens=20)
        finally:
            serve.shutdown()
    text = answer.json()["choices"][0]["message"]["content"]
    assert text and text in capsys.readouterr().out and len(scope["vector"]) > 1
    assert json.JSONDecoder().raw_decode(printed)[0]["choices"] == answer.json()["choices"]


def test_the_examples_in_help(workspace):
    # The commands before these take models from the hub.
    overview = call("quantc", "--help").stdout.partition("Commands for a MODEL")[2]
    commands = re.findall(r"^  (\w+) +- ", overview, re.MULTILINE)
    assert len(commands) == 7
    # Later examples use what earlier ones write.
    commands.sort(key=lambda name: name not in ("compile", "quantize"))
    for program in [*(["quantc", name] for name in commands), ["quantc-run"]]:
        examples = re.findall(r"^  (quantc.*)", call(*program, "--help").stdout, re.MULTILINE)
        assert examples
        for example in map(shlex.split, examples):
            assert example[: len(program)] == program
            call(BIN / example[0], *example[1:])
