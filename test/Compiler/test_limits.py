"""Input past each limit of docs/limits.md is refused in little memory and time.

The cap is on processor time, and generous. `--durations` shows the real figures.
"""

import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper

from harness import BIN, ROOT, Program, call
from onnx_text import parse, save

ARCHIVES = ROOT / "test/Import/Torch/archives"
CAPPED = ["prlimit", f"--as={1 << 30}", "--cpu=20", BIN / "quantc"]
RELU = "(float[2] x) => (float[2] y) { y = Relu(x) }"


def refusal(path, *flags):
    (line,) = call(*CAPPED, "inspect", path, *flags, status=1).stderr.splitlines()
    return line


def write(folder, content):
    (folder / "model").write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / "model"


def with_entry(folder, archive, suffix, content):
    with zipfile.ZipFile(ARCHIVES / archive) as old, zipfile.ZipFile(folder / "model", "w") as new:
        for name in old.namelist():
            new.writestr(name, content if name.endswith(suffix) else old.read(name))
    return folder / "model"


def refusal_of_forward(folder, body):
    code = f"class GraphModule(Module):\n  def forward(self, x):\n    {body}\n    return x\n"
    model = with_entry(folder, "tagger-scripted.pt", "graph_module.py", code)
    return refusal(model, "--input-shape", "i64:n,8")


def test_nodes(tmp_path):
    graph = onnx.GraphProto(node=[helper.make_node("Relu", ["x"], ["y"])] * 1000)
    # Messages that follow each other merge.
    more = onnx.ModelProto(graph=graph).SerializeToString() * 1000
    model = write(tmp_path, parse(RELU).SerializeToString() + more)
    assert "more than 1000000 nodes" in refusal(model)


def test_nodes_of_functions_that_each_call_the_next_twice(tmp_path):
    model = parse(RELU.replace("Relu", "own.F0"))
    for level in range(25):
        callee = f"own.F{level + 1}" if level < 24 else "Relu"
        text = f'<domain: "own"> F{level} (a) => (c) {{ b = {callee}(a) c = {callee}(b) }}'
        model.functions.append(onnx.parser.parse_function(text))
    assert "more than 1000000 nodes" in refusal(write(tmp_path, model.SerializeToString()))


@pytest.mark.parametrize(("depth", "message"), [(30, "deeper than 30"), (40, "nest too deep")])
def test_branches(tmp_path, depth, message):
    model = parse(RELU)
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    graph.node.add(op_type="Relu")
    assert message in refusal(write(tmp_path, model.SerializeToString()))


def test_rank(tmp_path):
    graph = """(float[2] x) => (float[2] y) <int64[8] axes = {0,1,2,3,4,5,6,7}> {
        y = Unsqueeze(x,axes) }"""
    assert "rank 9 is above the limit of 8" in refusal(save(tmp_path, graph))


def test_elements_of_a_constant(tmp_path):
    model = parse("(float[1] x) => (float[1] y) { y = Add(x,w) }")
    model.graph.initializer.add(name="w", data_type=1, dims=[2**16, 2**16 + 1])
    assert "4294967296 elements" in refusal(write(tmp_path, model.SerializeToString()))
    text = """!t = tensor<4294967296x4294967296xi8>
        func.func @main() -> !t { %c = qc.constant dense<1> : !t  return %c : !t }"""
    assert "4294967296 elements" in refusal(write(tmp_path, text))


def test_folding_leaves_what_would_keep_growing_to_the_run(tmp_path):
    joins = " ".join(f"c{i + 1} = Concat<axis=0>(c{i},c{i})" for i in range(30))
    model = save(
        tmp_path,
        f"(float[1] x) => (float[n] y) <float[2] c0 = {{1,2}}> {{ {joins} y = Add(x,c30) }}",
    )
    assert f"f32[{2**31}]" in call(*CAPPED, "inspect", model).stdout


def test_a_size_that_each_node_makes_longer(tmp_path):
    """A late size takes the place of a slice's long formula. One in a file is refused."""
    cuts = " ".join(f"x{i + 1} = Slice(x{i},from,to,axis,step)" for i in range(60))
    graph = f"""(float[n] x0) => (float[m] x60) <int64[1] to = {{700}}, int64[1] axis = {{0}},
        int64[1] step = {{2}}> {{ n = Shape(x0) from = Neg(n) {cuts} }}"""
    assert "length" in call(*CAPPED, "inspect", save(tmp_path, graph)).stdout
    size = " * ".join(f"floordiv(a{i} + b{i}, 1)" for i in range(60))
    text = f"func.func @main(%x: tensor<?xf32, #qc.dims<{size}>>)"
    assert "more than 4096 factors" in refusal(write(tmp_path, text))


def test_brackets(tmp_path):
    deep = "[" * 1000000
    assert "deeper than 200" in refusal(write(tmp_path, f"func.func @f() attributes {{a = {deep}"))
    assert "deeper than 200" in refusal(with_entry(tmp_path, "tagger-exported.pt2", ".json", deep))
    assert "deeper than 200" in refusal_of_forward(tmp_path, f"y = {deep}")


def test_lists_may_nest_to_any_depth(tmp_path):
    model = with_entry(tmp_path, "tagger-scripted.pt", "data.pkl", b"N" + b"\x85" * 1000000 + b".")
    assert "holds weights and no graph" in refusal(model)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for i in range(9999999):\n      y = [x]", "statements"),
        ("while True:\n      x = torch.add(x, x)", "operations"),
        ("x = (self).forward(x)", "calls nest deeper than 64"),
        ("y = [1]\n    while True:\n      y = torch.add(y, y)", "items"),
        (
            "y = 1\n    while True:\n      y = torch.mul(y, torch.add(y, torch.size(x, 0)))",
            "factors",
        ),
    ],
)
def test_torchscript_that_never_ends(tmp_path, body, message):
    assert message in refusal_of_forward(tmp_path, body)


def test_an_entry_that_claims_more_than_deflate_can_hold(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.pkl", b"N.")
        archive.filelist[0].file_size = 2**30
    assert "'data.pkl' is too large" in refusal(tmp_path / "model")


def test_an_array_whose_header_claims_more_than_the_file_holds(tmp_path):
    for shape, message in [((2**40,), "truncated"), ((2**40, 2**40), "shape is invalid")]:
        with (tmp_path / "x.npy").open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        assert message in refusal(save(tmp_path, RELU), "--example-input", tmp_path / "x.npy")


def test_chains_may_be_longer_than_the_stack(tmp_path):
    steps = " ".join(f"x{i + 1} = Sub(first,x{i})" for i in range(4001))
    graph = f"""(int64[2] ids, float[3] table) => (float[2] y) {{ first = Cast<to=1>(ids)
        x0 = Neg(first) {steps} index = Cast<to=7>(x4001) y = Gather(table,index) }}"""
    model, library = save(tmp_path, graph), tmp_path / "model.so"
    call("prlimit", f"--stack={1 << 20}", BIN / "quantc", "compile", model, "-o", library)
    (got,) = Program([BIN / "quantc-run", library])(np.arange(2), np.float32([5, 6, 7]))
    assert got.tolist() == [5, 7]
