"""`--generate`, from the commands and from Python."""

import json
import os
import signal
import threading

import numpy as np
import onnx
import pytest

import decoders
import quantc as package
from decoders import CONTEXT, VOCABULARY
from harness import ARM_CPUS, BIN, call, compiled, quantc
from onnx_text import run_reference

PROMPT = np.random.default_rng(0).integers(VOCABULARY, size=140).tolist()


def make_generator(source, folder, *flags):
    quantc("compile", source, "--generate", *flags, "-o", folder / "generator.so")
    return package.Generator(folder / "generator.so", threads=2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return decoders.write_int4(tmp_path_factory.mktemp("int4"))


@pytest.fixture(scope="module")
def model(folder):
    return make_generator(folder, folder)


def after(model, *pieces):
    state = model.start()
    for piece in pieces:
        state.append(piece)
    return state


def test_logits_are_onnx_runtime_s(folder, model):
    ids, past = np.int64([PROMPT[:9]]), np.zeros((1, 2, 0, 16), np.float32)
    logits, *_ = run_reference(folder / "model.onnx", ids, np.ones_like(ids), past, past)
    np.testing.assert_allclose(after(model, PROMPT[:9]).logits, logits[0, -1], atol=1e-4)


def test_pieces_and_threads_change_no_bit(folder, model):
    expected = after(model, PROMPT).logits.tobytes()
    assert after(model, *([each] for each in PROMPT)).logits.tobytes() == expected
    assert after(model, PROMPT[:3], [], PROMPT[3:]).logits.tobytes() == expected
    for threads in 1, 5:
        other = package.Generator(folder / "generator.so", threads=threads)
        assert after(other, PROMPT).logits.tobytes() == expected


def test_each_target_gives_the_same_logits(folder, model, tmp_path, product_target):
    """An AArch64 target keeps its layouts here, and runs its own instructions in the next test."""
    other = make_generator(folder, tmp_path, "--emulate", "--target", product_target)
    assert after(other, PROMPT[:21]).logits.tobytes() == after(model, PROMPT[:21]).logits.tobytes()


@pytest.mark.parametrize("target", ["native", *ARM_CPUS])
def test_the_runner_decodes_greedily(folder, model, tmp_path, target):
    stored = tmp_path / "generator.mlirbc"
    quantc("compile", folder, "--generate", "--emit", "qc", "-o", stored)
    program = compiled(stored, target, "--generate", checked=True)
    np.save(tmp_path / "ids.npy", PROMPT[:11])
    flags = "--prompt", tmp_path / "ids.npy", "--tokens", 6, "--output-dir", tmp_path
    rates = json.loads(call(*program.command, *flags).stdout.splitlines()[-1])
    assert rates["prompt_tokens_per_s"] > 0 and rates["tokens_per_s"] > 0
    expected = np.int64(list(model.generate(PROMPT[:11], max_tokens=6)))
    np.testing.assert_array_equal(np.load(tmp_path / "output_0.npy"), expected, strict=True)


def test_the_cache_is_not_copied_and_one_row_meets_the_head(folder):
    plan = quantc("compile", folder, "--generate", "--emit", "kernels", "-o", "-").stdout
    assert f'plan.nest <"#runs", {VOCABULARY}>' in plan and f'tokens", {VOCABULARY}>' not in plan
    assert "plan.if" not in plan and "<2, 16 * past>" not in plan
    assert plan.count("plan.pack ") == 2 and "first_column <past>" in plan
    assert f"depth_capacity {CONTEXT}" in plan


def test_rewind_copy_and_reset(model):
    state = after(model, PROMPT[:20])
    twin, expected = state.copy(), after(model, PROMPT[:20], [1]).logits
    np.testing.assert_array_equal(twin.logits, state.logits)
    state.rewind(5)
    assert state.tokens == PROMPT[:5] and state.logits.size == 0
    state.append([7, 8])
    twin.append([1])
    np.testing.assert_array_equal(twin.logits, expected)
    np.testing.assert_array_equal(state.logits, after(model, PROMPT[:5], [7, 8]).logits)
    with pytest.raises(package.RunError, match="no 8 tokens"):
        state.rewind(8)
    state.reset()
    with pytest.raises(package.RunError, match="no logits"):
        state.sample()


@pytest.mark.parametrize(
    ("tokens", "words"),
    [([1, VOCABULARY], "vocabulary"), ([-1], "vocabulary"), ([1] * CONTEXT, "context is full")],
)
def test_bad_tokens_leave_the_state_as_it_was(model, tokens, words):
    state = after(model, [5])
    with pytest.raises(package.RunError, match=words):
        state.append(tokens)
    np.testing.assert_array_equal(state.logits, after(model, [5]).logits)
    state.append([6])
    np.testing.assert_array_equal(state.logits, after(model, [5, 6]).logits)


def test_generation_ends_at_a_stop_or_with_the_context(model):
    tokens = list(model.generate(PROMPT))
    assert len(tokens) == CONTEXT - len(PROMPT)
    state = model.start()
    assert list(model.generate(PROMPT, state=state, stop=[tokens[0]])) == []
    assert state.tokens == [*PROMPT, tokens[0]]


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1), (5, 1), (0, 0.3), (20, 0.5)])
def test_samples_follow_the_distribution(model, top_k, top_p):
    state, temperature, count = after(model, [3]), 1.5, 20000
    weights = np.exp(np.float64(state.logits) / temperature)
    order = np.argsort(-weights)[: top_k or None]
    shares = np.cumsum(weights[order]) / weights[order].sum()
    kept = order[: np.searchsorted(shares, top_p) + 1]
    draws = [state.sample(temperature, top_k, top_p, seed) for seed in range(count)]
    assert set(draws) <= set(kept) and draws[7] == state.sample(temperature, top_k, top_p, 7)
    seen = np.bincount(draws, minlength=VOCABULARY)[kept] / count
    np.testing.assert_allclose(seen, weights[kept] / weights[kept].sum(), atol=0.015)


