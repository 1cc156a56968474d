"""A bad model gets a message that names the cause, and exit status 1."""

import os

import numpy as np
import onnx
import pytest

from harness import interpreted, quantc
from onnx_text import parse, save

GOOD = "(float[n,2] x) => (float[n,2] y) <float[2] b = {1,2}> { y = Add(x,b) }"


def refusal(path, *flags):
    """The lines of the message, without the file's name."""
    output = path.parent / "model.so"
    lines = quantc("compile", path, *flags, "-o", output, status=1).stderr.splitlines()
    assert not output.exists()
    assert all(line.startswith(f"{path}: ") for line in lines)
    return [line.removeprefix(f"{path}: ") for line in lines]


def test_missing_file(tmp_path):
    assert refusal(tmp_path / "absent.onnx") == ["error: cannot open: No such file or directory"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"<!DOCTYPE html>", "not an ONNX model"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_not_onnx(tmp_path, content, cause):
    (tmp_path / "model.onnx").write_bytes(content)
    (line,) = refusal(tmp_path / "model.onnx")
    assert cause in line


def test_truncated_anywhere(tmp_path):
    model = parse(GOOD)
    del model.opset_import[1:]
    content = model.SerializeToString()
    for length in range(1, len(content), 3):
        (tmp_path / "model.onnx").write_bytes(content[:length])
        (line,) = refusal(tmp_path / "model.onnx")
        assert "truncated" in line


def test_all_unsupported_operators_are_listed(tmp_path):
    graph = """(float[2] x) => (float[2] y) {
        [first] a = Det(x) [second] b = Det(a) c = Relu(b) y = acme.Magic(c) }"""
    assert refusal(save(tmp_path, graph)) == [
        "error: operator Det is not supported; used by 'first', 'second'",
        "error: operator acme.Magic is not supported; used by 'y'",
    ]


@pytest.mark.parametrize(
    ("inputs", "nodes", "message"),
    [
        ("float[2] x", "y = Relu<slope=1>(x)", "Relu 'y': attribute 'slope' is not supported"),
        ("float[2] x", "y = Softmax<axis=1>(x)", "Softmax 'y': axis 1 does not exist at rank 1"),
        ("float[2] x", "y = Softmax<axis=1.0>(x)", "'axis' has type FLOAT, expected INT"),
        ("float[2] x", "y = Add(x)", "Add 'y': input 1 is missing"),
        ("float[2] x", "y = Relu(x,x)", "Relu 'y': has 2 inputs, expected at most 1"),
        ("float[2] x", "y = Relu(w)", "Relu 'y': 'w' is not an input"),
        ("float[2] x", "y = Relu(x) y = Abs(x)", "Abs 'y': output 'y' is already defined"),
        ("float[2] x, float[3] w", "y = Add(x,w)", "Add 'y': sizes 3 and 2 must be equal"),
        ("float[2] x, int8[2] w", "y = Add(x,w)", "Add 'y': 'qc.add' op requires the same element"),
        ("string[2] x", "y = Identity(x)", "input 'x': element type STRING is not supported"),
        ("float[1,1,1,1,1,1,1,1,1] x", "y = Relu(x)", "rank 9 is above the limit of 8"),
        ("float[2] x", "y = Add(x,z) z = Relu(y)", "Add 'y': its inputs depend on a cycle"),
        ("float[1,1,2] x", "y, i = Relu(x)", "output 'i' is not supported"),
        ("float[1,1,2] x", "y = MaxPool<kernel_shape=[3]>(x)", "size 2 must be at least 3"),
        ("float[1,1,2] x", "y = Conv<strides=[0]>(x,x)", "expected 1 strides, each at least 1"),
        ("float[2] x", 'y = Gelu<approximate="x">(x)', "approximate 'x' is not one of none, tanh"),
        ("float[2] x", 'y = Einsum<equation="ij">(x)', "equation 'ij' does not fit the operands"),
        ("float[2] x", "y = Cast<to=14>(x)", "Cast 'y': element type COMPLEX64 is not supported"),
        ("float[2] x, bool c", "y = If(c)", "If 'y': attribute 'then_branch' is missing"),
        ("float[2] x, bool t", "y = Dropout(x,,t)", "Dropout 'y': training mode is random"),
        ("float[n,m] x", "y = Squeeze(x)", "Squeeze 'y': without axes, the rank would depend on n"),
        ("float[2] x, int64[1] s", "y = ReduceSum(x,s)", "ReduceSum 'y': 's' depends on"),
        ("float[2] x, int64[n] s", "y = Reshape(x,s)", "Reshape 'y': 's' decides a shape"),
    ],
)
def test_bad_node(tmp_path, inputs, nodes, message):
    (line,) = refusal(save(tmp_path, f"({inputs}) => (float[2] y) {{ {nodes} }}"))
    assert message in line


def test_axes_from_values_point_at_their_source(tmp_path):
    graph = "(float[4] x, int64[4] m) => (float y) { [count] k = ReduceSum(m) y = Unsqueeze(x,k) }"
    error, note = refusal(save(tmp_path, graph))
    assert error.startswith("error: Unsqueeze 'y': 'k' depends on tensor values")
    assert note.startswith("note: ReduceSum 'count': computed here")


def test_data_that_disagrees_with_its_shape(tmp_path):
    model = parse(GOOD)
    model.graph.initializer[0].raw_data = b"abcd"
    onnx.save(model, tmp_path / "model.onnx")
    assert refusal(tmp_path / "model.onnx") == [
        "error: initializer 'b': the data has 4 bytes, but shape [2] needs 8"
    ]


@pytest.fixture
def external(tmp_path):
    """A model whose weights are at an odd offset of a linked side file."""
    model = parse(GOOD)
    tensor = model.graph.initializer[0]
    del tensor.float_data[:]
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights.bin")
    tensor.external_data.add(key="offset", value="3")
    (tmp_path / "blob").write_bytes(b"..." + np.array([5, 6], np.float32).tobytes())
    (tmp_path / "weights.bin").symlink_to("blob")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    return tmp_path / "model.onnx"


def test_external_data(external):
    assert interpreted(external)(np.ones((1, 2), np.float32))[0].tolist() == [[6, 7]]
    os.truncate(external.with_name("blob"), 10)
    assert refusal(external) == ["error: initializer 'b': external data 'weights.bin' is truncated"]
    external.with_name("blob").unlink()
    assert "cannot read external data 'weights.bin'" in refusal(external)[0]


def test_external_data_outside_the_folder(external):
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../blob"
    inner = external.parent / "inner/model.onnx"
    inner.parent.mkdir()
    inner.write_bytes(model.SerializeToString())
    assert "must lie inside the model's folder" in refusal(inner)[0]


@pytest.mark.parametrize("link", ["weights.bin", "folder"])
def test_external_data_behind_a_link_that_leads_out(external, link):
    """The name of the outer folder starts like that of the model's."""
    inner, outer = external.with_name("in"), external.with_name("in-truth-outside")
    inner.mkdir()
    outer.mkdir()
    external.with_name("blob").rename(outer / "weights.bin")
    model = onnx.load(external, load_external_data=False)
    if link == "folder":
        model.graph.initializer[0].external_data[0].value = "folder/weights.bin"
    (inner / link).symlink_to(outer if link == "folder" else outer / link)
    (inner / "model.onnx").write_bytes(model.SerializeToString())
    assert "must lie inside the model's folder, but leads to" in refusal(inner / "model.onnx")[0]


def test_external_data_that_is_a_pipe(external):
    external.with_name("blob").unlink()
    os.mkfifo(external.with_name("blob"))
    assert "is not a regular file" in refusal(external)[0]


@pytest.mark.parametrize("shared", [[], ["weights.bin"], ["model.onnx", "weights.bin"]])
def test_external_data_in_the_cache_of_hugging_face(external, shared):
    hub = external.with_name("hub")
    snapshot = hub / "models--a--b/snapshots/1/onnx"
    for folder in snapshot, hub / "models--a--b/blobs", hub / "blobs/00", hub / "blobs/01":
        folder.mkdir(parents=True)
    (marker := hub / "blobs/.huggingface-shared-blobs").touch()
    for number, name in enumerate(["model.onnx", "weights.bin"]):
        blob = external.with_name(name).resolve().rename(hub / f"models--a--b/blobs/{number}")
        (snapshot / name).symlink_to(f"../../../blobs/{number}")
        if name in shared:
            blob.symlink_to(blob.rename(hub / f"blobs/0{number}/large"))
    path = snapshot / "model.onnx"
    assert interpreted(path)(np.ones((1, 2), np.float32))[0].tolist() == [[6, 7]]
    if shared:
        marker.unlink()
        assert "must lie inside the model's folder" in refusal(path)[0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dim", "m=2"], "the model has no open size named 'm'; it has n"),
        (["--input-shape", "f32:1,3"], "input 'x' is f32[n, 2], but --input-shape says f32[1, 3]"),
        (["--input-shape", "w=f32:1,2"], "the model has no input named 'w'"),
        (["--input-shape=f32:1,2"] * 2, "no input is left for --input-shape [1, 2]"),
    ],
)
def test_flags_that_do_not_fit_the_model(tmp_path, flags, message):
    (line,) = refusal(save(tmp_path, GOOD), *flags)
    assert message in line
