"""Exports a model as Optimum lays it out: graphs from pasts to presents, and a configuration.

A decoder alone has one graph. With an encoder it has two, since only a sequence's first run
computes the keys and values of cross-attention.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ShapesCollection

from ...torch import aten_graph
from .caches import CacheLayout, Length, make_empty_cache
from .layers import copying_frequencies, preparing_layers

# Export takes sizes of 0 and 1 for constants. These also differ, so that none passes for another.
_NEW_TOKENS, _EARLIER_TOKENS, _ENCODER_TOKENS = 3, 5, 7


@dataclass(frozen=True)
class Encoder:
    """`module(**inputs)` gives the hidden states. The generator gets inputs of the same names."""

    module: Any
    inputs: Mapping[str, Any]
    open_axes: Mapping[str, Sequence[int]] = field(default_factory=dict)


class _Graph(torch.nn.Module):
    """A function of named tensors. Export finds the weights that it reads in `model`."""

    def __init__(self, model: Any, names: Sequence[str], function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self._names, self._function = model, names, function

    def forward(self, *tensors: Any) -> Any:
        with copying_frequencies(self.model):
            return self._function(**dict(zip(self._names, tensors, strict=True)))


def _trace(
    model: Any,
    function: Callable[..., Any],
    inputs: Mapping[str, Any],
    open_axes: Mapping[str, Sequence[int]],
    openness: Any = Dim.DYNAMIC,
) -> Any:
    shapes = ShapesCollection()
    for name, axes in open_axes.items():
        shapes[inputs[name]] = dict.fromkeys(axes, openness)
    graph = _Graph(model, [*inputs], function)
    program = torch.export.export(graph, (*inputs.values(),), dynamic_shapes=shapes, strict=False)
    return program.module(check_guards=False)


def _make_tokens(count: int) -> Any:
    return torch.zeros((1, count), dtype=torch.int64)


def _require_equal(sizes: Sequence[Any]) -> None:
    """Export then has one symbol for them all, which also makes it much faster."""
    for size in sizes[1:]:
        torch._check(size == sizes[0])


def _has_open_length(graph: Any) -> bool:
    tokens, *_ = graph.graph.find_nodes(op="placeholder")
    length = tokens.meta["val"].shape[1]
    return isinstance(length, torch.SymInt) and not length.node.expr.is_number


class _Decoder:
    """Runs the model once, to see what it keeps in its cache. `encoded` is an encoder's output."""

    def __init__(self, model: Any, encoded: Any = None) -> None:
        self._model, self._encoded = model, encoded
        cache = make_empty_cache(model.config)
        self._run(_make_tokens(_EARLIER_TOKENS), cache, encoded)
        self._layout = CacheLayout(cache)
        self._pasts = {f"past_{slot.name}": slot for slot in self._layout.slots}

    def _run(self, tokens: Any, cache: Any, encoded: Any) -> Any:
        inputs = {"input_ids": tokens}
        if encoded is not None:
            inputs = {"decoder_input_ids": tokens, "encoder_outputs": (encoded,)}
        return self._model(**inputs, cache=cache, use_cache=True, return_dict=True).logits

    def _run_first(self, input_ids: Any, encoder_hidden_states: Any) -> list[Any]:
        cache = make_empty_cache(self._model.config)
        return [self._run(input_ids, cache, encoder_hidden_states), *self._layout.read(cache)]

    def _run_later(
        self, input_ids: Any, position_ids: Any, encoder_hidden_states: Any = None, **pasts: Any
    ) -> list[Any]:
        def list_lengths(length: Length) -> list[Any]:
            return [x.shape[-2] for name, x in pasts.items() if self._pasts[name].length == length]

        _require_equal([input_ids.shape[1], position_ids.shape[1]])
        _require_equal(list_lengths(Length.EARLIER_TOKENS))
        _require_equal(list_lengths(Length.ENCODER_POSITIONS))
        cache = self._layout.make_cache([*pasts.values()], earlier_tokens=position_ids[0, 0])
        return [self._run(input_ids, cache, encoder_hidden_states), *self._layout.read(cache)]

    def _save(self, graph: Any, inputs: Mapping[str, Any], path: Path) -> None:
        presents = [f"present_{slot.name}" for slot in self._layout.slots]
        aten_graph.save(graph, path, [*inputs], output_names=["logits", *presents])

    def save_first(self, path: Path) -> None:
        inputs = {"input_ids": _make_tokens(_NEW_TOKENS), "encoder_hidden_states": self._encoded}
        graph = _trace(self._model, self._run_first, inputs, dict.fromkeys(inputs, (1,)))
        self._save(graph, inputs, path)

    def save_later(self, path: Path, *, takes_one_token: bool = False) -> None:
        """The graph is traced with a past, and for several tokens unless `takes_one_token`.

        It must also hold for no past and for one token. Models test for those only to take
        shortcuts, and the check against the float model runs both.
        """
        count = 1 if takes_one_token else _NEW_TOKENS
        positions = torch.arange(count)[None] + _EARLIER_TOKENS
        inputs = {"input_ids": _make_tokens(count), "position_ids": positions}
        open_axes = {} if takes_one_token else dict.fromkeys(inputs, (1,))
        if self._encoded is not None:
            inputs["encoder_hidden_states"] = self._encoded
            open_axes["encoder_hidden_states"] = (1,)
        for (name, slot), example in zip(self._pasts.items(), self._layout.examples, strict=True):
            inputs[name] = example.clone(memory_format=torch.contiguous_format)
            if slot.length != Length.FIXED:
                open_axes[name] = (example.dim() - 2,)
        graph = _trace(self._model, self._run_later, inputs, open_axes, Dim.AUTO)
        if takes_one_token or _has_open_length(graph):
            self._save(graph, inputs, path)
        else:
            # The model loops over its tokens in Python, so the library must do that.
            self.save_later(path, takes_one_token=True)


class _TextEncoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = model.get_encoder()

    def forward(self, input_ids: Any) -> Any:
        return self.encoder(input_ids=input_ids, return_dict=True).last_hidden_state


def _save_encoder(encoder: Encoder, path: Path) -> None:
    graph = _trace(encoder.module, encoder.module, encoder.inputs, encoder.open_axes)
    aten_graph.save(graph, path, [*encoder.inputs], output_names=["last_hidden_state"])


def export_generator(
    model: Any, folder: Path, *, encoder: Encoder | None = None, context: int | None = None
) -> tuple[Path, list[str]]:
    """Fills a new folder, and returns it with the flags for `compile` or `quantize`.

    An encoder-decoder takes token ids, unless `encoder` replaces its own encoder.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad(), preparing_layers(model, context):
        if model.config.is_encoder_decoder:
            tokens = {"input_ids": _make_tokens(_ENCODER_TOKENS)}
            encoder = encoder or Encoder(_TextEncoder(model), tokens, {"input_ids": [1]})
            decoder = _Decoder(model, encoder.module(**encoder.inputs).contiguous())
            _save_encoder(encoder, folder / "encoder_model.pt2")
            decoder.save_first(folder / "decoder_model.pt2")
            decoder.save_later(folder / "decoder_with_past_model.pt2", takes_one_token=True)
        else:
            _Decoder(model).save_later(folder / "model.pt2")
    model.config.to_json_file(folder / "config.json", use_diff=False)
    model.generation_config.to_json_file(folder / "generation_config.json")
    return folder, ["--generate", *([f"--context={context}"] if context else [])]
