"""Starts servers on loopback, and reads their memory and their metrics."""

import argparse
import contextlib
import re
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import openai
from prometheus_client.parser import text_string_to_metric_families

from models import hub
from quantc.builder.options import BuildOptions
from quantc.pretrained import find_built

HOST = "127.0.0.1"
_SOURCES = {
    "chat": hub.SMOL,
    "embedder": hub.MINILM,
    "reranker": hub.RERANKER,
    "transcriber": hub.WHISPER_TINY,
}


def add_model_flags(parser: argparse.ArgumentParser, *roles: str) -> None:
    for role in roles:
        about = f"a built folder, in place of a build of {_SOURCES[role]}"
        parser.add_argument(f"--{role}", type=Path, metavar="FOLDER", help=about)


def find_model(flags: argparse.Namespace, role: str) -> Path:
    """The built folder for a role. By default the chat model has 4-bit weights."""
    if folder := getattr(flags, role):
        return Path(folder)
    return find_built(_SOURCES[role], BuildOptions("int4" if role == "chat" else None)).path


@dataclass
class Server:
    process: subprocess.Popen[str]
    port: int

    def open_client(self) -> openai.AsyncOpenAI:
        url, direct = (
            f"http://{HOST}:{self.port}/v1",
            openai.DefaultAsyncHttpxClient(trust_env=False),
        )
        return openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0, http_client=direct)

    def get(self, path: str) -> str:
        without_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxies.open(f"http://{HOST}:{self.port}{path}") as response:
            return str(response.read().decode())

    def read_metric(self, name: str) -> float:
        """The sum over all labels."""
        families = text_string_to_metric_families(self.get("/metrics"))
        values = [x.value for family in families for x in family.samples if x.name == name]
        if not values:
            raise KeyError(f"the server has no metric {name}")
        return float(sum(values))

    def measure_memory(self) -> int:
        """Bytes of proportional set size, in which a page that is mapped twice counts once.

        It leaves out the code and the weights, which the system reads in and drops as it likes.
        Shared caches lie in memory files, whose pages take memory even while nothing maps them.
        """
        process = Path(f"/proc/{self.process.pid}")
        sizes = re.findall(r"^(\w+): +(\d+) kB", (process / "smaps_rollup").read_text(), re.M)
        kibibytes, files = {name: int(size) for name, size in sizes}, {}
        for link in (process / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if link.readlink().name.startswith("memfd:"):
                    status = link.stat()
                    files[status.st_ino] = 512 * status.st_blocks
        shared = max(sum(files.values()), 1024 * kibibytes["Pss_Shmem"])
        return 1024 * kibibytes["Pss_Anon"] + shared


@contextlib.contextmanager
def _running(*command: object, log: IO[str] | int | None) -> Iterator[subprocess.Popen[str]]:
    words = list(map(str, command))
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def serve_quantc(*arguments: object, log: IO[str] | None = None) -> Iterator[Server]:
    with _running(
        sys.executable, "-m", "quantc", "serve", *arguments, "--port=0", log=log
    ) as process:
        assert process.stdout
        if not (ready := re.search(r":(\d+)$", process.stdout.readline())):
            raise RuntimeError("quantc serve did not start")
        yield Server(process, int(ready[1]))


@contextlib.contextmanager
def serve_llama(programs: Path, file: Path, *arguments: object) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    flags = "-m", file, "--host", HOST, "--port", port, "--offline", "--no-ui", "--log-disable"
    with _running(programs / "llama-server", *flags, *arguments, log=subprocess.DEVNULL) as process:
        server = Server(process, port)
        while process.poll() is None:
            # It refuses connections at first, and then answers 503 until the model is loaded.
            with contextlib.suppress(OSError):
                server.get("/health")
                break
            time.sleep(0.1)
        else:
            raise RuntimeError("llama-server did not start")
        yield server
