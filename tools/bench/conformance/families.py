"""Checks a small seeded model of each of many families, from PyTorch and through ONNX."""

import copy
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

import quantc
from common.flags import make_parser, parse_flags
from common.measure import distance
from common.programs import run_quantc

Example = tuple[nn.Module, tuple[Tensor, ...]]
TOLERANCE = 1e-3


class Apply(nn.Module):  # type: ignore[misc]
    def __init__(self, model: nn.Module, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(self.model, *inputs)


def image(size: int = 64) -> tuple[Tensor]:
    return (torch.randn(1, 3, size, size),)


def from_timm(name: str, size: int = 64, **options: Any) -> Example:
    return timm.create_model(name, num_classes=10, **options), image(size)


def from_torchvision(name: str, **options: Any) -> Example:
    return torchvision.models.get_model(name, num_classes=10, **options), image()


def from_transformers(kind: str, inputs: dict[str, Tensor], **options: Any) -> Example:
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **options))
    names = [*inputs]
    wrapped = Apply(model, lambda model, *values: model(**dict(zip(names, values, strict=True)))[0])
    return wrapped, tuple(inputs.values())


SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 48,
}


def text(kind: str, decodes: bool = False, **options: Any) -> Example:
    ids = torch.randint(3, 99, (2, 16))
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    if decodes:
        inputs["decoder_input_ids"] = ids[:, :5]
    return from_transformers(kind, inputs, vocab_size=99, pad_token_id=0, **SMALL, **options)


def vision(kind: str, **options: Any) -> Example:
    return from_transformers(kind, {"pixel_values": image()[0]}, **options)


def detr() -> Example:
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 5}
    return vision("detr", backbone_config=backbone, encoder_ffn_dim=32, decoder_ffn_dim=32, **sizes)


def u_net() -> Example:
    def level(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(2, outputs))

    def call(layers: Any, x: Tensor) -> Tensor:
        top = layers[0](x).relu()
        bottom = layers[2](layers[1](nn.functional.max_pool2d(top, 2)).relu())
        return layers[3](torch.cat([top, bottom], 1))

    layers = [level(3, 8), level(8, 16), nn.ConvTranspose2d(16, 8, 2, 2), level(16, 2)]
    return Apply(nn.ModuleList(layers), call), image()


def detector() -> Example:
    """torchvision's RetinaNet on a small backbone, with its non-maximum suppression."""
    backbone = nn.Sequential(nn.Conv2d(3, 32, 16, 16), nn.ReLU())
    backbone.out_channels = 32
    anchors = torchvision.models.detection.anchor_utils.AnchorGenerator(((16, 32),), ((1.0,),))
    model = torchvision.models.detection.RetinaNet(backbone, 3, 64, 64, anchor_generator=anchors)
    # Its own small weights give nearly equal scores, whose order would depend on rounding.
    for layer in model.head.classification_head.modules():
        if isinstance(layer, nn.Conv2d):
            layer.reset_parameters()
    return Apply(model, lambda model, x: model(x)[0]["boxes"]), image()


def speech(kind: str) -> Example:
    stem = {"conv_dim": (8, 8), "conv_stride": (4, 2), "conv_kernel": (8, 3)}
    positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    inputs = {"input_values": torch.randn(1, 400)}
    return from_transformers(kind, inputs, **SMALL, **stem, **positions)


FAMILIES: dict[str, Callable[[], Example]] = {
    "byobnet": partial(from_timm, "test_byobnet"),
    "convnext": partial(from_timm, "test_convnext"),
    "efficientnet": partial(from_timm, "test_efficientnet"),
    "nfnet": partial(from_timm, "test_nfnet"),
    "mambaout": partial(from_timm, "test_mambaout"),
    "edgenext": partial(from_timm, "edgenext_xx_small"),
    "mobilevit": partial(from_timm, "mobilevit_xxs"),
    "pvt": partial(from_timm, "pvt_v2_b0", depths=(1, 1, 1, 1)),
    "xcit": partial(from_timm, "xcit_nano_12_p16_224", depth=1),
    "regnet": partial(from_timm, "regnety_002"),
    "squeezenet": partial(from_torchvision, "squeezenet1_1"),
    "shufflenet": partial(from_torchvision, "shufflenet_v2_x0_5"),
    "swin": partial(
        vision, "swin", image_size=64, embed_dim=8, depths=[2, 2], num_heads=[1, 2], window_size=4
    ),
    "segformer": partial(vision, "segformer", depths=[1] * 4, hidden_sizes=[8, 16, 20, 32]),
    "beit": partial(vision, "beit", image_size=64, use_relative_position_bias=True, **SMALL),
    "detr": detr,
    "u-net": u_net,
    "retinanet": detector,
    "modernbert": partial(text, "modernbert"),
    "roformer": partial(text, "roformer"),
    "convbert": partial(text, "convbert", embedding_size=32),
    "xlnet": partial(text, "xlnet", d_head=16, d_inner=32, use_mems_eval=False),
    "squeezebert": partial(text, "squeezebert", embedding_size=32),
    "t5": partial(text, "t5", decodes=True, d_ff=32, num_decoder_layers=1, use_cache=False),
    "wavlm": partial(speech, "wavlm"),
    "conformer": partial(speech, "wav2vec2-conformer"),
}


def run_live(model: nn.Module, inputs: tuple[Tensor, ...]) -> Any:
    return quantc.compile(model, inputs)(*inputs).numpy()


def run_exported(model: nn.Module, inputs: tuple[Tensor, ...]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        file, library = Path(folder) / "model.onnx", Path(folder) / "model.so"
        torch.onnx.export(model, inputs, file, dynamo=False, opset_version=17)
        run_quantc("compile", file, "-o", library)
        compiled = quantc.load(library)
        # The exporter drops an input that the model does not use.
        return compiled(*(each.numpy() for each in inputs[: len(compiled.inputs)]))


def try_routes(family: str) -> Iterator[str | None]:
    """Yields the fault of `quantc.compile` and that of the ONNX export, or None for each."""
    torch.manual_seed(0)
    model, inputs = FAMILIES[family]()
    expected = model.eval()(*inputs)
    for route in run_live, run_exported:
        try:
            error = distance(route(copy.deepcopy(model), inputs), expected)
            yield None if error < TOLERANCE else f"{route.__name__} is {error:.2g} from PyTorch"
        except Exception as failure:  # One family's failure must not hide the others'.
            yield f"{route.__name__}: {str(failure)[:300]}"


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("families", nargs="*", default=[*FAMILIES])
    failures = 0
    for family in parse_flags(parser).families:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            faults = [fault for fault in try_routes(family) if fault]
        print(f"{family}: {'; '.join(faults) or 'passed'}", flush=True)
        failures += len(faults)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
