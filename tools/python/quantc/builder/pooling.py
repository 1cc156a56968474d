"""The pooling of sentence-transformers, in a form that lets the compiler skip padding.

Its own module searches the mask, since padding may be on either side. Ours is on the right, so each
mode is a sum or a maximum in which the mask hides the padding, and the compiler can prove that.
"""

from typing import Any

import torch

from ..compiler.errors import CompileError

# What sentence-transformers divides by if no token is left.
_LEAST_WEIGHT = 1e-9


def pool(module: Any, features: dict[str, Any]) -> Any:
    """Returns the embeddings that this Pooling module gives."""
    states, mask = features["token_embeddings"], features["attention_mask"].unsqueeze(-1)
    positions = torch.arange(states.shape[1]).view(1, -1, 1)
    count = mask.sum(1, keepdim=True)
    kept, start = mask.float(), None
    if not module.include_prompt:
        start = features["prompt_length"].view(-1, 1, 1)
        kept = kept * (positions >= start)

    def add(weights: Any) -> Any:
        return (states * weights).sum(1)

    def total(weights: Any) -> Any:
        return weights.sum(1).clamp(min=_LEAST_WEIGHT)

    def pool_by(mode: str) -> Any:
        match mode:
            case "cls" if start is None:
                return states[:, 0]
            case "cls":
                return add(mask.float() * (positions == start * (start < count)))
            case "lasttoken":
                return add(kept * (positions == count - 1))
            case "max":
                return states.masked_fill(kept == 0, -torch.inf).amax(1)
            case "mean":
                return add(kept) / total(kept)
            case "mean_sqrt_len_tokens":
                return add(kept) / total(kept).sqrt()
            case "weightedmean":
                weights = kept * (positions + 1)
                return add(weights) / total(weights)
        raise CompileError(f"quantc lacks the pooling mode {mode!r}")

    modes = module.pooling_mode
    return torch.cat([pool_by(mode) for mode in ([modes] if isinstance(modes, str) else modes)], -1)
