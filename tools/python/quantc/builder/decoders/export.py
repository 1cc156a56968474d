"""Exports a model as Optimum lays it out: graphs from pasts to presents, and a configuration.

A decoder alone has one graph. With an encoder it has two, since only a sequence's first run
computes the keys and values of cross-attention.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ...compiler.errors import CompileError
from .caches import CacheLayout, Length, make_empty_cache
from .delta_rule import replacing_delta_rules
from .experts import indexing_experts
from .layers import preparing_layers
from .tracing import Trace

ENCODER_PREFIX = "encoder."
# Export takes sizes of 0 and 1 for constants. These also differ, so that none passes for another.
_NEW_TOKENS, _EARLIER_TOKENS, _ENCODER_TOKENS = 3, 5, 7
_LONGEST_TO_TRY = 1024


@dataclass(frozen=True)
class Encoder:
    """`module(**inputs)` gives the hidden states. The generator gets inputs of the same names.

    `output_type` is the class in which the model expects those, if a tuple will not do.
    """

    module: Any
    inputs: Mapping[str, Any]
    open_axes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    output_type: Any = None


def _make_tokens(count: int) -> Any:
    return torch.zeros((1, count), dtype=torch.int64)


def _require_equal(sizes: Sequence[Any]) -> None:
    """Export then has one symbol for them all, which also makes it much faster."""
    for size in sizes[1:]:
        torch._check(size == sizes[0])


def _copy_attributes(model: Any) -> dict[str, Any]:
    """The tensors that modules hold besides their parameters and buffers."""
    return {
        f"{path}.{name}": value.clone()
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if torch.is_tensor(value)
    }


class _Decoder:
    """Runs the model once, to see what it keeps in its cache. `encoded` is an encoder's output."""

    def __init__(self, model: Any, encoded: Any = None, output_type: Any = None) -> None:
        self._model, self._encoded, self._output_type = model, encoded, output_type
        cache = make_empty_cache(model.config)
        self._run(_make_tokens(_EARLIER_TOKENS), cache, encoded)
        self._layout = CacheLayout(cache)
        self._refuse_other_state()
        self._pasts = {f"past_{slot.name}": slot for slot in self._layout.slots}

    def _run(self, tokens: Any, cache: Any, encoded: Any) -> Any:
        inputs = {"input_ids": tokens}
        if encoded is not None:
            given = (
                self._output_type(last_hidden_state=encoded) if self._output_type else (encoded,)
            )
            inputs = {"decoder_input_ids": tokens, "encoder_outputs": given}
        return self._model(**inputs, cache=cache, use_cache=True, return_dict=True).logits

    def _refuse_other_state(self) -> None:
        """A graph would hold such a state as a constant."""
        if not (before := _copy_attributes(self._model)):
            return
        others = _make_tokens(_EARLIER_TOKENS) + 1
        self._run(others, make_empty_cache(self._model.config), self._encoded)
        for name, tensor in _copy_attributes(self._model).items():
            if name in before and not torch.equal(tensor, before[name]):
                raise CompileError(
                    f"the model keeps a state in '{name}', and not in transformers' cache, where "
                    "quantc could follow it; build it with '--task library' for a whole text"
                )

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

    def _save(self, trace: Trace, path: Path) -> None:
        trace.save(path, ["logits", *(f"present_{slot.name}" for slot in self._layout.slots)])

    def _trace_later(self, count: int) -> Trace:
        positions = torch.arange(count)[None] + _EARLIER_TOKENS
        inputs = {"input_ids": _make_tokens(count), "position_ids": positions}
        open_axes = dict.fromkeys(inputs if count > 1 else (), (1,))
        if self._encoded is not None:
            inputs["encoder_hidden_states"] = self._encoded
            open_axes["encoder_hidden_states"] = (1,)
        for (name, slot), example in zip(self._pasts.items(), self._layout.examples, strict=True):
            inputs[name] = example.clone(memory_format=torch.contiguous_format)
            if slot.length != Length.FIXED:
                open_axes[name] = (-2 % example.dim(),)
        return Trace(self._model, self._run_later, inputs, open_axes, may_fix_sizes=count > 1)

    def _takes_any_prompt(self, trace: Trace) -> bool:
        """It does not if the model loops over its tokens in Python, or cuts them into chunks."""
        config = self._model.config.get_text_config(decoder=True)
        longest = min(getattr(config, "max_position_embeddings", 0) or math.inf, _LONGEST_TO_TRY)
        counts = range(2, int(longest) - _EARLIER_TOKENS)
        caches = [x for x, slot in self._pasts.items() if slot.length == Length.EARLIER_TOKENS]
        axes = [("input_ids", 1), *((name, -2) for name in caches[:1])]
        return trace.allows(axes, [(count, _EARLIER_TOKENS)[: len(axes)] for count in counts])

    def save_alone(self, folder: Path) -> None:
        trace = self._trace_later(_NEW_TOKENS)
        if not self._takes_any_prompt(trace):
            trace = self._trace_later(1)
        self._save(trace, folder / "model.pt2")

    def save_after_encoder(self, folder: Path) -> None:
        inputs = {"input_ids": _make_tokens(_NEW_TOKENS), "encoder_hidden_states": self._encoded}
        first = Trace(self._model, self._run_first, inputs, dict.fromkeys(inputs, (1,)))
        self._save(first, folder / "decoder_model.pt2")
        self._save(self._trace_later(1), folder / "decoder_with_past_model.pt2")


class _TextEncoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = model.get_encoder()

    def forward(self, input_ids: Any) -> Any:
        return self.encoder(input_ids=input_ids, return_dict=True).last_hidden_state


def export_generator(
    model: Any, folder: Path, *, encoder: Encoder | None = None, context: int | None = None
) -> tuple[Path, list[str]]:
    """Fills a new folder, and returns it with the flags for `compile` or `quantize`.

    An encoder-decoder takes token ids, unless `encoder` replaces its own encoder.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with (
        torch.no_grad(),
        preparing_layers(model, context),
        indexing_experts(model),
        replacing_delta_rules(model),
    ):
        if model.config.is_encoder_decoder:
            tokens = {"input_ids": _make_tokens(_ENCODER_TOKENS)}
            encoder = encoder or Encoder(_TextEncoder(model), tokens, {"input_ids": [1]})
            encoded = encoder.module(**encoder.inputs).contiguous()
            decoder = _Decoder(model, encoded, encoder.output_type)
            trace = Trace(encoder.module, encoder.module, encoder.inputs, encoder.open_axes)
            trace.prefix_layers(ENCODER_PREFIX)
            trace.save(folder / "encoder_model.pt2", ["last_hidden_state"])
            decoder.save_after_encoder(folder)
        else:
            _Decoder(model).save_alone(folder)
    model.config.to_json_file(folder / "config.json", use_diff=False)
    model.generation_config.to_json_file(folder / "generation_config.json")
    return folder, ["--generate", *([f"--context={context}"] if context else [])]
