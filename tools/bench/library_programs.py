"""Uses a library as its own manual does, and knows nothing of quantc.

usage: library_programs.py NAME MINILM_FOLDER RESULTS.npz
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sentences import EVALUATION

Results = dict[str, Any]


def embed_with_chroma(minilm: Path) -> Results:
    from chromadb.utils.embedding_functions import DefaultEmbeddingFunction, ONNXMiniLM_L6_V2

    ONNXMiniLM_L6_V2.DOWNLOAD_PATH = minilm.parent
    # Chroma pads each sentence to 256 tokens, so a few are work enough.
    return {"embeddings": DefaultEmbeddingFunction()(EVALUATION[:3])}


def embed_with_fastembed(minilm: Path) -> Results:
    from fastembed import TextEmbedding

    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = TextEmbedding(name, specific_model_path=str(minilm))
    return {"embeddings": list(model.embed(EVALUATION, batch_size=5))}


def read_with_rapidocr(minilm: Path) -> Results:
    from PIL import Image, ImageDraw
    from rapidocr_onnxruntime import RapidOCR

    page = Image.new("RGB", (720, 480), "white")
    for row, sentence in enumerate(EVALUATION[:3]):
        ImageDraw.Draw(page).text((20, 60 + 120 * row), sentence[:40], "black", font_size=30)
    boxes, texts, scores = zip(*RapidOCR()(np.asarray(page))[0], strict=True)
    return {"boxes": boxes, "texts": texts, "scores": scores}


def identify_with_magika(minilm: Path) -> Results:
    from magika import Magika

    contents = Path(__file__).read_text(), "\n".join(EVALUATION), json.dumps({"a": EVALUATION})
    magika = Magika()
    found = [magika.identify_bytes(each.encode()) for each in contents]
    return {"labels": [str(x.output.label) for x in found], "scores": [x.score for x in found]}


PROGRAMS: dict[str, Callable[[Path], Results]] = {
    "chroma": embed_with_chroma,
    "fastembed": embed_with_fastembed,
    "rapidocr": read_with_rapidocr,
    "magika": identify_with_magika,
}

if __name__ == "__main__":
    name, folder, output = sys.argv[1:]
    np.savez(output, **PROGRAMS[name](Path(folder)))
