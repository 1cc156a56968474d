"""Who may use a server, what it does with bad requests, and how the command starts and ends."""

import contextlib
import gc
import http.client
import select
import signal
import socket
from unittest import mock

import openai
import pytest

from harness import call
from quantc.server import exchange, listening
from servers import (
    COMMAND,
    PATIENCE,
    check_error,
    get_environment,
    read_answer,
    serve_by_command,
    serve_in_thread,
    wait_until,
)

MAX_BODY = 100_000
SECRET = "my-secret-words"


@pytest.fixture(scope="module")
def server(embedder):
    allowed = {"allowed_hosts": ["Inside.test"], "allowed_origins": ["https://app.test"]}
    with serve_in_thread({"org/embed": embedder}, max_body=MAX_BODY, **allowed) as client:
        yield client


def test_models_and_routes(server):
    (model,) = server.openai.models.list()
    assert model == server.openai.models.retrieve("org/embed") and model.id == "org/embed"
    with pytest.raises(openai.NotFoundError, match="there is org/embed"):
        server.openai.models.retrieve("other")
    assert server.http.get("/health").json() == {"status": "ok"}
    assert "/v1/chat/completions" in check_error(server.http.get(f"/{SECRET}"), 404)
    check_error(wrong := server.http.get("/v1/embeddings"), 405)
    assert wrong.headers["Allow"] == "POST"
    (garbled := server.connect()).sendall(b"no request\r\n\r\n")
    assert read_answer(garbled)[1]["error"]["type"] == "invalid_request_error"
    check_error(server.post("embeddings", model=SECRET, input="a"), 404)
    assert SECRET not in server.http.get("/metrics").text


def test_without_a_key_foreign_hosts_and_pages_are_refused(server):
    def ask(**headers):
        return server.http.post("/v1/embeddings", json={"input": "a"}, headers=headers)

    for host in "localhost", "LOCALHOST:1", "[::1]:8000", "[::1]", "inside.test:80":
        assert ask(Host=host).status_code == 200
    for host in "other.test", "localhost.other.test", "127.0.0.1.other.test:80", "localhost:a", "":
        check_error(ask(Host=host), 403)
    for origin in "https://other.test", "null", "http://127.0.0.1:1":
        check_error(ask(Origin=origin), 403)
    assert ask(Origin=server.url).status_code == 200
    allowed = ask(Origin="https://app.test")
    assert allowed.status_code == 200
    assert allowed.headers["Access-Control-Allow-Origin"] == "https://app.test"


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"input": "a"',
        b'{"input": "\xff"}',
        b'{"input": "\\ud800"}',
        b'{"input": "a", "\\ud800": 1}',
        b'{"input": "a", "user": NaN}',
        b'{"input": "a", "dimensions": 1e999}',
        b'{"input": [%b]}' % (b"9" * 50_000),
        b'{"input": "a", "user": %b}' % (b"[" * 40_000 + b"]" * 40_000),
    ],
    ids=lambda body: repr(body[:32]),
)
def test_bad_json_is_refused(server, body):
    check_error(server.http.post("/v1/embeddings", content=body), 400)


def test_a_large_body_is_refused_however_it_comes(server):
    body = b'{"input": "a"}'.ljust(MAX_BODY)
    assert server.http.post("/v1/embeddings", content=body).status_code == 200
    for content in body + b" ", iter([body, b" "]):
        check_error(server.http.post("/v1/embeddings", content=content), 413)
    # The declared length is enough.
    unsent = server.begin("embeddings", withheld=MAX_BODY + 1, content=body + b" ")
    assert read_answer(unsent)[0] == 413
    with server.connect() as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /health HTTP/1.1\r\n")
        for _ in range(1000):
            connection.sendall(b"A: %b\r\n" % (b"a" * 65536))


def test_unfinished_bodies_are_bounded(server, monkeypatch):
    def ask(size):
        return server.http.post("/v1/embeddings", content=b'{"input": "a"}'.ljust(size))

    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(server.begin("embeddings", withheld=1, content=bytes(MAX_BODY)))
        wait_until(lambda: server.measure("body_bytes") == 8 * (MAX_BODY - 1))
        check_error(ask(MAX_BODY), 429)
        assert ask(100).status_code == 200
    wait_until(lambda: server.measure("body_bytes") == 0)
    assert ask(MAX_BODY).status_code == 200
    monkeypatch.setattr(exchange, "STALL_SECONDS", 0.01)
    assert read_answer(server.begin("embeddings", withheld=1, content=b"{}"))[0] == 408


