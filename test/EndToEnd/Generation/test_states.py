"""Each kind of cache and state gives ONNX Runtime's logits, through rewinds and copies too."""

import json
import re
import resource
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import decoders
import quantc as package
from harness import ARM_CPUS, BIN, call, compiled, interpreted, quantc
from state_decoders import CACHES, MODELS, PAIR, REPLACED, VOCABULARY, write

CONTEXT = 200
PROMPT = np.random.default_rng(0).integers(VOCABULARY, size=CONTEXT).tolist()


def emit(path, stage):
    flags = "--generate", "--context", CONTEXT, "--emit", stage, "-o", "-"
    return quantc("compile", path, *flags).stdout


def load(path, *flags):
    library = path.with_name(f"model{len(flags)}.so")
    quantc("compile", path, "--generate", "--context", CONTEXT, *flags, "-o", library)
    return package.Generator(library, threads=2)


def after(model, *runs):
    state = model.start()
    for tokens in runs:
        state.append(tokens)
    return state


def run_reference(path, *runs):
    """ONNX Runtime's last logits after these runs, from pasts that are empty or zeros."""
    session = onnxruntime.InferenceSession(path)
    types = {"tensor(float16)": np.float16, "tensor(int32)": np.int32, "tensor(int64)": np.int64}
    feed = {
        port.name: np.zeros(
            [{"b": 1, "p": 0, "n": 0, "t": 0}.get(size, size) for size in port.shape],
            types.get(port.type, np.float32),
        )
        for port in session.get_inputs()
    }
    names = [port.name for port in session.get_outputs()]
    for tokens in runs:
        feed["input_ids"] = np.int64([tokens])
        if (mask := feed.get("attention_mask")) is not None:
            feed["attention_mask"] = np.ones((1, mask.size + len(tokens)), mask.dtype)
        logits, *presents = session.run(names, feed)
        feed |= {
            name.replace("present", "past"): x for name, x in zip(names[1:], presents, strict=True)
        }
    return logits[0, -1]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    models = {}

    def build(name):
        if name not in models:
            path = write(tmp_path_factory.mktemp("decoder"), *MODELS[name])
            models[name] = path, load(path)
        return models[name]

    return build


@pytest.mark.parametrize("name", MODELS)
def test_logits_are_onnx_runtime_s(built, name):
    path, model = built(name)
    runs = [PROMPT[:2], PROMPT[2:3], PROMPT[3:21], PROMPT[21:22], PROMPT[22:25]]
    for count in range(1, len(runs) + 1):
        logits = after(model, *runs[:count]).logits
        tolerance = 5e-3 if "16" in name else 1e-5
        np.testing.assert_allclose(logits, run_reference(path, *runs[:count]), atol=tolerance)


@pytest.mark.parametrize("name", [*CACHES, *(name for name, x in REPLACED.items() if x[2])])
def test_pieces_change_no_bit(built, name):
    path, model = built(name)
    assert "qc.causal" in emit(path, "qc")
    expected = after(model, PROMPT[:150]).logits.tobytes()
    assert after(model, *([token] for token in PROMPT[:150])).logits.tobytes() == expected


@pytest.mark.parametrize("name", [name for name, x in REPLACED.items() if not x[2]])
def test_a_prompt_is_one_run_where_pieces_are_not_proved(built, name):
    assert f"qc.pieces = array<i64: {CONTEXT}, {CONTEXT}>" in emit(built(name)[0], "qc")


@pytest.mark.parametrize("name", CACHES)
def test_a_run_packs_only_its_new_positions(built, name):
    plan = emit(built(name)[0], "kernels")
    ports = re.findall(r"plan.state_port .*", plan)
    assert len(ports) == 2 and all("cache packed" in port for port in ports)
    assert all(("xf16>" in port) == ("16" in name) for port in ports)
    assert plan.count("plan.pack ") == 2 and "first_column <past>" in plan


