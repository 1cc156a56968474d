"""Where ONNX Runtime departs from ONNX's text, and the files that it saves."""

import itertools

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from harness import compiled, interpreted
from onnx_text import build, check, check_on, normal, with_weights


def test_a_backward_slice_to_the_largest_integer(tmp_path):
    ends = 2**31 - 1, 2**31, 2**63 - 1
    nodes = " ".join(f"out{i} = Slice(x, start, end{i}, axis, step)" for i in range(len(ends)))
    path = build(tmp_path, "float[n] x", "", nodes)
    lists = {"start": -2, "axis": 0, "step": -2, **{f"end{i}": e for i, e in enumerate(ends)}}
    check(with_weights(path, **{k: np.int64([v]) for k, v in lists.items()}), sizes=(2, 7))


def test_a_backward_slice_to_an_end_from_data(tmp_path):
    constants = "int64[1] back = {-1}, int64[1] axis = {0}"
    path = build(
        tmp_path, "float[n] x, int64[1] end", constants, "out = Slice(x, back, end, axis, back)"
    )
    check_on(path, *([normal(5), np.int64([end])] for end in (1, -3, 2**31 - 1, 2**31, 2**63 - 1)))


@pytest.mark.parametrize("mode", ["VALID", "SAME_UPPER", "SAME_LOWER"])
def test_automatic_padding(tmp_path, mode):
    windows = "strides=[2]", "strides=[7]"
    dilated = "dilations=[2]", "strides=[2], dilations=[3]"
    nodes = []
    for i, (window, rounds_up) in enumerate(itertools.product(windows + dilated, (0, 1))):
        common = f'{window}, auto_pad="{mode}"'
        pool = f"{common}, kernel_shape=[2], ceil_mode={rounds_up}"
        nodes += [f"out_max{i}, out_at{i} = MaxPool<{pool}>(x) out_lp{i} = LpPool<{pool}>(x)"]
        nodes += [f"out_mean{i} = AveragePool<{pool}, count_include_pad={i // 2 % 2}>(x)"]
        if window in windows and not rounds_up:
            nodes += [
                f"out_conv{i} = Conv<{common}>(x, w) out_t{i} = ConvTranspose<{common}>(x, w)"
            ]
    path = with_weights(build(tmp_path, "float[1,2,n] x", "", " ".join(nodes)), w=normal(2, 2, 2))
    check(path, sizes=range(8, 15))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_an_open_size(tmp_path, mode):
    """In float32, 90 * 1.3 is below 117. At the size 3, some scales keep the shape."""
    scales = [1, 1.3], [2, 1.2], [1, 0.7], [1, 1.5], [1, 160 / 441]
    nodes = " ".join(f'out{i} = Resize<mode="{mode}">(x, "", s{i})' for i in range(len(scales)))
    nodes += ' out_smooth = Resize<mode="linear", antialias=1>(x, "", s1)'
    nodes += f""" out = Resize<mode="{mode}", coordinate_transformation_mode="tf_crop_and_resize">
        (x, region, rows)"""
    path = build(tmp_path, "float[2,n] x", "float[4] region = {0, 0, 1, 0.5}", nodes)
    with_weights(path, rows=np.float32([2, 1]))
    with_weights(path, **{f"s{i}": np.float32(each) for i, each in enumerate(scales)})
    check_on(path, *([normal(2, n)] for n in (3, 10, 90)), tolerance=1e-4)


def test_linear_resizing_truncates_integers(tmp_path):
    nodes = 'out = Resize<mode="linear">(x, "", scales)'
    check(build(tmp_path, "int8[1,1,n,n] x", "float[4] scales = {1, 1, 2, 4}", nodes), sizes=[5])
    path = build(tmp_path, "uint8[1,1,3,7] x", "float[4] scales = {1, 1, 2.5, 1.7}", nodes)
    assert (compiled(path)(np.full((1, 1, 3, 7), 100, np.uint8))[0] == 100).all()


