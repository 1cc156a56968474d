"""Embeds sentences with MiniLM on a Ray cluster of two nodes, beside ONNX Runtime."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import pyarrow as pa
import pyarrow.parquet as pq
import tokenizers
from huggingface_hub import hf_hub_download
from ray.cluster_utils import Cluster

import quantc.ray
from common.flags import make_parser, parse_flags
from common.measure import median_ratio, time_in_turns
from common.programs import run_quantc
from inputs import corpora
from models import hub

BATCH = 32


def tokenize(tokenizer: tokenizers.Tokenizer, batch: pa.Table) -> quantc.ray.Arrays:
    encoded = tokenizer.encode_batch(batch["text"].to_pylist())
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(x, field) for x in encoded]) for name, field in fields.items()}


def pool(outputs: quantc.ray.Arrays, inputs: quantc.ray.Arrays) -> quantc.ray.Arrays:
    mask = inputs["attention_mask"][..., None] == 1
    return {"embedding": outputs["last_hidden_state"].mean(axis=1, where=mask)}


def open_onnx_runtime(model: str) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model, options)


class Job:
    def __init__(self, folder: Path, rows: int) -> None:
        self.folder, self.source = folder, folder / "texts.parquet"
        self.onnx = hf_hub_download(hub.MINILM_ONNX, "onnx/model_quantized.onnx")
        self.library = folder / "minilm.so"
        run_quantc("compile", self.onnx, "--target=x86-64", "-o", self.library)
        tokenizer = tokenizers.Tokenizer.from_pretrained(hub.MINILM_ONNX)
        tokenizer.enable_padding()
        self.prepare = partial(tokenize, tokenizer)
        self.table = pa.table({"row": range(rows), "text": corpora.sentences(rows)})
        pq.write_table(self.table, self.source)

    def new_destination(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder), "embedded")

    def embed_alone(self) -> np.ndarray[Any, Any]:
        session, parts = quantc.InferenceSession(self.library), []
        for start in range(0, len(self.table), BATCH):
            inputs = self.prepare(self.table.slice(start, BATCH))
            parts.append(pool({"last_hidden_state": session.run(None, inputs)[0]}, inputs))
        return np.concatenate([part["embedding"] for part in parts])

    def survives_a_kill(self, address: str) -> bool:
        marker, middle, prepare = self.folder / "killed", len(self.table) // 2, self.prepare

        def prepare_or_die(batch: pa.Table) -> quantc.ray.Arrays:
            if middle in batch["row"].to_pylist() and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return prepare(batch)

        out = self.new_destination()
        options: dict[str, Any] = {"finish": pool, "batch_size": BATCH, "address": address}
        quantc.ray.infer(self.library, self.source, out, prepare=prepare_or_die, **options)
        result = pq.read_table(out).sort_by("row")
        is_whole = result.select(["row", "text"]).equals(self.table)
        embeddings = np.array(result["embedding"].to_pylist(), np.float32)
        is_same = embeddings.tobytes() == self.embed_alone().tobytes()
        print(f"A worker was killed: {marker.exists()}. Each row once: {is_whole}")
        print(f"The same bits as in one process: {is_same}", flush=True)
        return marker.exists() and is_whole and is_same

    def rate(self, open_session: Callable[[], Any]) -> float:
        """Rows a second, including the time to start the workers."""
        start, batches = time.perf_counter(), quantc.ray._Batches(str(self.source), BATCH)
        prepare, destination = self.prepare, str(self.new_destination())

        def open_model() -> quantc.ray.Compute:
            return quantc.ray._compute_with(open_session(), prepare, pool)

        quantc.ray._run_pipeline(open_model, batches, destination, None, threads=1)
        return len(self.table) / (time.perf_counter() - start)

    def compare_rates(self, address: str, rounds: int) -> None:
        options = quantc.SessionOptions()
        options.intra_op_num_threads = 1
        timers = {
            "quantc": partial(self.rate, partial(quantc.InferenceSession, self.library, options)),
            "ONNX Runtime": partial(self.rate, partial(open_onnx_runtime, self.onnx)),
        }
        with quantc.ray._connect(address):
            ours, theirs = time_in_turns(timers, rounds).values()
        print(f"Rows a second: quantc {np.median(ours):.0f}, ONNX Runtime {np.median(theirs):.0f}")
        print(f"Ratio {median_ratio(ours, theirs):.2f}")


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--rows", type=int, default=10000)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parse_flags(parser)
    with tempfile.TemporaryDirectory() as folder:
        job = Job(Path(folder), flags.rows)
        with quantc.ray._staying_local():
            cluster = Cluster()
            try:
                cluster.add_node(num_cpus=1, include_dashboard=False)
                cluster.add_node(num_cpus=1)
                is_right = job.survives_a_kill(cluster.address)
                job.compare_rates(cluster.address, flags.rounds)
            finally:
                cluster.shutdown()
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
