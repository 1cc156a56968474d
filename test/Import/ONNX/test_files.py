"""ONNX files as tools really write them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from harness import compiled, interpreted, quantc
from onnx_text import parse

X = np.array([[1, -2], [3, 4]], np.float32)


def results(folder, model, *inputs, **options):
    onnx.save(model, folder / "model.onnx", **options)
    got, again = (make(folder / "model.onnx")(*inputs) for make in (compiled, interpreted))
    assert [each.tolist() for each in got] == [each.tolist() for each in again]
    return [each.tolist() for each in got]


def test_an_untidy_graph(tmp_path):
    model = parse(
        """(float[?,2] x, float[2] b) => (float[7,7] y) <float[2] b = {10,20}, int8[9] stale>
        { y = Clip(stale,,"") stale = Add(x,b) }"""
    )
    graph = model.graph
    graph.input[0].type.tensor_type.shape.dim[1].dim_value = -1
    graph.input[0].name = graph.node[1].input[0] = "вход 入力"
    model.opset_import.add(domain="unused.domain", version=7)
    assert results(tmp_path, model, X) == [[[11, 18], [13, 24]]]


def test_empty_tensors(tmp_path):
    model = parse(
        """(float[n,2] x) => (float[n,2] joined, float[1,1] total, float[n,n] square)
        <float[0,2] none = {}> {
          joined = Concat<axis=0>(none,x) total = ReduceSum(joined)
          square = Gemm<transB=1>(x,x) }"""
    )
    assert results(tmp_path, model, X[:0]) == [[], [[0]], []]


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("kind", ["FLOAT16", "BFLOAT16", "INT4", "UINT4"])
def test_narrow_weights(tmp_path, kind, raw):
    node = "Cast<to=1>(w)" if "FLOAT" in kind else "DequantizeLinear(w,one)"
    model = parse(f"(float[3] x) => (float[3] y) <float one = {{1}}> {{ f = {node} y = Add(x,f) }}")
    values = {"INT4": [-8, 7, -1], "UINT4": [15, 0, 9]}.get(kind, [-1.5, 2**-14, 384])
    tensor = helper.make_tensor("w", getattr(TensorProto, kind), [3], values)
    model.graph.initializer.append(
        numpy_helper.from_array(numpy_helper.to_array(tensor), "w") if raw else tensor
    )
    assert results(tmp_path, model, np.zeros(3, np.float32)) == [values]


def test_quantizing_to_four_bits(tmp_path):
    model = parse(
        """(float[2,2] x) => (float[2,2] y) <float s = {0.25}>
        { q = QuantizeLinear(x,s,z) y = DequantizeLinear(q,s,z) }"""
    )
    model.graph.initializer.append(helper.make_tensor("z", TensorProto.INT4, [], [-1]))
    assert results(tmp_path, model, X) == [[[1, -1.75], [2, 2]]]


def test_one_side_file_for_each_tensor(tmp_path):
    model = parse("(float[2,2] x) => (float[2,2] y) { p = MatMul(x,w) y = Add(p,b) }")
    model.graph.initializer.extend(
        [numpy_helper.from_array(X, "w"), numpy_helper.from_array(X[0], "b")]
    )
    options = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
    assert results(tmp_path, model, X, **options) == [(X @ X + X[0]).tolist()]
    assert (tmp_path / "w").exists()


def test_external_data_beyond_4_gb(tmp_path):
    """The file is sparse, so it takes no space."""
    model, rows = parse("(int64[n] i) => (int8[n,1024] y) { y = Gather(table,i) }"), 2**21 + 1
    table = model.graph.initializer.add(name="table", data_type=TensorProto.INT8, dims=[rows, 1024])
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    table.external_data.add(key="offset", value=str(2**32))
    with (tmp_path / "table.bin").open("wb") as file:
        file.seek(2**32 + (rows - 1) * 1024)
        file.write(bytes([7] * 1024))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    (found,) = interpreted(tmp_path / "model.onnx")(np.array([0, rows - 1]))
    assert found.tolist() == [[0] * 1024, [7] * 1024]


def with_functions(graph, *functions):
    model = parse(graph)
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    model.functions.extend(onnx.parser.parse_function(header + each) for each in functions)
    return model


def test_local_functions(tmp_path):
    model = with_functions(
        """(float[2,2] x) => (float[2,2] a, float[2,2] b, float[2,2] c)
        { a = local.Leak(x) b = local.Twice<by=0.25>(x) c = local.Leak(x) }""",
        "Leak <slope: float = 0.5> (x, top) => (y)"
        "{ t = LeakyRelu<alpha: float = @slope>(x) y = Clip(t,,top) }",
        "Twice <by> (x) => (y) { t = local.Leak<slope: float = @by>(x) y = Add(t,t) }",
        "Leak (x) => (y) { y = Neg(x) }",
    )
    model.functions[2].overload = model.graph.node[2].overload = "other"
    assert results(tmp_path, model, X) == [[[1, -1], [3, 4]], [[2, -1], [6, 8]], (-X).tolist()]


def test_a_function_that_calls_itself(tmp_path):
    model = with_functions(
        "(float[2] x) => (float[2] y) { y = local.F(x) }", "F (x) => (y) { y = local.F(x) }"
    )
    onnx.save(model, tmp_path / "model.onnx")
    assert "nest deeper than 30" in quantc("inspect", tmp_path / "model.onnx", status=1).stderr


def test_a_branch_that_sizes_decide(tmp_path):
    model = parse(
        """(float[n,2] x) => (float[n,2] y) <int64 two = {2}, int64 last = {1}> {
          sizes = Shape(x) width = Gather(sizes,last) is_pair = Equal(width,two)
          y = If(is_pair) <
            then_branch = taken () => (float[n,2] a) <float k = {3}> { a = Mul(x,k) },
            else_branch = other () => (float[n,2] b) { b = Det(x) }> }"""
    )
    assert results(tmp_path, model, X) == [(3 * X).tolist()]
