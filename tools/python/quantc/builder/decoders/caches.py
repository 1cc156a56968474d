"""Turns transformers' cache into a list of tensors, which a graph can take and return, and back."""

import copy
import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from transformers import cache_utils

from ...compiler.errors import CompileError

# The attribute in which a layer with a fixed state counts its tokens.
_COUNTER = "cumulative_length_linear"


class Length(enum.Enum):
    """What the last axis but one of a cached tensor counts."""

    EARLIER_TOKENS = enum.auto()
    ENCODER_POSITIONS = enum.auto()
    FIXED = enum.auto()


@dataclass(frozen=True)
class Slot:
    """Where a tensor lies in a cache. A layer may have several fixed states, each with a number."""

    is_cross: bool
    layer: int
    attribute: str
    number: int | None = None

    @property
    def name(self) -> str:
        parts = self.layer, "cross" if self.is_cross else None, self.attribute, self.number
        return "_".join(str(each) for each in parts if each is not None)

    @property
    def length(self) -> Length:
        if self.number is not None:
            return Length.FIXED
        return Length.ENCODER_POSITIONS if self.is_cross else Length.EARLIER_TOKENS

    def _locate(self, cache: Any) -> tuple[dict[Any, Any], Any]:
        fields = vars(_get_layers(cache)[self.is_cross][self.layer])
        if self.number is None:
            return fields, self.attribute
        return fields[self.attribute], self.number

    def read(self, cache: Any) -> Any:
        holder, key = self._locate(cache)
        return holder[key]

    def write(self, cache: Any, tensor: Any) -> None:
        holder, key = self._locate(cache)
        holder[key] = tensor


def _get_layers(cache: Any) -> dict[bool, list[Any]]:
    """The keys say whether the layers attend to an encoder."""
    if isinstance(cache, cache_utils.EncoderDecoderCache):
        return {False: cache.self_attention_cache.layers, True: cache.cross_attention_cache.layers}
    return {False: cache.layers}


def _without_window(layer: Any) -> Any:
    """The mask has the window too. A cache that only grows is never moved, and rewinds freely."""
    whole: Any
    if type(layer) is cache_utils.DynamicSlidingWindowLayer:
        whole = cache_utils.DynamicLayer()
    elif type(layer) is cache_utils.LinearAttentionAndSlidingWindowAttentionLayer:
        whole = cache_utils.LinearAttentionAndFullAttentionLayer(layer.number_of_states)
    else:
        return layer
    whole.is_sliding = True
    return whole


def make_empty_cache(config: Any) -> Any:
    def make() -> Any:
        cache = cache_utils.DynamicCache(config=config.get_text_config(decoder=True))
        cache.layers[:] = map(_without_window, cache.layers)
        return cache

    return cache_utils.EncoderDecoderCache(make(), make()) if config.is_encoder_decoder else make()


def _list_possible_slots(cache: Any) -> Iterator[Slot]:
    for is_cross, layers in _get_layers(cache).items():
        for index, layer in enumerate(layers):
            yield from (Slot(is_cross, index, x) for x in ("keys", "values") if hasattr(layer, x))
            for states in "conv_states", "recurrent_states":
                yield from (Slot(is_cross, index, states, n) for n in getattr(layer, states, ()))


class CacheLayout:
    """Learns from a cache that a run has filled which tensors a model keeps. It empties that cache.

    `examples` are the tensors that it had.
    """

    def __init__(self, cache: Any) -> None:
        self.slots = [x for x in _list_possible_slots(cache) if x.read(cache) is not None]
        self.examples = self.read(cache)
        if not self.slots:
            raise CompileError(
                "the model keeps nothing in transformers' cache, so it cannot go on from its "
                "earlier tokens; build it with '--task library' for the logits of a whole text"
            )
        for slot in self.slots:
            slot.write(cache, None)
        for layer in _get_layers(cache)[False]:
            if hasattr(layer, _COUNTER):
                setattr(layer, _COUNTER, None)
            for name, value in vars(layer).items():
                if any(map(torch.is_tensor, tree_leaves(value))):
                    raise CompileError(
                        f"the model keeps '{name}' in a {type(layer).__name__}, and quantc follows "
                        "only keys, values, and the states of convolutions and recurrent layers"
                    )
        self._skeleton = cache

    def read(self, cache: Any) -> list[Any]:
        return [slot.read(cache) for slot in self.slots]

    def make_cache(self, tensors: Sequence[Any], earlier_tokens: Any) -> Any:
        """`earlier_tokens` is their number, as a tensor."""
        cache = copy.deepcopy(self._skeleton)
        for slot, tensor in zip(self.slots, tensors, strict=True):
            # transformers changes fixed states in place, and a graph's inputs must stay.
            slot.write(cache, tensor.clone() if slot.length == Length.FIXED else tensor)
        for layer in _get_layers(cache)[False]:
            if hasattr(layer, _COUNTER):
                setattr(layer, _COUNTER, earlier_tokens.clone())
        return cache
