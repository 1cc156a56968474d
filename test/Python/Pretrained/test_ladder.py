"""Which form of an encoder is kept, and which samples decide that."""

import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import quantc
from quantc.builder.exporting import Exported
from quantc.builder.job import Agreement
from quantc.builder.ladder import Ladder
from quantc.builder.options import BuildOptions
from quantc.builder.recipes import classifier, embedder
from quantc.builder.text_samples import choose_texts
from quantc.runtime.lines import read_lines


def climb(folder, errors, weights=None):
    """A stand-in for the compiler gives each form its error. Returns the flags of the last."""
    made_by, compiled = {}, []

    def run_compiler(command, model, flags):
        own = [x.partition("=")[0] for x in flags if str(x).startswith("--") and "target" not in x]
        if command == "quantize":
            made_by[flags[-1]] = own
        else:
            compiled.append(" ".join(made_by.get(model, own)))

    def check():
        error = errors[compiled[-1]]
        return Agreement(error < 1, str(error), figures={"error": error})

    job = SimpleNamespace(
        options=BuildOptions(weights),
        scratch=folder,
        library=None,
        run_compiler=run_compiler,
        say=print,
    )
    Ladder(job, Exported(Path("model"), []), check, [{"x": np.ones(1)}], [0.1]).climb()
    return compiled[-1]


WIDENED = "--calibration --max-error"


@pytest.mark.parametrize(
    "errors",
    [
        {"--dynamic": 0.5, "--calibration": 0.4},
        {"--calibration": 0.5, "--dynamic": 0.4},
        {"--dynamic": 3, "--calibration": 2, WIDENED: 0.5},
        {"--dynamic": 2, "--calibration": 3, f"{WIDENED} --dynamic": 0.5},
        {"--dynamic": 3, "--calibration": 2, WIDENED: 2, "--precision": 0.5},
        {"--dynamic": 3, "--calibration": 2, WIDENED: 2, "--precision": 2, "": 0.5},
    ],
)
def test_the_fastest_close_form_is_kept(tmp_path, errors):
    assert climb(tmp_path, errors) == list(errors)[-1]


def test_named_weights_are_kept_though_far(tmp_path):
    errors = {"--weights": 2, "--weights --calibration": 3}
    assert climb(tmp_path, errors, "int4") == "--weights"


def test_a_high_cosine_is_not_enough_where_all_embeddings_are_alike():
    rng = np.random.default_rng(0)
    expected, noise = rng.normal(size=(2, 50, 64))
    assert embedder.compare(expected + 0.03 * noise, expected).is_close
    assert not embedder.compare(expected + 20 + 0.5 * noise, expected + 20).is_close


def test_errors_among_tiny_probabilities_count():
    sigmoid, logits = torch.nn.Sigmoid(), torch.linspace(-15, 5, 50)[:, None]
    ours, theirs = sigmoid(logits + (logits < -10)).numpy(), sigmoid(logits).numpy()
    assert not classifier.compare(sigmoid, ours, theirs).is_close


@pytest.mark.parametrize("count", [0, 3, 60])
def test_no_sample_both_calibrates_and_checks(tmp_path, count):
    (path := tmp_path / "pairs.tsv").write_text(
        "".join(f"q\t{n}\n\nq\t{n}\n" for n in range(count))
    )
    calibration, checks = choose_texts(path if count else None, has_texts=True, has_pairs=True)
    assert min(len(calibration), len(checks)) >= 30
    assert set(calibration).isdisjoint(checks)
    assert {("q", str(n)) for n in range(count)} <= {*checks, *calibration * (count > 3)}


def test_samples_in_json_lines(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('"one\\ntwo"\n{"text": "three", "id": 3}\n["a", "b"]')
    _, checks = choose_texts(tmp_path, has_texts=True, has_pairs=True)
    assert {"one\ntwo", "three", ("a", "b")} <= set(checks)
    with pytest.raises(quantc.CompileError, match="line 3 of"):
        choose_texts(path, has_texts=True, has_pairs=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_that_arrive_byte_by_byte(encoding):
    class Trickle(io.BytesIO):
        def read1(self, size):
            return self.read(1)

    file = Trickle("é\r\n\na\u2028b\x0c\n東".encode(encoding))
    assert list(read_lines(file, "")) == [["é"], [""], ["a\u2028b\x0c"], ["東"]]
