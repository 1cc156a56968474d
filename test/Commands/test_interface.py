"""What a program that runs quantc relies on: JSON, and flags that may be passed over."""

import json
import resource
from pathlib import Path

import numpy as np
import onnx
import pytest

import float_models
from harness import ROOT, quantc
from onnx_text import parse, save

GRAPH = """(float[n,m] x, float[1] gain) => (float[2,k] y) <int64[2] shape = {2, -1}>
    { [fold] r = Reshape(x, shape) y = Mul(r, gain) }"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(GRAPH), "m.onnx")


def diagnose(*arguments, **options):
    lines = quantc(*arguments, "--diagnostics=json", **options).stderr.splitlines()
    return [each for each in map(json.loads, lines) if each["kind"] != "progress"]


def compile_with(*flags, model="m.onnx"):
    """Returns the result, and the flags of the warnings."""
    done = quantc("compile", model, "-o", "m.so", "--json", "--diagnostics=json", *flags)
    told = [x for x in map(json.loads, done.stderr.splitlines()) if x["kind"] == "skipped-flag"]
    result = json.loads(done.stdout)
    skipped = [flag["text"] for flag in result["flags"] if not flag["applied"]]
    assert [each["message"].split()[0] for each in told] == skipped
    return result["summary"]["built"]["options"][1:], skipped


def test_an_error_names_its_file_and_node():
    graph = "(float[2,3] x) => (float[2,3] y) { [head] y = MatMul(x, x) }"
    path = save(Path(), graph)
    (error,) = diagnose("inspect", path, status=1)
    text = quantc("inspect", path, status=1).stderr
    assert text == f"{path}: error: MatMul 'head': {error.pop('message')}\n"
    assert error == {
        **{"severity": "error", "kind": "model", "file": str(path), "node": "MatMul 'head'"},
        **{"line": 0, "column": 0, "notes": []},
    }


def test_an_error_in_text_has_a_place_and_notes():
    Path("m.mlir").write_text("func.func @main(%x: f32,\n  %x: f32) { return }")
    (error,) = diagnose("inspect", "m.mlir", status=1)
    assert (error["line"], error["column"]) == (2, 3)
    assert [(x["severity"], x["line"]) for x in error["notes"]] == [("note", 1)]


@pytest.mark.parametrize(
    ("command", "status", "kind", "file"),
    [
        ("compile m.onnx -o m.so --dmi=n=1", 2, "usage", ""),
        ("compile m.onnx", 2, "usage", ""),
        ("compile m.onnx -o m.so --dim=n", 2, "usage", ""),
        ("compile m.onnx -o m.so --dim=rows=1", 1, "model", "m.onnx"),
        ("compile m.onnx -o absent/m.so", 1, "system", "m.onnx"),
        ("compile m.onnx -o m.onnx", 1, "system", "m.onnx"),
        ("compile m.onnx -o m.so --fix-input=gain=absent.npy", 1, "model", "absent.npy"),
        ("eval m.onnx --output-dir out", 1, "model", "m.onnx"),
    ],
)
def test_kinds(command, status, kind, file):
    (error,) = diagnose(*command.split(), status=status)
    assert (error["severity"], error["kind"], error["file"]) == ("error", kind, file)


def test_the_result_of_compiling(tmp_path):
    np.save("x.npy", np.ones((2, 2), "f4"))
    flags = "--fix-input=x=x.npy", "--optional", "--fix-input=gain=0.5", "--dim=rows=1"
    result = json.loads(quantc("compile", "m.onnx", "-o", "m.so", "--json", *flags).stdout)
    assert result.pop("summary") == json.loads(quantc("inspect", "m.so", "--json").stdout)
    keys = "name", "subject", "text", "optional", "applied"
    assert [[flag[key] for key in keys] for flag in result.pop("flags")] == [
        ["--fix-input", "x", "--fix-input=x=x.npy", False, True],
        ["--dim", "rows", "--dim=rows=1", True, False],
        ["--fix-input", "gain", "--fix-input=gain=0.5", True, True],
    ]
    assert result == {
        "output": str(tmp_path / "m.so"),
        "files": [{"path": str(tmp_path / x), "side": False} for x in ("m.onnx", "x.npy")],
        "fixed_inputs": {"x": {"file": str(tmp_path / "x.npy")}, "gain": {"value": 0.5}},
        "cache_hit": False,
        "identity": None,
    }


@pytest.mark.parametrize(
    ("flags", "applied", "skipped"),
    [
        ("--optional", "", ""),
        ("--optional --dim=n=2 --dim=a=1 --dim=b=1", "--dim=n=2", "--dim=a=1 --dim=b=1"),
        ("--optional --dim=n=2 --dim=n=1..9", "--dim=n=2", "--dim=n=1..9"),
        ("--dim=n=4 --optional --dim=n=2 --dim=m=3", "--dim=n=4 --dim=m=3", ""),
        ("--optional --padded-by=mask --fix-input=z=1", "", "--fix-input=z=1 --padded-by=mask"),
        # Here it is the Reshape that fails, which blames no flag.
        (
            "--dim=n=3 --optional --dim=m=3 --fix-input=gain=2",
            "--dim=n=3 --fix-input=gain=2",
            "--dim=m=3",
        ),
        ("--optional --dim=n=3 --dim=m=3", "--dim=n=3", "--dim=m=3"),
        ("--optional --input-shape=x=i64:2,2", "", "--input-shape=x=i64:2,2"),
    ],
)
def test_optional_flags(flags, applied, skipped):
    assert compile_with(*flags.split()) == (applied.split(), skipped.split())
    library = Path("m.so").read_bytes()
    quantc("compile", "m.onnx", "-o", "m.so", *applied.split())
    assert Path("m.so").read_bytes() == library


def test_an_optional_flag_that_the_model_needs():
    model = ROOT / "test/Import/Torch/archives/tagger-scripted.pt"
    flags = "--optional", "--dim=rows=1", "--input-shape=i64:1,8", "--padded-by=mask"
    applied, skipped = compile_with(*flags, model=model)
    assert (applied, skipped) == (["--input-shape=i64:1,8"], ["--dim=rows=1", "--padded-by=mask"])


def test_a_required_flag_wins_and_must_fit():
    for flags in "--target=x86-avx2 --optional --target=aarch64", "--optional --target=x86-avx2":
        assert "for x86-avx2," in quantc("compile", "m.onnx", "-o", "m.so", *flags.split()).stdout
    flags = "--padded-by=mask", "--optional", "--padded-by=other", "--dim=n=2"
    done = quantc("compile", "m.onnx", "-o", "m.so", *flags, status=1)
    (line,) = done.stderr.splitlines()
    assert "'mask'" in line
    for mistake in "--dmi=n=2", "--dim=n", "--dim", "word":
        quantc("compile", "m.onnx", "-o", "m.so", "--optional", mistake, status=2)


def test_a_model_from_a_pipe_is_read_once():
    """Finding the flags that fit would read it again."""
    content = Path("m.onnx").read_bytes().decode("latin-1")
    flags = "-o", "m.so", "--optional", "--dim=rows=1"
    done = quantc("compile", "/dev/stdin", *flags, status=1, input=content, encoding="latin-1")
    assert "no open size named 'rows'" in done.stderr


def test_no_flag_is_passed_over_for_a_full_disk(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    model = float_models.encoder(tmp_path / "float.onnx", layers=1)
    flags = "-o", "m.so", "--optional", "--quantize-float"
    (error,) = diagnose("compile", model, *flags, status=1, preexec_fn=limit_files)
    assert error["kind"] == "system"


def test_declarations():
    model = parse(
        """(float16[batch,3] x, int64[?] ids, float16[3] w) => (float16[rows,3] y, int64[?] z)
        <float16[3] w = {0, 0, 0}> { y = Mul(x, w) z = Neg(ids) }"""
    )
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    model.producer_name, model.domain, model.doc_string = "maker", "org.example", "a\0b"
    onnx.helper.set_model_props(model, {"labels": "é\n字", "raw": "@@"})
    Path("m.onnx").write_bytes(model.SerializeToString().replace(b"@@", b"\xff."))

    def value(name, kind, *shape, first=""):
        denotations = [first] + [""] * (len(shape) - 1)
        return {"name": name, "type": kind, "shape": list(shape), "denotations": denotations}

    quantc("compile", "m.onnx", "--dim=batch=2", "-o", "m.so")
    for path in "m.onnx", "m.so":
        assert json.loads(quantc("inspect", path, "--json").stdout)["declared"] == {
            "inputs": [
                value("x", "f16", "batch", 3, first="DATA_BATCH"),
                value("ids", "i64", None),
            ],
            "outputs": [value("y", "f16", "rows", 3), value("z", "i64", None)],
            "overridable": [value("w", "f16", 3)],
            "metadata": {
                **{"producer_name": "maker", "domain": "org.example", "description": "a\0b"},
                **{"graph_name": "main", "graph_description": "", "version": None},
                "properties": {"labels": "é\n字", "raw": "\ufffd."},
            },
        }
    quantc("compile", "m.onnx", "--emit=qc", "-o", "m.mlir")
    assert json.loads(quantc("inspect", "m.mlir", "--json").stdout)["declared"] is None


def test_an_undeclared_rank_is_no_scalar():
    onnx.save(parse("(float x) => (float[] y) { y = Neg(x) }"), "m.onnx")
    declared = json.loads(quantc("inspect", "m.onnx", "--json").stdout)["declared"]
    assert [each["shape"] for each in declared["inputs"] + declared["outputs"]] == [[], None]


def test_the_version_and_the_operators():
    told = json.loads(quantc("--version", "--json").stdout)
    text = f"quantc {told['version']}\nnative target: {told['native_target']}\n"
    assert quantc("--version").stdout == text
    assert "aten::linear" in json.loads(quantc("operators", "--json").stdout)["pytorch"]
