"""The session's API, read against the installed ONNX Runtime's."""

import fnmatch
import pickle
import queue
import re

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import harness
import quantc
from harness import ROOT
from onnx_text import parse, save

X = np.float32([[1, -2, 3], [4, 5, -6]])


@pytest.fixture(autouse=True)
def cache(shared_cache, monkeypatch):
    monkeypatch.setenv("QUANTC_CACHE", str(shared_cache))


@pytest.fixture
def path(tmp_path):
    model = parse(
        """(float[batch,3] x, float[?,1] z, float[3] w) => (float[rows,?] y, float[?,1] minus)
        <float[3] w = {1, 2, 3}> { y = Mul(x, w) minus = Neg(z) }"""
    )
    model.producer_name, model.domain, model.doc_string = "maker", "org.example", "Scales."
    model.graph.doc_string, model.model_version = "The graph.", 300
    onnx.helper.set_model_props(model, {"character": "é\n字" * 100, "empty": ""})
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


FEED = {"x": X, "z": np.float32([[7]])}


def list_public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def test_each_name_is_offered_or_listed_as_left_out(path):
    section = (ROOT / "docs/python.md").read_text().split("### Left out")[1].split("\n## ")[0]
    left_out = {}
    for owner, *patterns in (re.findall("`(.*?)`", x) for x in re.findall(r"\| `.*", section)):
        left_out.setdefault(owner, []).extend(patterns)

    def make_each(module):
        session = module.InferenceSession(path)
        return {
            "onnxruntime": module,
            "InferenceSession": session,
            "SessionOptions": module.SessionOptions(),
            "RunOptions": module.RunOptions(),
            "IOBinding": session.io_binding(),
            "OrtValue": module.OrtValue,
            "NodeArg": session.get_inputs()[0],
            "ModelMetadata": session.get_modelmeta(),
            "ExecutionMode": module.ExecutionMode.ORT_PARALLEL,
            "ExecutionOrder": module.ExecutionOrder.DEFAULT,
            "GraphOptimizationLevel": module.GraphOptimizationLevel.ORT_ENABLE_ALL,
        }

    ours = make_each(quantc)
    for owner, theirs in make_each(ort).items():
        names = [x for x in list_public(theirs) if theirs is not ort or callable(getattr(ort, x))]
        missing = {name for name in names if not hasattr(ours[owner], name)}
        listed = [fnmatch.filter(names, pattern) for pattern in left_out.get(owner, ())]
        assert all(listed), owner
        assert missing == {name for each in listed for name in each}, owner


def describe(module, path):
    session = module.InferenceSession(path)
    metadata = session.get_modelmeta()
    ports = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    return (
        {name: getattr(metadata, name) for name in list_public(ort.ModelMetadata)},
        [[(x.name, x.type, x.shape) for x in each] for each in ports],
        session.get_provider_options(),
    )


def test_what_a_file_declares(path):
    assert describe(quantc, path) == describe(ort, path)


def test_a_library_keeps_the_metadata(path):
    harness.quantc("compile", path, "-o", library := path.with_suffix(".so"))
    assert describe(quantc, library)[0] == describe(ort, path)[0]
    assert not quantc.InferenceSession(library).get_overridable_initializers()


def override_and_bind(module, path):
    session = module.InferenceSession(path)
    seen = [session.run(["y"], FEED | extra)[0] for extra in ({"w": X[1]}, {}, {"w": X[0]})]
    x, y, z = X.copy(), np.zeros_like(X), module.OrtValue.ortvalue_from_numpy(FEED["z"].copy())
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("z", z)
    binding.bind_output("minus")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        session.run_with_iobinding(binding)
        seen += [*binding.copy_outputs_to_cpu(), y.copy()]
        x += 1
        z.update_inplace(np.float32([[9]]))
    held = module.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    binding.clear_binding_outputs()
    binding.bind_ortvalue_output("y", held)
    session.run_with_iobinding(binding)
    (value,) = session.run_with_ort_values(["y"], {"x": held, "z": z})
    facts = value.shape(), value.data_type(), value.element_type(), value.device_name()
    return [array.tolist() for array in [*seen, held.numpy(), value.numpy()]], facts


def test_initializers_binding_and_values(path):
    assert override_and_bind(quantc, path) == override_and_bind(ort, path)


def reuse_binding(module, path):
    session, x = module.InferenceSession(path), X.copy()
    binding, strided = session.io_binding(), np.float32([[1], [2], [3]])
    binding.bind_cpu_input("x", x)
    binding.bind_cpu_input("z", strided[::2])
    binding.bind_output("y")
    binding.bind_ortvalue_output("minus", module.OrtValue.ortvalue_from_numpy(strided[:2] * 5))
    unallocated, bound = binding.get_outputs()
    seen = [unallocated.has_value(), bound.numpy().tolist()]
    session.run_with_iobinding(binding)
    first = binding.get_outputs()
    x += 1
    strided += 1
    session.run_with_iobinding(binding)
    return seen + [value.numpy().tolist() for value in first]


