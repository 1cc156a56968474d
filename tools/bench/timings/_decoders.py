"""The engines that `bench decoding` races, behind one interface."""

import json
import subprocess
import time
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime_genai as genai

import quantc
from common.measure import Array
from common.programs import Compiled, output_of


class Decoder(Protocol):
    """Both methods return tokens a second."""

    def time_prompt(self, prompt: Array) -> float: ...

    def time_decoding(self, prompts: Array, count: int) -> float:
        """Decodes `count` tokens after each row of `prompts`, and counts those of all rows."""


class Quantc:
    def __init__(self, compiled: Compiled, threads: int) -> None:
        self._compiled, self._threads = compiled, threads

    def time_prompt(self, prompt: Array) -> float:
        model = quantc.Generator(self._compiled.library, threads=self._threads)
        # A first run maps the weights. llama-bench warms up in the same way.
        model.start().append(prompt)
        start = time.perf_counter()
        state = model.start()
        state.append(prompt)
        state.sample()
        return len(prompt) / (time.perf_counter() - start)

    def time_decoding(self, prompts: Array, count: int) -> float:
        np.save(ids := self._compiled.folder / "ids.npy", prompts)
        # The first token comes with the prompt.
        flags = f"--prompt={ids}", f"--tokens={count + 1}", f"--threads={self._threads}"
        return float(json.loads(output_of(*self._compiled.runner, *flags))["tokens_per_s"])


class GenAI:
    def __init__(self, folder: Path, threads: int) -> None:
        config = genai.Config(str(folder))
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self._model = genai.Model(config)

    def _start(self, prompts: Array, count: int) -> Any:
        """Reads the prompts, and chooses the first tokens."""
        settings, length = genai.GeneratorParams(self._model), prompts.shape[1] + count + 2
        settings.set_search_options(
            batch_size=len(prompts), max_length=length, min_length=length, do_sample=False
        )
        generator = genai.Generator(self._model, settings)
        generator.append_tokens(np.ascontiguousarray(prompts, np.int32))
        generator.generate_next_token()
        return generator

    def time_prompt(self, prompt: Array) -> float:
        start = time.perf_counter()
        self._start(prompt[None], 0)
        return len(prompt) / (time.perf_counter() - start)

    def time_decoding(self, prompts: Array, count: int) -> float:
        generator, start = self._start(prompts, count), time.perf_counter()
        for _ in range(count):
            generator.generate_next_token()
        return len(prompts) * count / (time.perf_counter() - start)


class LlamaCpp:
    """Its programs draw tokens of their own, and leave out the time to choose the next."""

    def __init__(self, programs: Path, file: Path, threads: int, flash_attention: str) -> None:
        self._programs = programs
        self._flags = "-m", str(file), "-t", str(threads), "-fa", flash_attention

    def _run(self, program: str, flags: str) -> Any:
        command = [str(self._programs / program), *self._flags, *flags.split()]
        printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        return json.loads(next(x for x in printed.splitlines() if x.startswith("{")))

    def time_prompt(self, prompt: Array) -> float:
        return float(self._run("llama-bench", f"-o jsonl -r 1 -n 0 -p {len(prompt)}")["avg_ts"])

    def time_decoding(self, prompts: Array, count: int) -> float:
        sequences, length = prompts.shape
        sizes = f"-npl {sequences} -npp {length} -ntg {count} -c {sequences * (length + count)}"
        # To save time, it reads one prompt and copies that into each sequence's own cache.
        flags = f"{sizes} -pps --no-kv-unified --offline --output-format jsonl"
        return float(self._run("llama-batched-bench", flags)["speed_tg"])