@pytest.mark.parametrize(
    "rules",
    [
        {"repetition_penalty": 1.7},
        {"repetition_penalty": 0.5, "no_repeat_ngram_size": 2},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 3},
    ],
)
def test_rules_against_repeats_are_transformers(model, rules):
    import torch
    import transformers

    steps = transformers.LogitsProcessorList()
    if "repetition_penalty" in rules:
        steps.append(transformers.RepetitionPenaltyLogitsProcessor(rules["repetition_penalty"]))
    if "no_repeat_ngram_size" in rules:
        steps.append(transformers.NoRepeatNGramLogitsProcessor(rules["no_repeat_ngram_size"]))
    state = after(model, [3, 3, 5])
    for _ in range(30):
        scores = steps(torch.tensor([state.tokens]), torch.tensor(state.logits[None]))
        state.append([int(scores.argmax())])
    tokens = list(model.generate([3, 3, 5], max_tokens=30, **rules))
    assert tokens == state.tokens[3:] != list(model.generate([3, 3, 5], max_tokens=30))


def test_min_p_keeps_the_tokens_near_the_best(model):
    state = after(model, [3])
    weights = np.exp((state.logits - state.logits.max()) / 2)
    least = np.sort(weights)[-6:-4].mean()
    draws = {state.sample(2, seed=seed, min_p=least) for seed in range(500)}
    assert draws == set(np.argsort(weights)[-5:])


def test_only_allowed_tokens_are_chosen(model):
    state, allowed = after(model, [3]), np.isin(np.arange(13), [2, 9, 12])
    assert {state.sample(50, seed=seed, allowed=allowed) for seed in range(99)} == {2, 9, 12}
    assert state.sample(allowed=allowed) == max([2, 9, 12], key=state.logits.__getitem__)
    for none in allowed[:2], allowed[:0]:
        with pytest.raises(package.RunError, match="leave no token"):
            state.sample(allowed=none)
    with pytest.raises(package.RunError, match="one boolean for each token"):
        state.sample(allowed=[2, 9])


def test_nothing_stops_a_reply_before_min_tokens(model):
    (first,) = model.generate([3], max_tokens=1)
    assert not list(model.generate([3], stop=[first]))
    tokens = list(model.generate([3], stop=[first], min_tokens=4, max_tokens=4))
    assert len(tokens) == 4 and first not in tokens
    assert tokens == list(
        model.generate([3], stop=[first], min_tokens=4, max_tokens=4, allowed=None)
    )