@pytest.mark.parametrize("name", MODELS)
def test_rewinds_and_copies_keep_every_bit(built, name):
    """A state must be as if it had only ever had its present tokens, in the same runs."""
    model, rng = built(name)[1], np.random.default_rng(2)
    state, runs, forks = model.start(), [], []
    for step in range(120):
        length = sum(map(len, runs))
        if length > CONTEXT - 20 or (length and rng.random() < 0.12):
            kept = int(rng.choice([0, rng.integers(length), max(length - 3, 0)], p=[0.1, 0.5, 0.4]))
            state.rewind(kept)
            starts = np.cumsum([0, *map(len, runs)])
            runs = [
                run[: kept - at] for run, at in zip(runs, starts[:-1], strict=True) if at < kept
            ]
        if step % 23 == 22:
            forks.append((state, list(runs)))
            state = state.copy()
        runs.append(rng.integers(VOCABULARY, size=rng.choice([1, 1, 1, 2, 17])).tolist())
        state.append(runs[-1])
        assert state.logits.tobytes() == after(model, *runs).logits.tobytes()
    for fork, runs in forks:
        fork.append([1])
        assert fork.logits.tobytes() == after(model, *runs, [1]).logits.tobytes()


def test_snapshots_take_bounded_memory(tmp_path):
    nodes = """x = Gather(table, input_ids) sums = ReduceSum(x, at1) present_h = Add(past_h, sums)
        first = Slice(present_h, at0, at1, at1) logits = MatMul(first, head)"""
    state = load(write(tmp_path, "float[b,16384,16] past_h", nodes)).start()

    def measure():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    state.append([1])
    before = measure()
    for token in PROMPT[1:]:
        state.append([token])
    assert measure() - before < 12 << 20


@pytest.mark.parametrize("name", ["float16", "split and stacked", "hybrid", "window"])
def test_the_interpreter_gives_the_same_bits(built, tmp_path, name):
    path, model = built(name)
    (stored := tmp_path / "generator.mlir").write_text(emit(path, "qc"))
    (logits,) = interpreted(stored)(np.int64(PROMPT[5:8]), np.int64(PROMPT[:5]))
    assert logits.tobytes() == after(model, PROMPT[:5], PROMPT[5:8]).logits.tobytes()


@pytest.mark.parametrize("target", ["x86-avx2", next(iter(ARM_CPUS))])
def test_other_targets_widen_a_cache_of_halves(built, tmp_path, target):
    path, model = built("grouped float16")
    (stored := tmp_path / "generator.mlir").write_text(emit(path, "qc"))
    program = compiled(stored, target, "--generate", checked=True)
    np.save(tmp_path / "ids.npy", PROMPT[:19])
    flags = "--prompt", tmp_path / "ids.npy", "--tokens", 20, "--output-dir", tmp_path
    call(*program.command, *flags)
    expected = list(model.generate(PROMPT[:19], max_tokens=20))
    assert np.load(tmp_path / "output_0.npy").tolist() == expected


def test_a_bfloat16_cache_is_stored_so(built, tmp_path):
    """ONNX Runtime has no such kernels, so the reference is the decoder in floats."""
    path = write(tmp_path, PAIR.format("bfloat16"), CACHES["plain"][1])
    assert len(re.findall(r"cache packed .*xbf16>", emit(path, "kernels"))) == 2
    logits = after(load(path), PROMPT[:20], [1]).logits
    np.testing.assert_allclose(logits, after(built("plain")[1], PROMPT[:20], [1]).logits, atol=0.02)


def test_the_pass_makes_a_generator_of_an_imported_decoder(built, tmp_path):
    path, model = built("hybrid")
    imported, formed = tmp_path / "imported.mlir", tmp_path / "formed.mlir"
    quantc("compile", path, "--emit", "imported", "-o", imported)
    call(BIN / "quant-opt", imported, "--qc-form-generator", "-o", formed)
    quantc("compile", formed, "-o", tmp_path / "formed.so")
    logits = after(package.Generator(tmp_path / "formed.so"), PROMPT[:9], [1]).logits
    assert logits.tobytes() == after(model, PROMPT[:9], [1]).logits.tobytes()


