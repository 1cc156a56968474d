"""Sizes that depend on values, and float16."""

import numpy as np
import onnx
import pytest

import quantc as package
from harness import ALL_TARGETS, TARGETS, assert_same_bits, compiled, interpreted, quantc
from onnx_text import build, check_on, normal


def sparse(*shape):
    return np.round(normal(*shape) * 0.8)


def test_nonzero_and_what_follows(tmp_path):
    nodes = """out1 = NonZero(x) t = Transpose(out1) v = GatherND(x, t)
        b = Cast<to=9>(x) flat = Reshape(b, all) w = Compress(x, flat)
        out2 = Mul(v, w) out3 = ReduceSum(v)"""
    path = build(tmp_path, "float[n,m,3] x", "int64[1] all = {-1}", nodes)
    arrays = sparse(1, 1, 3), sparse(4, 11, 3), np.zeros((2, 2, 3), "f4"), np.ones((1, 16, 3), "f4")
    check_on(path, *([x] for x in arrays), targets=TARGETS)


def test_a_late_size_of_one_broadcasts(tmp_path):
    nodes = """u = Compress<axis=0>(x, a) v = Compress<axis=0>(x, b)
        out1 = Sub(u, v) out2 = Mul(out1, u) out3 = Add(y, u)"""
    path = build(tmp_path, "float[4,2] x, bool[4] a, bool[4] b, float[n,2] y", "", nodes)
    one, three = np.arange(4) == 2, np.arange(4) > 0
    x, sizes = normal(4, 2), [(one, three, 5), (three, one, 3), (three, three, 1), (one, ~one, 0)]
    check_on(path, *([x, a, b, normal(n, 2)] for a, b, n in sizes))
    assert "cannot broadcast" in compiled(path).refusal(x, three, np.arange(4) < 2, x[:3])


def test_bounds_from_data_on_many_axes(tmp_path):
    nodes = """out1 = Slice(x, starts, ends) out2 = Pad(x, pads)
        out3 = OneHot(starts, depth, values)"""
    inputs = "float[3,4,5,6] x, int64[4] starts, int64[4] ends, int64[8] pads, float depth"
    path = build(tmp_path, inputs, "float[2] values = {0, 1}", nodes)
    bounds = np.int64([0, 1, -3, 2]), np.int64([2, 99, -1, 5]), np.int64([0, 1, -1, 2, 1, 0, 3, -2])
    check_on(path, [normal(3, 4, 5, 6), *bounds, np.array(3, "f4")])


def test_a_fixed_size_stays_fixed_through_a_quantization(tmp_path):
    nodes = """shape = Shape(x) width = Gather(shape, second) real = Cast<to=1>(width)
        half = Div(real, two) q = QuantizeLinear(half, two) rounded = DequantizeLinear(q, two)
        size = Cast<to=7>(rounded) to = Concat<axis=0>(rest, size) out = Reshape(x, to)"""
    constants = "int64[1] second = {1}, int64[1] rest = {-1}, float two = {2}"
    path = build(tmp_path, "float[n,6] x", constants, nodes)
    check_on(path, [normal(2, 6)])
    quantc("compile", path, "--emit", "imported", "-o", tmp_path / "imported.mlir")
    assert "qc.bind_size" not in (tmp_path / "imported.mlir").read_text()


def test_compress_takes_a_shorter_condition(tmp_path):
    path = build(tmp_path, "float[2,n] x, bool[m] c", "", "out = Compress<axis=-1>(x, c)")
    check_on(path, *([normal(2, 40), sparse(m) != 0] for m in (3, 40)))


@pytest.mark.parametrize("attributes", ["", "<sorted=0>", "<axis=1>", "<axis=0, sorted=0>"])
def test_unique(tmp_path, attributes):
    nodes = f"out1, out2, out3, out4 = Unique{attributes}(x)"
    path = build(tmp_path, "int64[n,m] x", "", nodes)
    check_on(path, *([np.int64(sparse(*shape))] for shape in [(1, 1), (2, 30), (30, 2)]))


@pytest.mark.parametrize("centered", [0, 1])
def test_suppression(tmp_path, centered):
    nodes = f"out = NonMaxSuppression<center_point_box={centered}>(boxes, scores, most, iou, least)"
    inputs = "float[b,n,4] boxes, float[b,c,n] scores, int64[1] most, float[1] iou, float[1] least"
    boxes, scores = abs(normal(2, 70, 4)), np.round(normal(2, 3, 70), 1)
    settings = (100, 0.3, 0), (4, 0.9, -9), (0, 0.5, 0), (2**62, 0, 1), (5, 0.5, 9)
    cases = [[boxes, scores, np.int64([n]), *np.float32([[a], [b]])] for n, a, b in settings]
    check_on(build(tmp_path, inputs, "", nodes), *cases)


