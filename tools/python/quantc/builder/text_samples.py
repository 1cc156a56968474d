"""The texts that an encoder is calibrated and checked on: our own, or a user's."""

import itertools
import json
import random
from collections.abc import Iterator
from pathlib import Path

from ..compiler.errors import ArgumentError
from ..runtime.lines import read_lines
from ..tasks.text_encoder import Text
from .samples import list_sample_files, split_samples

OWN_TEXTS = Path(__file__).with_name("texts")
_MOST_SAMPLES = 192
# Each long text joins this many passages. Models treat late positions and long rows differently.
_PASSAGES_IN_LONG_TEXTS = 2, 2, 3, 3, 4, 6, 12

# The samples that calibrate, and those that check.
Split = tuple[list[Text], list[Text]]


def _read_lines(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        for lines in read_lines(file, str(path)):
            yield from lines


def _make_own(half: int, *, has_texts: bool, has_pairs: bool) -> list[Text]:
    """The two halves share no sentence. Neighbouring questions are on related topics."""
    rows = [line.split("\t") for line in _read_lines(OWN_TEXTS / "questions.txt")]
    questions, passages = zip(*(x for n, x in enumerate(rows) if n // 2 % 2 == half), strict=True)
    statements = list(_read_lines(OWN_TEXTS / "statements.txt"))[half::2]
    rng = random.Random(half)
    long = [" ".join(rng.sample(passages, count)) for count in _PASSAGES_IN_LONG_TEXTS]
    samples: list[Text] = []
    if has_texts:
        samples += *questions, *passages, *statements, *long
    if has_pairs:
        samples += zip(questions, passages, strict=True)
        samples += zip(questions, rng.sample(statements, len(questions)), strict=True)
        samples += zip(rng.sample(questions, len(long)), long, strict=True)
    if has_pairs and not has_texts:
        samples += zip(questions, passages[1:] + passages[:1], strict=True)
        samples += itertools.pairwise(statements)
    return samples


def _parse(line: str, path: Path, has_pairs: bool) -> Text | None:
    if path.suffix.lower() != ".jsonl":
        first, tab, second = line.partition("\t")
        return (first, second) if tab and has_pairs else line
    try:
        value = json.loads(line)
    except ValueError:
        return None
    match value:
        case [str(first), str(second)] | {"text": str(first), "text_pair": str(second)} if (
            has_pairs
        ):
            return first, second
        case str(text) | {"text": str(text)}:
            return text
    return None


def read_samples(source: Path, has_pairs: bool = False) -> list[Text]:
    samples: dict[Text, None] = {}
    for path in list_sample_files(source, (".txt", ".tsv", ".jsonl")):
        for number, line in enumerate(_read_lines(path), 1):
            if not line.strip():
                continue
            if (sample := _parse(line, path, has_pairs)) is None:
                pair = ", or a list of two strings" * has_pairs
                raise ArgumentError(
                    f'line {number} of {path} is no sample; give a string, {{"text": ...}}{pair}'
                )
            samples[sample] = None
    if not samples:
        raise ArgumentError(f"{source} holds no text; give a sample on each line")
    return list(samples)


def choose_texts(source: Path | None, *, has_texts: bool, has_pairs: bool) -> Split:
    """Our own texts calibrate if the user's are too few, and then check along with them."""
    given = read_samples(source, has_pairs) if source else []
    calibration, checks = split_samples(given, _MOST_SAMPLES)
    if calibration:
        return calibration, checks
    own, others = (_make_own(half, has_texts=has_texts, has_pairs=has_pairs) for half in (0, 1))
    return [x for x in own if x not in checks], checks + others
