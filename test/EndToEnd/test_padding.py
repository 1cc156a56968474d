"""`--padded-by`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from onnxruntime import quantization

import quantc as package
from harness import BIN, TARGETS, Program, assert_same_bits, call, compiled, interpreted, quantc
from onnx_text import build, normal, run_reference, with_weights

FLAG = "--padded-by", "mask"


@pytest.fixture
def model(tmp_path):
    """Its dynamic quantization lets a row change the others."""
    nodes = """x = Gather(table, ids) q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z)
        f = Cast<to=1>(p) h = Mul(f, s) t = Transpose<perm=[0, 2, 1]>(h) dots = MatMul(h, t)
        m = Cast<to=9>(mask) u = Unsqueeze(m, one) masked = Where(u, dots, low)
        out1 = Softmax(masked) out2 = MatMul(out1, h)"""
    constants = "int64[1] one = {1}, float low = {-1e9}"
    path = build(tmp_path, "int64[b,n] ids, int64[b,n] mask", constants, nodes)
    return with_weights(path, table=normal(50, 8) / 20, w=np.int8(normal(8, 20) * 9))


def make_inputs(lengths, width):
    mask = np.int64(np.arange(width) < np.array(lengths)[:, None])
    return np.random.default_rng(0).integers(50, size=mask.shape), mask


def test_each_row_has_the_bits_that_it_has_alone(model):
    lengths = [19, 1, 0, 33, 7]
    ids, mask = make_inputs(lengths, 33)
    results = compiled(model, "native", *FLAG, checked=True)(ids, mask)
    plain = compiled(model)
    for row, n in enumerate(lengths):
        expected = [np.zeros_like(each[row]) for each in results]
        if n:
            weights, states = plain(ids[row : row + 1, :n], mask[row : row + 1, :n])
            expected[0][:n, :n], expected[1][:n] = weights[0], states[0]
        assert_same_bits([each[row] for each in results], expected, f"of row {row}")


@pytest.mark.parametrize("target", TARGETS)
def test_groups_of_rows_have_the_same_bits_on_any_threads(model, target):
    """The rows fill three groups. Two threads take whole groups, and four share each."""
    inputs = make_inputs([*[5, 14, 0, 9, 4] * 25, 200, 3], 200)
    program, expected = compiled(model, target, *FLAG), interpreted(model, *FLAG)(*inputs)
    for threads in 1, 2, 4:
        assert_same_bits(program(*inputs, flags=[f"--threads={threads}"]), expected)


def test_groups_on_threads_can_pause_and_be_dropped(model, monkeypatch):
    inputs = make_inputs([5, 14, 0, 9, 4] * 100, 14)
    program = compiled(model, "native", *FLAG)
    monkeypatch.setattr(package.runtime.contexts, "MILLISECONDS_BETWEEN_PAUSES", 0)
    loaded = package.load(program.command[-1], threads=2)
    expected, pauses = program(*inputs), []
    assert_same_bits(loaded.run(inputs, on_pause=lambda: pauses.append(None)), expected)

    def interrupt_near_the_end():
        pauses.pop()
        if len(pauses) < 1000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loaded.run(inputs, on_pause=interrupt_near_the_end)
    assert_same_bits(loaded.run(inputs), expected)


def test_a_bad_index_in_a_later_group(model):
    ids, mask = make_inputs([9] * 200, 9)
    ids[150, 3] = 50
    command = compiled(model, "native", *FLAG).command
    refusals = {Program([*command, f"--threads={n}"]).refusal(ids, mask) for n in (1, 2, 9)}
    assert len(refusals) == 1 and "'ids'" in refusals.pop()


def test_padding_is_not_looked_up(model):
    ids, mask = make_inputs([3, 0, 1], 3)
    program = compiled(model, "native", *FLAG)
    assert_same_bits(program(np.where(mask, ids, 999), mask), program(ids, mask))


@pytest.mark.parametrize("shape", [(0, 4), (3, 0)])
def test_a_batch_without_positions(model, shape):
    inputs = [np.zeros(shape, np.int64)] * 2
    assert_same_bits(compiled(model, "native", *FLAG)(*inputs), compiled(model)(*inputs))


@pytest.mark.parametrize("row", [[0, 1, 1], [1, 0, 1], [1, 2, 0]])
def test_another_mask_is_refused_with_its_row(model, row):
    ids, mask = make_inputs([3, 2, 1], 3)
    mask[2] = row
    for program in interpreted(model, *FLAG), compiled(model, "native", *FLAG):
        refusal = program.refusal(ids, mask)
        assert "ones followed by zeros" in refusal and "the row is 2" in refusal


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--padded-by=masks"], "did you mean 'mask'"), ([*FLAG, "--dim=n=8"], "an open length")],
)
def test_a_model_that_it_does_not_apply_to(model, flags, words):
    message = quantc("compile", model, *flags, "-o", model.with_suffix(".so"), status=1).stderr
    assert "--padded-by does not apply to this model" in message and words in message


def check_like_whole_batch(path, program, *inputs):
    """The second input is the mask. An output of rank 3 has zeros for its padding."""
    for got, want in zip(program(*inputs), run_reference(path, *inputs), strict=True):
        expected = want * inputs[1][..., None] if want.ndim == 3 else want
        np.testing.assert_allclose(got, expected, 1e-4, 1e-5)


ENCODERS = sorted(Path(__file__).with_name("models").glob("*.onnx"))


@pytest.mark.parametrize("original", ENCODERS, ids=lambda path: path.stem)
def test_an_encoder_keeps_its_answers(tmp_path, original):
    """MobileBERT's embedding reads the next token, which may be padding."""
    path = Path(shutil.copy(original, tmp_path))
    ids, mask = make_inputs([17, 1, 0, 16, 9], 17)
    check_like_whole_batch(path, interpreted(path, "--padded-by=attention_mask"), ids % 40, mask)
    quantization.quantize_dynamic(path, tmp_path / "dynamic.onnx")
    for source in [tmp_path / "dynamic.onnx"], [path, "--quantize-float"]:
        quantc(
            "compile", *source, "--padded-by=attention_mask", "--emit=qc", "-o", tmp_path / "q.mlir"
        )


