"""Runs a graph whose weights are arguments, in a library that holds them as constants.

The library is compiled at the first call, which is when the weights are known. Other values, in the
same tensors or in those of another module, get a library of their own.
"""

import tempfile
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..compiler.loading import load_cached, make_target_flag
from ..runtime.element_types import to_torch
from ..runtime.model import Model
from . import aten_graph, weight_watch
from .failures import reporting
from .graph_split import SplitGraph

_MOST_STAMPS = 64


@dataclass(frozen=True)
class _Library:
    model: Model
    # The positions of its inputs among the graph's arguments.
    inputs: list[int]


class GraphRunner:
    """`weights` are the positions of the arguments that may become constants."""

    # AOTAutograd then passes the arguments as one list.
    _boxed_call = True

    def __init__(
        self,
        graph: SplitGraph,
        weights: list[int],
        flags: Sequence[str],
        warn: Callable[[str], None],
    ) -> None:
        self._graph, self._weights, self._flags, self._warn = graph, weights, flags, warn
        self._lock = threading.Lock()
        self._by_digests: dict[tuple[bytes | None, ...], _Library] = {}
        self._by_stamp: dict[Hashable, _Library] = {}

    def __call__(self, arguments: list[Any]) -> Any:
        stamp = weight_watch.take_stamp([arguments[index] for index in self._weights])
        library = self._by_stamp.get(stamp) or self._choose_library(arguments)
        results = library.model.run([arguments[index] for index in library.inputs])
        return self._graph.epilogue(*arguments, *map(to_torch, results))

    def _keep_constant(self, stays: Sequence[bool]) -> None:
        """The other weights are inputs from now on."""
        self._weights = [index for index, kept in zip(self._weights, stays, strict=True) if kept]
        self._by_digests, self._by_stamp = {}, {}

    def _identify_weights(self, arguments: list[Any]) -> tuple[bytes | None, ...]:
        """Gives up on weights that cannot be watched, or that would need too many libraries."""
        weights = [arguments[index] for index in self._weights]
        digests = tuple(weight_watch.identify(weights))
        if None in digests:
            self._keep_constant([each is not None for each in digests])
            # Only products gain from a constant operand.
            if any(x.dim() > 1 and not digest for x, digest in zip(weights, digests, strict=True)):
                self._warn(
                    "some weights share their memory with NumPy, a file or another process, so"
                    " quantc reads them in each call, which is slower; clone them"
                )
            return self._identify_weights(arguments)
        limit = torch._dynamo.config.recompile_limit
        if digests not in self._by_digests and len(self._by_digests) >= limit:
            self._keep_constant(
                [len({*x}) == 1 for x in zip(digests, *self._by_digests, strict=True)]
            )
            self._warn(
                f"a graph has met more than {limit} sets of weights, so quantc reads those that"
                " differ in each call, which is slower; torch._dynamo.config.recompile_limit sets"
                " that number"
            )
            return self._identify_weights(arguments)
        return digests

    def _choose_library(self, arguments: list[Any]) -> _Library:
        with self._lock, reporting(None, "compile"):
            digests = self._identify_weights(arguments)
            stamp = weight_watch.take_stamp([arguments[index] for index in self._weights])
            if digests not in self._by_digests:
                self._by_digests[digests] = self._compile(arguments)
            # A stamp never comes back once a mark has been renewed, so old ones would pile up.
            if len(self._by_stamp) > _MOST_STAMPS:
                self._by_stamp = {}
            if stamp is not None:
                self._by_stamp[stamp] = self._by_digests[digests]
            return self._by_digests[digests]

    def _compile(self, arguments: list[Any]) -> _Library:
        weights = {index: weight_watch.peek(arguments[index]) for index in self._weights}
        module, inputs = self._graph.bind(weights)
        with tempfile.TemporaryDirectory(prefix="quantc-") as folder:
            source = Path(folder, "graph.pt2")
            # Dynamo checks the guards on sizes before each call.
            aten_graph.save(module, source, conditions=())
            flags = [make_target_flag("native"), *self._flags]
            # Dynamo compiles a graph again when the number of threads has changed.
            model, _ = load_cached(source, flags, torch.get_num_threads(), may_add=True)
        return _Library(model, inputs)
