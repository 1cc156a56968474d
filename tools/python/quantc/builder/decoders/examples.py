"""The sequences on which a generator is checked, with the float model's logits for them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...compiler.errors import ArgumentError

_MAX_TOKENS_OF_TEXT, _MAX_TOKENS_OF_ANSWER = 128, 32
# A library reads all its weights for each token, so a large model is checked on fewer.
_WEIGHTS_TO_READ, _FEWEST_TOKENS, _MOST_TOKENS = 3e11, 128, 1024
_TOKENS_AT_ONCE = 3


@dataclass(frozen=True)
class Example:
    """`logits` is a file with a row for each of `cuts`: the scores after that many tokens.

    `inputs` are the encoder's. The file keeps a large vocabulary's logits out of memory.
    """

    inputs: list[Any]
    tokens: list[int]
    cuts: list[int]
    logits: Path


def _choose_cuts(length: int, number: int) -> list[int]:
    """Most runs have one token. Every other example also starts and ends with several."""
    if number % 2 == 0 or length <= 3 * _TOKENS_AT_ONCE:
        return [*range(1, length)]
    return [*range(_TOKENS_AT_ONCE, length - _TOKENS_AT_ONCE), length - 1]


def _find_longest_text(config: Any, context: int | None) -> int:
    """Past its original length, LongRoPE would change the logits of the earlier tokens too."""
    config = config.get_text_config(decoder=True)
    rope = getattr(config, "rope_parameters", None) or {}
    positions = getattr(config, "max_position_embeddings", None)
    limits = context, positions, rope.get("original_max_position_embeddings"), _MAX_TOKENS_OF_TEXT
    return int(min(each for each in limits if each and each > 0))


def _answer(model: Any, tokenizer: Any, texts: Sequence[str], most: int) -> Iterator[list[int]]:
    """The float model's greedy answers, from the start token up to the end token."""
    batch = tokenizer([*texts], padding=True, truncation=True, max_length=most, return_tensors="pt")
    answers = model.generate(
        batch.input_ids,
        attention_mask=batch.attention_mask,
        max_new_tokens=min(_MAX_TOKENS_OF_ANSWER, most),
        do_sample=False,
        num_beams=1,
        num_return_sequences=1,
        return_dict_in_generate=False,
    )
    ends = np.ravel(model.generation_config.eos_token_id).tolist()
    for tokens in answers.tolist():
        last = next((at for at, token in enumerate(tokens) if at and token in ends), len(tokens))
        yield tokens[: last + 1]


def make_examples(
    model: Any, tokenizer: Any, texts: Sequence[str], folder: Path, context: int | None
) -> list[Example]:
    """A decoder reads the texts. With an encoder, it reads the float model's answers to them."""
    weights = sum(each.numel() for each in (*model.parameters(), *model.buffers()))
    budget = min(max(_WEIGHTS_TO_READ / weights, _FEWEST_TOKENS), _MOST_TOKENS)
    most = _find_longest_text(model.config, context)
    encoded = (tokenizer(x, truncation=True, max_length=most + 1).input_ids for x in texts)
    pairs: Iterator[tuple[list[Any], list[int]]] = (([], tokens) for tokens in encoded)
    if model.config.is_encoder_decoder:
        texts = texts[: math.ceil(budget / _MAX_TOKENS_OF_ANSWER)]
        inputs = (tokenizer(x, truncation=True, max_length=most).input_ids for x in texts)
        answers = _answer(model, tokenizer, texts, most)
        pairs = (([torch.tensor([x])], y) for x, y in zip(inputs, answers, strict=True))

    examples: list[Example] = []
    for inputs_of_encoder, tokens in pairs:
        if not (cuts := _choose_cuts(len(tokens), len(examples))):
            continue
        given = [*inputs_of_encoder, torch.tensor([tokens[:-1]])]
        named = dict(zip(("input_ids", "decoder_input_ids"), given, strict=False))
        logits = model(**named, use_cache=False, return_dict=True).logits[0]
        path = folder / f"logits_{len(examples)}.npy"
        np.save(path, logits[[cut - 1 for cut in cuts]].numpy())
        examples.append(Example([x.numpy() for x in inputs_of_encoder], tokens, cuts, path))
        if (budget := budget - len(cuts)) <= 0:
            break
    if not examples:
        raise ArgumentError("no sample has two tokens, so there is nothing to predict")
    return examples
