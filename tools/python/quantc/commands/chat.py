"""Answer TEXT or the standard input, or hold a conversation on a terminal."""

import argparse
import ast
import importlib
import itertools
import sys
from typing import Any

from ..compiler.errors import ArgumentError
from ..runtime.library import RunError
from ..runtime.lines import read_lines
from ..tasks.folder import TaskKind
from .flags import add_source_flags, open_model

EXAMPLES = (
    'HuggingFaceTB/SmolLM2-135M-Instruct "What is the capital of France?"',
    'model.gguf --system "Answer in one sentence." --temperature 0.7',
)


def _parse_setting(text: str) -> tuple[str, Any]:
    """A value that is no literal of Python's is text."""
    name, equals, value = text.partition("=")
    if not equals or name in ("messages", "text", "stream"):
        raise argparse.ArgumentTypeError(f"expected a setting such as top_p=0.9, not {text!r}")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_source_flags(parser)
    parser.add_argument("text", nargs="*", metavar="TEXT", help="the words of one message")
    parser.add_argument("--system", metavar="TEXT", help="instructions that come first")
    parser.add_argument(
        "--context", type=int, metavar="N", help="build it for at most so many tokens"
    )
    group = parser.add_argument_group("in place of the model's own generation settings")
    group.add_argument("--max-tokens", type=int, metavar="N", help="of each reply")
    group.add_argument("--temperature", type=float, metavar="T", help="0 takes the likeliest token")
    group.add_argument("--seed", type=int, metavar="N")
    group.add_argument(
        "--set",
        type=_parse_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any other, such as top_p=0.9",
    )


class _Conversation:
    def __init__(self, model: Any, flags: argparse.Namespace) -> None:
        if flags.system is not None and not model.has_chat_template:
            raise ArgumentError("this model has no chat template, so it takes no --system")
        self._model = model
        self._messages = [{"role": "system", "content": flags.system}] * (flags.system is not None)
        named = {name: getattr(flags, name) for name in ("max_tokens", "temperature", "seed")}
        self._settings = {**named, **dict(flags.set), "stream": True}

    def answer(self, text: str) -> None:
        """A model with no chat template completes each text by itself."""
        messages = [*self._messages, {"role": "user", "content": text}]
        if self._model.has_chat_template:
            pieces = self._model.chat(messages, **self._settings)
        else:
            pieces = self._model.complete(text, **self._settings)
        for piece in pieces:
            print(piece, end="", flush=True)
        print(flush=True)
        if pieces.reply.finish_reason == "length":
            print(f"quantc: cut off after {len(pieces.reply.tokens)} tokens", file=sys.stderr)
        self._messages = [*messages, {"role": "assistant", "content": pieces.reply}]

    def hold(self) -> None:
        """Ctrl-C drops a reply, and Ctrl-D ends the conversation."""
        # This gives `input` its editing keys and history.
        importlib.import_module("readline")
        while True:
            try:
                text = input("> ")
            except EOFError:
                print()
                return
            try:
                if text.strip():
                    self.answer(text)
            except KeyboardInterrupt:
                print()
            except RunError as error:
                print(f"quantc: error: {error}", file=sys.stderr)


def run(flags: argparse.Namespace) -> None:
    conversation = _Conversation(open_model(flags, TaskKind.GENERATOR), flags)
    if flags.text:
        conversation.answer(" ".join(flags.text))
    elif sys.stdin.isatty():
        conversation.hold()
    else:
        with open(sys.stdin.fileno(), "rb", closefd=False) as file:
            lines = itertools.chain.from_iterable(read_lines(file, "the standard input"))
            conversation.answer("\n".join(lines))