@pytest.mark.parametrize("original", ENCODERS[::2], ids=lambda path: path.stem)
def test_packed_rows_have_the_bits_of_rows_in_turn(tmp_path, original):
    """The interpreter takes one row at a time through the whole model."""
    dynamic, rows = tmp_path / "dynamic.onnx", tmp_path / "rows.mlir"
    quantization.quantize_dynamic(shutil.copy(original, tmp_path), dynamic)
    ids, mask = make_inputs([17, 1, 0, 16, 9], 17)
    for source in original, dynamic:
        quantc("compile", source, "--padded-by=attention_mask", "--emit=qc", "-o", rows)
        log = quantc("compile", rows, "--emit=kernels", "--remarks-filter=qc-pack-rows", "-o", "-")
        assert "] split" in log.stderr
        program = compiled(rows, checked=True)
        assert_same_bits(program(ids % 40, mask), interpreted(rows)(ids % 40, mask))


def test_a_row_in_int16_has_the_bits_that_it_has_alone(tmp_path):
    nodes = """e = Gather(table, ids) x = MatMul(e, w) t = Transpose<perm=[0, 2, 1]>(x)
        dots = MatMul(x, t) m = Cast<to=9>(mask) u = Unsqueeze(m, one) s = Where(u, dots, low)
        p = Softmax(s) y = MatMul(p, x) out = MatMul(y, w)"""
    constants = "int64[1] one = {1}, float low = {-1e9}"
    path = build(tmp_path, "int64[b,n] ids, int64[b,n] mask", constants, nodes)
    with_weights(path, table=normal(50, 64) / 4, w=normal(64, 64) / 8)
    lengths, flag = [19, 1, 7], "--precision=int16"
    assert "int16 per_term" in quantc("compile", path, flag, "--emit=qc", "-o", "-").stdout
    ids, mask = make_inputs(lengths, 19)
    (results,) = compiled(path, "native", flag, *FLAG)(ids, mask)
    plain = compiled(path, "native", flag)
    for row, n in enumerate(lengths):
        alone = plain(ids[row : row + 1, :n], mask[row : row + 1, :n])
        assert_same_bits([results[row : row + 1, :n]], alone)


