"""`quantc compare`, on models from ONNX Runtime's quantizer and from ours."""

import json
import shutil

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from playwright.sync_api import sync_playwright

import float_models as m
from harness import quantc

PRODUCTS = [f"{name}{i}" for i in range(2) for name in ("q", "k", "v", "up", "down")]


class Feeds(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def quantize_static(source, **options):
    path = source.with_name("int8.onnx")
    options = {"op_types_to_quantize": ["MatMul"], **options}
    quantization.quantize_static(source, path, Feeds(m.sentences(0)), **options)
    return path


def quantize_dynamic(source):
    quantization.quantize_dynamic(source, source.with_name("int8.onnx"))
    return source.with_name("int8.onnx")


@pytest.fixture
def model(tmp_path):
    return m.encoder(tmp_path / "float.onnx")


def run_compare(quantized, model, *flags, **options):
    folder = m.save_samples(model.with_name("data"), m.sentences(1))
    return quantc("compare", quantized, "--reference", model, "--data", folder, *flags, **options)


def compare(quantized, model):
    return json.loads(run_compare(quantized, model, "--json").stdout)


def worst(result):
    return result["layers"][result["ranking"][0]]


def rescale(path, name, factor):
    model = onnx.load(path)
    (scale,) = (each for each in model.graph.initializer if each.name == f"{name}_scale")
    changed = onnx.numpy_helper.to_array(scale) * np.float32(factor)
    scale.CopyFrom(onnx.numpy_helper.from_array(changed, scale.name))
    onnx.save(model, path)
    return path


QUANTIZERS = {
    "qdq": quantize_static,
    "qoperator": lambda source: quantize_static(
        source,
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
    ),
    "dynamic": quantize_dynamic,
    "ours": lambda source: m.quantize(source, m.sentences(0))[0],
    "ours-dynamic": lambda source: m.quantize(source, [], "--dynamic")[0],
}


@pytest.mark.parametrize("form", QUANTIZERS)
def test_every_layer_of_a_sound_model_is_matched_and_near(model, form):
    quantized = QUANTIZERS[form](model)
    result = compare(quantized, model)
    assert result["unmatched"] == []
    layers = {each["name"].split("'")[1].removesuffix("_quant"): each for each in result["layers"]}
    for name in PRODUCTS:
        assert 0.001 < layers[name]["own_error"] < 0.04, name
    assert layers["odds1"]["own_error"] < 1e-5 < layers["odds1"]["error_so_far"]
    (output,) = result["outputs"]
    assert output["error"] == pytest.approx(m.error(quantized, model, m.sentences(1)), rel=1e-3)
    assert layers["x2"]["error_so_far"] == pytest.approx(output["error"], rel=0.1)


@pytest.mark.parametrize("layer", PRODUCTS)
@pytest.mark.parametrize("tensor", ["w{}", "{}"], ids=["weights", "result"])
def test_a_scale_thirty_times_too_large_ranks_first(model, layer, tensor):
    result = compare(rescale(quantize_static(model), tensor.format(layer), 30), model)
    assert worst(result)["name"] == f"MatMul '{layer}'"
    assert ("check the weights" if tensor == "w{}" else "so wide") in worst(result)["advice"]


def test_clipping_is_counted(model):
    layer = worst(compare(rescale(quantize_static(model), "active1", 0.25), model))
    assert layer["name"] == "MatMul 'down1'"
    assert 0.1 < layer["clipped_share"] < 0.6
    assert "'active1_QuantizeLinear' clips" in layer["advice"]


def test_a_calibrated_mask_is_named(model):
    quantized = quantize_static(model, op_types_to_quantize=["MatMul", "Add"])
    assert "quantizes a mask from 'mask'" in run_compare(quantized, model).stdout


def compare_on(feed, quantized, model):
    folder = m.save_samples(model.with_name("data"), [feed])
    flags = "--reference", model, "--data", folder, "--json"
    return json.loads(quantc("compare", quantized, *flags).stdout)


# The first two nodes of each can run in either order, and are alike in all but their values.
SIBLINGS = {
    "sums": ["a = Add(x, y)", "b = Add(x, z)"],
    "softmaxes": ["a = Softmax(x)", "b = Softmax(y)"],
    "shared-weights": ["a = MatMul(x, w)", "b = MatMul(y, w)"],
    "weights-of-one-sign": ["a = MatMul(x, positive)", "b = MatMul(x, other_positive)"],
    "products-of-activations": ["a = MatMul(x, y)", "b = MatMul(x, z)"],
}


def save_siblings(path, nodes):
    rng = np.random.default_rng(0)
    weights = {name: abs(m.matrix(rng)) for name in ("positive", "other_positive")}
    inputs = ", ".join(f"float[32, 32] {name}" for name in "xyz")
    nodes = f"{' '.join(nodes)} c = MatMul(a, v) d = MatMul(b, v) out = Mul(c, d)"
    return m.save(path, inputs, nodes, weights | {"w": m.matrix(rng), "v": m.matrix(rng)})


@pytest.mark.parametrize("kind", SIBLINGS)
def test_reordered_siblings_get_their_own_originals(tmp_path, kind):
    model = save_siblings(tmp_path / "float.onnx", SIBLINGS[kind])
    reordered = save_siblings(tmp_path / "reordered.onnx", SIBLINGS[kind][::-1])
    feed = dict(
        zip("xyz", np.random.default_rng(1).standard_normal((3, 32, 32), "f4"), strict=True)
    )
    result = compare_on(feed, reordered, model)
    assert [layer["name"].split("'")[1] for layer in result["layers"]] == [*"bacd", "out"]
    assert max(layer["error_so_far"] for layer in result["layers"]) < 1e-5


def test_a_broken_sibling_gets_the_original_that_is_left(tmp_path):
    model = save_siblings(tmp_path / "float.onnx", SIBLINGS["shared-weights"])
    nodes = ["wrong = Neg(y) b = MatMul(wrong, w)", "a = MatMul(x, w)"]
    feed = dict(
        zip("xyz", np.random.default_rng(1).standard_normal((3, 32, 32), "f4"), strict=True)
    )
    result = compare_on(feed, save_siblings(tmp_path / "broken.onnx", nodes), model)
    blamed = {x["name"]: x["own_error"] for x in result["layers"] if x["own_error"] > 1e-5}
    assert blamed == {"MatMul 'b'": pytest.approx(2)}


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
@pytest.mark.parametrize("pixels", [640.0, 1.0])
def test_one_scale_for_the_boxes_and_the_scores_of_a_detector(tmp_path, form, pixels):
    rng = np.random.default_rng(0)
    nodes = """places = MatMul(x, w) shares = Sigmoid(places) boxes = Mul(shares, pixels)
               logits = MatMul(x, v) scores = Sigmoid(logits)
               joined = Concat<axis=2>(boxes, scores) out = Transpose<perm=[0, 2, 1]>(joined)"""
    weights = {"w": m.matrix(rng, columns=4), "v": m.matrix(rng, columns=3), "pixels": pixels}
    model = m.save(tmp_path / "float.onnx", "float[n, 50, 32] x", nodes, weights)
    feed, quantized = {"x": rng.standard_normal((2, 50, 32), "f4")}, tmp_path / "int8.onnx"
    options = {"quant_format": form, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(model, quantized, Feeds([feed]), **options)
    result = compare_on(feed, quantized, model)
    assert result["outputs"][0]["error"] < 0.02
    if pixels == 1:
        assert worst(result)["own_error"] < 0.02
        return
    assert worst(result)["name"] == "Sigmoid 'scores' in output 'out'"
    assert worst(result)["own_error"] == worst(result)["error_so_far"] == 1
    assert "rounds 100% of these to 0; exclude the concatenation" in worst(result)["advice"]


def test_a_reference_that_is_another_model(model, tmp_path):
    quantized = quantize_static(model)
    other = m.dense(tmp_path / "other.onnx")
    message = run_compare(quantized, other, status=1).stderr
    assert "the inputs are (i64 of rank 2, i64 of rank 2), but the reference's are" in message
    shallow = compare(quantized, m.encoder(tmp_path / "shallow.onnx", layers=1))
    assert "MatMul 'q1'" in shallow["unmatched"]
    assert "would replace" in run_compare(quantized, model, "--report", model, status=1).stderr


def test_a_reference_whose_inputs_are_in_another_order(model, tmp_path):
    swapped = onnx.load(model)
    swapped.graph.input.reverse()
    onnx.save(swapped, model.with_name("swapped.onnx"))
    message = run_compare(quantize_static(model), model.with_name("swapped.onnx"), status=1).stderr
    names = ", ".join(each.name for each in swapped.graph.input)
    assert f"but the reference's are ({names})" in message


def test_the_report_in_a_browser(model, tmp_path):
    name = '</title></svg><script>document.title="x"</script><img src=a> & 層'
    quantized = rescale(quantize_static(model), "active1", 0.25)
    renamed = onnx.load(quantized)
    for node in renamed.graph.node:
        if node.name in ("down1", "active1_QuantizeLinear"):
            node.name += name
    onnx.save(renamed, quantized)
    report = tmp_path / "report.html"
    layers = json.loads(run_compare(quantized, model, "--json", "--report", report).stdout)[
        "layers"
    ]

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests, complaints = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(report.as_uri())
        assert (requests, complaints) == ([report.as_uri()], [])
        assert page.locator("script, img").count() == 0
        assert page.locator("h3").first.inner_text() == f"MatMul 'down1{name}'"
        assert page.locator("#layers td:first-child").all_inner_texts() == [
            layer["name"] for layer in layers
        ]
        heights = page.locator("#depth rect").evaluate_all(
            "all => all.map(x => x.getBBox().height)"
        )
        assert layers[np.argmax(heights)]["name"] == f"MatMul 'down1{name}'"
        histogram = page.locator(".histogram").first
        shaded, clipped = (histogram.locator(x).last.bounding_box() for x in (".range", ".own"))
        assert clipped["x"] >= shaded["x"] + shaded["width"]
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
