"""Prints the line whose meaning is nearest to a query: nearest.py FOLDER QUERY LINE...

It is an ordinary ONNX Runtime program, and knows nothing of quantc.
"""

import sys

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

folder, query, *lines = sys.argv[1:]
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
tokenizer.no_padding()
session = onnxruntime.InferenceSession(f"{folder}/onnx/model_quantized.onnx")


def embed(text: str) -> np.ndarray:
    tokens = tokenizer.encode(text)
    rows = {
        "input_ids": tokens.ids,
        "attention_mask": tokens.attention_mask,
        "token_type_ids": tokens.type_ids,
    }
    feed = {port.name: np.array([rows[port.name]]) for port in session.get_inputs()}
    vector = session.run(None, feed)[0][0].mean(axis=0)
    return vector / np.linalg.norm(vector)


wanted = embed(query)
print(max(lines, key=lambda line: embed(line) @ wanted))
