"""Operators that are longer compositions of ops, against ONNX Runtime or NumPy."""

import itertools

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from harness import compiled, interpreted
from onnx_text import build, check, random_inputs, run_reference

IMAGE = "float[n,2,5,6] x"
QUANTIZED = "float s = {0.02}, uint8 z = {121}, float t = {0.013717}, int8 u = {0}"


def numbered(nodes):
    return " ".join(f"out{index} = {node}" for index, node in enumerate(nodes))


def grid_samples(modes):
    choices = itertools.product(modes, ["zeros", "border", "reflection"], [0, 1])
    form = 'GridSample<mode="{}", padding_mode="{}", align_corners={}>(x, grid)'
    return numbered(form.format(*each) for each in choices)


# Inputs, initializers, nodes and optionally an opset. These are compiled too.
COMPILED = {
    "upsample": (
        IMAGE,
        "float[4] s = {1, 1, 2, 1.5}",
        'out1 = Upsample(x, s) out2 = Upsample<mode="linear">(x, s)',
        9,
    ),
    "pool_indices": (
        IMAGE,
        "",
        """whole = Round(x)
           out1, out2 = MaxPool<kernel_shape=[2,3], strides=[2,2], pads=[1,1,0,1],
                                ceil_mode=1>(whole)
           out3, out4 = MaxPool<kernel_shape=[2,2], dilations=[2,1], storage_order=1>(whole)
           y, at = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) shape = Shape(x)
           out5 = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(y, at, shape)""",
    ),
    "fused": (
        IMAGE + ", float[n,2,5,6] other, float[n,4] a",
        """float[2,2,1,1] w = {1, -2, 3, 0.5}, float[2] b = {1, -1},
           float[2,4] m = {1, 2, 3, 4, -5, 6, -7, 8}""",
        """out1 = com.microsoft.FusedConv<activation="Relu">(x, w, b, other)
           out2 = com.microsoft.FusedConv<activation="Clip", activation_params=[-1.0, 2.0]>(x, w)
           out3 = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.2,
                                          transB=1>(a, m, b)""",
    ),
    "bits": (
        "uint8[n,9] x, uint8[n,9] by_below_8, uint64[n,9] wide, uint64[9] far_below_64, int32[n] i",
        "",
        """out1 = BitShift<direction="LEFT">(x, by_below_8) out2 = BitwiseNot(x)
           out3 = BitShift<direction="RIGHT">(wide, far_below_64) out4 = BitwiseNot(i)
           out5 = BitwiseAnd(x, by_below_8) out6 = BitwiseOr(x, by_below_8)
           out7 = BitwiseXor(i, out4)""",
    ),
    "sampling": (
        IMAGE + ", float[n,2,3] theta",
        "int64[2] rest = {3, 4}",
        """lead = Shape<end=2>(x) size = Concat<axis=0>(lead, rest) out1 = AffineGrid(theta, size)
           out2 = GridSample(x, out1) out3 = AffineGrid<align_corners=1>(theta, size)""",
    ),
    "stft": (
        "float[n,100,1] x",
        "int64 step = {7}, int64 size = {64}",
        "window = HannWindow(size) out = STFT(x, step, window)",
    ),
    "col2im": (
        "float[n,12,12] x",
        "int64[2] image = {5, 6}, int64[2] block = {2, 3}",
        "out = Col2Im<strides=[2,1], dilations=[1,2], pads=[1,0,0,2]>(x, image, block)",
    ),
}

INTERPRETED = {
    "upsample_7": (IMAGE, "", "out = Upsample<scales=[1.0, 1.0, 3.0, 2.0]>(x)", 7),
    "channels_last": (
        "uint8[n,5,6,2] x",
        QUANTIZED + ", int8[3,2,1,2] w = {1, 2, 3, 4, -5, 6, -7, 8, 9, 10, 11, -12}",
        """out1 = com.microsoft.QLinearConv<channels_last=1, pads=[0,1,1,0]>(x,s, z, w, t, u, s, z)
           out2 = com.microsoft.NhwcMaxPool<kernel_shape=[2,3], strides=[2,1], pads=[1,1,0,0]>
               (x)""",
    ),
    "grid": (IMAGE + ", float[n,3,4,2] grid", "", grid_samples(["linear", "nearest", "cubic"])),
    "volume": ("float[n,2,3,4,5] x, float[n,2,3,2,3] grid", "", grid_samples(["linear"])),
    "regions": (
        IMAGE + ", float[7,4] corners, int64[7] image_below_2",
        "",
        numbered(
            f"""RoiAlign<output_height=2, output_width=3, sampling_ratio=2, spatial_scale=3.0,
                mode="{mode}", coordinate_transformation_mode="{shift}">
                (x, corners, image_below_2)"""
            for mode in ("avg", "max")
            for shift in ("half_pixel", "output_half_pixel")
        ),
    ),
    "norms": (
        IMAGE,
        "float[6] g = {1, 2, 3, 4, 5, 6}",
        """out1 = LpPool<kernel_shape=[2,3], strides=[2,2], pads=[1,0,0,1], p=3>(x)
           out2 = GlobalLpPool(x) out3 = MeanVarianceNormalization(x) size = Abs(x)
           out4 = ReduceLogSum(size) out5 = SimplifiedLayerNormalization(x, g)""",
    ),
    "skip_norm": (
        "float[n,2,3] x, float[n,2,3] y, float[3] g, float[3] b",
        "",
        "out = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.01>(x, y, g, b)",
    ),
    "activations": (
        IMAGE,
        "",
        """out1 = Celu<alpha=2.0>(x) out2 = Softsign(x) out3 = Shrink<bias=0.2>(x)
           out4 = ThresholdedRelu(x) out5 = Hardmax<axis=2>(x)""",
    ),
    "movements": (
        "float[5,n] x, int64[n] lengths_below_6",
        "int64[2] size = {2, 5}",
        """out1 = ReverseSequence(x, lengths_below_6) out2 = EyeLike<k=-1, dtype=6>(x)
           out3 = CenterCropPad(x, size)""",
    ),
    "tables": (
        "float[n] x",
        """int64 bands = {9}, int64 size = {64}, int64 rate = {16000}, float low = {30},
           float high = {7000}""",
        """out1 = MelWeightMatrix(bands, size, rate, low, high) out2 = BlackmanWindow(size)
           out3 = HammingWindow<periodic=0>(size)""",
    ),
}


