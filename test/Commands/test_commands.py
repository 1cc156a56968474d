"""The command line's contract: statuses, files and printed forms."""

import hashlib
import json
import re
import resource
import signal

import numpy as np
import onnx
import pytest

from harness import (
    BIN,
    ROOT,
    Program,
    assert_same_bits,
    call,
    compiled,
    interpreted,
    quantc,
    save_inputs,
)
from onnx_text import parse, save

GRAPH = """(float[batch,4] x, float[3,2] v) => (float[batch,2] y)
    <float s = {0.5}, int8[4,3] w = {1,2,3,4,5,6,7,8,9,10,11,12}> {
    q = QuantizeLinear(x,s) d = DequantizeLinear(q,s) f = DequantizeLinear(w,s)
    [hidden] h = MatMul(d,f) [head] y = MatMul(h,v) }"""
INPUTS = np.arange(8, dtype=np.float32).reshape(2, 4), np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture
def model(tmp_path):
    return save(tmp_path, GRAPH)


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--frobnicate", "-o", "m.so"],
        ["--target", "pentium", "-o", "m.so"],
        ["--target", "x86-avx2,aarch64-neon", "-o", "m.so"],
        ["--dim", "batch=3..2", "-o", "m.so"],
        ["--input-shape", "1,4", "-o", "m.so"],
        ["--name", "my-model", "-o", "m.so"],
    ],
)
def test_usage_errors(model, flags):
    assert quantc("compile", model, *flags, status=2, cwd=model.parent).stderr
    assert list(model.parent.iterdir()) == [model]


def test_no_command_and_no_model():
    assert "expected a command" in quantc(status=2).stderr
    assert "usage:" in call(BIN / "quantc-run", status=2).stderr


def limit_file_size():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


def test_a_failed_compile_leaves_earlier_files(model):
    output = model.with_name("model.so")
    quantc("compile", model, "-o", output)
    broken = model.with_name("broken.onnx")
    broken.write_bytes(model.read_bytes()[:50])
    before = {path: path.read_bytes() for path in model.parent.iterdir()}
    quantc("compile", broken, "-o", output, status=1)
    quantc("compile", model, "-o", model, status=1)
    quantc("compile", model, "-o", output, status=1, preexec_fn=limit_file_size)
    quantc("compile", model, "-o", output, "--depfile", output, status=1)
    quantc("compile", model, "-o", output / "nowhere.so", "--depfile", broken, status=1)
    assert {path: path.read_bytes() for path in model.parent.iterdir()} == before


def test_compiling_twice_gives_the_same_bytes(model):
    outputs = [model.with_name(name) for name in ("a.so", "b.so")]
    for output in outputs:
        quantc("compile", model, "--target", "x86-64", "--name", "same", "-o", output)
    assert outputs[0].read_bytes() == outputs[1].read_bytes()


@pytest.mark.parametrize("name", ["saved.mlir", "saved.mlirbc"])
def test_a_saved_qc_file_is_the_same_model(model, name):
    saved = model.with_name(name)
    quantc("compile", model, "--emit", "qc", "-o", saved)
    expected = compiled(model)(*INPUTS)
    assert_same_bits(compiled(saved)(*INPUTS), expected)
    assert_same_bits(interpreted(saved)(*INPUTS), expected)
    assert quantc("inspect", saved).stdout == quantc("inspect", model).stdout


def test_a_qc_file_whose_function_comes_late(model):
    saved = model.with_name("saved.mlir")
    saved.write_text("//\n" * 50000 + quantc("compile", model, "--emit", "qc", "-o", "-").stdout)
    assert quantc("inspect", saved).stdout == quantc("inspect", model).stdout


def test_a_model_from_a_pipe_has_the_hash_of_its_content(model):
    script = '"$0" compile <(cat "$1") -o "$1.so" && "$0" inspect "$1.so"'
    printed = call("bash", "-c", script, BIN / "quantc", model).stdout
    assert hashlib.sha256(model.read_bytes()).hexdigest() in printed


def test_shapes_and_examples_count_in_the_order_given(tmp_path):
    model = save(tmp_path, "(float[n] a, float[m] b) => (float[k] y) { y = Concat<axis=0>(a,b) }")
    np.save(tmp_path / "b.npy", np.ones(7, np.float32))
    flags = "--input-shape", "f32:3", "--example-input", tmp_path / "b.npy"
    assert "b: f32[7]" in quantc("inspect", model, *flags).stdout


