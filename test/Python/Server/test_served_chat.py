"""/v1/chat/completions and /v1/completions, beside `chat` and `complete`."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from servers import check_error, read_answer, serve_by_command, serve_in_thread, wait_until
from tiny_decoders import CONTEXT

QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
ENDLESS = {"messages": QUESTION, "ignore_eos": True}
CHAT = "chat/completions"
SCHEMA = {
    "type": "object",
    "properties": {"unit": {"enum": ["km", "mi"]}},
    "required": ["unit"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def server(text_generator):
    with serve_in_thread({"tiny": text_generator}) as client:
        yield client


def chat(server, messages=QUESTION, **fields):
    create = server.openai.chat.completions.create
    return create(model="tiny", messages=messages, **{"max_tokens": 20, **fields})


def complete(server, prompt, **fields):
    return server.openai.completions.create(model="tiny", prompt=prompt, **fields)


def compute_logprobs(model, tokens):
    """Row i is for the token after the first i + 1."""
    state, rows = model.generator.start(), []
    for token in tokens:
        state.append([token])
        rows.append(state.logits - np.logaddexp.reduce(state.logits.astype(np.float64)))
    return np.array(rows)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0},
        {"temperature": 0.8, "seed": -3, "top_p": 0.9},
        {"top_k": 5, "min_p": 0.1, "seed": 1},
        {"repetition_penalty": 2, "no_repeat_ngram_size": 2},
        {"presence_penalty": -2, "frequency_penalty": 0.5},
        {"logit_bias": {1: 100}, "min_tokens": 3},
        {"logit_bias": {70: 100}, "stop": ["ccc"]},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_a_reply_is_that_of_chat(server, text_generator, settings):
    expected = text_generator.chat(QUESTION, max_tokens=20, **settings)
    prompt_tokens = len(text_generator.encode_chat(QUESTION))
    answer = ChatCompletion.model_validate(chat(server, extra_body=settings).to_dict())
    (choice,) = answer.choices
    assert (choice.message.content, choice.finish_reason) == (expected, expected.finish_reason)
    assert answer.usage.prompt_tokens == prompt_tokens
    assert answer.usage.completion_tokens == len(expected.tokens)

    stream = chat(server, extra_body=settings, stream=True, stream_options={"include_usage": True})
    *chunks, last = (ChatCompletionChunk.model_validate(each.to_dict()) for each in stream)
    assert chunks[0].choices[0].delta.role == "assistant"
    assert "".join(each.choices[0].delta.content or "" for each in chunks) == expected
    reasons = [each.choices[0].finish_reason for each in chunks]
    assert reasons == [None] * (len(chunks) - 1) + [expected.finish_reason]
    assert (last.choices, last.usage.total_tokens) == ([], answer.usage.total_tokens)
    assert 0 < last.usage.prompt_tokens_details.cached_tokens < prompt_tokens


def test_limits_on_the_length(server):
    assert chat(server, max_completion_tokens=3).usage.completion_tokens == 3
    assert complete(server, "Once", extra_body={"ignore_eos": True}).usage.completion_tokens == 16
    answer = chat(server, max_tokens=9999, logit_bias={1: 100}, extra_body={"ignore_eos": True})
    assert (answer.usage.total_tokens, answer.choices[0].finish_reason) == (CONTEXT, "length")
    with pytest.raises(openai.BadRequestError, match="context") as caught:
        chat(server, [{"role": "user", "content": "a" * CONTEXT}], stream=True)
    assert caught.value.code == "context_length_exceeded"


def test_clients_at_once_get_the_replies_that_they_get_alone(server, text_generator):
    def ask(seed):
        messages = [{"role": "user", "content": "Tell me " * seed}]
        texts = [""] * 2
        for chunk in chat(server, messages, temperature=1, seed=seed, n=2, stream=True):
            texts[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
        settings = {"temperature": 1, "max_tokens": 20}
        assert texts == [text_generator.chat(messages, seed=seed + x, **settings) for x in (0, 1)]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(16)))


def test_logprobs_of_a_chat(server, text_generator):
    prompt = text_generator.encode_chat(QUESTION)
    reply = text_generator.chat(QUESTION, max_tokens=20)
    expected = compute_logprobs(text_generator, prompt + reply.tokens)[len(prompt) - 1 : -1]
    content = chat(server, logprobs=True, top_logprobs=3).choices[0].logprobs.content
    assert bytes(x for each in content for x in each.bytes or ()).decode(errors="replace") == reply
    assert [each.logprob for each in content] == pytest.approx(expected.max(axis=1), abs=1e-4)
    tops = [[x.logprob for x in each.top_logprobs] for each in content]
    np.testing.assert_allclose(tops, np.sort(expected)[:, :-4:-1], atol=1e-4)
    choices = (x.choices[0] for x in chat(server, logprobs=True, top_logprobs=3, stream=True))
    assert [x for each in choices if each.logprobs for x in each.logprobs.content] == content


def test_completions_take_texts_and_tokens(server, text_generator):
    texts, settings = ["Once", "é upon"], {"temperature": 1, "max_tokens": 9}
    ids = [text_generator.tokenizer.encode(each).ids for each in texts]
    expected = [text_generator.complete(x, seed=y, **settings) for x in texts for y in (5, 6)]
    for prompt in texts, ids:
        answer = Completion.model_validate(
            complete(server, prompt, n=2, seed=5, **settings).to_dict()
        )
        assert [(x.index, x.text) for x in answer.choices] == list(enumerate(expected))
        assert answer.usage.prompt_tokens == sum(map(len, ids))
        streamed = [""] * 4
        for chunk in complete(server, prompt, n=2, seed=5, echo=True, stream=True, **settings):
            streamed[chunk.choices[0].index] += chunk.choices[0].text
        assert streamed == [texts[index // 2] + x for index, x in enumerate(expected)]
    for prompt in texts[0], ids[0]:
        assert complete(server, prompt, seed=5, **settings).choices[0].text == expected[0]


@pytest.mark.parametrize("max_tokens", [0, 2])
def test_echo_scores_the_prompt(server, text_generator, max_tokens):
    ids = text_generator.tokenizer.encode("aé b").ids
    fields = {"echo": True, "logprobs": 2, "max_tokens": max_tokens, "logit_bias": {70: 100}}
    (choice,) = complete(server, "aé b", **fields).choices
    scores, ids = choice.logprobs, ids + [70] * max_tokens
    assert choice.text == "aé b" + "c" * max_tokens
    assert scores.tokens == ["a", "bytes:\\xc3", "bytes:\\xa9", " ", "b"] + ["c"] * max_tokens
    assert scores.text_offset == [0, 1, 1, 2, 3, 4, 5][: len(ids)]
    assert scores.token_logprobs[0] is scores.top_logprobs[0] is None
    expected = compute_logprobs(text_generator, ids[:-1])
    chosen = expected[np.arange(len(expected)), ids[1:]]
    assert scores.token_logprobs[1:] == pytest.approx(chosen, abs=1e-4)
    best = [max(each.values()) for each in scores.top_logprobs[1:]]
    assert best == pytest.approx(expected.max(axis=1), abs=1e-4)


def test_schemas_and_tool_calls(server):
    form = {"type": "json_schema", "json_schema": {"name": "unit", "schema": SCHEMA}}
    content = chat(server, response_format=form, max_tokens=99).choices[0].message.content
    assert json.loads(content) in ({"unit": "km"}, {"unit": "mi"})

    tools = [{"type": "function", "function": {"name": "go", "parameters": SCHEMA}}]
    fields = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    fields |= {"model": "tiny", "messages": QUESTION[1:]}
    whole = server.openai.chat.completions.create(**fields)
    with server.openai.chat.completions.stream(**fields) as stream:
        streamed = stream.get_final_completion()
    for answer in whole, streamed:
        (call,) = answer.choices[0].message.tool_calls
        assert (answer.choices[0].finish_reason, call.function.name) == ("tool_calls", "go")
        assert json.loads(call.function.arguments) in ({"unit": "km"}, {"unit": "mi"})


def test_what_cannot_change_the_answer_is_taken(server):
    harmless = {"user": "me", "store": True, "metadata": {"a": "b"}, "modalities": ["text"]}
    harmless |= {"audio": None, "stop": None, "tools": [], "logit_bias": {}, "best_of": 1}
    assert chat(server, extra_body=harmless).choices == chat(server).choices


@pytest.mark.parametrize(
    ("fields", "status", "param"),
    [
        ({"reasoning_effort": "high"}, 400, "reasoning_effort"),
        ({"modalities": ["audio"]}, 400, "modalities"),
        ({"typical_p": 0.5}, 400, "typical_p"),
        ({"best_of": 2}, 400, "best_of"),
        ({"n": 10**9}, 400, "n"),
        ({"max_tokens": -1}, 400, "max_tokens"),
        ({"seed": 1 << 64}, 400, "seed"),
        ({"temperature": "1"}, 400, "temperature"),
        ({"top_logprobs": 1}, 400, "top_logprobs"),
        ({"stop": [""]}, 400, "stop"),
        ({"stop": ["a"] * 99}, 400, "stop"),
        ({"logit_bias": {"a": 1}}, 400, "logit_bias"),
        ({"logit_bias": {"99999": 1}}, 400, None),
        ({"n": 128, "logprobs": True, "top_logprobs": 20}, 413, "logprobs"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [7]}, 400, None),
        ({"messages": [{"role": None, "content": "a"}]}, 400, None),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, None),
        ({"messages": [{"role": "user", "content": "a" * 200_000}]}, 413, "messages"),
        ({"tools": [{}]}, 400, None),
        ({"response_format": {"type": "xml"}}, 400, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_field_is_named(server, fields, status, param):
    check_error(server.post(CHAT, **{"messages": QUESTION, **fields}), status, param)


def test_bad_prompts_are_refused(server):
    for prompt in [], [9999], ["a"] * 129, ["a", "a" * CONTEXT], 5:
        check_error(server.post("completions", prompt=prompt), 400)
    check_error(server.post("completions", prompt="a", suffix="b"), 400, "suffix")


def test_overload_and_clients_that_leave(text_generator):
    with serve_in_thread({"tiny": text_generator}, max_sequences=2, max_queue=2) as server:
        with server.turns:
            connections = []
            for stream in True, False, True, False:
                connections.append(server.begin(CHAT, json={**ENDLESS, "stream": stream}))
                wait_until(
                    lambda: (
                        server.measure("running") + server.measure("waiting") == len(connections)
                    )
                )
            check_error(refused := server.post(CHAT, **ENDLESS), 429)
            assert int(refused.headers["Retry-After"]) >= 1
            for connection in connections:
                connection.close()
            wait_until(lambda: server.measure("requests_total", status="499") == 4)
        wait_until(lambda: server.measure("running") + server.measure("waiting") == 0)
        assert server.measure("generated_tokens_total") <= 4
        assert chat(server).choices[0].message.content == text_generator.chat(
            QUESTION, max_tokens=20
        )


def test_a_request_that_can_never_fit_the_caches_is_refused(text_generator):
    with serve_in_thread({"tiny": text_generator}, cache_memory=1000) as server:
        assert "--cache-memory" in check_error(server.post(CHAT, **ENDLESS), 413)


def test_a_client_that_never_reads_holds_nobody_up(server):
    # Its answer is larger than the buffers of a socket.
    fields = {"stream": True, "n": 16, "max_tokens": 400, "logprobs": True, "top_logprobs": 20}
    tokens, left = (
        server.measure("generated_tokens_total"),
        server.measure("requests_total", status="499"),
    )
    with server.begin(CHAT, json=ENDLESS | fields):
        wait_until(lambda: server.measure("generated_tokens_total") == tokens + 16 * 400)
        assert chat(server).choices
    wait_until(lambda: server.measure("requests_total", status="499") == left + 1)


def test_sigterm_lets_running_and_waiting_replies_finish(text_generator):
    with serve_by_command(f"tiny={text_generator.folder}", "--max-sequences", 1) as server:
        connections = [server.begin(CHAT, json={**ENDLESS, "n": 2}) for _ in range(3)]
        wait_until(lambda: server.measure("body_bytes") or server.measure("generated_tokens_total"))
        server.process.send_signal(signal.SIGTERM)
        for status, answer in map(read_answer, connections):
            assert (status, answer["choices"][1]["finish_reason"]) == (200, "length")
        assert server.process.communicate() == ("", "")
        assert server.process.returncode == 0
