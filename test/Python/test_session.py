"""InferenceSession and its cache."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import onnx
import pytest

import harness
import quantc
from onnx_text import parse, save

X = {"x": np.ones((2, 3), np.float32)}
SCRIPT = """
import numpy as np
import onnxruntime as ort

options = ort.SessionOptions()
options.intra_op_num_threads = 2
options.enable_cpu_mem_arena = False
options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
assert "CPUExecutionProvider" in ort.get_available_providers()
for model in path, path.read_bytes():
    session = ort.InferenceSession(model, sess_options=options, providers=["CPUExecutionProvider"])
    print(session.get_providers())
    for port in session.get_inputs() + session.get_outputs():
        print(port.name, port.type, port.shape)
    print(session.run(None, {"x": np.float32([[1, -2, 3]])}))
    print(session.run(["sign", "y"], {"x": [[-1.0, 2.0, 0.0]]}, ort.RunOptions()))
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def save_scaling(folder, factor):
    """Only the side file depends on the factor."""
    model = parse("(float[n,3] x) => (float[n,3] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(3, factor, "f4"), "w"))
    folder.mkdir()
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def run(path, **options):
    return quantc.InferenceSession(path, **options).run(None, X)[0][0, 0]


def list_entries(cache):
    return {path: path.stat().st_mtime_ns for path in cache.glob("*/*.so")}


def test_a_script_for_onnx_runtime_prints_the_same(tmp_path, capsys):
    path = save(
        tmp_path,
        "(float[n,3] x) => (float[n,3] y, bool[n,3] sign) { y = Relu(x) sign = Less(x, y) }",
    )
    exec(SCRIPT, {"path": path})
    expected = capsys.readouterr().out
    exec(SCRIPT.replace("import onnxruntime", "import quantc"), {"path": path})
    assert capsys.readouterr().out == expected


def test_the_key_is_content_and_flags(tmp_path, cache):
    two, three, again = (save_scaling(tmp_path / f"{i}", k) for i, k in enumerate([2, 3, 2]))
    assert two.read_bytes() == three.read_bytes()
    assert (run(two), run(three)) == (2, 3)
    entries = list_entries(cache)
    assert (run(again), run(three)) == (2, 3)
    assert list_entries(cache) == entries
    assert run(two, flags=["--dim", "n=2"]) == 2
    assert len(list_entries(cache)) == 3


@pytest.mark.parametrize("pattern", ["*/*.so", "*/*.json"])
@pytest.mark.parametrize("kept", [0, 0.5, 1])
def test_a_damaged_entry_is_rebuilt(tmp_path, cache, pattern, kept):
    path = save_scaling(tmp_path / "model", 7)
    assert run(path) == 7
    (file,) = cache.glob(pattern)
    content = file.read_bytes()
    changed = content.replace(np.float32(7).tobytes(), np.float32(9).tobytes())
    file.write_bytes(changed[: int(kept * len(content))].replace(b"weights", b"weighed"))
    assert run(path) == 7
    assert file.read_bytes() == content


def test_processes_that_start_together_compile_once(tmp_path, cache):
    code = """import os, sys, pathlib, quantc
print(quantc.InferenceSession(sys.argv[1]).run(None, {"x": [[1, 1, 1]]}))
print([x.stat().st_ino for x in pathlib.Path(os.environ["QUANTC_CACHE"]).glob("*/*.so")])"""
    command = sys.executable, "-c", code, save_scaling(tmp_path / "model", 5)
    with ThreadPoolExecutor(4) as pool:
        done = pool.map(lambda _: harness.call(*command, cwd=harness.ROOT / "tools/python"), "1234")
        (printed,) = {each.stdout for each in done}
    assert "5., 5., 5." in printed
    assert len(list_entries(cache)) == 1


def run_in_a_process(path, prelude="", prefix=()):
    """Returns the target, and the warnings."""
    code = f"""import sys, quantc
{prelude}
session = quantc.InferenceSession(sys.argv[1])
assert session.run(None, dict(x=[[1, 1, 1]]))[0][0, 0] == 7
print(session._model.target, end="")"""
    done = harness.call(
        *prefix, sys.executable, "-c", code, path, cwd=harness.ROOT / "tools/python"
    )
    return done.stdout, done.stderr


def test_a_cache_that_is_read_only(tmp_path, cache):
    path = save_scaling(tmp_path / "model", 7)
    run(path)
    harness.call("chmod", "-R", "a-w", cache)
    # Permissions bind root only without this capability.
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (os.geteuid() == 0)
    assert run_in_a_process(path, prefix=prefix)[1] == ""
    path.write_bytes(path.read_bytes().replace(b"main", b"mine"))
    assert "Permission denied" in run_in_a_process(path, prefix=prefix)[1]


@pytest.mark.parametrize("fault", ["Not a directory", "no home folder", "No space", "noexec"])
def test_a_cache_that_is_unusable(tmp_path, cache, monkeypatch, fault):
    if fault == "Not a directory":
        cache.touch()
    elif fault == "no home folder":
        for name in "QUANTC_CACHE", "XDG_CACHE_HOME", "HOME":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    elif fault == "No space":
        monkeypatch.setattr("shutil.copy", mock.Mock(side_effect=OSError(28, "No space left")))
    else:
        monkeypatch.setattr("os.statvfs", lambda _: mock.Mock(f_flag=os.ST_NOEXEC))
    with pytest.warns(UserWarning, match=f"cannot use the cache .*{fault}.*QUANTC_CACHE") as seen:
        assert run(save_scaling(tmp_path / "model", 7)) == 7
    assert [each.filename for each in seen] == [__file__]


@pytest.mark.parametrize("cap", harness.X86_FLAGS)
def test_a_cap_on_the_target(tmp_path, monkeypatch, cap):
    """A session gets the target that a library with all of them picks."""
    path = save_scaling(tmp_path / "model", 7)
    monkeypatch.setenv("QUANTC_MAX_TARGET", cap)
    expected = quantc.load(harness.compiled(path, "x86-64").command[1]).target
    assert quantc.InferenceSession(path)._model.summary["targets"] == [expected]
    session = quantc.InferenceSession(path, flags=["--target", "x86-avx2"])
    assert session._model.summary["targets"] == ["x86-avx2"]


@pytest.mark.parametrize(("native", "cap"), [("x86-amx", ""), ("x86-avx512vnni", "x86-avx2")])
def test_a_native_target_that_is_out_of_reach(tmp_path, monkeypatch, native, cap):
    """Linux refuses AMX for a small signal stack. A script sets the compiler's native target."""
    monkeypatch.setenv("QUANTC_MAX_TARGET", cap)
    compiler = tmp_path / "quantc"
    compiler.write_text(f"""#!/bin/sh
case "$*" in
  --version) echo "native target: {native}" ;;
  *--target*) exec {harness.BIN}/quantc "$@" ;;
  *) exec {harness.BIN}/quantc "$@" --target={native} ;;
esac""")
    compiler.chmod(0o755)
    prelude = f"""import ctypes, pathlib
quantc._compiler.find_program = lambda: pathlib.Path("{compiler}")
stack = ctypes.create_string_buffer(8192)
description = (ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, len(stack))
assert ctypes.CDLL(None).sigaltstack(description, None) == 0"""
    best = next(x for x in harness.X86_FLAGS if x not in ["x86-amx", *harness.EMULATED])
    assert run_in_a_process(save_scaling(tmp_path / "model", 7), prelude) == (cap or best, "")


def test_refusals(tmp_path, cache):
    path = save_scaling(tmp_path / "model", 1)
    with pytest.warns(UserWarning, match="not on CUDAExecutionProvider"):
        session = quantc.InferenceSession(path, providers=[("CUDAExecutionProvider", {})])
    with pytest.raises(quantc.RunError, match="no output named 'z'"):
        session.run(["z"], X)
    with pytest.raises(quantc.CompileError, match="an example input"):
        quantc.InferenceSession(path, flags=["--example-input", "x.npy"])
    with pytest.raises(FileNotFoundError):
        quantc.InferenceSession(tmp_path / "absent.onnx")
    path.with_name("weights").unlink()
    with pytest.raises(quantc.CompileError, match="cannot read external data 'weights'"):
        quantc.InferenceSession(path)
