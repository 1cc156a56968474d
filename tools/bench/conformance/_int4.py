"""Part of `bench quantizer`: checks `--weights int4` on a decoder, against GenAI's builder."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
import transformers

import quantc
from common.measure import Array, median_ratio, time_in_turns
from common.programs import BIN, output_of, run_quantc
from inputs import corpora
from models import hub
from models.decoder_exports import build_with_genai

LENGTH, CALIBRATION, HELD_OUT = 256, 32, 8


def passages() -> tuple[Array, Array]:
    """Token ids for calibration, and others that are held out."""
    encode = transformers.AutoTokenizer.from_pretrained(hub.SMOL).encode

    def cut(texts: list[str], count: int) -> Array:
        return np.array(encode("\n".join(texts))[: count * LENGTH]).reshape(count, 1, LENGTH)

    first, second = corpora.texts(400, 100)
    return cut(first, CALIBRATION), cut(second, HELD_OUT)


def first_feed(session: ort.InferenceSession, ids: Array) -> dict[str, Array]:
    known = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    known["position_ids"] = np.arange(LENGTH)[None]
    config = transformers.AutoConfig.from_pretrained(hub.SMOL)
    past = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    return {port.name: known.get(port.name, past) for port in session.get_inputs()}


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(-1, keepdims=True)
    normal: Array = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return normal


def measure_divergence(model: Path, feeds: list[dict[str, Array]], exact: list[Array]) -> float:
    """The mean KL divergence from float of a token's distribution, in nats."""
    library = model.with_suffix(".so")
    run_quantc("compile", model, "-o", library)
    run = quantc.load(library)
    actual = (log_softmax(run.run([feed[name] for name in run.input_names])[0]) for feed in feeds)
    pairs = zip(exact, actual, strict=True)
    return float(np.mean([(np.exp(p) * (p - q)).sum(-1) for p, q in pairs]))


def time_token(library: Path, prompt: Path) -> float:
    flags = "--prompt", prompt, "--tokens=64", "--threads=1", "--output-dir", prompt.parent
    last_line = output_of(BIN / "quantc-run", library, *flags).splitlines()[-1]
    return 1 / float(json.loads(last_line)["tokens_per_s"])


def check(cache: Path, folder: Path) -> bool:
    source, peer = (
        build_with_genai(hub.SMOL, each, cache) / "model.onnx" for each in ("fp32", "int4")
    )
    calibration, held_out = passages()
    (folder / "samples").mkdir()
    for index, ids in enumerate(calibration):
        np.savez(folder / f"samples/{index}.npz", input_ids=ids)
    files = {"GenAI": peer, "calibrated": folder / "a.mlirbc", "no samples": folder / "b.mlirbc"}
    command = BIN / "quantc", "quantize", source, "--weights=int4"
    output_of(*command, "--calibration", folder / "samples", "-o", files["calibrated"])
    output_of(*command, "-o", files["no samples"])

    session = ort.InferenceSession(source)
    feeds = [first_feed(session, ids) for ids in held_out]
    exact = [log_softmax(session.run(["logits"], feed)[0]) for feed in feeds]
    divergences, sizes = {}, {}
    for label, file in files.items():
        divergences[label] = measure_divergence(file, feeds, exact)
        sizes[label] = sum(part.stat().st_size for part in file.parent.glob(f"{file.name}*"))
        print(f"  {label:12} KL {divergences[label]:.4f}; {sizes[label] / 1e6:.1f} MB", flush=True)

    np.save(folder / "prompt.npy", held_out[0, 0, :32])
    timers = {}
    for label in "GenAI", "calibrated":
        library = folder / f"{label}.so"
        run_quantc("compile", files[label], "--generate", "-o", library)
        timers[label] = partial(time_token, library, folder / "prompt.npy")
    times = time_in_turns(timers, rounds=7)
    speed = median_ratio(times["GenAI"], times["calibrated"])
    print(f"  {speed:.2f} times as fast as GenAI's file, compiled")
    is_near = divergences["calibrated"] <= 0.7 * divergences["GenAI"]
    return is_near and sizes["calibrated"] <= 1.1 * sizes["GenAI"] and speed >= 0.97
