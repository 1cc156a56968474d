"""Plays replies against their rules, with no model: from a script, or at random."""

from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from quantc.runtime.text import StopFinder
from quantc.tasks.chat_format import ChatFormat
from quantc.tasks.constrained.planner import Planner

ENDS = "<|end|>", "<|stop|>"
SPECIALS = *ENDS, "<|turn|>", "<|aside|>", "[CALLS]", "[ARGS]", "<|q|>"
# Tokens that reach across the ends of markers and of JSON's values.
_MERGES = [(">", "{"), ('"', "}"), ('"', ":"), ("}", "}"), ("<", "/")]
# Logits without a token, as a padded output layer has.
_PADDING = 37

TURNS = """{% for m in messages %}<|turn|>{{ m.role }}
{{ m.content or '' }}CALLS<|end|>{% endfor %}{% if add_generation_prompt %}<|turn|>assistant
{% endif %}"""
NO_CALLS = TURNS.replace("CALLS", "")
QUESTION = [{"role": "user", "content": "Weather?"}]


def _add_tokens(tokenizer):
    tokenizer.add_special_tokens(list(SPECIALS))
    tokenizer.add_tokens(["<call>", "<think>"])
    return tokenizer


def _make_pairs(letters, **options):
    pieces = [*letters, *map("".join, _MERGES)]
    return Tokenizer(models.BPE({x: at for at, x in enumerate(pieces)}, _MERGES, **options))


def make_byte_level():
    tokenizer = _make_pairs(sorted(pre_tokenizers.ByteLevel.alphabet()))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    return _add_tokens(tokenizer)


def make_sentence_pieces():
    """Its decoder drops a first space, and its rarer characters are spelled in bytes."""
    letters = ["▁", *map(chr, range(33, 127)), *(f"<0x{x:02X}>" for x in range(256))]
    tokenizer = _make_pairs(letters, byte_fallback=True)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    return _add_tokens(tokenizer)


class MaskedError(Exception):
    """The rules forbid a token of the script."""


@dataclass
class Played:
    pieces: list
    reasoning: str
    tool_calls: list

    @property
    def text(self):
        return "".join(self.pieces)


class Stage:
    def __init__(self, template=NO_CALLS, make_tokenizer=make_byte_level):
        self.tokenizer = make_tokenizer()
        self.ends = list(map(self.tokenizer.token_to_id, ENDS))
        self.size = self.tokenizer.get_vocab_size() + _PADDING
        self.chat = ChatFormat(self.tokenizer, {"default": template}, {})
        self.planner = Planner(self.tokenizer, self.size, self.ends)

    def plan(self, messages=QUESTION, variables=None, **request):
        return self.planner.plan_chat(self.chat, messages, variables or {}, **request)

    def show_prompt(self, *messages, **request):
        return self.tokenizer.decode(self.plan(*messages, **request)[0], skip_special_tokens=False)

    def _play(self, choose, request, stop=()):
        rules = self.plan(**request)[1]
        constraint, reader, finder = rules.make_constraint(), rules.make_reader(), StopFinder(stop)
        pieces = []
        while not finder.has_stopped:
            allowed = np.unpackbits(constraint.compute_mask(), bitorder="little").astype(bool)
            assert not allowed[self.size - _PADDING :].any()
            assert allowed[self.ends].all() or not allowed[self.ends].any()
            if (token := choose(allowed)) is not None and not allowed[token]:
                raise MaskedError("".join(pieces))
            if token is None or token in self.ends:
                pieces.append(finder.add(reader.finish()) + finder.finish())
                break
            constraint.accept(token)
            pieces.append(reader.feed(token, finder))
        return Played(pieces, reader.reasoning, reader.tool_calls)

    def play(self, script, is_cut=False, stop=(), **request):
        tokens = iter(self.tokenizer.encode(script if is_cut else script + ENDS[1]).ids)
        return self._play(lambda _: next(tokens, None), request, stop)

    def babble(self, seed, urge="", **request):
        """Chooses among the allowed tokens. Within free text, it soon tries to write `urge`."""
        generator, weights, wanted = np.random.default_rng(seed), np.ones(self.size), []
        weights[self.tokenizer.encode('"1,2]3}4<|end|>').ids] = 40

        def choose(allowed):
            if not wanted and allowed.sum() > 150 and generator.random() < 0.2:
                wanted.extend(self.tokenizer.encode(urge).ids)
            if wanted and allowed[token := wanted.pop(0)]:
                return token
            odds = weights * allowed[: self.size]
            return int(generator.choice(self.size, p=odds / odds.sum()))

        return self._play(choose, request)
