"""Answer requests over HTTP, with OpenAI's API, for one model or several."""

import argparse
import ipaddress
import os
import re
import sys
from pathlib import Path

from ..compiler.errors import ArgumentError
from ..runtime.extras import require_extra
from ..server import Settings, create_app
from ..tasks.folder import TaskKind
from .flags import add_build_flags, open_models

EXAMPLES = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "chat=model.gguf embed=sentence-transformers/all-MiniLM-L6-v2 --port 8080",
)
_KEY_VARIABLE = "QUANTC_API_KEY"
_UNITS = "", "K", "M", "G", "T"
_PORTS = range(1 << 16)


def _parse_size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([KMGT]?)", text.upper())):
        raise argparse.ArgumentTypeError(f"expected a size such as 512M or 4G, not {text!r}")
    return int(float(match[1]) * 1024 ** _UNITS.index(match[2]))


def _add_access_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("who may use it")
    group.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    group.add_argument(
        "--port", type=int, default=8000, metavar="N", help="default: %(default)s; 0 finds one"
    )
    group.add_argument(
        "--api-key",
        default=os.environ.get(_KEY_VARIABLE),
        metavar="KEY",
        help=f"default: ${_KEY_VARIABLE}, which other users cannot see in `ps`",
    )
    for flag, value, meaning in (
        ("--allow-host", "NAME", "a further name of this server, if it has no key"),
        ("--allow-origin", "URL", "a site whose pages may call it"),
    ):
        group.add_argument(flag, action="append", default=[], metavar=value, help=meaning)


def _add_limit_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("limits")
    group.add_argument(
        "--max-body",
        type=_parse_size,
        default=Settings.max_body,
        metavar="SIZE",
        help=f"of a request; default: {Settings.max_body >> 20}M",
    )
    for flag, default, meaning in (
        ("--max-queue", Settings.max_queue, "requests that wait for each model"),
        ("--max-sequences", Settings.max_sequences, "replies that each generator writes at once"),
        ("--max-audio", Settings.max_audio, "seconds of a recording"),
    ):
        meaning += "; default: %(default)s"
        group.add_argument(flag, type=int, default=default, metavar="N", help=meaning)
    group.add_argument(
        "--cache-memory",
        type=_parse_size,
        metavar="SIZE",
        help="for all generators' caches; default: a share of the machine's memory",
    )


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="[NAME=]SOURCE",
        help="a name on the hub, a model's folder, a GGUF file or a built folder; clients ask for "
        "NAME, which is SOURCE by default",
    )
    group = add_build_flags(parser, runs=True)
    group.add_argument("--context", type=int, metavar="N", help="a generator's most tokens")
    group.add_argument(
        "--task",
        choices=[each.value for each in TaskKind if each != TaskKind.LIBRARY],
        help="default: what the model's files suggest",
    )
    _add_access_flags(parser)
    _add_limit_flags(parser)


def _name_sources(words: list[str]) -> dict[str, str]:
    """A path that exists is a source, even if it holds an equals sign."""
    sources: dict[str, str] = {}
    for word in words:
        is_named = "=" in word and not Path(word).exists()
        name, source = word.split("=", 1) if is_named else (word, word)
        if not (name and source):
            raise ArgumentError(f"expected SOURCE or NAME=SOURCE, not {word!r}")
        if name in sources:
            raise ArgumentError(f"two models have the name {name!r}")
        sources[name] = source
    return sources


def run(flags: argparse.Namespace) -> None:
    require_extra("serve", "serving")
    from ..server.listening import listen, serve

    sources = _name_sources(flags.sources)
    if flags.port not in _PORTS:
        raise ArgumentError(f"--port is {flags.port}; expected 0 to {_PORTS[-1]}")
    settings = Settings(
        threads=flags.threads,
        api_key=flags.api_key,
        allowed_hosts=[flags.host, *flags.allow_host],
        allowed_origins=flags.allow_origin,
        max_body=flags.max_body,
        max_queue=flags.max_queue,
        max_sequences=flags.max_sequences,
        max_audio=flags.max_audio,
        cache_memory=flags.cache_memory,
    )
    # A port in use is reported before the builds, which may take minutes.
    with listen(flags.host, flags.port) as listener:
        address, port, *_ = listener.getsockname()
        if not (settings.api_key or ipaddress.ip_address(address).is_loopback):
            warning = f"anyone who can reach this machine can use the server; set {_KEY_VARIABLE}"
            print(f"quantc: warning: {warning}", file=sys.stderr)
        task = flags.task and TaskKind(flags.task)
        models = dict(zip(sources, open_models(flags, task, list(sources.values())), strict=True))
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        news = f"quantc: serving {', '.join(models)} at {url}"
        serve(create_app(models, settings), listener, lambda: print(news, flush=True))
