"""Gives the layers that transformers' models share a form that the compiler can follow."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from transformers.activations import ACT2FN

from ...compiler.errors import ArgumentError

# Each model's file has a function of this name, which transformers lets a runtime replace.
_CONVOLUTION_HOOK = "causal_conv1d_forward"


def _convolve_causally(
    conv1d: Any,
    hidden_states: Any,
    cache: Any,
    layer_idx: int,
    activation: str | None = None,
    state_idx: int = 0,
    **kwargs: Any,
) -> Any:
    """Reads the state and the new tokens with no padding, so a prompt can go in pieces.

    transformers pads the convolution, and then drops the results that the padding has added.
    """
    reach = (conv1d.kernel_size[0] - 1) * conv1d.dilation[0]
    is_first = cache.get_conv_state(layer_idx, state_idx=state_idx) is None
    if is_first:
        hidden_states = torch.nn.functional.pad(hidden_states, (reach, 0))
    joined = cache.update_conv_state(
        hidden_states, layer_idx, state_idx=state_idx, conv_kernel_size=reach
    )
    result = torch.nn.functional.conv1d(
        joined, conv1d.weight, conv1d.bias, dilation=conv1d.dilation, groups=conv1d.groups
    )
    return ACT2FN[activation](result) if activation else result


def _without_dynamic_scaling(rotary: Any, context: int | None) -> str | dict[str, str]:
    """Dynamic NTK scaling tests the positions in Python, but does nothing up to a length."""

    def choose(kind: str) -> str:
        if "dynamic" not in kind:
            return kind
        if context and context > rotary.original_max_seq_len:
            raise ArgumentError(
                f"beyond {rotary.original_max_seq_len} tokens the model rescales its positions for "
                "each token, which quantc does not; give a context of at most that"
            )
        return "default"

    kinds = rotary.rope_type
    return choose(kinds) if isinstance(kinds, str) else {x: choose(kinds[x]) for x in kinds}


def _list_rotary_embeddings(model: Any) -> list[Any]:
    return [each for each in model.modules() if getattr(each, "rope_type", None)]


@contextlib.contextmanager
def preparing_layers(model: Any, context: int | None) -> Iterator[None]:
    # Eager attention is in every model, and alone has all its features, such as capped scores.
    model.set_attn_implementation("eager")
    with contextlib.ExitStack() as stack:
        for file in {sys.modules[type(each).__module__] for each in model.modules()}:
            if hasattr(file, _CONVOLUTION_HOOK):
                stack.enter_context(mock.patch.object(file, _CONVOLUTION_HOOK, _convolve_causally))
        for rotary in _list_rotary_embeddings(model):
            kinds = _without_dynamic_scaling(rotary, context)
            stack.enter_context(mock.patch.object(rotary, "rope_type", kinds))
        yield


@contextlib.contextmanager
def copying_frequencies(model: Any) -> Iterator[None]:
    """LongRoPE overwrites its frequencies in each run, and a graph may change only its own copy."""
    with contextlib.ExitStack() as stack:
        for rotary in _list_rotary_embeddings(model):
            copies = {name: each.clone() for name, each in rotary.named_buffers(recurse=False)}
            stack.enter_context(mock.patch.dict(rotary._buffers, copies))
        yield
