"""The compiler as a sequence of named passes."""

import graphlib
import re
from collections import defaultdict

import pytest

from harness import BIN, ROOT, call, quantc
from qc_text import Function

TARGETS = "x86-avx2,x86-amx"
PIPELINES = ["--qc-optimize", f"--qc-legalize=targets={TARGETS}", "--qc-plan", "--plan-to-llvm"]


def quant_opt(text, *flags):
    return call(BIN / "quant-opt", *flags, input=text).stdout


def list_passes(text):
    """Each pass of the pipelines, as a pipeline of its own."""
    dump = call(BIN / "quant-opt", *PIPELINES, "--dump-pass-pipeline", input=text).stderr
    anchors = []
    for name, options, opens in re.findall(
        r"([a-z][\w.-]+|\))(\{(?:[^{}]|\{.*?\})*\})?(\()?", dump.split(":\n")[1]
    ):
        if name == ")":
            anchors.pop()
        elif opens:
            anchors.append(name)
        else:
            yield "(".join([*anchors, name + options]) + ")" * len(anchors)


@pytest.fixture
def imported():
    model = ROOT / "test/EndToEnd/models/distilbert-legacy.onnx"
    return quantc("quantize", model, "--dynamic", "-o", "-").stdout


def test_the_ir_after_each_pass_can_be_parsed_again(imported):
    text, passes = imported, list(list_passes(imported))
    assert len(passes) > 40
    for pipeline in passes:
        text = quant_opt(text, f"--pass-pipeline={pipeline}", "--mlir-print-debuginfo")
    assert "llvm.func" in text
    assert not re.search(r"= (qc|vector|arith|scf|math)\.", text)
    functions = re.compile(r"^  llvm.func.*?^  }", re.DOTALL | re.MULTILINE)
    assert functions.findall(quant_opt(text)) == functions.findall(quant_opt(imported, *PIPELINES))


def test_emit_kernels_prints_what_the_pipelines_give():
    model = ROOT / "docs/example/classifier.mlir"
    plan = quantc("compile", model, "--target", "x86-avx2", "--emit", "kernels", "-o", "-").stdout
    by_name = quant_opt(
        model.read_text(), "--qc-optimize", "--qc-legalize=targets=x86-avx2", "--qc-plan"
    )
    assert "plan.dispatch" in by_name
    # The first line holds the format's version.
    assert quant_opt(plan).splitlines()[1:] == by_name.splitlines()[1:]


def test_compile_takes_the_flags_of_mlir(tmp_path):
    command = "compile", ROOT / "docs/example/classifier.mlir", "-o", tmp_path / "model.so"
    dumps = quantc(*command, "--mlir-print-ir-after-all").stderr
    named = set(re.findall(r"IR Dump After .*\(([\w-]+)\)", dumps))
    assert {
        "qc-form-integer-ops",
        "qc-fuse-kernels",
        "plan-chain-nests",
        "convert-func-to-llvm",
    } < named
    one = quantc(*command, "--mlir-print-ir-after=qc-fuse-kernels").stderr
    assert one.count("IR Dump") == 1
    assert "qc.kernel" in one
    report = quantc(*command, "--mlir-timing").stderr
    assert all(name in report for name in ("Import", "PackProductsPass", "Generate machine code"))


def test_a_plan_is_refused_as_a_model(tmp_path):
    plan = tmp_path / "plan.mlir"
    quantc("compile", ROOT / "docs/example/classifier.mlir", "--emit", "kernels", "-o", plan)
    assert "quant-opt" in quantc("compile", plan, "-o", tmp_path / "model.so", status=1).stderr


def test_kernels_grow_linearly_with_the_layers_of_a_dense_block(tmp_path):
    def count_kernels(layers):
        f = Function()
        parts = [f.input("f32", "n", 8)]
        for count in range(1, layers + 1):
            joined = f.op("concat", *parts, shape=("n", 8 * count), attributes="axis = 1 : si64")
            weights = f.input("f32", 8, 8 * count)
            parts.append(f.op("dense", f.op("exp", joined), weights, shape=("n", 8)))
        model = f.save(tmp_path / "model.mlir", parts[-1:])
        return quantc("compile", model, "--emit", "kernels", "-o", "-").stdout.count("plan.kernel")

    assert count_kernels(24) <= 5 * count_kernels(6)


def test_no_files_of_code_generation_depend_on_each_other_in_a_circle():
    """A file depends on those that define the functions which it calls."""
    folders = [
        "CodeGen/Legalize",
        "CodeGen/Plan",
        "CodeGen/Emit",
        "CodeGen/Object",
        "Emitter",
        "Target",
    ]
    definer, needed = {}, defaultdict(set)
    for folder in folders:
        for source in (ROOT / "lib" / folder).rglob("*.cpp"):
            library = f"lib/CMakeFiles/Quantc{folder.replace('/', '')}.dir"
            built = BIN.parent / library / f"{source.relative_to(ROOT / 'lib')}.o"
            symbols = call("llvm-nm-22", built).stdout
            definer |= dict.fromkeys(re.findall(r" T (\S+)", symbols), source)
            needed[source] = set(re.findall(r" U (\S+)", symbols))
    graph = {
        source: {definer[n] for n in names if n in definer} for source, names in needed.items()
    }
    assert sum(map(len, graph.values())) > len(graph)
    graphlib.TopologicalSorter(graph).prepare()
