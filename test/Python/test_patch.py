"""`python -m quantc`, and patch_onnxruntime. A patch lasts, so each test has its own process."""

import shutil
import sys

import pytest

from harness import ROOT, call
from onnx_text import save

PRELUDE = """
import os, sys, warnings
import numpy as np
import onnxruntime as ort
from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile

X = {"x": np.float32([[1, -2]])}

def is_ours(session):
    return "_quantc_stand_in" in vars(session)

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


def test_bad_usage(run, monkeypatch):
    assert "cannot open 'absent.py'" in run("", "-m", "quantc", "absent.py", status=2).stderr
    monkeypatch.setenv("QUANTC_FLAGS", "--quantize-flaot")
    assert "--quantize-flaot" in run("negates()", status=1).stderr
