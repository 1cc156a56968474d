"""InferenceSession and its cache."""

import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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


@pytest.mark.parametrize("pattern", ["*/*.so", "*/*.json", "*/*.notes"])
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


def test_a_write_that_leaves_the_times_alone(tmp_path):
    path = save_scaling(tmp_path / "model", 1)
    weights = np.memmap(path.with_name("weights"), np.float32, "r+")
    for factor in 2, 3:
        weights[:] = factor
        assert run(path) == factor


@pytest.mark.parametrize("name", ["rate=0.1/gain.npy", "weights"])
def test_the_key_follows_an_array_and_a_side_file_apart(tmp_path, monkeypatch, name):
    path = save_scaling(tmp_path / "model", 1)
    monkeypatch.chdir(tmp_path)
    Path(name).parent.mkdir(exist_ok=True)
    for x, factor in (1, 1), (2, 1), (2, 3):
        with Path(name).open("wb") as file:
            np.save(file, x * X["x"])
        np.full(3, factor, "f4").tofile(path.with_name("weights"))
        session = quantc.InferenceSession(path, flags=["--fix-input", f"x={name}"])
        assert session.run(None, {})[0][0, 0] == x * factor


def test_the_cache_does_not_open_a_way_out_of_the_folder(tmp_path):
    path = save_scaling(tmp_path / "model", 2)
    assert run(path) == 2
    path.with_name("weights").symlink_to(path.with_name("weights").rename(tmp_path / "outside"))
    with pytest.raises(quantc.CompileError, match="must lie inside the model's folder"):
        run(path)


def test_a_session_keeps_to_the_weights_that_it_started_with(tmp_path):
    model = onnx.load(path := save_scaling(tmp_path / "model", 2), load_external_data=False)
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [3]))
    onnx.save(model, path)
    session = quantc.InferenceSession(path)
    np.full(3, 3, "f4").tofile(path.with_name("weights"))
    assert session.run(None, X)[0][0, 0] == 2
    with pytest.raises(quantc.RunError, match="weights has changed since the session was made"):
        session.run(None, X | {"w": X["x"][0]})


def test_flags_keep_their_folder_when_a_run_compiles_again(tmp_path, monkeypatch):
    graph = "(float[3] x, float[3] w) => (float[3] y) <float[3] w = {1, 1, 1}> { y = Mul(x, w) }"
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.float32([1, 2, 3]))
    session = quantc.InferenceSession(save(tmp_path, graph), flags=["--fix-input", "x=x.npy"])
    monkeypatch.chdir("/")
    assert session.run(None, {"w": np.float32([2, 2, 2])})[0].tolist() == [2, 4, 6]


def list_open_to_others(cache):
    return [path for path in [cache, *cache.rglob("*")] if path.stat().st_mode & 0o077]


def test_the_cache_is_private(tmp_path, cache):
    path, umask = save_scaling(tmp_path / "model", 2), os.umask(0)
    try:
        run(path)
    finally:
        os.umask(umask)
    assert not list_open_to_others(cache)
    (earlier := cache / ("0" * 32)).mkdir()
    for folder in cache, earlier:
        folder.chmod(0o755)
    run(path)
    assert not list_open_to_others(cache)
    # A folder that holds other things too keeps its mode.
    (cache / "notes.txt").touch(0o600)
    cache.chmod(0o755)
    run(path)
    assert list_open_to_others(cache) == [cache]


@pytest.mark.parametrize(
    "fault", ["file mode", "folder mode", "link", "file owner", "folder owner"]
)
def test_a_library_that_another_user_could_have_written(tmp_path, cache, fault):
    if "owner" in fault and os.geteuid():
        pytest.skip("only root can give a file away")
    run(save_scaling(tmp_path / "other", 9))
    (other,) = cache.glob("*/*.so")
    run(path := save_scaling(tmp_path / "model", 2))
    (own,) = set(cache.glob("*/*.so")) - {other}
    # It has the right name for the model, and the right checksum for its own content.
    planted = other.rename(own.with_name(own.name[:66] + other.name[66:]))
    own.unlink()
    other.with_suffix(".notes").rename(planted.with_suffix(".notes"))
    assert run(path) == 9
    changed = planted if "file" in fault else planted.parent
    if fault == "link":
        changed.symlink_to(changed.rename(tmp_path / "elsewhere"))
    elif "mode" in fault:
        changed.chmod(0o770)
    else:
        os.chown(changed, 12345, -1)
    with warnings.catch_warnings(action="error"):
        assert run(path) == 2


def test_bytes_are_kept_only_on_request(tmp_path, cache, monkeypatch):
    content = save(tmp_path, "(float[n,3] x) => (float[n,3] y) { y = Neg(x) }").read_bytes()
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    assert run(content) == -1
    assert not cache.exists() and not list(temporary.iterdir())
    with monkeypatch.context() as patch:
        patch.setenv("QUANTC_CACHE_BYTES", "1")
        assert run(content) == -1
    (mark,) = cache.glob("*/*.used")
    mark.unlink()
    assert run(content) == -1
    assert mark.exists()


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


def test_a_cache_that_is_unusable(tmp_path, cache):
    cache.touch()
    with pytest.warns(
        UserWarning, match="cannot use the cache .*Not a directory.*QUANTC_CACHE"
    ) as seen:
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


def test_amx_that_linux_refuses(tmp_path, monkeypatch):
    """It does so for a small signal stack. A script makes AMX the compiler's own choice."""
    monkeypatch.delenv("QUANTC_MAX_TARGET", raising=False)
    compiler = tmp_path / "quantc"
    compiler.write_text(f"""#!/bin/sh
test -z "$QUANTC_MAX_TARGET" && set -- "$@" --target=x86-amx
exec {harness.BIN}/quantc "$@"
""")
    compiler.chmod(0o755)
    prelude = f"""import ctypes, pathlib
quantc.compiler.program.find_program = lambda: pathlib.Path("{compiler}")
stack = ctypes.create_string_buffer(8192)
description = (ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, len(stack))
assert ctypes.CDLL(None).sigaltstack(description, None) == 0"""
    best = next(x for x in harness.X86_FLAGS if x not in ["x86-amx", *harness.EMULATED])
    assert run_in_a_process(save_scaling(tmp_path / "model", 7), prelude) == (best, "")


def test_refusals(tmp_path, cache):
    path = save_scaling(tmp_path / "model", 1)
    with pytest.warns(UserWarning, match="not on CUDAExecutionProvider"):
        session = quantc.InferenceSession(path, providers=[("CUDAExecutionProvider", {})])
    with pytest.raises(quantc.RunError, match="no output named 'z'"):
        session.run(["z"], X)
    with pytest.raises(quantc.CompileError, match="Unknown command line argument '--nothing'"):
        quantc.InferenceSession(path, flags=["--nothing"])
    with pytest.raises(FileNotFoundError):
        quantc.InferenceSession(tmp_path / "absent.onnx")
    path.with_name("weights").unlink()
    with pytest.raises(quantc.CompileError, match="cannot read external data 'weights'"):
        quantc.InferenceSession(path)