def test_an_aligned_grid_of_one_position(tmp_path):
    nodes = "size = Shape(image) out = AffineGrid<align_corners=1>(x, size)"
    check(build(tmp_path, "float[1,2,3] x, float[1,1,n,2] image", "", nodes), sizes=(1, 3))


def test_the_body_ends_a_loop_without_a_condition(tmp_path):
    nodes = """out1, out2 = Loop<body = step (int64 i, bool go, a) => (bool more, b, c)
        { more = Less(i, two) b = Add(a, a) c = Neg(a) }>(n, "", x)"""
    path = build(tmp_path, "int64 n, float[2] x", "int64 two = {2}", nodes)
    check_on(path, *([np.array(n), normal(2)] for n in (1, 6)))


def test_a_counter_and_a_condition_have_the_declared_rank(tmp_path):
    nodes = """out1, out2 = Loop<body = step (int64[1] i, bool[1] go) => (bool[1] more, a, b)
        { more = Identity(go) a = Gather(x, i) b = Not(go) }>(count, yes)"""
    constants = "int64[1] count = {3}, bool[1] yes = {1}"
    check_on(build(tmp_path, "float[3,4] x", constants, nodes), [normal(3, 4)])


def test_recurrent_activations_without_parameters(tmp_path):
    names = "Affine", "ScaledTanh", "ThresholdedRelu", "HardSigmoid"
    nodes = " ".join(
        f'out{name}{len(given)} = RNN<hidden_size=2, activations=["{name}"]{given}>(x, w, w)'
        for name, given in itertools.product(names, ["", ", activation_alpha=[0.5]"])
    )
    check(with_weights(build(tmp_path, "float[3,n,2] x", "", nodes), w=normal(1, 2, 2)), sizes=[4])


def test_quantized_pools_and_softmax(tmp_path):
    nodes = """out1 = com.microsoft.QLinearAveragePool<kernel_shape=[3], strides=[2], ceil_mode=1,
            count_include_pad=1>(x, one, zero, one, zero)
        out2 = com.microsoft.QLinearSoftmax<opset=13>(x, one, zero, odd, zero)"""
    constants = "float one = {1}, float odd = {0.0146}, uint8 zero = {0}"
    check_on(build(tmp_path, "uint8[1,1,4] x", constants, nodes), [np.uint8([[[0, 3, 3, 9]]])])


def test_unique_keeps_one_nan(tmp_path):
    path = build(tmp_path, "float[n] x", "", "out1, out2, out3, out4 = Unique(x)")
    x = np.float32([np.nan, 1, -np.inf, np.nan, np.inf, 1])
    for program in interpreted(path), compiled(path):
        for got, want in zip(program(x), np.unique(x, True, True, True), strict=True):
            np.testing.assert_array_equal(got, want)


def test_a_saved_graph_has_each_default_written_out(tmp_path):
    nodes = """k = com.microsoft.MatMulNBits<K=16, N=16, block_size=16>(x, codes, scales)
        a, keys, values = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>
            (x, k, k, "", "", lasts, total)
        m = com.microsoft.MultiHeadAttention<num_heads=2>(a, k, k)
        r = com.microsoft.RotaryEmbedding(m, lasts64, table, table)
        copy = Identity(r) out = Neg(copy)"""
    constants = "int32[1] lasts = {2}, int32 total = {3}, int64[1] lasts64 = {2}"
    codes = np.uint8(np.random.default_rng(0).integers(256, size=(16, 1, 8)))
    path = build(tmp_path, "float[1,3,16] x", constants, nodes)
    with_weights(path, codes=codes, scales=normal(16, 1) / 9, table=normal(8, 8))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(saved := tmp_path / "saved.onnx")
    ort.InferenceSession(path, options)
    written = {each.name for node in onnx.load(saved).graph.node for each in node.attribute}
    assert {"causal", "weight_prepacked"} <= written
    check_on(saved, [normal(1, 3, 16)])