def test_text_streams_through_a_tokenizer(folder, model, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    writer = package.Generator(folder / "generator.so", tmp_path / "tokenizer.json")
    words = "".join(writer.stream("w4 w9", max_tokens=5)).split()
    assert words == [f"w{token}" for token in model.generate([4, 9], max_tokens=5)]


@pytest.mark.parametrize("is_merged", [False, True])
def test_an_encoder_runs_once_for_all_steps(tmp_path, is_merged):
    (parts := tmp_path / "parts").mkdir()
    model = make_generator(decoders.write_translator(tmp_path, is_merged), tmp_path)
    decoders.write_translator(parts, is_merged=False)
    assert model.context_length == 40
    assert [port.name for port in model.inputs] == ["input_ids", "attention_mask"]
    for source, *masks in [np.int64([PROMPT[:7]])], np.int64([[PROMPT[7:10]], [[1, 1, 0]]]):
        mask = masks[0] if masks else np.ones_like(source)
        (hidden,) = run_reference(parts / "encoder_model.onnx", source, mask)
        logits, *_ = run_reference(parts / "decoder_model.onnx", np.int64([PROMPT[:6]]), hidden)
        state = model.start(source, *masks)
        state.append(PROMPT[:3])
        np.testing.assert_allclose(state.logits, logits[0, 2], atol=1e-4)
        state = state.copy()
        state.append(PROMPT[3:6])
        np.testing.assert_allclose(state.logits, logits[0, 5], atol=1e-4)


def test_the_decoder_gets_the_encoder_s_mask(tmp_path):
    """The length is fixed, so inputs are padded, and the mask cannot be left out."""
    encoder = "(float[b,3,1] x, float[b,3] attention_mask) => (hidden) { hidden = Neg(x) }"
    decoders.save(tmp_path, "encoder_model.onnx", encoder)
    decoder = """(int64[b,n] input_ids, int64[b,p] past, float[b,s,1] encoder_hidden_states,
        int64[b,s] encoder_attention_mask) => (logits, present)
        { present = Concat<axis=1>(past, input_ids) logits = Cast<to=1>(encoder_attention_mask) }"""
    decoders.save(tmp_path, "decoder_model_merged.onnx", decoder)
    model, x = make_generator(tmp_path, tmp_path), np.zeros((1, 3, 1), np.float32)
    state = model.start(x, np.float32([[1, 0, 1]]))
    for _ in range(2):
        state.append([1])
        assert state.logits.tolist() == [1, 0, 1]
    with pytest.raises(package.RunError, match="x, attention_mask"):
        model.start(x)


def test_sampling_is_random_unless_it_has_a_seed(model):
    def count_texts(**sampling):
        return len({tuple(model.generate([3], max_tokens=30, **sampling)) for _ in range(3)})

    assert count_texts(temperature=2) == count_texts(top_p=0.95) == count_texts(top_k=20) == 3
    assert (
        count_texts() == count_texts(top_k=20, seed=0) == count_texts(temperature=0, top_k=9) == 1
    )


@pytest.mark.parametrize("pauses", [0, 3, 25])
def test_an_interrupted_append_leaves_the_earlier_tokens(model, monkeypatch, pauses):
    resume, left = model._api.qc_state_resume, iter(range(pauses))

    def resume_or_interrupt(*arguments):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return resume(*arguments)

    state, expected = after(model, [5]), after(model, [5], PROMPT[::-1]).logits
    monkeypatch.setattr(package.runtime.stepping, "MILLISECONDS_BETWEEN_PAUSES", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model._api, "qc_state_resume", resume_or_interrupt)
        state.append(PROMPT)
    assert state.tokens == [5] and state.logits.size == 0
    state.append(PROMPT[::-1])
    np.testing.assert_array_equal(state.logits, expected)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_can_use_a_state_that_another_thread_held(model):
    state, holds, forked = after(model, [5]), threading.Event(), threading.Event()

    def hold():
        with state._lock:
            holds.set()
            forked.wait()

    threading.Thread(target=hold).start()
    holds.wait()
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            state.append([6])
            os._exit(state.tokens != [5, 6])
        finally:
            os._exit(1)
    forked.set()
    assert os.waitpid(child, 0)[1] == 0


def test_the_runner_profiles_a_prompt_and_a_token(folder, model, tmp_path):
    np.save(tmp_path / "ids.npy", PROMPT)
    for flags, length in ((), 128), (("--prompt", tmp_path / "ids.npy"), len(PROMPT)):
        text = call(BIN / "quantc-run", folder / "generator.so", "--profile", *flags).stdout
        assert f"a prompt of {length} tokens" in text and "the next token" in text
        assert text.count("  total\n") == 2 and "MatMulNBits" in text


def test_a_quantized_generator_is_compared_with_its_folder(tmp_path):
    (source := tmp_path / "source").mkdir()
    (samples := tmp_path / "samples").mkdir()
    rng = np.random.default_rng(0)
    graph = """(int64[1,n] input_ids, float[1,p,64] memory) => (logits, kept)
        { x = Gather(table, input_ids) kept = Concat<axis=1>(memory, x)
        logits = MatMul(x, head) }"""
    weights = {name: rng.standard_normal((64, 64), np.float32) for name in ("table", "head")}
    decoders.save(source, "model.onnx", graph, **weights)
    np.savez(samples / "0.npz", input_ids=[[1, 2, 3]])
    small = tmp_path / "small.mlirbc"
    quantc("quantize", source, "--dynamic", "--generate", "--state", "memory=kept", "-o", small)
    done = quantc("compare", small, "--reference", source, "--data", samples, "--json")
    found = json.loads(done.stdout)
    assert found["layers"] and 0 < found["outputs"][0]["error"] < 0.05


def test_a_state_of_another_model_is_refused(model, tmp_path):
    other = make_generator(decoders.write_translator(tmp_path, is_merged=True), tmp_path)
    state = after(model, [1])
    own, state._contexts = state._contexts, other._contexts
    with pytest.raises(package.RunError, match="another model"):
        state.append([2])
    state._contexts = own
    state.append([2])
    assert state.tokens == [1, 2]


@pytest.mark.parametrize("part", ["encoder_model.onnx", "decoder_with_past_model.onnx"])
def test_a_missing_part_is_named(tmp_path, part):
    (decoders.write_translator(tmp_path, is_merged=False) / part).unlink()
    done = quantc("compile", tmp_path, "--generate", "-o", tmp_path / "a.so", status=1)
    assert f"lacks '{part}'" in done.stderr


def write_summer(folder, update):
    graph = f"""(int64[1,n] input_ids, float[1,p,4] memory) => (logits, kept) <int64[1] one = {{1}}>
        {{ x = Gather(table, input_ids) all = Concat<axis=1>(memory, x) kept = {update}(all)
        logits = ReduceSum(all, one) }}"""
    return decoders.save(folder, "summer.onnx", graph, table=np.eye(4, dtype=np.float32))


def test_a_flag_pairs_other_names(tmp_path):
    path, output = write_summer(tmp_path, "Identity"), ("-o", tmp_path / "a.so")
    assert "--state" in quantc("compile", path, "--generate", *output, status=1).stderr
    model = make_generator(path, tmp_path, "--state", "memory=kept", "--context", 9)
    assert after(model, [1, 1], [3]).logits.tolist() == [0, 2, 0, 1] and model.context_length == 9


def test_a_past_that_changes_cannot_grow_in_place(tmp_path):
    flags = "--generate", "--state", "memory=kept", "-o", tmp_path / "a.so"
    done = quantc("compile", write_summer(tmp_path, "Neg"), *flags, status=1)
    assert "cannot grow in place" in done.stderr


def test_each_kind_of_library_says_how_it_runs(folder, model, tmp_path):
    assert "--prompt" in call(BIN / "quantc-run", folder / "generator.so", status=1).stderr
    with pytest.raises(package.RunError, match="Generator"):
        package.load(folder / "generator.so")
    onnx.save(onnx.load(folder / "model.onnx"), tmp_path / "plain.onnx")
    with pytest.raises(package.RunError, match="--generate"):
        package.Generator(compiled(tmp_path / "plain.onnx").command[-1])
