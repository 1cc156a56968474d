"""Has a mixture of experts exported in the form that the compiler makes `qc.indexed_dense` of."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def indexing_experts(model: Any) -> Iterator[None]:
    """`batched_mm` multiplies by `weights[ids]`. The other ways loop or sort in sizes from data.

    In PyTorch it copies an expert for each token, so a reference should not run in this context.
    """
    before = model.get_experts_implementation()
    model.set_experts_implementation("batched_mm")
    try:
        yield
    finally:
        model.set_experts_implementation(before)
