"""Random operators: their distributions, and when their values repeat."""

import json
import os

import numpy as np
import onnxruntime
import pytest

import decoders
import float_models
import quantc as package
from harness import BIN, TARGETS, assert_same_bits, call, compiled, interpreted, quantc
from onnx_text import build, normal, with_weights

SEED = "--seed", 2**64 - 5
X = np.full(3000, 0.5, np.float32)
# Each operator, a draw from constants alone, twins that must not merge, a branch and a loop.
UNSEEDED = """out1 = RandomUniformLike(x) out2 = RandomUniformLike(x) out3 = RandomNormalLike(x)
    out4 = Bernoulli(x) out5 = Multinomial<sample_size=64>(logits) out6 = RandomNormal<shape=[4]>()
    fixed = RandomUniform<shape=[4]>() out7 = Exp(fixed)
    top = ReduceMax<keepdims=0>(x) positive = Cast<to=9>(top)
    out8 = If<then_branch = a () => (t) { t = RandomUniformLike(x) },
        else_branch = b () => (e) { e = Neg(x) }>(positive)
    out9 = Loop<body = step (int64 i, bool go) => (bool more, float[2] drawn)
        { more = Identity(go) drawn = RandomUniform<shape=[2]>() }>(five, "")"""


def load(path, **options):
    return package.load(compiled(path).command[1], **options)


def all_differ(first, second):
    return not any(map(np.array_equal, first, second))


@pytest.fixture(scope="module")
def unseeded(tmp_path_factory):
    constants = "int64 five = {5}, float[1,2] logits = {0, 0}"
    return build(tmp_path_factory.mktemp("random"), "float[n] x", constants, UNSEEDED)


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_distributions(tmp_path, name, dtype):
    nodes = """out1 = RandomUniformLike<low=2.0, high=4.0>(x) out2 = RandomUniformLike(x)
        out3 = RandomNormal<shape=[20000], mean=1.0, scale=3.0, seed=5.0>()
        out4 = RandomNormalLike<seed=6.0>(x) out5 = Bernoulli(x)
        out6 = Multinomial<sample_size=20000>(logits)"""
    path = build(tmp_path, f"{name}[n] x, {name}[1,3] logits", "", nodes)
    inputs = np.full(20000, 0.3, dtype), dtype([[0, -np.inf, np.log(3)]])
    results = interpreted(path)(*inputs, flags=SEED)
    assert_same_bits(compiled(path)(*inputs, flags=SEED), results)
    wide, unit, scaled, normal, coins, classes = results
    assert wide.dtype == normal.dtype == coins.dtype == dtype
    assert (np.float32(unit) == unit).all() == (dtype is np.float32)
    assert 2 <= wide.min() < wide.max() < 4
    np.testing.assert_allclose(np.histogram(unit, 10, (0, 1))[0], 2000, 0.1)
    assert abs(np.corrcoef([wide[1:], unit[1:], unit[:-1]]) - np.eye(3)).max() < 0.03
    np.testing.assert_allclose(np.quantile(normal, [0.0228, 0.5, 0.8413]), [-2, 0, 1], atol=0.06)
    np.testing.assert_allclose([scaled.mean(), scaled.std()], [1, 3], atol=0.08)
    assert abs(np.corrcoef(scaled, normal)[0, 1]) < 0.03
    assert coins.mean() == pytest.approx(0.3, abs=0.015)
    np.testing.assert_allclose(np.bincount(classes[0]), [5000, 0, 15000], 0.05)


def test_each_run_draws_anew(unseeded):
    model = load(unseeded)
    for program in interpreted(unseeded), compiled(unseeded), model:
        first = program(X)
        assert all_differ(first, program(X))
        assert all_differ(first[:1], first[1:2]) and len(np.unique(first[-1], axis=0)) == 5


def test_a_forked_child_does_not_repeat_its_parent(unseeded):
    model, (reader, writer) = load(unseeded, threads=1), os.pipe()
    model(X)
    if (child := os.fork()) == 0:
        os._exit(os.write(writer, model(X)[5].tobytes()))
    os.waitpid(child, 0)
    assert os.read(reader, 16) != model(X)[5].tobytes()


@pytest.mark.parametrize("target", TARGETS)
def test_a_seed_gives_the_interpreter_s_bits(unseeded, target):
    expected, program = (
        interpreted(unseeded)(X, flags=SEED),
        compiled(unseeded, target, checked=True),
    )
    for threads in 1, 3:
        assert_same_bits(program(X, flags=[*SEED, "--threads", threads]), expected)


def test_a_stored_file_stays_random_and_no_pass_changes_a_draw(unseeded, tmp_path):
    quantc("compile", unseeded, "--emit", "qc", "-o", tmp_path / "stored.mlirbc")
    program, expected = compiled(tmp_path / "stored.mlirbc"), interpreted(unseeded)(X, flags=SEED)
    assert_same_bits(program(X, flags=SEED), expected)
    assert all_differ(program(X), expected)


