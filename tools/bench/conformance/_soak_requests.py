"""The requests of `bench soak`, and the parts of their answers that must never change."""

import io
import json
import random
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import soundfile

from common.light_client import Request, Response
from inputs import corpora, synthetic

MOST_BODY_BYTES = 1 << 20
# Each prompt holds this, and the server's log must not.
SECRET = "Xanthippe"
_CHAT = "/v1/chat/completions"
_SENTENCES = corpora.sentences(2000)
# Many chats share one of these, and so meet each other's prefixes.
_INSTRUCTIONS = [" ".join(_SENTENCES[-count:]) for count in (1, 6, 20)]
_SAMPLINGS: list[dict[str, Any]] = [
    {"temperature": 0},
    {"temperature": 0, "stop": [".", " the"], "logprobs": True, "top_logprobs": 3},
    {"temperature": 0.8, "seed": 1, "top_p": 0.9},
    {"temperature": 1, "seed": 2, "n": 3, "presence_penalty": 0.5, "frequency_penalty": 0.5},
    {"temperature": 0.7, "seed": 3, "logit_bias": {"260": -100}, "min_p": 0.05},
]


def _draw_text(rng: random.Random, most_sentences: int = 2) -> str:
    return f"{SECRET} says: {' '.join(rng.sample(_SENTENCES, rng.randint(1, most_sentences)))}"


def _draw_schema(rng: random.Random) -> dict[str, Any]:
    properties = {
        "city": {"type": "string", "maxLength": rng.randint(4, 12)},
        "days": {"type": "integer", "minimum": 0, "maximum": rng.randint(1, 10**6)},
        "unit": {"enum": ["celsius", "fahrenheit"]},
    }
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _draw_chat(rng: random.Random, **fields: Any) -> Request:
    messages = [
        {"role": "system", "content": rng.choice(_INSTRUCTIONS)},
        {"role": "user", "content": _draw_text(rng)},
    ]
    if rng.random() < 0.5:
        fields = {"stream": True, "stream_options": {"include_usage": True}} | fields
    usual = {"model": "chat", "messages": messages, "max_tokens": 48, "temperature": 0}
    return Request.of_json(_CHAT, **usual | fields)


def draw_chat(rng: random.Random) -> Request:
    return _draw_chat(rng, max_tokens=rng.choice([1, 8, 24, 40]), **rng.choice(_SAMPLINGS))


def draw_long_stream(rng: random.Random, tokens: int) -> Request:
    """The log-probabilities make it large enough to fill a connection's buffers."""
    fields = {"max_tokens": tokens, "ignore_eos": True, "logprobs": True, "top_logprobs": 20}
    return _draw_chat(rng, stream=True, **fields)


def draw_completion(rng: random.Random) -> Request:
    """A text that repeats itself invites speculation."""
    fields = {"max_tokens": 24, "temperature": 0, "stream": rng.random() < 0.5}
    prompt = " ".join([_draw_text(rng)] * rng.choice([1, 3]))
    return Request.of_json("/v1/completions", model="chat", prompt=prompt, **fields)


def draw_schema(rng: random.Random) -> Request:
    schema = {"name": "forecast", "strict": True, "schema": _draw_schema(rng)}
    return _draw_chat(rng, response_format={"type": "json_schema", "json_schema": schema})


def draw_tool_call(rng: random.Random) -> Request:
    tool = {"type": "function", "function": {"name": "forecast", "parameters": _draw_schema(rng)}}
    choice = rng.choice(["auto", "required", "required"])
    fields = {"tools": [tool], "tool_choice": choice, "parallel_tool_calls": False}
    return _draw_chat(rng, max_tokens=80, **fields)


def draw_embedding(rng: random.Random) -> Request:
    texts = [_draw_text(rng, 4) for _ in range(rng.choice([1, 1, 2, 12]))]
    encoding = rng.choice(["float", "base64"])
    return Request.of_json(
        "/v1/embeddings", model="embedder", input=texts, encoding_format=encoding
    )