def test_a_binding_before_and_between_runs(path):
    assert reuse_binding(quantc, path) == reuse_binding(ort, path)


def test_an_output_bound_to_memory_of_another_shape(path):
    session = quantc.InferenceSession(path)
    binding, y = session.io_binding(), np.zeros((4, 3), np.float32)
    for name, array in FEED.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    with pytest.raises(
        quantc.RunError, match=r"float32\[4, 3\], so it cannot hold float32\[2, 3\]"
    ):
        session.run_with_iobinding(binding)
    assert not y.any()


def test_a_setting_that_is_not_followed_is_an_error(path):
    options, run_options = quantc.SessionOptions(), quantc.RunOptions()
    options.add_session_config_entry("optimization.enable_gelu_approximation", "1")
    run_options.add_run_config_entry("new", "1")
    for refused, cause in [
        (options, "enable_gelu_approximation"),
        (quantc.SessionOptions(optimized_model_filepath="a.onnx"), "optimized_model_filepath"),
        (ort.SessionOptions(), "make them with quantc.SessionOptions"),
    ]:
        with pytest.raises(quantc.CompileError, match=cause):
            quantc.InferenceSession(path, refused)
    with pytest.warns(UserWarning, match="writes no profile"):
        session = quantc.InferenceSession(path, quantc.SessionOptions(enable_profiling=True))
    for refused, cause in (run_options, "'new'"), (ort.RunOptions(), "quantc.RunOptions"):
        with pytest.raises(quantc.RunError, match=cause):
            session.run(None, FEED, refused)
    with pytest.raises(AttributeError):
        options.new = True


def test_an_input_that_the_environment_fixes(tmp_path, monkeypatch):
    path = save(tmp_path, "(int64[1] a, int64[1] b) => (int64[1] y) { y = Sub(a, b) }")
    np.save(array := tmp_path / "b.npy", [1])
    monkeypatch.setenv("QUANTC_FLAGS", f"--fix-input a={2**60} --fix-input b={array}")
    session = quantc.InferenceSession(path)
    np.save(array, [2])
    assert session.run(None, {"a": [2**60], "b": [1]})[0].tolist() == [2**60 - 1]
    for feed in {"a": [2**60 + 1]}, {"b": [2]}:
        with pytest.raises(quantc.RunError, match="differs from what --fix-input"):
            session.run(None, feed)


def test_run_async(path):
    session, reports = quantc.InferenceSession(path), queue.Queue()
    session.run_async(["minus"], FEED, lambda *report: reports.put(report), "mine")
    assert reports.get(timeout=60) == ([[[-7]]], "mine", "")
    session.run_async(None, {}, lambda *report: reports.put(report), None)
    assert reports.get(timeout=60) == ([], None, "input 'x' is missing")


def test_errors_are_ours_and_onnx_runtimes(path):
    (other := path.with_name("text.onnx")).write_text("no model")
    for act, kinds in [
        (
            lambda m: m.InferenceSession(path).run(None, FEED | {"x": X[0]}),
            (quantc.RunError, errors.InvalidArgument),
        ),
        (lambda m: m.InferenceSession(other), (quantc.CompileError, errors.InvalidProtobuf)),
        (
            lambda m: m.InferenceSession(path.with_name("no.onnx")),
            (FileNotFoundError, errors.NoSuchFile),
        ),
    ]:
        with pytest.raises(kinds[1]):
            act(ort)
        with pytest.raises(kinds[0]) as caught:
            act(quantc)
        copy = pickle.loads(pickle.dumps(caught.value))
        assert isinstance(caught.value, kinds[1])
        assert (type(copy), str(copy)) == (caught.type, str(caught.value))


def test_terminate_ends_a_run_that_is_under_way(tmp_path, monkeypatch):
    class SetOnceTheRunHasStarted(quantc.RunOptions):
        reads = iter([False, True])
        terminate = property(lambda self: next(self.reads), lambda self, value: None)

    monkeypatch.setattr(quantc.runtime.contexts, "MILLISECONDS_BETWEEN_PAUSES", 0)
    graph = "(float[n,n] x) => (float[n,n] y) { a = MatMul(x, x) y = MatMul(a, a) }"
    session, feed = quantc.InferenceSession(save(tmp_path, graph)), {"x": np.eye(4, dtype="f4")}
    with pytest.raises(errors.Fail, match="terminate flag"):
        session.run(None, feed, SetOnceTheRunHasStarted())
    np.testing.assert_array_equal(session.run(None, feed, quantc.RunOptions())[0], feed["x"])
