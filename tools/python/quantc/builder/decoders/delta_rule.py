"""Exports the gated delta rule as one operator.

transformers unrolls it in chunks for a prompt, and loops over the tokens otherwise. Neither leaves
the length open, and the two round differently.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

# Each model's file has its own copy of these functions, which transformers lets kernels replace.
_HOOKS = (
    "torch_chunk_gated_delta_rule",
    "torch_recurrent_gated_delta_rule",
    "chunk_kimi_delta_attention",
    "recurrent_kimi_delta_attention",
)
_NORM_EPSILON = 1e-6


def _compute_results(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    decays: torch.Tensor,
    rates: torch.Tensor,
    state: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`qc.linear_attention` of `[batch, heads, tokens, width]`. Several values may share a key."""
    group = values.shape[1] // keys.shape[1]
    queries, keys = (each.repeat_interleave(group, dim=1) for each in (queries, keys))
    outputs, state = values.new_empty(values.shape), state.clone()
    for token in range(values.shape[2]):
        query, key, value, decay, rate = (
            each[:, :, token, None] for each in (queries, keys, values, decays, rates)
        )
        state *= decay.mT
        state += key.mT @ ((value - key @ state) * rate)
        outputs[:, :, token, None] = query @ state
    return outputs, state


def _describe_results(
    queries: Any, keys: Any, values: Any, decays: Any, rates: Any, state: Any
) -> tuple[Any, Any]:
    return values.new_empty(values.shape), torch.empty_like(state)


delta_rule = torch.library.custom_op("quantc::delta_rule", _compute_results, mutates_args=())
delta_rule.register_fake(_describe_results)


def _normalize(rows: Any) -> Any:
    return rows * torch.rsqrt((rows * rows).sum(-1, keepdim=True) + _NORM_EPSILON)


def _apply_delta_rule(
    query: Any,
    key: Any,
    value: Any,
    g: Any,
    beta: Any,
    *,
    initial_state: Any = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **kwargs: Any,
) -> tuple[Any, Any]:
    """The parameters are transformers'. `g` is the decay's logarithm, for a head or each row."""
    if use_qk_l2norm_in_kernel:
        query, key = _normalize(query), _normalize(key)
    batch, _, heads, width = value.shape
    depth = key.shape[-1]
    if initial_state is None:
        initial_state = value.new_zeros(batch, heads, depth, width)
    decays = g.exp() if g.dim() == key.dim() else g.exp()[..., None]
    operands = query * depth**-0.5, key, value, decays, beta[..., None]
    outputs, state = delta_rule(*(each.transpose(1, 2) for each in operands), initial_state)
    return outputs.transpose(1, 2).contiguous(), state if output_final_state else None


@contextlib.contextmanager
def replacing_delta_rules(model: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for file in {sys.modules[type(each).__module__] for each in model.modules()}:
            for name in filter(vars(file).__contains__, _HOOKS):
                stack.enter_context(mock.patch.object(file, name, _apply_delta_rule))
        yield