def test_a_configuration_may_name_pasts_that_a_layer_lacks(built, tmp_path):
    path = write(tmp_path, *REPLACED["convolution"])
    names = {"inputs": {"past_key_names": "past.%d"}, "outputs": {"present_key_names": "next.%d"}}
    settings = {"model": {"decoder": {"num_hidden_layers": 1, **names}}}
    (tmp_path / "genai_config.json").write_text(json.dumps(settings))
    expected = after(built("convolution")[1], PROMPT[:5]).logits
    np.testing.assert_array_equal(after(load(path), PROMPT[:5]).logits, expected)


def test_a_decoder_that_takes_several_tokens_only_at_first(built, tmp_path):
    """Like the masks of GenAI's float16 builds, `row` fits all keys only in such runs."""
    inputs, nodes = CACHES["plain"]
    masked = """row = Cast<to=1>(input_ids) zeros = Sub(row, row) rank3 = Unsqueeze(zeros, at1)
        rank4 = Unsqueeze(rank3, at1) wide = Expand(rank4, sizes) shifted = Add(masked, wide)
        weights = Softmax(shifted)"""
    path = write(tmp_path, inputs, nodes.replace("weights = Softmax(masked)", masked))
    runs = PROMPT[:5], PROMPT[5:9]
    expected = after(built("plain")[1], *runs).logits
    np.testing.assert_allclose(after(load(path, "--dim=b=1"), *runs).logits, expected, atol=1e-5)


@pytest.mark.parametrize("least", [0, 4])
def test_a_decoder_from_torch_export(tmp_path, least):
    import torch

    class Averaging(torch.nn.Embedding):
        def forward(self, input_ids, past):
            present = torch.cat([past, super().forward(input_ids)], 1)
            return present.mean(1, keepdim=True), present

    model, path = Averaging(VOCABULARY, VOCABULARY), tmp_path / "model.pt2"
    example = torch.ones(1, 5, dtype=torch.int64), torch.ones(1, 6, VOCABULARY)
    sizes = {1: torch.export.Dim("new")}, {1: torch.export.Dim("old", min=least)}
    torch.export.save(torch.export.export(model, example, dynamic_shapes=sizes), path)
    if least:
        flags = "--generate", "--state=past=output_1", "-o", tmp_path / "a.so"
        assert "takes one token after none" in quantc("compile", path, *flags, status=1).stderr
        return
    logits = after(load(path, "--state=past=output_1"), PROMPT[:3], PROMPT[3:7]).logits
    np.testing.assert_allclose(logits, model.weight.detach()[PROMPT[:7]].mean(0), atol=1e-6)


def test_quantizing_keeps_a_convolution_of_tokens_causal(built, tmp_path):
    path, _ = built("convolution")
    (tmp_path / "samples").mkdir()
    for index in 0, 1:
        np.savez(tmp_path / f"samples/{index}.npz", input_ids=np.int64([PROMPT[index::9]]))
    stored = tmp_path / "int8.mlirbc"
    quantc("quantize", path, "--generate", "--calibration", tmp_path / "samples", "-o", stored)
    quantc("compile", stored, "-o", tmp_path / "int8.so")
    model = package.Generator(tmp_path / "int8.so")
    expected = after(model, PROMPT[:30]).logits.tobytes()
    assert after(model, *([token] for token in PROMPT[:30])).logits.tobytes() == expected


def test_open_sizes_may_all_have_one_name(built, tmp_path):
    path = write(tmp_path, *CACHES["plain"])
    model = onnx.load(path)
    for size in (size for port in model.graph.input for size in port.type.tensor_type.shape.dim):
        if size.dim_param:
            size.dim_param = "open"
    onnx.save(model, path)
    expected = after(built("plain")[1], PROMPT[:5], [1]).logits
    np.testing.assert_array_equal(after(load(path), PROMPT[:5], [1]).logits, expected)