def assert_interpreted(path, inputs, expected, tolerance=2e-5):
    for index, (got, want) in enumerate(zip(interpreted(path)(*inputs), expected, strict=True)):
        np.testing.assert_allclose(got, want, tolerance, tolerance, True, f"{index}", strict=True)


@pytest.mark.parametrize("name", COMPILED)
def test_compiled(tmp_path, name):
    check(build(tmp_path, *COMPILED[name]), [1, 3])


@pytest.mark.parametrize("name", INTERPRETED)
def test_interpreted(tmp_path, name):
    path = build(tmp_path, *INTERPRETED[name])
    inputs = random_inputs(path, 3)
    assert_interpreted(path, inputs, run_reference(path, *inputs))


@pytest.mark.parametrize(("antialias", "second"), [(0, 63), (1, 64)])
def test_interpolated_integers_are_rounded_only_with_antialias(tmp_path, antialias, second):
    node = f'out = Resize<mode="linear", antialias={antialias}>(x, "", s)'
    path = build(tmp_path, "uint8[1,2] x", "float[2] s = {1, 2}", node)
    assert_interpreted(path, [np.uint8([[0, 255]])], [np.uint8([[0, second, 191, 255]])], 0)


def test_opset_6(tmp_path):
    nodes = """out1 = Add<broadcast=1, axis=1>(x, y) out2 = PRelu(x, y)
        out3 = Greater<broadcast=1, axis=1>(x, y) out4 = Dropout<is_test=1>(x)"""
    path = build(tmp_path, "float[n,3,3] x, float[3] y", "", nodes, opset=6)
    x, y = random_inputs(path, 2)
    column = y[:, None]
    assert_interpreted(path, [x, y], [x + column, np.where(x < 0, x * column, x), x > column, x])


@pytest.mark.parametrize("length", [1, 12, 37, 400, 2 * 37 * 41])
def test_fourier_transforms(tmp_path, length):
    nodes = """out1 = DFT(z) out2 = DFT<inverse=1>(z) out3 = DFT<onesided=1>(x, length)
        out4 = DFT<onesided=1, inverse=1>(z, length)"""
    inputs = f"float[n,{length},2] z, float[n,20,1] x"
    path = build(tmp_path, inputs, f"int64 length = {{{length}}}", nodes)
    pairs, x = random_inputs(path, 2)
    z, fft = pairs @ [1, 1j], np.fft
    expected = fft.fft(z), fft.ifft(z), fft.rfft(x[..., 0], length), fft.irfft(z, length)
    for got, want in zip(interpreted(path)(pairs, x), expected, strict=True):
        joined = got @ [1, 1j][: got.shape[-1]]
        assert joined.shape == want.shape
        assert np.linalg.norm(joined - want) <= 1e-6 * np.linalg.norm(want)


def test_functions_over_their_whole_domain(tmp_path):
    names = ["Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Expm1", "Log1p"]
    path = build(tmp_path, "float[n] x", "", numbered(f"{f}(x)" for f in [*names, "Tan"]), opset=29)
    near_one = 1 + np.arange(-200, 200) * 2.0**-24
    floats = np.arange(0, 0x7F800000, 100003, np.uint32).view(np.float32)
    x = np.float32([*floats, *near_one, *np.linspace(0, 90, 4000), np.inf, np.nan])
    x = np.concatenate([x, -x])
    *results, tangent = compiled(path)(x)
    with np.errstate(all="ignore"):
        for name, got in zip(names, results, strict=True):
            want = np.float32(getattr(np, name.lower())(np.float64(x)))
            np.testing.assert_allclose(got, want, 5e-7, 0, True, name)
            assert (np.signbit(got) == np.signbit(want))[want == 0].all(), name
    inside = np.isfinite(x)
    want = np.tan(np.float64(x[inside]))
    assert (abs(tangent[inside] - want) <= 4e-7 * (1 + want**2)).all()


def test_what_onnx_runtime_saves_after_optimizing(tmp_path):
    nodes = """c = Conv(x, w) r = HardSigmoid(c) f = Flatten(r) g = Gemm<transB=1>(f, m)
        out = Elu<alpha=0.5>(g)"""
    path = build(
        tmp_path,
        "float[n,2,1,2] x",
        "float[2,2,1,1] w = {1, -2, 3, 0.5}, float[2,4] m = {1,2,3,4,-5,6,-7,-8}",
        nodes,
    )
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(saved := tmp_path / "saved.onnx")
    ort.InferenceSession(path, options)
    assert {"FusedConv", "FusedGemm"} <= {node.op_type for node in onnx.load(saved).graph.node}
    inputs = random_inputs(path, 3)
    assert_interpreted(saved, inputs, run_reference(path, *inputs))