def build_tagger(folder, nodes):
    """`x` is [b, n, 8] and `m` is the mask as [b, n, 1]. A second text names its sizes alike."""
    inputs = "int64[b,n] ids, int64[b,n] mask, int64[b,n] ids2, int64[b,n] mask2"
    constants = """int64[1] a0 = {0}, int64[1] a1 = {1}, int64[1] a2 = {2}, int64 i0 = {0},
        int64 i1 = {1}, int64 back = {-1}, float one = {1}, float low = {-10000},
        float weak = {-8}"""
    start = """x = Gather(table, ids) f = Cast<to=1>(mask) m = Unsqueeze(f, a2) kept = Mul(x, m)
        xt = Transpose<perm=[0, 2, 1]>(x) dots = MatMul(x, xt) hole = Sub(one, f)
        shape = Shape(ids) rows = Gather(shape, i0) width = Gather(shape, i1)
        at = Range(i0, width, i1) count = ReduceSum(mask, a1)
        x2 = Gather(table, ids2) f2 = Cast<to=1>(mask2) m2 = Unsqueeze(f2, a2)"""
    weights = {"table": normal(50, 8), "w": normal(8, 8, 5) / 4, "r": normal(1, 8, 8) / 4}
    return with_weights(build(folder, inputs, constants, f"{start} {nodes}"), **weights)


def attend(offsets):
    """`offsets` defines `o`, of [b, n]."""
    return f"{offsets} u = Unsqueeze(o, a1) s = Add(dots, u) p = Softmax(s) y = MatMul(p, x)"


MASKED = attend("o = Mul(hole, low)")
CONVOLVE = """yt = Transpose<perm=[0, 2, 1]>(y) c = Conv<pads=[2, 2]>(yt, w)
    out = Transpose<perm=[0, 2, 1]>(c)"""
POOL = "sum = ReduceSum<keepdims=0>(kept, a1)"
PROVED = {
    "masked mean": f"{POOL} k = ReduceSum(f, a1) d = Max(k, one) out = Div(sum, d)",
    "masked maximum": "b = Cast<to=9>(m) v = Where(b, x, low) out = ReduceMax<keepdims=0>(v, a1)",
    "first position": f"{MASKED} out = Gather<axis=1>(y, i0)",
    "first slice": f"{MASKED} v = Slice(y, a0, a1, a1) out = Flatten(v)",
    "last real position": f"{MASKED} l = Sub(count, i1) out = GatherND<batch_dims=1>(y, l)",
    "convolution": f"{MASKED} {CONVOLVE}",
    "mask from the count": attend("b = Less(at, count) z = Sub(one, one) o = Where(b, z, low)")
    + " out = Neg(y)",
    "running sum": "out = CumSum(kept, i1)",
    "merged rows": "v = Flatten<axis=2>(kept) t = Tanh(v) s = Shape(x) out = Reshape(t, s)",
    "zeros by itself": "v = ReduceSum<keepdims=0>(kept, a2) out = Neg(v)",
    "second text": f"""{POOL} k2 = Mul(x2, m2) sum2 = ReduceSum<keepdims=0>(k2, a1)
        out = Mul(sum, sum2)""",
}


@pytest.mark.parametrize("name", PROVED)
def test_padding_that_cannot_change_a_result(tmp_path, name):
    path = build_tagger(tmp_path, PROVED[name])
    ids, mask = make_inputs([9, 1, 8, 4], 9)
    program = compiled(path, "native", *FLAG, checked=True)
    check_like_whole_batch(path, program, ids, mask, ids[::-1], mask[::-1])


def test_a_row_stays_as_long_as_the_model_requires(tmp_path):
    path = build_tagger(tmp_path, PROVED["masked mean"])
    ids, mask = make_inputs([9, 1, 3, 4], 9)
    check_like_whole_batch(path, compiled(path, "native", *FLAG, "--dim=n=4..9"), *[ids, mask] * 2)


