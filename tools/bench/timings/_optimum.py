"""Runs in Optimum's own environment: `_optimum.py FOLDER THREADS`.

Each line of its input is a request in JSON, and each line of its output the texts and the seconds.
"""

import json
import sys
import time

import onnxruntime
import torch
import transformers
from optimum.onnxruntime import ORTModelForSeq2SeqLM

folder, threads = sys.argv[1], int(sys.argv[2])
torch.set_num_threads(threads)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
model = ORTModelForSeq2SeqLM.from_pretrained(folder, session_options=options)
# Optimum derives the size of a head from the width, which is wrong for this model.
model.decoder.embed_size_per_head = model.config.d_kv
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
for line in sys.stdin:
    prompts, settings = json.loads(line)
    start, texts = time.perf_counter(), []
    for prompt in prompts:
        (tokens,) = model.generate(**tokenizer(prompt, return_tensors="pt"), **settings)
        texts.append(tokenizer.decode(tokens, skip_special_tokens=True))
    print(json.dumps([texts, time.perf_counter() - start]), flush=True)