def test_seeds_in_python(unseeded):
    model, expected = load(unseeded), interpreted(unseeded)(X, flags=SEED)
    assert_same_bits(model.run([X], seed=SEED[1]), expected)
    for options in {}, {"seed": 1}, {"seed": SEED[1], "stream": 1}:
        assert all_differ(model.run([X], **options), expected)
    seeded = load(unseeded, seed=SEED[1])
    for _ in range(2):
        assert_same_bits(seeded(X), expected)


def test_a_seed_in_the_file(tmp_path):
    nodes = """out1 = RandomNormalLike<seed=1.0>(x) out2 = RandomNormalLike<seed=1.0>(x)
        out3 = RandomNormalLike<seed=0.0>(x)"""
    path = build(tmp_path, "float[n] x", "", nodes)
    model, expected = load(path), interpreted(path)(X)
    assert_same_bits(model(X), expected)
    assert_same_bits(model.run([X], seed=9), expected)
    assert np.array_equal(expected[0], expected[1]) and all_differ(expected[:1], expected[2:])
    assert all_differ(model.run([X], seed=9, stream=1), expected)


@pytest.mark.parametrize("attribute", ["", "<seed=1.0>"])
def test_a_session_repeats_where_onnx_runtime_does(tmp_path, monkeypatch, attribute):
    monkeypatch.setenv("QUANTC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("quantc.ort.options._seed", None)
    path = build(tmp_path, "float[n] x", "", f"out = RandomNormalLike{attribute}(x)")

    def draw(engine):
        session = engine.InferenceSession(path)
        return [session.run(None, {"x": X})[0].tobytes() for _ in range(3)]

    assert len(set(draw(package))) == len(set(draw(onnxruntime))) == 3
    assert (draw(package) == draw(package)) == bool(attribute)
    package.set_seed(7)
    first = draw(package)
    assert len(set(first)) == 3 and first == draw(package)
    package.set_seed(8)
    assert (first == draw(package)) == bool(attribute)


def test_padding_is_not_skipped_where_rows_would_share_their_noise(tmp_path):
    nodes = """noise = RandomNormalLike(x) sum = Add(x, noise) m = Cast<to=1>(mask)
        wide = Unsqueeze(m, last) out = Mul(sum, wide)"""
    path = build(tmp_path, "float[b,s,4] x, int64[b,s] mask", "int64[1] last = {2}", nodes)
    done = quantc("compile", path, "--padded-by=mask", "-o", tmp_path / "model.so", status=1)
    assert "noise" in done.stderr


def test_a_size_that_is_drawn(tmp_path):
    nodes = "coins = Bernoulli(x) out = NonZero(coins)"
    model = load(build(tmp_path, "float[n] x", "", nodes))
    assert len({model(X).shape for _ in range(10)}) > 1


def test_each_step_of_a_generator_draws_anew(tmp_path):
    graph = """(int64[b,n] input_ids, float[b,p,1] "past_key_values.0.key")
        => (logits, "present.0.key") <float[2,1] table = {0, 1}> {
        x = Gather(table, input_ids) "present.0.key" = Concat<axis=1>("past_key_values.0.key", x)
        noise = RandomUniform<shape=[2]>() logits = Add(x, noise) }"""
    path = decoders.save(tmp_path, "model.onnx", graph)
    quantc("compile", path, "--generate", "--context=8", "-o", tmp_path / "model.so")

    def draw(seed):
        state, seen = package.Generator(tmp_path / "model.so", operator_seed=seed).start(), []
        for _ in range(4):
            state.append([0])
            seen.append(state.logits.tobytes())
        return seen

    assert len(set(draw(1))) == 4 and draw(1) == draw(1) != draw(2) and draw(None) != draw(None)


def test_the_quantizer_compares_equal_draws(tmp_path):
    nodes = "noise = RandomNormalLike(x) noisy = Add(x, noise) out = MatMul(noisy, w)"
    path = with_weights(build(tmp_path, "float[n,64] x", "", nodes), w=normal(64, 64))
    samples, result = tmp_path / "samples", tmp_path / "quantized.mlirbc"
    float_models.save_samples(samples, [{"x": normal(rows, 64)} for rows in range(40, 56)])
    quantc("quantize", path, "--calibration", samples, "-o", result)
    report = quantc("compare", result, "--reference", path, "--data", samples, "--json").stdout
    assert 0 < json.loads(report)["outputs"][0]["error"] < 0.05
    model = load(result)
    assert all_differ([model(normal(4, 64))], [model(normal(4, 64))])


@pytest.mark.parametrize("seed", ["-1", "x", str(2**64)])
def test_a_bad_seed(unseeded, seed):
    call(BIN / "quantc-run", "model.so", f"--seed={seed}", status=2)
    quantc("eval", unseeded, f"--seed={seed}", "--output-dir=out", status=2)