ROWS, PADDING, SIZE = "depend on the others", "padded positions change", "as a value"
REFUSED = {
    "similarities": (f"{POOL} t = Transpose(sum) out = MatMul(sum, t)", ROWS),
    "sum of rows": (f"{POOL} all = ReduceSum(sum, a0) out = Sub(sum, all)", ROWS),
    "softmax of rows": (f"{POOL} out = Softmax<axis=0>(sum)", ROWS),
    "running sum of rows": (f"{POOL} out = CumSum(sum, i0)", ROWS),
    "first row": (f"{POOL} v = Gather(sum, i0) out = Add(sum, v)", ROWS),
    "reshaped rows": (f"{POOL} t = Transpose(sum) s = Shape(sum) out = Reshape(t, s)", "regroups"),
    "row numbers": ("v = Range(i0, rows, i1) u = Unsqueeze(v, a1) out = Add(count, u)", SIZE),
    "batch size": (f"{POOL} d = Cast<to=1>(rows) out = Div(sum, d)", SIZE),
    "length": (f"{POOL} d = Cast<to=1>(width) out = Div(sum, d)", SIZE),
    "mean with padding": ("out = ReduceMean<keepdims=0>(kept, a1)", SIZE),
    "unmasked sum": (f"{MASKED} out = ReduceSum<keepdims=0>(y, a1)", PADDING),
    "zeros in a maximum": ("out = ReduceMax<keepdims=0>(kept, a1)", PADDING),
    "last position": (f"{MASKED} out = Gather<axis=1>(y, back)", PADDING),
    "backward sum": (f"{MASKED} out = CumSum<reverse=1>(y, i1)", PADDING),
    "weak mask": (attend("o = Mul(hole, weak)") + " out = Neg(y)", PADDING),
    "inverted mask": (attend("o = Mul(f, low)") + " out = Neg(y)", PADDING),
    "second mask": (attend("h = Sub(one, f2) o = Mul(h, low)") + " out = Mul(y, m)", PADDING),
    "recurrent layer": (
        """t = Transpose<perm=[1, 0, 2]>(kept) all, h = RNN<hidden_size=8>(t, r, r)
        out = Squeeze(h, a0)""",
        "a branch or a loop",
    ),
    "scores": (f"{MASKED} out = ReduceSum<keepdims=0>(y, a2)", "could beat"),
    "scores with an axis": (f"{MASKED} out = ReduceSum(y, a2)", "could beat"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_proved_is_refused(tmp_path, name):
    nodes, words = REFUSED[name]
    path = build_tagger(tmp_path, nodes)
    message = quantc("compile", path, *FLAG, "-o", tmp_path / "model.so", status=1).stderr
    assert "--padded-by does not apply to this model" in message and words in message


def test_an_axis_of_the_same_size_is_not_the_masks(tmp_path):
    """As when an export gives two texts one `Dim`."""
    tensor = "tensor<?x?x4xf32, #qc.dims<b, n>>"
    (path := tmp_path / "model.mlir").write_text(f"""
        func.func @main(%mask: tensor<?x?xi64, #qc.dims<b, n>> {{qc.name = "mask"}},
                        %other: {tensor}) -> {tensor} {{
          %y = qc.neg %other : {tensor}
          return %y : {tensor}
        }}""")
    message = quantc("compile", path, *FLAG, "-o", tmp_path / "model.so", status=1).stderr
    assert "as long as the mask, but never meets it" in message


def test_fused_operators_that_count_the_mask(tmp_path):
    nodes = """x, counts = com.microsoft.EmbedLayerNormalization
            (ids, "", table, table, "", gain, gain, mask)
        out = com.microsoft.Attention<num_heads=2>(x, w, bias, counts)"""
    path = build(tmp_path, "int32[b,n] ids, int32[b,n] mask", "", nodes)
    with_weights(path, table=normal(50, 8), gain=normal(8), w=normal(8, 24) / 4, bias=normal(24))
    inputs = map(np.int32, make_inputs([5, 2, 1], 5))
    check_like_whole_batch(path, compiled(path, "native", *FLAG), *inputs)


def test_quant_opt_skips_the_padding_of_an_imported_encoder(tmp_path):
    path = Path(shutil.copy(ENCODERS[0], tmp_path))
    imported, wrapped = tmp_path / "imported.mlir", tmp_path / "wrapped.mlir"
    quantc("compile", path, "--emit=imported", "-o", imported)
    call(BIN / "quant-opt", imported, "--qc-skip-padding", "-o", wrapped)
    ids, mask = make_inputs([17, 1, 0, 9], 17)
    expected = compiled(path, "native", "--padded-by=attention_mask")(ids % 40, mask)
    assert_same_bits(compiled(wrapped)(ids % 40, mask), expected)