@pytest.mark.parametrize("limit", [3, 2**63 - 1])
def test_suppression_goes_on_if_the_best_boxes_overlap(tmp_path, limit):
    """The best boxes are all the same, so the first few candidates give one result."""
    nodes = "out = NonMaxSuppression(boxes, scores, most, iou)"
    constants = f"int64[1] most = {{{limit}}}, float[1] iou = {{0.5}}"
    path = build(tmp_path, "float[1,n,4] boxes, float[1,1,n] scores", constants, nodes)
    scores = np.linspace(1, 0, 60, dtype="f4").reshape(1, 1, -1)
    corners = (np.maximum(np.arange(60) - equal, 0) for equal in (0, 21, 22, 23, 50, 59))
    check_on(path, *([np.float32(x[None, :, None] + [0, 0, 1, 1]), scores] for x in corners))


@pytest.mark.parametrize(
    ("node", "lists"),
    [
        ("Reshape(x, s)", [[6, 4], [-1, 8], [0, -1], [24, 1]]),
        ("Expand(row, s)", [[5, 1], [1, 6], [0, 6]]),
        ("Tile(x, s)", [[1, 1], [2, 3]]),
        ("ConstantOfShape(s)", [[2, 0], [3, 19]]),
        ("Slice(x, s, ends)", [[0, 0], [-3, 2], [9, -99]]),
        ("Slice(x, starts, s)", [[2**63 - 1, -1], [-(2**63), 3]]),
        ("Pad(x, both)", [[1, 2], [-1, 0]]),
        ("Range(first, ten, second)", [[0, 3], [20, -4], [11, 1]]),
        ("Range(real, ten_reals, half)", [[1, 0], [12, 0]]),
    ],
)
def test_a_shape_from_data(tmp_path, node, lists):
    constants = """int64[2] ends = {3, 99}, int64[2] starts = {1, 0}, int64 zero = {0},
        int64 one = {1}, int64 ten = {10}, float ten_reals = {10}, float half = {0.5}"""
    nodes = f"""row = ReduceMax(x, axes) first = Gather(s, zero) second = Gather(s, one)
        both = Concat<axis=0>(s, s) real = Cast<to=1>(first) out = {node}"""
    path = build(tmp_path, "float[n,6] x, int64[2] s", constants + ", int64[1] axes = {0}", nodes)
    check_on(path, *([normal(4, 6), np.int64(each)] for each in lists))


def test_top_k_of_a_count_from_data(tmp_path):
    path = build(tmp_path, "float[2,n] x, int64[1] k", "", "out1, out2 = TopK(x, k)")
    check_on(path, *([normal(2, 30), np.int64([k])] for k in (1, 7, 30)))
    for k in (-1, 31):
        assert "TopK" in compiled(path).refusal(normal(2, 30), np.int64([k]))


@pytest.mark.parametrize(
    ("node", "sizes", "words"),
    [
        ("Reshape(x, s)", [5, 5], "cannot reshape"),
        ("Reshape(x, s)", [-1, -1], "-1 twice"),
        ("Reshape(x, s)", [-2, 12], "below -1"),
        ("Expand(x, s)", [3, 6], "does not fit"),
        ("ConstantOfShape(s)", [2, -1], "must be at least 0"),
    ],
)
def test_a_bad_size_names_its_node(tmp_path, node, sizes, words):
    path = build(tmp_path, "float[n,6] x, int64[2] s", "", f"out = {node}")
    inputs = normal(4, 6), np.int64(sizes)
    for program in interpreted(path), compiled(path, checked=True):
        refusal = program.refusal(*inputs)
        assert f"{node.partition('(')[0]} 'out'" in refusal and words in refusal


def test_python_gets_late_outputs_and_survives_a_huge_one(tmp_path):
    path = build(tmp_path, "int64[1] s", "", "out = ConstantOfShape(s)")
    model = package.load(compiled(path).command[-1])
    first = model([3])
    with pytest.raises(MemoryError, match="cannot allocate"):
        model([2**50])
    assert [each.shape for each in (first, model([0]), model([70]))] == [(3,), (0,), (70,)]


def test_float16_rounds_at_the_ports_and_at_casts(tmp_path):
    nodes = "a = Mul(x, x) b = Cast<to=1>(a) c = Div(b, three) y = Cast<to=10>(c) z = Cast<to=1>(y)"
    nodes += " out = Add(z, z)"
    path = build(tmp_path, "float16[n] x", "float three = {3}", nodes)
    model = onnx.load(path)
    model.graph.output.add(name="a").type.tensor_type.elem_type = 10
    onnx.save(model, path)
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        squares = np.float32(x) ** 2
        expected = [np.float32(np.float16(squares / 3)) * 2, np.float16(squares)]
    results = interpreted(path)(x)
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    for target in ALL_TARGETS:
        assert_same_bits(compiled(path, target)(x), results, target)
