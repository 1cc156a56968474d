"""quantc-run decodes the rows of a prompt together."""

import json

import numpy as np

import decoders
import quantc as package
from harness import BIN, ROOT, call, quantc

PROMPTS = np.random.default_rng(0).integers(decoders.VOCABULARY, size=(5, 9))


def compile_generator(folder):
    quantc("compile", folder, "--generate", "-o", folder / "model.so")
    return folder / "model.so"


def run(library, folder, prompts, *flags, status=0):
    np.save(folder / "ids.npy", prompts)
    flags = "--prompt", folder / "ids.npy", "--output-dir", folder, *flags
    return call(BIN / "quantc-run", library, *flags, status=status)


def test_each_row_gets_the_tokens_that_it_gets_alone(tmp_path):
    library = compile_generator(decoders.write_int4(tmp_path))
    model = package.Generator(library)
    expected = np.int64([list(model.generate(prompt, max_tokens=7)) for prompt in PROMPTS])
    assert json.loads(run(library, tmp_path, PROMPTS, "--tokens=7").stdout)["tokens_per_s"] > 0
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), expected, strict=True)
    run(library, tmp_path, PROMPTS[:1], "--tokens=7")
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), expected[0], strict=True)
    for refused in PROMPTS[:0], PROMPTS[None]:
        assert (
            "[sequences, length]" in run(library, tmp_path, refused, "--tokens=7", status=1).stderr
        )


def test_an_encoder_s_inputs_have_a_row_for_each_or_one_for_all(tmp_path):
    library = compile_generator(decoders.write_translator(tmp_path, is_merged=True))
    model, starts = package.Generator(library), PROMPTS[:, :2]
    flags = "--tokens=6", "--input", tmp_path / "sources.npy"
    for sources in PROMPTS, PROMPTS[:1]:
        np.save(tmp_path / "sources.npy", sources)
        run(library, tmp_path, starts, *flags)
        assert np.load(tmp_path / "output_0.npy").tolist() == [
            list(model.generate(start, state=model.start([source]), max_tokens=6))
            for start, source in zip(starts, np.broadcast_to(sources, PROMPTS.shape), strict=True)
        ]
    np.save(tmp_path / "sources.npy", PROMPTS[:2])
    assert "input_ids" in run(library, tmp_path, starts, *flags, status=1).stderr


def test_a_library_of_an_earlier_release_takes_one_sequence(tmp_path):
    library = ROOT / "test/Compatibility/format-2/generator.so"
    done = run(library, tmp_path, [[1], [2]], "--tokens=1", status=1)
    assert "compile it again" in done.stderr
