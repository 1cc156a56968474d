"""`python -m quantc`, and patch_onnxruntime. A patch lasts, so each test has its own process."""

import re
import shutil
import sys

import numpy as np
import onnx
import pytest

from harness import BIN, ROOT, call
from onnx_text import parse, save

PRELUDE = """
import os, sys, warnings
import numpy as np
import onnxruntime as ort
from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile

X = {"x": np.float32([[1, -2]])}

def is_ours(session):
    return "_quantc_delegate" in vars(session)

def negates():
    session = InferenceSession("model.onnx")
    assert session.run(None, X)[0].tolist() == [[-1, 2]]
    return is_ours(session)

def caught(kind, act):
    try:
        act()
    except kind as error:
        return error
    sys.exit(f"no {kind}")
"""


@pytest.fixture
def run(tmp_path, shared_cache, monkeypatch):
    monkeypatch.setenv("QUANTC_CACHE", str(shared_cache))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tools/python"))
    monkeypatch.chdir(tmp_path)
    save(tmp_path, "(string[1] x) => (string[1] y) { y = StringConcat(x, x) }").rename(
        "refused.onnx"
    )
    save(tmp_path, "(float[n,2] x) => (float[n,2] y) { y = Neg(x) }")

    def run(code, *command, status=0):
        (tmp_path / "program.py").write_text(PRELUDE + code)
        return call(sys.executable, *(command or ["-m", "quantc", "program.py"]), status=status)

    return run


@pytest.mark.parametrize("launch", [["program.py"], ["-m", "program"]])
def test_a_program_sees_what_python_gives_it(run, launch):
    code = """
print(__name__, sys.argv[1:], os.path.basename(sys.argv[0]), sys.path[0], __file__)
print(negates(), file=sys.stderr)
import atexit, pickle
atexit.register(pickle.dumps, negates)
sys.exit(3)"""
    plain = run(code, *launch, "-h", "a b", status=3)
    patched = run(code, "-m", "quantc", *launch, "-h", "a b", status=3)
    assert (patched.stdout, plain.stderr, patched.stderr) == (plain.stdout, "False\n", "True\n")


@pytest.mark.parametrize("packed", [False, True])
def test_a_folder_or_a_zip_file(run, tmp_path, packed):
    (app := tmp_path / "app").mkdir()
    (app / "__main__.py").write_text(PRELUDE + "print(negates())")
    path = shutil.make_archive(app, "zip", app) if packed else app
    assert run("", "-m", "quantc", path).stdout == "True\n"


def test_the_program_is_the_first_to_import_numpy(run, tmp_path):
    """It may set the number of threads before that."""
    (tmp_path / "first.py").write_text("import sys; print('numpy' in sys.modules)")
    assert run("", "-m", "quantc", "first.py").stdout == "False\n"


def test_subclasses_earlier_imports_and_bindings(run):
    code = """
class Doubling(InferenceSession):
    def run(self, *arguments):
        return [2 * each for each in super().run(*arguments)]

import quantc
earlier = InferenceSession("model.onnx")
assert not negates()
quantc.patch_onnxruntime()
quantc.patch_onnxruntime()
assert negates() and earlier.run(None, X)[0].tolist() == [[-1, 2]]
session = Doubling(open("model.onnx", "rb").read(), providers=ort.get_available_providers())
assert is_ours(session) and session.run(None, X)[0].tolist() == [[-2, 4]]
for binding in session.io_binding(), ort.IOBinding(session):
    held = ort.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32)
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(X["x"]))
    binding.bind_ortvalue_output("y", held)
    session.run_with_iobinding(binding)
    assert held.numpy().tolist() == [[-1, 2]]
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert isinstance(binding.get_outputs()[0], ort.OrtValue)
assert len(session.get_input_memory_infos()) == 1
"""
    assert run(code, "program.py").stderr == ""


