"""Real servers on loopback, in a thread of the test or as the command."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
from unittest import mock

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

from harness import ROOT
from quantc.server import Settings, catalog, create_app
from quantc.server.listening import listen, make_server
from quantc.server.turns import Turns

# Only a failing test waits this long.
PATIENCE = 60
COMMAND = sys.executable, "-m", "quantc", "serve"


def get_environment(**variables):
    inherited = {name: x for name, x in os.environ.items() if name != "QUANTC_API_KEY"}
    return {**inherited, "PYTHONPATH": str(ROOT / "tools/python"), **variables}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def check_error(response, status, param=None):
    """Returns the message."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert param is None or error["param"] == param, error
    return error["message"]


class Client:
    """`openai` is that package's client, and `http` a plain one."""

    def __init__(self, port, key=None):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(
            base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False, verify=False
        )
        self.openai = openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=key or "none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False, verify=False),
        )

    def post(self, path, **fields):
        return self.http.post(f"/v1/{path}", json=fields)

    def measure(self, name, **labels):
        """The sum of a metric's samples that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"quantc_{name}" and labels.items() <= sample.labels.items()
        )

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def begin(self, path, withheld=0, **fields):
        """Sends a request but for its last bytes, reads nothing, and returns the connection."""
        request = self.http.build_request("POST", f"/v1/{path}", **fields)
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        whole = f"POST /v1/{path} HTTP/1.1\r\n{head}Connection: close\r\n\r\n".encode()
        whole += request.read()
        connection = self.connect()
        connection.sendall(whole[: len(whole) - withheld])
        return connection

    def close(self):
        self.http.close()
        self.openai.close()


def read_answer(connection):
    """The status and the JSON of a connection from `begin`."""
    with connection, connection.makefile("rb") as file:
        head, _, body = file.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)


@contextlib.contextmanager
def serve_in_thread(models, **settings):
    """Yields a client. While a test holds its `turns`, no model runs."""
    turns = Turns()
    with mock.patch.object(catalog, "Turns", lambda: turns):
        server = make_server(create_app(models, Settings(threads=1, **settings)))
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        client = Client(listener.getsockname()[1], settings.get("api_key"))
        client.turns = turns
        thread.start()
        try:
            yield client
        finally:
            client.close()
            server.should_exit = True
            thread.join(PATIENCE)


@contextlib.contextmanager
def serve_by_command(*words, **variables):
    """Yields a client, which has the `process`."""
    with subprocess.Popen(
        [*COMMAND, *map(str, words), "--port", "0", "--threads", "1"],
        env=get_environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            news = process.stdout.readline()
            assert " at http://127.0.0.1:" in news, news or process.stderr.read()
            client = Client(int(news.rpartition(":")[2]), variables.get("QUANTC_API_KEY"))
            client.process = process
            with contextlib.closing(client):
                yield client
        finally:
            process.kill()
