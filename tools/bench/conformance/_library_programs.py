"""Uses a library as its own manual does, and knows nothing of quantc.

usage: _library_programs.py NAME FOLDER COUNT RESULTS.npz

FOLDER holds the models and the inputs that libraries.py prepares. COUNT is the number of inputs.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Results = dict[str, Any]


def read_sentences(folder: Path, count: int) -> list[str]:
    return (folder / "sentences.txt").read_text().splitlines()[:count]


def embed_with_chroma(folder: Path, count: int) -> Results:
    from chromadb.utils.embedding_functions import DefaultEmbeddingFunction, ONNXMiniLM_L6_V2

    ONNXMiniLM_L6_V2.DOWNLOAD_PATH = folder / "minilm"
    return {"embeddings": DefaultEmbeddingFunction()(read_sentences(folder, count))}


def embed_with_fastembed(folder: Path, count: int) -> Results:
    from fastembed import TextEmbedding

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = TextEmbedding(name, specific_model_path=str(folder / "minilm/onnx"))
    return {"embeddings": list(model.embed(read_sentences(folder, count)))}


def embed_with_sentence_transformers(folder: Path, count: int) -> Results:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(folder / "minilm/onnx"), backend="onnx")
    return {"embeddings": model.encode(read_sentences(folder, count))}


def read_with_rapidocr(folder: Path, count: int) -> Results:
    from rapidocr_onnxruntime import RapidOCR

    read = RapidOCR()
    lines = [line for page in range(count) for line in read(folder / f"page-{page}.png")[0]]
    boxes, texts, scores = zip(*lines, strict=True)
    return {"boxes": boxes, "texts": texts, "scores": scores}


def identify_with_magika(folder: Path, count: int) -> Results:
    from magika import Magika

    found = Magika().identify_paths((folder / "files.txt").read_text().splitlines()[:count])
    return {"labels": [str(x.output.label) for x in found], "scores": [x.score for x in found]}


def find_speech_with_silero(folder: Path, count: int) -> Results:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model = load_silero_vad(onnx=True)
    sound = torch.from_numpy(np.load(folder / "speech.npy")[: count * 16000])
    spans = [(x["start"], x["end"]) for x in get_speech_timestamps(sound, model)]
    return {"spans": spans, "probabilities": model.audio_forward(sound, 16000).numpy()}


def find_speech_with_faster_whisper(folder: Path, count: int) -> Results:
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    sound = np.load(folder / "speech.npy")[: count * 16000]
    found = get_speech_timestamps(sound, VadOptions(min_silence_duration_ms=200))
    probabilities = get_vad_model()(sound[: len(sound) // 512 * 512])
    return {"spans": [(x["start"], x["end"]) for x in found], "probabilities": probabilities}


def speak_with_piper(folder: Path, count: int) -> Results:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "voice/en_US-ljspeech-medium.onnx")
    # Two engines draw different noise.
    settings = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    parts = [x for text in read_sentences(folder, count) for x in voice.synthesize(text, settings)]
    return {"samples": np.concatenate([part.audio_float_array for part in parts])}


def find_layout_with_rapidlayout(folder: Path, count: int) -> Results:
    from rapid_layout import RapidLayout

    find = RapidLayout(conf_thresh=0.3)
    pages = [find(folder / f"page-{page}.png") for page in range(count)]
    return {
        "classes": [name for page in pages for name in page.class_names],
        "boxes": [box for page in pages for box in page.boxes],
        "scores": [score for page in pages for score in page.scores],
    }


PROGRAMS: dict[str, Callable[[Path, int], Results]] = {
    "chroma": embed_with_chroma,
    "fastembed": embed_with_fastembed,
    "sentence-transformers": embed_with_sentence_transformers,
    "rapidocr": read_with_rapidocr,
    "magika": identify_with_magika,
    "silero-vad": find_speech_with_silero,
    "faster-whisper": find_speech_with_faster_whisper,
    "piper": speak_with_piper,
    "rapidlayout": find_layout_with_rapidlayout,
}

if __name__ == "__main__":
    name, folder, count, output = sys.argv[1:]
    np.savez(output, **PROGRAMS[name](Path(folder), int(count)))