def draw_reranking(rng: random.Random) -> Request:
    query, *documents = (_draw_text(rng) for _ in range(rng.randint(2, 9)))
    return Request.of_json("/v1/rerank", model="reranker", query=query, documents=documents)


def _upload(file: bytes, response_format: str) -> Request:
    parts = {
        'name="model"': b"transcriber",
        'name="response_format"': response_format.encode(),
        'name="file"; filename="speech.wav"': file,
    }
    body = b"".join(
        f"--parting\r\nContent-Disposition: form-data; {names}\r\n\r\n".encode() + part + b"\r\n"
        for names, part in parts.items()
    )
    content_type = "multipart/form-data; boundary=parting"
    return Request("/v1/audio/transcriptions", body + b"--parting--\r\n", content_type)


def draw_recording(rng: random.Random) -> Request:
    samples, file = synthetic.speak(rng.choice(_SENTENCES), 3) / 10, io.BytesIO()
    soundfile.write(file, samples, synthetic.SAMPLE_RATE, format="WAV")
    return _upload(file.getvalue(), rng.choice(["json", "text", "verbose_json"]))


def list_bad_requests(rng: random.Random) -> Iterator[Request]:
    """Each must get a status from 400 to 499."""
    whole = draw_chat(rng).body
    for body in b"", b"[]", b"\xff\xfe{", b"[" * 10**5, whole[: len(whole) // 2]:
        yield Request(_CHAT, body)
    yield Request(_CHAT, whole + b" " * MOST_BODY_BYTES)
    broken = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"type": "nonsense"}}}
    wrong_fields: list[dict[str, Any]] = [
        {"model": "missing"},
        {"model": "embedder"},
        {"messages": []},
        {"messages": [{"role": "user", "content": "\ud800"}]},
        {"messages": [{"role": "user", "content": f"{SECRET} " * 20000}]},
        {"temperature": -1},
        {"temperature": float("nan")},
        {"max_tokens": "many"},
        {"n": 10**9},
        {"logit_bias": {"99999999": 1}},
        {"response_format": broken},
        {"tool_choice": "required"},
        {"mirostat": 2},
    ]
    yield from (_draw_chat(rng, **fields) for fields in wrong_fields)
    yield Request.of_json("/v1/completions", model="chat", prompt=[1, 10**9])
    yield Request.of_json("/v1/embeddings", model="embedder", input=[SECRET, None])
    yield Request.of_json("/v1/rerank", model="reranker", query=SECRET)
    yield Request.of_json("/v1/nothing")
    yield _upload(rng.randbytes(5000), "json")
    recording = draw_recording(rng)
    yield Request(recording.path, recording.body[:9000], recording.content_type)


def _drop_incidentals(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_drop_incidentals, value))
    if not isinstance(value, dict):
        return value
    incidental = "id", "created", "cached_tokens"
    return {key: _drop_incidentals(x) for key, x in value.items() if key not in incidental}


def _join_stream(body: bytes) -> Any:
    """How a stream is cut into chunks depends on the load, so this joins each choice's parts."""
    *events, last = (
        x.removeprefix(b"data: ") for x in body.split(b"\n\n") if x.startswith(b"data")
    )
    joined: dict[Any, list[Any]] = defaultdict(list, last=[last])
    for chunk in map(_drop_incidentals, map(json.loads, events)):
        joined["others"] += filter(None, [chunk.get("usage"), chunk.get("error")])
        for choice in chunk.get("choices", ()):
            delta, index = choice.get("delta", {}), choice["index"]
            joined[index, "text"] += delta.get("content") or choice.get("text") or ""
            joined[index, "calls"] += delta.get("tool_calls") or []
            joined[index, "scores"] += (choice.get("logprobs") or {}).get("content") or []
            joined[index, "ending"] += filter(None, [choice.get("finish_reason")])
    return joined


def read_answer(response: Response) -> Any:
    kind = response.headers["content-type"]
    if kind.startswith("text/event-stream"):
        return response.status, _join_stream(response.body)
    is_json = kind.startswith("application/json")
    return response.status, _drop_incidentals(
        json.loads(response.body)
    ) if is_json else response.body
