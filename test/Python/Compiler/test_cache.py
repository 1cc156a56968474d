"""The cache's bound and its command, and the flags of QUANTC_FLAGS."""

import io
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

import float_models
import harness
import quantc
from onnx_text import parse, save
from quantc.__main__ import main
from quantc.compiler import program


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("QUANTC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def save_named(folder, operator):
    path = save(folder, f"(float[n] x) => (float[n] y) {{ y = {operator}(x) }}")
    return str(path.rename(folder / f"{operator}.onnx"))


def list_names(capsys):
    assert main(["cache", "list"]) == 0
    return [line.split()[4] for line in capsys.readouterr().out.splitlines()[:-1]]


def test_the_least_recently_used_goes_first(tmp_path, cache, monkeypatch, capsys):
    first, second, third = (save_named(tmp_path, name) for name in ("Neg", "Abs", "Relu"))
    assert main(["cache", "fill", first, "absent.onnx", second]) == 1
    assert "absent.onnx" in capsys.readouterr().err
    for mark in cache.glob("*/*.used"):
        os.utime(mark, (0, 0))
    session = quantc.InferenceSession(first)
    size = sum(path.stat().st_size for path in cache.glob("*/*.so"))
    monkeypatch.setenv("QUANTC_CACHE_LIMIT", f"{1.25 * size / 1000}k")
    quantc.InferenceSession(third)
    assert list_names(capsys) == ["Relu.onnx", "Neg.onnx"]

    (cache / "mine").mkdir()
    (cache / "mine/other.so").touch()
    assert main(["cache", "clear"]) == 0
    assert [path.name for path in cache.rglob("*")] == ["mine", "other.so"]
    assert session.run(None, {"x": [1]})[0] == -1


def test_a_warning_names_the_model_and_the_programs_line(tmp_path):
    model = parse("(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }")
    weights = np.full((64, 64), 1e-40, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "tiny.onnx")
    for _ in "compiled", "cached":
        with pytest.warns(quantc.CompileWarning, match=r"^tiny\.onnx: .*subnormal") as seen:
            quantc.InferenceSession(tmp_path / "tiny.onnx")
        assert [each.filename for each in seen] == [__file__]


def test_a_terminal_is_shown_only_the_first_compile(tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    path = save_named(tmp_path, "Neg")
    for is_first in True, False:
        monkeypatch.setattr(sys, "stderr", Terminal())
        quantc.InferenceSession(path)
        assert ("compiling 'Neg.onnx'" in sys.stderr.getvalue()) == is_first


def test_a_session_finds_what_the_command_has_cached(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("QUANTC_FLAGS", "--target x86-64")
    harness.quantc("compile", path := save_named(tmp_path, "Neg"), "--cache", "--target=x86-64")
    assert len(quantc.InferenceSession(path)._model.summary["targets"]) > 1
    assert len(list(cache.glob("*/*.so"))) == 1


def test_a_library_that_is_replaced_after_the_compiler_has_checked_it(tmp_path, cache, monkeypatch):
    harness.quantc("compile", save_named(tmp_path, "Abs"), "-o", other := tmp_path / "other.so")
    (compiler := tmp_path / "quantc").write_text(f"""#!/bin/sh
{harness.BIN}/quantc "$@" && {{ test ! -e {other} || mv {other} {cache}/*/*.so; }}
""")
    compiler.chmod(0o755)
    monkeypatch.setattr(program, "find_program", lambda: compiler)
    with pytest.warns(UserWarning, match="cannot use the cache .*has been replaced"):
        session = quantc.InferenceSession(save_named(tmp_path, "Neg"))
    assert session.run(None, {"x": [1]})[0] == -1


def test_without_a_compiler_only_a_library_opens(tmp_path, monkeypatch):
    harness.quantc("compile", path := save_named(tmp_path, "Neg"), "-o", tmp_path / "model.so")
    monkeypatch.setattr(program, "find_installed", lambda _: None)
    assert quantc.InferenceSession(tmp_path / "model.so").run(None, {"x": [1]})[0] == -1
    with pytest.raises(quantc.CompileError, match="the quantc program is not on PATH"):
        quantc.InferenceSession(path)


def test_paths_that_are_not_utf8(tmp_path, monkeypatch):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    monkeypatch.setenv("QUANTC_CACHE", str(folder / "cache"))
    path = Path(save_named(tmp_path, "Neg")).rename(folder / "model.onnx")
    with warnings.catch_warnings(action="error"):
        assert quantc.InferenceSession(path).run(None, {"x": [1]})[0] == -1


def test_flags_that_apply_to_only_some_models(tmp_path, monkeypatch):
    model = float_models.encoder(tmp_path / "float.onnx", layers=1)
    quantized, _ = float_models.quantize(model, None, "--dynamic")
    (feed,) = float_models.sentences(0, [5])
    monkeypatch.setenv("QUANTC_FLAGS", "--dim length=1..9 --quantize-float --dim absent=1")
    with pytest.warns(quantc.CompileWarning) as seen:
        sessions = [quantc.InferenceSession(path) for path in (model, quantized, quantized)]
    passed_over = [str(each.message).split()[1] for each in seen]
    assert passed_over == ["--dim=absent=1", *["--dim=absent=1", "--quantize-float"] * 2]
    summaries = [session._model.summary for session in sessions]
    assert summaries[0]["built"]["options"][1:] == ["--dim=length=1..9", "--quantize-float"]
    assert summaries[0]["int8_share"] == summaries[1]["int8_share"] > 0
    harness.assert_same_bits(sessions[0].run(None, feed), sessions[1].run(None, feed))
    with pytest.raises(quantc.CompileError, match="already quantized"):
        quantc.InferenceSession(quantized, flags=["--quantize-float"])


def test_no_flag_is_passed_over_for_a_compiler_that_was_killed(tmp_path, cache, monkeypatch):
    (compiler := tmp_path / "quantc").write_text(f"""#!/bin/sh
case "$*" in *--dim*) kill -9 $$ ;; esac
exec {harness.BIN}/quantc "$@"
""")
    compiler.chmod(0o755)
    monkeypatch.setattr(program, "find_program", lambda: compiler)
    monkeypatch.setenv("QUANTC_FLAGS", "--dim n=2")
    with pytest.raises(quantc.CompileError, match="ended by a signal"):
        quantc.InferenceSession(save_named(tmp_path, "Neg"))
    assert not list(cache.glob("*/*.so"))


def test_a_session_takes_int16_from_the_environment(tmp_path, monkeypatch):
    model = float_models.encoder(tmp_path / "float.onnx", layers=1)
    (feed,) = float_models.sentences(0, [9])
    feed["mask"][:] = 1
    (exact,) = quantc.InferenceSession(model).run(None, feed)
    monkeypatch.setenv("QUANTC_FLAGS", "--precision int16 --padded-by mask")
    (rounded,) = quantc.InferenceSession(model).run(None, feed)
    assert 1e-6 < harness.distance(rounded, exact) < 1e-3


def test_padding_is_skipped_only_in_a_model_with_that_mask(tmp_path, monkeypatch):
    model = float_models.encoder(tmp_path / "float.onnx", layers=1)
    monkeypatch.setenv("QUANTC_FLAGS", "--quantize-float --padded-by mask")
    (feed,) = float_models.sentences(0, [5])
    feed["mask"][:] = [1, 1, 1, 0, 0]
    (states,) = quantc.InferenceSession(model).run(None, feed)
    assert states[:, :3].all() and not states[:, 3:].any()
    with pytest.warns(quantc.CompileWarning, match="--padded-by=mask is passed over") as seen:
        other = quantc.InferenceSession(float_models.dense(tmp_path / "dense.onnx"))
    assert len(seen) == 1
    assert "--quantize-float" in other._model.summary["built"]["options"]


def test_quantize_under_the_lowest_cap(tmp_path, monkeypatch):
    model = float_models.dense(tmp_path / "float.onnx")
    samples = [{"x": np.random.default_rng(0).standard_normal((8, float_models.WIDTH), "f4")}]
    expected = float_models.quantize(model, samples)[0].read_bytes()
    monkeypatch.setenv("QUANTC_MAX_TARGET", "x86-avx2")
    assert float_models.quantize(model, samples)[0].read_bytes() == expected
