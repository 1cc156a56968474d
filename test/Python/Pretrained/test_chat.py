"""`chat`, `complete` and `quantc chat`, beside transformers."""

import json
import os
import pickle
import pty
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import pytest
import transformers

import quantc
from harness import BIN, call
from quantc.builder.building import build
from quantc.builder.options import BuildOptions
from quantc.builder.source import find_source
from tiny_decoders import CONTEXT, END, TURN, write_decoder

SETTINGS = {"max_new_tokens": 12, "repetition_penalty": 1.3, "eos_token_id": 1}
QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]


def write_and_build(folder, family, **own):
    source = write_decoder(folder / "source", family)
    settings = json.loads((source / "generation_config.json").read_text()) | SETTINGS | own
    settings.pop("_from_model_config", None)
    (source / "generation_config.json").write_text(json.dumps(settings))
    build(find_source(source), BuildOptions(weights="float"), folder / "built", print)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_and_build(tmp_path_factory.mktemp("chat"), "llama")


@pytest.fixture
def model(folder):
    return quantc.from_pretrained(folder / "built", threads=1)


@pytest.fixture(autouse=True)
def python_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def answer_in_transformers(folder, prompt, kind=transformers.AutoModelForCausalLM, **settings):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "source")
    if isinstance(prompt, str):
        inputs = tokenizer(prompt, return_tensors="pt")
    else:
        inputs = tokenizer.apply_chat_template(
            prompt, add_generation_prompt=True, return_tensors="pt"
        )
    network = kind.from_pretrained(folder / "source")
    (tokens,) = network.generate(inputs["input_ids"], **settings)
    start = 1 if network.config.is_encoder_decoder else inputs["input_ids"].shape[1]
    return tokenizer.decode(tokens[start:], skip_special_tokens=True)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"repetition_penalty": 1.0, "no_repeat_ngram_size": 2, "max_new_tokens": 40},
        {"num_beams": 3, "length_penalty": 0.5},
    ],
)
def test_replies_are_transformers(folder, model, settings):
    reply = model.chat(QUESTION, **settings)
    assert reply == answer_in_transformers(folder, QUESTION, **settings) != ""
    assert "".join(model.chat(QUESTION, stream=True, **settings)) == reply
    for text in "Once upon", f"{TURN}a":
        assert model.complete(text, **settings) == answer_in_transformers(folder, text, **settings)


def test_an_encoder_takes_the_text(tmp_path):
    own = {"num_beams": 4, "length_penalty": 2.0, "forced_eos_token_id": 1}
    model = quantc.from_pretrained(write_and_build(tmp_path, "t5", **own) / "built")
    kind, greedy = transformers.AutoModelForSeq2SeqLM, {"num_beams": 1, "length_penalty": 1.0}
    for text in "Translate this.", "":
        assert model.complete(text) == answer_in_transformers(tmp_path, text, kind)
        expected = answer_in_transformers(tmp_path, text, kind, **greedy, forced_eos_token_id=None)
        assert model.complete(text, **greedy) == expected
    best = model.complete("Translate this.", num_return_sequences=3)
    assert best.score > best.others[0].score > best.others[1].score
    with pytest.raises(quantc.RunError, match="no chat template"):
        model.chat("Hello")


def test_a_reply_says_why_it_ended(model):
    whole = model.chat(QUESTION, max_tokens=40)
    assert (len(whole.tokens), whole.finish_reason) == (40, "length")
    letter = next(x for x in whole if x.isascii())
    stopped = model.chat(QUESTION, max_tokens=40, stop=letter)
    assert (stopped, stopped.finish_reason) == (whole.partition(letter)[0], "stop")
    model.generator.end_tokens = whole.tokens[5:6]
    ended = model.chat(QUESTION)
    assert ended.tokens == whole.tokens[: whole.tokens.index(whole.tokens[5])]
    assert ended.finish_reason == "stop"


def test_openais_settings(model):
    options = {"logit_bias": {70: 100}, "logprobs": 2, "repetition_penalty": 1}
    reply = model.chat(QUESTION, **options)
    assert reply.tokens == [x.token for x in reply.logprobs] == [70] * 12
    assert all(len(x.top) == 2 and x.logprob < x.top[0][1] for x in reply.logprobs)
    assert model.chat(QUESTION, frequency_penalty=60, **options).tokens.count(70) == 2
    assert model.chat(QUESTION, logit_bias={1: 100}).tokens == []
    assert model.chat(QUESTION, logit_bias={1: 100}, ignore_end_tokens=True).tokens == [1] * 12