def test_child_processes(run, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("IS_THE_USERS = True")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    code = f"""
import multiprocessing, subprocess
if __name__ == "__main__":
    sys.path.append("{ROOT / "tools/python"}")
    import quantc
    quantc.patch_onnxruntime()
    for method in "fork", "spawn":
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(negates)
    child = "import program, sitecustomize; assert program.negates() and sitecustomize.IS_THE_USERS"
    subprocess.run([sys.executable, "-c", child], check=True)
"""
    assert run(code, "program.py").stderr == ""


def test_what_goes_to_onnx_runtime(run):
    code = """
def open_with_one_warning(cause, *arguments, **named):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        session = InferenceSession(*arguments, **named)
    (warning,) = [each for each in seen if each.filename == __file__]
    assert cause in str(warning.message), warning
    return session

session = open_with_one_warning("StringConcat", "refused.onnx")
assert session.run(None, {"x": ["a"]})[0].tolist() == ["aa"]
caught(NoSuchFile, lambda: InferenceSession("absent.onnx"))

options = ort.SessionOptions()
options.optimized_model_filepath, options.log_severity_level = "optimized.onnx", 3
open_with_one_warning("optimized model", "model.onnx", options)
assert os.path.exists("optimized.onnx")
options, weights = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(X["x"])
options.add_initializer("w", weights)
assert not is_ours(open_with_one_warning("replace initializers", "model.onnx", options))

gpu = ["CUDAExecutionProvider", "CPUExecutionProvider"]
assert is_ours(open_with_one_warning("CUDA", "model.onnx", providers=gpu))
ort.get_available_providers = lambda: gpu
assert not is_ours(open_with_one_warning("asks for CUDA", "model.onnx", providers=gpu))

os.environ["QUANTC_FALLBACK"] = "0"
assert "StringConcat" in str(caught(RuntimeError, lambda: InferenceSession("refused.onnx")))
"""
    assert run(code).stderr == ""


def test_an_input_that_only_onnx_runtime_takes(run, monkeypatch):
    monkeypatch.setenv("QUANTC_FLAGS", "--dim n=1..2")
    code = """
warnings.simplefilter("always")
session, many = InferenceSession("model.onnx"), {"x": np.ones((3, 2), "f4")}
os.remove("model.onnx")
assert type(caught(Exception, lambda: session.run(None, {"x": X["x"][0]}))) is InvalidArgument
for _ in range(2):
    assert session.run(None, many)[0].tolist() == [[-1, -1]] * 3
os.environ["QUANTC_FALLBACK"] = "0"
assert session.run(None, X)[0].tolist() == [[-1, 2]]
caught(InvalidArgument, lambda: session.run(None, many))
"""
    warned = run(code).stderr
    assert warned.count("FallbackWarning") == 1
    assert "n must be in 1..2" in warned


SETTINGS = """
import quantc
warnings.simplefilter("error")
ort.set_default_logger_severity(3)
ZEROS, Value = {"x": np.zeros(2, "f4")}, ort.OrtValue.ortvalue_from_numpy
FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"

def with_entry(key, value):
    options = ort.SessionOptions()
    options.add_session_config_entry(key, value)
    return options

def falls_back(cause, act):
    os.environ["QUANTC_FALLBACK"] = "0"
    assert cause in str(caught(InvalidArgument, act))
    del os.environ["QUANTC_FALLBACK"]
    with warnings.catch_warnings(record=True, action="always") as seen:
        result = act()
    assert any(x.category is quantc.FallbackWarning and cause in str(x.message) for x in seen)
    return result
"""


@pytest.fixture
def adding(tmp_path):
    """y = x + w, where w is 1 in a side file, and may be overridden."""
    model = parse("(float[n] x, float[2] w) => (float[2] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, "f4"), "w"))
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.helper.set_model_props(model, {"ort_config": '{"session_options": {}}'})
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(model, tmp_path / "add.onnx", **options)
    (tmp_path / "tuned").mkdir()
    np.full(2, 5, "f4").tofile(tmp_path / "tuned/weights")


def test_a_session_is_ours_only_if_its_settings_are_known(run, adding):
    code = """
def refuses(cause, *arguments, **named):
    session = falls_back(cause, lambda: InferenceSession("add.onnx", *arguments, **named))
    assert not is_ours(session)
    return session

early = ort.SessionOptions()
# These stand for what a later ONNX Runtime may have.
ort.SessionOptions.new_method = lambda self: None
ort.SessionOptions.new_property = property(lambda self: 0, lambda self, value: None)
ort.new_function = lambda: None
quantc.patch_onnxruntime()
refuses("cannot see", early)

options = with_entry("session.intra_op.allow_spinning", "0")
options.add_session_config_entry("session.set_denormal_as_zero", "0")
options.add_free_dimension_override_by_denotation("DATA_CHANNEL", 3)
options.enable_mem_pattern = False
cpu = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
session = InferenceSession("add.onnx", options, cpu, disabled_optimizers=["ConstantFolding"])
session.set_providers(cpu)
assert is_ours(session)

moved = with_entry(FOLDER_ENTRY, "tuned")
assert refuses("folder_path", moved).run(None, ZEROS)[0].tolist() == [5, 5]
refuses("denormal", with_entry("session.set_denormal_as_zero", "1"))
refuses("session.new", with_entry("session.new", "0"))
(options := ort.SessionOptions()).add_free_dimension_override_by_denotation("data_batch", 2)
assert refuses("denotation", options).get_inputs()[0].shape == [2]
(options := ort.SessionOptions()).new_method()
refuses("new_method", options)
(options := ort.SessionOptions()).new_property = 1
refuses("new_property", options)
refuses("'new' of CPU", providers=[("CPUExecutionProvider", {"new": 1})])
refuses("keyword new", new=1)
refuses("ort_config", read_config_from_model=True)
for name, cause in ("ORT_LOAD_CONFIG_FROM_MODEL", "ort_config"), ("ORT_NEW", "ORT_NEW"):
    os.environ[name] = "1"
    refuses(cause)
    del os.environ[name]

class Checking(InferenceSession):
    def _validate_input(self, names):
        pass

falls_back("Checking._validate_input", lambda: Checking("add.onnx"))
ort.new_function()
refuses("new_function")
"""
    run(SETTINGS + code, "program.py")


def test_a_run_is_ours_only_if_its_settings_are_known(run, adding):
    code = """
import queue
stored, adapter = ort.AdapterFormat(), ort.LoraAdapter()
stored.set_parameters({"w": Value(np.full(2, 7, "f4"))})
stored.export_adapter("seven")
adapter.Load("seven")

def bind(session, options):
    binding = session.io_binding()
    binding.bind_cpu_input("x", ZEROS["x"])
    binding.bind_output("y")
    assert not binding.get_outputs()[0].has_value()
    session.run_with_iobinding(binding, options)
    return binding.copy_outputs_to_cpu()[0]

def wait(session, options):
    reports = queue.Queue()
    session.run_async(None, ZEROS, lambda *report: reports.put(report), None, options)
    outputs, _, message = reports.get()
    if message:
        raise InvalidArgument(message)
    return outputs[0]

def start():
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session = InferenceSession("add.onnx", options)
    # What a program does to its options afterwards is for its next session.
    options.add_session_config_entry(FOLDER_ENTRY, "tuned")
    return session

theirs = start()
quantc.patch_onnxruntime()
adapted, shrinking, new = ort.RunOptions(), ort.RunOptions(), ort.RunOptions()
adapted.add_active_adapter(adapter)
shrinking.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
new.add_run_config_entry("new", "1")
assert theirs.run(None, ZEROS, adapted)[0].tolist() == [7, 7]
for way in (
    lambda session, options: session.run(None, ZEROS, options)[0],
    lambda s, options: s.run_with_ort_values(None, {"x": Value(ZEROS["x"])}, options)[0].numpy(),
    bind,
    wait,
):
    assert way(start(), shrinking).tolist() == [1, 1]
    for cause, options in ("add_active_adapter", adapted), ("'new'", new):
        ours = falls_back(cause, lambda: way(start(), options))
        assert ours.tolist() == way(theirs, options).tolist()

session = start()
session.get_input_memory_infos()
session.run(None, ZEROS)
session.set_tuning_results([])
falls_back("set_tuning_results", lambda: session.run(None, ZEROS))

session = start()
np.full(2, 9, "f4").tofile("weights")
assert "has changed" in str(caught(quantc.RunError, lambda: session.run(None, ZEROS, new)))
"""
    run(SETTINGS + code, "program.py")


def test_formats_and_malformed_providers(run):
    code = """
options = ort.SessionOptions()
options.optimized_model_filepath = "model.ort"
with warnings.catch_warnings(action="ignore"):
    InferenceSession("model.onnx", options)
session = falls_back("take the .onnx file", lambda: InferenceSession("model.ort"))
assert session.run(None, X)[0].tolist() == [[-1, 2]]

# A file that a program takes for data is never loaded as a library.
assert is_ours(InferenceSession("model.so"))
os.rename("model.so", "disguised.onnx")
assert "rotobuf" in str(caught(Exception, lambda: InferenceSession("disguised.onnx")))

uneven = ["CUDAExecutionProvider", "CPUExecutionProvider"], [{"device_id": 0}]
for providers in uneven, ["CPUExecutionProvider"]:
    with warnings.catch_warnings(record=True, action="always") as seen:
        assert is_ours(session := InferenceSession("model.onnx", None, *providers))
    assert "runs on the CPU" in str(seen[0].message)
    caught(ValueError, lambda: InferenceSession("model.onnx", None, *providers, enable_fallback=0))
    caught(ValueError, lambda: session.set_providers(*providers))
"""
    call(BIN / "quantc", "compile", "model.onnx", "-o", "model.so")
    run(SETTINGS + code)


def test_float64_and_bfloat16(run, tmp_path, monkeypatch):
    graph = """(double[n] x, bfloat16[2] h, double[1] w) => (double[n] y, bfloat16[2] same)
    <double[1] w = {1}> { y = Add(x, w) same = Identity(h) }"""
    save(tmp_path, graph)
    monkeypatch.setenv("QUANTC_FALLBACK", "0")
    code = """
session, Value = InferenceSession("model.onnx"), ort.OrtValue
print([each.type for each in session.get_inputs() + session.get_outputs()])
bits, written = np.uint16([0x3F81, 0xFF7F]), np.zeros(2, np.uint16)
half = Value.ortvalue_from_numpy_with_onnx_type(bits, 16)
feed = {"x": Value.ortvalue_from_numpy(np.float64([1e-12, 1e300])), "h": half}
y, same = session.run_with_ort_values(None, feed)
print(y.numpy().tolist(), same.data_type())
binding = session.io_binding()
binding.bind_ortvalue_input("x", y)
binding.bind_ortvalue_input("h", same)
binding.bind_ortvalue_input("w", Value.ortvalue_from_numpy(np.float64([1e-13])))
binding.bind_output("y")
binding.bind_output("same", "cpu", 0, 16, [2], written.ctypes.data)
session.run_with_iobinding(binding)
print(binding.get_outputs()[0].numpy().tolist(), written)
"""
    assert run(code).stdout == run(code, "program.py").stdout


def test_help_and_version(run):
    printed = run("", "-m", "quantc", "--help").stdout
    sources = "".join(path.read_text() for path in (ROOT / "tools/python/quantc").rglob("*.py"))
    assert all(name in printed for name in re.findall(r'get\("(QUANTC_\w+)"', sources))
    version = run("", "-m", "quantc", "--version").stdout
    assert version.startswith("quantc ") and version in call(BIN / "quantc", "--version").stdout


def test_bad_usage(run, monkeypatch):
    assert "cannot open 'absent.py'" in run("", "-m", "quantc", "absent.py", status=2).stderr
    monkeypatch.setenv("QUANTC_FLAGS", "--quantize-flaot")
    assert "--quantize-flaot" in run("negates()", status=1).stderr
