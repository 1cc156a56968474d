"""Writes the archives here, and their results. Needs PyTorch 2.10, and test/support on the path."""

import json
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch.ao.quantization import quantize_pt2e
from torch.ao.quantization.quantizer import x86_inductor_quantizer

import torch_models as m

FOLDER = Path(__file__).parent


def strip(path):
    """Drops the debugging records, which hold the paths of the machine that wrote them."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            if name.endswith("models/model.json"):
                model = json.loads(
                    content,
                    object_hook=lambda each: (
                        each | {"metadata": {}} if "metadata" in each else each
                    ),
                )
                content = json.dumps(model)
            if not name.endswith(".debug_pkl"):
                archive.writestr(name, content)


def save(name, model, saved):
    path = FOLDER / name
    (torch.export.save if name.endswith(".pt2") else torch.jit.save)(saved, path)
    strip(path)
    x = model.draw(3)
    run = saved.module() if name.endswith(".pt2") else saved
    with torch.no_grad():
        np.savez_compressed(path.with_suffix(".npz"), input=x, quantized=run(x), float=model(x))


tagger, classifier = m.create(m.Tagger), m.create(m.Classifier)
for label, model in ("tagger", tagger), ("classifier", classifier):
    converted = quantize_pt2e.convert_pt2e(
        m.quantize_pt2e(model, quantize_pt2e, x86_inductor_quantizer)
    )
    save(f"{label}-exported.pt2", model, m.export(converted, model))
save("tagger-scripted.pt", tagger, torch.jit.script(m.quantize_fx_graph(tagger)))
save(
    "classifier-traced.pt",
    classifier,
    torch.jit.trace(m.quantize_eager(classifier), classifier.draw(2)),
)
save(
    "classifier-frozen.pt",
    classifier,
    torch.jit.freeze(torch.jit.script(m.quantize_eager(classifier))),
)
