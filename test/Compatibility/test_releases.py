"""The files that a release wrote still open and run. A folder's files never change."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import quantc as package
from harness import BIN, ROOT, Program, call, compiled, interpreted, quantc

RELEASES = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def check(program, release):
    results = dict(np.load(release / "results.npz"))
    for got, want in zip(program(results.pop("x")), results.values(), strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("name", ["source.mlir", "imported.mlirbc", "optimized.mlir"])
def test_qc_files(tmp_path, release, name):
    model = Path(shutil.copy(release / name, tmp_path))
    check(interpreted(model), release)
    check(compiled(model), release)


def test_a_compiled_model(release):
    check(Program([BIN / "quantc-run", release / "stored.so"]), release)
    profile = call(BIN / "quantc-run", release / "stored.so", "--profile", "--dim", "n=6").stdout
    assert re.search(r"peak GMAC/s of one thread: .*[1-9]", profile)
    assert "output   scores: f32[n, 4]" in quantc("inspect", release / "stored.so").stdout


def test_a_compiled_model_in_python(release):
    model = package.load(release / "stored.so", threads=2)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: check(lambda x: model.run([x]), release), range(16)))


def test_a_generator(tmp_path):
    release = RELEASES[1]
    prompt, logits, tokens = np.load(release / "generated.npz").values()
    np.save(tmp_path / "ids.npy", prompt)
    quantc("compile", release / "generator.mlirbc", "--generate", "-o", tmp_path / "fresh.so")
    for library in release / "generator.so", tmp_path / "fresh.so":
        generator = package.Generator(library)
        state = generator.start()
        state.append(prompt)
        np.testing.assert_allclose(state.logits, logits, 1e-5, 1e-5)
        assert list(generator.generate(prompt, max_tokens=len(tokens))) == list(tokens)
        flags = "--prompt", tmp_path / "ids.npy", "--tokens", len(tokens), "--output-dir", tmp_path
        call(BIN / "quantc-run", library, *flags)
        np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), tokens)


def test_a_generator_with_an_encoder_that_was_stored_as_text(tmp_path):
    release = RELEASES[1]
    source, tokens, logits = np.load(release / "translated.npz").values()
    quantc("compile", release / "translator.mlir", "-o", tmp_path / "fresh.so")
    state = package.Generator(tmp_path / "fresh.so").start(source)
    state.append(tokens[:3])
    state = state.copy()
    state.append(tokens[3:])
    np.testing.assert_array_equal(state.logits, logits)


def test_a_feature_that_a_library_lacks_asks_for_a_new_compile(release):
    library, x = release / "stored.so", np.load(release / "results.npz")["x"]
    model = package.load(library)
    with pytest.raises(package.RunError, match="compile it again"):
        model.run([x], seed=1)
    check(lambda x: model.run([x]), release)
    assert "compile it again" in Program([BIN / "quantc-run", library, "--seed=1"]).refusal(x)


@pytest.mark.parametrize(
    ("emit", "suffix", "compiler"), [("static", ".a", "gcc"), ("so", ".so", "clang++-22")]
)
def test_a_stored_model_beside_a_new_one_in_c(tmp_path, release, emit, suffix, compiler):
    libraries = [tmp_path / f"fresh{suffix}", release / f"stored{suffix}"]
    quantc("compile", release / "source.mlir", "--emit", emit, "-o", libraries[0])
    headers = [f"-include{library.with_suffix('.h')}" for library in libraries]
    source = [
        "-xc++" if "++" in compiler else "-xc",
        release.with_name("stored_models.c"),
        "-xnone",
    ]
    flags = ["-Wall", "-Werror", "-I", ROOT / "python-free-runtime/include", *headers]
    call(compiler, *flags, *source, *libraries, "-o", tmp_path / "client")
    rows = np.array(call(tmp_path / "client").stdout.split(), float).reshape(2, -1)
    np.testing.assert_allclose(rows, np.load(release / "results.npz")["arr_0"][[0, 0]], 1e-4)


def test_a_later_format_is_refused_as_such(tmp_path):
    message = "by a later quantc, with format 4"
    for name in "saved.mlir", "saved.mlirbc":
        quantc("compile", RELEASES[0] / "source.mlir", "--emit", "qc", "-o", tmp_path / name)
        saved = (tmp_path / name).read_bytes()
        later = saved.replace(b"#qc.format<3>", b"#qc.format<4>").replace(b"softmax", b"unknown")
        (tmp_path / name).write_bytes(later)
        assert message in quantc("inspect", tmp_path / name, status=1).stderr
    library = (RELEASES[0] / "stored.so").read_bytes()
    (tmp_path / "later.so").write_bytes(library.replace(b"quantc\0\0\1", b"quantc\0\0\3"))
    assert (
        "later quantc, with format 3" in quantc("inspect", tmp_path / "later.so", status=1).stderr
    )