def test_the_limit_of_the_context(model):
    assert len(model.complete("a" * (CONTEXT - 2), min_tokens=9).tokens) == 2
    with pytest.raises(quantc.RunError, match=f"no room in the context of {CONTEXT}"):
        model.complete("a" * CONTEXT, stream=True)


def test_a_reply_does_not_depend_on_other_calls(folder, model):
    texts = ["Why?", "Why not?", "Why?", "", f"{END}{TURN}system"] * 2

    def ask(asked, text):
        return asked.chat(text, temperature=1, seed=3).tokens

    alone = [ask(quantc.from_pretrained(folder / "built"), text) for text in texts]
    assert model.generator.is_causal and alone[0] != alone[1]
    assert [ask(model, text) for text in texts] == alone
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda text: ask(model, text), texts)) == alone


def test_a_pickled_model_opens_its_folder_again(folder, tmp_path):
    model = quantc.from_pretrained(shutil.copytree(folder / "built", tmp_path / "built"))
    pickled = pickle.dumps(model)
    assert pickle.loads(pickled).chat(QUESTION) == model.chat(QUESTION)
    manifest = tmp_path / "built/quantc.json"
    manifest.write_text(manifest.read_text().replace("1.3,", "1.4,"))
    with pytest.raises(quantc.RunError, match="built again"):
        pickle.loads(pickled)


def test_the_command_needs_no_pytorch(folder, model, tmp_path):
    for name in "torch", "transformers":
        (tmp_path / f"{name}.py").write_text("raise SystemExit(9)")
    command = BIN / "quantc", "chat", folder / "built", "--system", "Be brief."
    variables = {**os.environ, "PYTHONPATH": str(tmp_path)}
    for words, given in [
        (["Why?", "--set", "stop=Paris"], b""),
        ([], "Why?\r\n".encode("utf-8-sig")),
        ([], "Why?\r\n".encode("utf-16")),
    ]:
        done = subprocess.run([*command, *words], input=given, env=variables, capture_output=True)
        assert done.stdout.decode() == model.chat(QUESTION) + "\n"
        assert b"cut off after 12 tokens" in done.stderr
    assert "set typical_p=1" in call(*command, "a", "--set", "typical_p=0.5", status=1).stderr
    assert "'generator'" in call(BIN / "quantc", "embed", folder / "built", "a", status=2).stderr


def test_a_conversation_on_a_terminal(folder, model):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"Why?\nHow?\n\x04")
    command = BIN / "quantc", "chat", folder / "built", "--system", "Be brief."
    printed = subprocess.run(command, stdin=terminal, capture_output=True, check=True).stdout
    first = model.chat(QUESTION)
    turns = [{"role": "assistant", "content": first}, {"role": "user", "content": "How?"}]
    assert printed.decode() == f"> {first}\n> {model.chat(QUESTION + turns)}\n> \n"


def test_a_reply_in_json(model):
    schema = {"type": "array", "items": {"enum": ["é", 5]}, "minItems": 2, "maxItems": 3}
    settings = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    for ask in model.chat, model.complete:
        for more in {}, {"temperature": 2, "seed": 1}, {"min_tokens": 200}:
            reply = ask("Why?", max_tokens=300, **settings, **more)
            jsonschema.validate(json.loads(reply), schema)
            assert reply.finish_reason == "stop"
    assert "".join(model.chat("Why?", stream=True, **settings)) == model.chat("Why?", **settings)
    for more in {"num_beams": 2}, {"ignore_end_tokens": True}:
        with pytest.raises(quantc.RunError, match="response_format need"):
            model.chat("Why?", **settings, **more)


def test_a_reply_that_calls_a_tool(model):
    parameters = {"properties": {"on": {"type": "boolean"}}, "required": ["on"]}
    tool = {"type": "function", "function": {"name": "light", "parameters": parameters}}
    reply = model.chat("Why?", tools=[tool], tool_choice=tool, max_tokens=150)
    (made,) = reply.tool_calls
    jsonschema.validate(json.loads(made["function"]["arguments"]), parameters)
    assert reply.message == {"role": "assistant", "content": None, "tool_calls": [made]}
    assert (reply.finish_reason, made["function"]["name"]) == ("tool_calls", "light")
    cut = model.chat("Why?", tools=[tool], tool_choice=tool, max_tokens=15)
    assert (cut, cut.finish_reason, cut.tool_calls) == ('<tool_call>\n{"n', "length", [])