@pytest.mark.parametrize("is_reused", [False, True])
def test_unfinished_headers_have_a_time_limit(server, monkeypatch, is_reused):
    def begin(data):
        client = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
        client.connect()
        if is_reused:
            client.request("GET", "/health")
            client.getresponse().read()
        client.sock.sendall(data)
        return client.sock

    monkeypatch.setattr(listening, "STALL_SECONDS", 0.5)
    slow_body = server.begin("embeddings", withheld=1, json={"input": "a"})
    silent, unfinished = begin(b"\r\n" * is_reused), begin(b"GET /health HTTP/1.1\r\n")
    with begin(b"GET /health HTTP/1.1\r\nA: ") as trickling, contextlib.suppress(ConnectionError):
        wait_until(lambda: trickling.send(b"a") and select.select([trickling], [], [], 0)[0])
    assert read_answer(unfinished)[0] == 408
    with silent:
        assert silent.recv(1) == b""
    # The limit ends with the headers.
    slow_body.sendall(b"}")
    assert read_answer(slow_body)[0] == 200


def test_a_fault_of_the_server_is_logged_without_the_text(server, embedder, monkeypatch, caplog):
    def fail(texts, first):
        raise KeyError(texts)

    with monkeypatch.context() as patch:
        patch.setattr(embedder, "run_batch", fail, raising=False)
        assert SECRET not in check_error(server.post("embeddings", input=SECRET), 500)
    assert "KeyError" in caplog.text and SECRET not in caplog.text
    assert server.post("embeddings", input=SECRET).status_code == 200


def test_the_system_is_to_drop_a_client_that_stops_reading(monkeypatch):
    monkeypatch.setattr(listening, "STALL_SECONDS", 1)
    with (
        listening.listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 1000


def test_objects_can_be_collected_again_after_serving(monkeypatch):
    monkeypatch.setattr(listening, "make_server", mock.Mock())
    monkeypatch.setattr(listening, "signal", mock.Mock())
    listening.serve(None, None, lambda: None)
    assert gc.get_freeze_count() == 0


def is_listening(server):
    with contextlib.suppress(ConnectionError), server.connect():
        return True
    return False


def test_the_command_takes_a_key_logs_nothing_and_finishes_its_requests(embedder):
    variables = {"QUANTC_API_KEY": "sesame"}
    with serve_by_command(f"one={embedder.folder}", embedder.folder, **variables) as server:
        assert [x.id for x in server.openai.models.list()] == ["one", str(embedder.folder)]
        assert "libtorch" not in call("cat", f"/proc/{server.process.pid}/maps").stdout
        for key in "", "sesame", "Bearer sesam", "Basic sesame", b"Bearer \xff":
            for path in "/v1/models", "/metrics":
                check_error(server.http.get(path, headers={"Authorization": key}), 401)
        assert server.http.get("/health", headers={"Authorization": ""}).status_code == 200
        assert server.http.get("/v1/models", headers={"Host": "other.test"}).status_code == 200
        check_error(server.post("embeddings", input=SECRET), 400, "model")
        check_error(server.post("embeddings", model="one", input={SECRET: SECRET}), 400)
        check_error(server.post("embeddings", model="one", input=[0] * (1 << 20)), 413)

        unfinished = server.begin("embeddings", withheld=1, json={"model": "one", "input": SECRET})
        # The server has read that request once it answers a later one.
        with server.connect() as later:
            later.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            later.recv(1)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_listening(server))
        unfinished.sendall(b"}")
        assert read_answer(unfinished)[0] == 200
        assert server.process.communicate() == ("", "")
        assert server.process.returncode == 0


def test_a_second_ctrl_c_ends_the_command_at_once(embedder):
    with serve_by_command(embedder.folder) as server:
        with server.begin("embeddings", withheld=1, json={"input": "a"}):
            wait_until(lambda: server.measure("body_bytes"))
            server.process.send_signal(signal.SIGINT)
            wait_until(lambda: not is_listening(server))
            server.process.send_signal(signal.SIGINT)
            assert server.process.communicate() == ("", "")
        assert server.process.returncode == -signal.SIGINT


def test_the_command_refuses_bad_flags_before_it_builds(tmp_path):
    def refuse(*words, status=2, **variables):
        return call(*COMMAND, *words, status=status, env=get_environment(**variables)).stderr

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in refuse(tmp_path, "--port", taken.getsockname()[1], status=1)
    assert "two models have the name 'a'" in refuse(f"a={tmp_path}", f"a={tmp_path}")
    assert "cannot be empty" in refuse(tmp_path, QUANTC_API_KEY="")
