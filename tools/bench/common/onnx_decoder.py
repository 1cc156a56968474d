"""Runs an exported decoder on ONNX Runtime, passing its KV cache from step to step."""

import json
from pathlib import Path

import numpy as np
import onnxruntime as ort

from common.engines import ORT_SATURATES, OnnxRuntime
from common.measure import Array

# ONNX Runtime needs a buffer for the cache of a layer with a sliding window.
SLIDING_CAPACITY = 32


class OnnxDecoder:
    """Has the methods of `quantc.State` that greedy decoding needs."""

    def __init__(self, folder: Path, threads: int = 1, optimized: bool = True) -> None:
        def load(part: str) -> ort.InferenceSession:
            return OnnxRuntime(folder / part, threads, ORT_SATURATES, optimized).session

        has_encoder = (folder / "encoder_model.onnx").exists()
        self._encoder = load("encoder_model.onnx") if has_encoder else None
        self._decoder = load("decoder_model_merged.onnx" if has_encoder else "model.onnx")
        self._inputs = {port.name: port.shape for port in self._decoder.get_inputs()}
        self._outputs = [port.name for port in self._decoder.get_outputs()]
        self._folder = folder

    def start(self, *inputs: Array) -> "OnnxDecoder":
        self._length = 0
        self._carried = {
            name: np.zeros(
                (1, shape[1], SLIDING_CAPACITY * ("sliding" in shape[2]), self._get_width(shape)),
                "f",
            )
            for name, shape in self._inputs.items()
            if name.startswith("past")
        }
        if self._encoder:
            (source,) = inputs
            mask = self._carried["encoder_attention_mask"] = np.ones(source.shape, np.int64)
            names = [port.name for port in self._encoder.get_inputs()]
            feed = {name: mask if name == "attention_mask" else source for name in names}
            self._carried["encoder_hidden_states"] = self._encoder.run(None, feed)[0]
        return self

    def _get_width(self, shape: list[int | str]) -> int:
        """GenAI's builder leaves the width of a head open."""
        if isinstance(shape[3], int):
            return shape[3]
        config = json.loads((self._folder / "genai_config.json").read_text())
        return int(config["model"]["decoder"]["head_size"])

    def append(self, tokens: list[int]) -> None:
        positions = np.arange(self._length, self._length + len(tokens))
        is_first, self._length = self._length == 0, self._length + len(tokens)
        values = self._carried | {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, self._length), np.int64),
            "position_ids": positions[None],
            "cache_position": positions,
            "use_cache_branch": np.array([not is_first]),
        }
        logits, *presents = self._decoder.run(None, {name: values[name] for name in self._inputs})
        self.logits: Array = logits[0, -1]
        for name, present in zip(self._outputs[1:], presents, strict=True):
            # Only the first step gives the keys and values of the encoder's states.
            if is_first or ".encoder." not in name:
                self._carried[name.replace("present", "past_key_values")] = present