def test_parts_that_change_places_are_refused(tmp_path):
    inputs, nodes = CACHES["split and stacked"]
    path = write(tmp_path, inputs, nodes.replace("(a, c)", "(c, a)"))
    done = quantc("compile", path, "--generate", "-o", tmp_path / "a.so", status=1)
    assert "output 'present' is not input 'past' followed by new positions" in done.stderr


def test_a_past_that_outgrows_the_tokens_is_refused(tmp_path):
    nodes = """x = Gather(table, input_ids) present = Concat<axis=1>(past, x, x)
        sums = ReduceSum(present, at1) logits = MatMul(sums, head)"""
    path = write(tmp_path, "float[b,p,16] past", nodes)
    done = quantc("compile", path, "--generate", "-o", tmp_path / "a.so", status=1)
    assert "'present'" in done.stderr and "a position for each token" in done.stderr


@pytest.mark.parametrize("width", [3, 40])
def test_two_graphs_with_stacked_and_constant_halves(tmp_path, width):
    """The first run fills stacked caches, and a matrix that later runs only read."""
    table = np.random.default_rng(3).standard_normal((VOCABULARY, width)).astype(np.float16) / 2
    paths = {}
    for name, pasts, stack, own in [
        ("decoder_model", "", "", "a = Identity(x) c = Neg(x) present_fixed = Tanh(table)"),
        (
            "decoder_with_past_model",
            f", float16[2,p,{width}] past, float16[{VOCABULARY},{width}] past_fixed",
            "k, v = Split<num_outputs=2>(past)",
            "n = Neg(x) a = Concat<axis=1>(k, x) c = Concat<axis=1>(v, n) "
            "present_fixed = Identity(past_fixed)",
        ),
    ]:
        graph = f"""(int64[1,n] input_ids{pasts}) => (float16[?,?,?] logits, float16[?,?,?] present,
            float16[?,?] present_fixed) {{ x = Gather(table, input_ids) {stack} {own}
            present = Concat<axis=0>(a, c) keys = Transpose<perm=[0,2,1]>(a) s = MatMul(x, keys)
            w = Softmax(s) h = MatMul(w, c) head = Transpose(present_fixed)
            logits = MatMul(h, head) }}"""
        paths[name] = decoders.save(tmp_path, f"{name}.onnx", graph, table=table)
    plan = emit(tmp_path, "kernels")
    assert plan.count(" cache packed ") == 2 and plan.count(" constant packed ") == 1
    state = after(load(tmp_path / "decoder_model.onnx"), PROMPT[:19]).copy()
    first, later = map(onnxruntime.InferenceSession, paths.values())
    logits, past, fixed = first.run(None, {"input_ids": [PROMPT[:19]]})
    for token in PROMPT[19:22]:
        np.testing.assert_allclose(state.logits, logits[0, -1], atol=1e-2)
        state.append([token])
        logits, past, _ = later.run(
            None, {"input_ids": [[token]], "past": past, "past_fixed": fixed}
        )


def test_a_merged_decoder_of_halves_keeps_what_its_encoder_gave(tmp_path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    results = []
    for is_half in False, True:
        (folder := tmp_path / str(is_half)).mkdir()
        for path in decoders.write_translator(folder, is_merged=True).glob("*.onnx"):
            if is_half:
                typed = onnx.shape_inference.infer_shapes(onnx.load(path))
                onnx.save(convert_float_to_float16(typed, disable_shape_infer=True), path)
        state = load(folder / "decoder_model_merged.onnx").start(np.int64([PROMPT[:7]]))
        state.append(PROMPT[:3])
        state.append(PROMPT[3:5])
        results.append(state.logits)
    np.testing.assert_allclose(*results, atol=0.03)