def test_inspect(model):
    library = model.with_name("model.so")
    quantc("compile", model, "--target", "aarch64", "-o", library)
    assert quantc("inspect", library).stdout.splitlines()[:-2] == [
        "input    x: f32[batch, 4]",
        "input    v: f32[3, 2]",
        "output   y: f32[batch, 2]",
        "targets  aarch64-i8mm, aarch64-dotprod, aarch64-neon",
        "int8     66.7% of 18 multiply-adds at batch=1",
        "         100.0% of those that the file quantizes",
        "float    MatMul 'head' (33.3%): neither operand is quantized",
    ]
    source, built = (json.loads(quantc("inspect", p, "--json").stdout) for p in (model, library))
    assert source == {**built, "targets": [], "built": None}
    assert built["float_products"] == [
        {"name": "MatMul 'head'", "reason": "neither operand is quantized", "macs": 6}
    ]


def test_names_stay_text(tmp_path):
    name = '*/ #error "名前\\\n\x1b[2J'
    model = parse("(float[n] x) => (float[n] y) { y = Relu(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    onnx.save(model, tmp_path / "model.onnx")
    library = tmp_path / "1 odd.name.so"
    quantc("compile", tmp_path / "model.onnx", "-o", library)
    call("clang-22", "-Werror", "-Wall", "-fsyntax-only", "-xc-header", library.with_suffix(".h"))
    assert "\x1b" not in quantc("inspect", library).stdout
    assert json.loads(quantc("inspect", library, "--json").stdout)["inputs"][0]["name"] == name
    assert "\x1b" not in Program([BIN / "quantc-run", library]).refusal(np.zeros(2, np.int8))


def test_inputs_by_name_and_as_numpy_stores_them(model, tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(INPUTS[0]))
    with (tmp_path / "v.npy").open("wb") as file:
        np.lib.format.write_array(file, INPUTS[1].astype(">f4"), version=(3, 0))
    flags = ["--input", f"v={tmp_path / 'v.npy'}", "--input", tmp_path / "x.npy"]
    for program in compiled(model), interpreted(model):
        assert_same_bits(program(flags=flags), program(*INPUTS))


def test_damaged_arrays_and_libraries(model, tmp_path):
    runner, library = compiled(model).command
    array = tmp_path / "x.npy"
    np.save(array, INPUTS[0])
    content = array.read_bytes()
    for damaged, cause in [(content[:-1], "truncated"), (content[1:], "not a .npy file")]:
        array.write_bytes(damaged)
        assert cause in call(runner, library, "--input", array, status=1).stderr
    assert "not a compiled model" in call(runner, model, status=1).stderr
    library.write_bytes(library.read_bytes()[:2000])
    assert "truncated" in call(runner, library, status=1).stderr


def test_bench_prints_one_json_line(model, tmp_path):
    for name, array in zip("xv", INPUTS, strict=True):
        np.save(tmp_path / name, array)
    flags = ["--input", "x.npy", "--input", "v.npy", "--bench", 5, "--threads", 2]
    (line,) = call(*compiled(model, "x86-avx2").command, *flags, cwd=tmp_path).stdout.splitlines()
    report = json.loads(line)
    assert 0 < report.pop("min_ms") <= report.pop("median_ms") <= report.pop("p99_ms")
    assert report == {"threads": 2, "target": "x86-avx2"}


def test_profile_names_the_nodes_and_rates_the_products(model, tmp_path):
    flags = [*save_inputs(tmp_path, INPUTS), "--profile", "--threads", 1]
    peaks, _, *rows, total = call(*compiled(model).command, *flags).stdout.splitlines()
    assert all(0 < float(rate) < 1e5 for rate in re.findall(r"(?:int8|float) ([\d.]+)", peaks))
    (head,) = (row for row in rows if "product: MatMul 'head'" in row)
    assert head.count("%") == total.count("%") == 2
    assert total.split()[1::3] == ["100.0%", "total"]
    assert sum(float(row.split()[1].rstrip("%")) for row in rows) == pytest.approx(100, abs=1)


@pytest.mark.parametrize("page", ["Dialect/dialect.md", "CodeGen/Dialect/plan.md", "passes.md"])
def test_generated_pages_are_current(page):
    generated = ROOT / "build/include/quantc" / page
    committed = ROOT / "docs" / generated.name
    assert committed.read_text() == generated.read_text(), f"copy {generated} to docs"


def test_the_operator_page_is_current():
    committed = (ROOT / "docs/operators.md").read_text()
    assert committed == quantc("operators").stdout, "run quantc operators > docs/operators.md"
