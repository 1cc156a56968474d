"""Ways in which people quantize a transformer in PyTorch, as they would write them."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx
from torch.jit._script import script
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

import quantc
from inputs import sentences, synthetic
from models import hub, networks

Batch = tuple[Any, ...]
MBERT = "google-bert/bert-base-multilingual-cased"


@dataclass
class Flow:
    original: Any
    quantized: Any
    # The inputs to check, in batches of 1 or 3. The first batch is also timed.
    batches: list[Batch]
    dynamic_shapes: Any = None
    runs_in_pytorch: bool = True
    unquantize_indices: bool = False
    # What PyTorch runs, if that is not the quantized model itself.
    reference: Any = None
    # For a speech model, turns logits into text.
    transcribe: Callable[[Any], str] | None = None


def _expect(condition: bool, what: str) -> None:
    if not condition:
        raise AssertionError(f"expected {what}")


def _tokens(texts: list[str], length: int, name: str = MBERT) -> list[Batch]:
    """A long passage alone, and three padded sentences."""
    encode = transformers.AutoTokenizer.from_pretrained(name)
    passage = " ".join([sentences.passage(texts, 0)] * 3)
    batches = [
        encode([passage], truncation=True, max_length=length, return_tensors="pt"),
        encode(texts[:3], padding=True, return_tensors="pt"),
    ]
    return [(each["input_ids"], each["attention_mask"]) for each in batches]


def _calibrate(prepared: Any, batches: list[Batch]) -> Any:
    with torch.no_grad():
        for batch in batches:
            prepared(*batch)
    return prepared


def _fine_tune(prepared: Any, original: Any, batches: list[Batch]) -> Any:
    """A few steps of distillation through the fake quantizers."""
    optimizer = torch.optim.SGD(prepared.parameters(), lr=1e-6)
    for batch in batches:
        optimizer.zero_grad()
        nn.functional.mse_loss(prepared(*batch), original(*batch).detach()).backward()
        optimizer.step()
    return prepared


def _with_eager_qconfig(original: Any, qconfig: Any, for_embeddings: Any) -> Any:
    model = copy.deepcopy(original)
    model.qconfig = qconfig
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            module.qconfig = for_embeddings
    return model


def _prepare_eager(original: Any) -> Any:
    qconfigs = (
        quantization.get_default_qconfig("x86"),
        quantization.float_qparams_weight_only_qconfig,
    )
    return quantization.prepare(_with_eager_qconfig(original, *qconfigs), inplace=True)


_OPEN_TOKENS = ({0: "batch", 1: "sequence"},) * 2


def mobilebert_fx() -> Flow:
    original = networks.TraceableMobileBert(networks.seeded_mobilebert()).eval()
    vocabulary = hub.BERT
    calibration = _tokens(sentences.CALIBRATION, 384, vocabulary)
    mapping = quantization.get_default_qconfig_mapping("x86").set_module_name(
        "masked_softmax", None
    )
    prepared = quantize_fx.prepare_fx(copy.deepcopy(original), mapping, calibration[0])
    quantized = script(quantize_fx.convert_fx(_calibrate(prepared, calibration)))
    return Flow(original, quantized, _tokens(sentences.EVALUATION, 384, vocabulary), _OPEN_TOKENS)


def _mbert(stubbed: bool) -> Any:
    return networks.Encoder(transformers.AutoModel.from_pretrained(MBERT), stubbed).eval()


def mbert_eager_static() -> Flow:
    original, calibration = _mbert(stubbed=True), _tokens(sentences.CALIBRATION, 128)
    quantized = quantization.convert(
        _calibrate(_prepare_eager(original), calibration), inplace=True
    )
    try:
        quantc.compile(quantized, calibration[1], _OPEN_TOKENS)
        message = ""
    except quantc.CompileError as error:
        message = str(error)
    print(f"  as first written: {message}")
    _expect("'quant'" in message and "--unquantize-indices" in message, "the QuantStub to be named")
    batches = _tokens(sentences.EVALUATION, 128)
    return Flow(
        original,
        quantized,
        batches,
        _OPEN_TOKENS,
        False,
        unquantize_indices=True,
        reference=networks.Encoder(quantized.model),
    )


def mbert_eager_qat() -> Flow:
    original = _mbert(stubbed=False)
    model = _with_eager_qconfig(original, quantization.get_default_qat_qconfig("x86"), None)
    prepared = quantization.prepare_qat(model.train(), inplace=True).eval()
    _fine_tune(prepared, original, _tokens(sentences.CALIBRATION, 128))
    quantized = quantization.convert(prepared, inplace=True)
    return Flow(original, quantized, _tokens(sentences.EVALUATION, 128), _OPEN_TOKENS, False)


def transcriber_eager() -> Flow:
    original = networks.Transcriber().eval()

    def draw(batch: int) -> Batch:
        frames = original.frames + 2 * original.margin
        loudness = torch.empty(batch, 1, frames).uniform_(-4, 4)
        return (loudness + torch.randn(batch, original.bins, frames),)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", quantc.CompileWarning)
        quantc.compile(quantization.convert(_prepare_eager(original)), draw(1))
    messages = [str(each.message) for each in caught if "uncalibrated" in str(each.message)]
    print(f"  as first written: {messages}")
    _expect(len(messages) == 1, "a warning that the model looks uncalibrated")
    quantized = quantization.convert(_calibrate(_prepare_eager(original), [draw(1)]))
    return Flow(original, quantized, [draw(1), draw(3)], ({0: "batch"},), runs_in_pytorch=False)


def _export(model: Any, example: Batch, strict: bool) -> Any:
    shapes = tuple(dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC) for _ in example)
    return torch.export.export(model, example, dynamic_shapes=shapes, strict=strict)


def wav2vec2_qat() -> Flow:
    def speak(texts: list[str], seconds: int) -> Batch:
        return (torch.from_numpy(np.stack([synthetic.speak(text, seconds) for text in texts])),)

    original = networks.Recognizer(
        transformers.AutoModelForCTC.from_pretrained(hub.WAV2VEC2)
    ).eval()
    original.model.freeze_feature_encoder()
    training = [speak(sentences.CALIBRATION[first : first + 2], 3) for first in (0, 2)]
    config = x86.get_default_x86_inductor_quantization_config(is_qat=True)
    graph = _export(copy.deepcopy(original), training[0], strict=True).module()
    prepared = quantize_pt2e.prepare_qat_pt2e(graph, x86.X86InductorQuantizer().set_global(config))
    quantized = quantize_pt2e.convert_pt2e(_fine_tune(prepared, original, training))
    decode = transformers.AutoTokenizer.from_pretrained(hub.WAV2VEC2).decode
    # On one sentence, a change in the input's last bit moves PyTorch's own distance by a quarter.
    batches = [speak([text], 5) for text in sentences.EVALUATION[:4]]
    batches.append(speak(sentences.EVALUATION[1:4], 3))
    exported = _export(quantized, training[0], strict=False)
    return Flow(
        original,
        exported,
        batches,
        reference=exported.module(check_guards=False),
        transcribe=lambda logits: decode(logits[0].argmax(-1)),
    )


def mdeberta_xnnpack() -> Flow:
    original = networks.Encoder(networks.seeded_deberta(vocabulary=251000)).eval()
    calibration = _tokens(sentences.CALIBRATION, 128)
    quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config())
    graph = _export(copy.deepcopy(original), calibration[1], strict=False).module()
    prepared = quantc.repair_index_paths(quantize_pt2e.prepare_pt2e(graph, quantizer))
    quantized = quantize_pt2e.convert_pt2e(_calibrate(prepared, calibration))
    return Flow(original, quantized, _tokens(sentences.EVALUATION, 128))


FLOWS: dict[str, Callable[[], Flow]] = {
    "mobilebert-fx": mobilebert_fx,
    "mbert-eager-static": mbert_eager_static,
    "mbert-eager-qat": mbert_eager_qat,
    "transcriber-eager": transcriber_eager,
    "wav2vec2-qat": wav2vec2_qat,
    "mdeberta-xnnpack": mdeberta_xnnpack,
}
