"""PyTorch networks: pretrained ones, ones with seeded weights, and some written out here."""

import math
from typing import Any

import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.ao import quantization

from inputs import synthetic
from models.detector import Detector


def pretrained(name: str, head: str = "") -> Any:
    """Loads a model of the hub with transformers' `AutoModel{head}`."""
    return getattr(transformers, f"AutoModel{head}").from_pretrained(name)


def seeded_mobilebert() -> Any:
    """The weights are large enough for each residual branch to matter, yet the sums stay finite."""
    model = transformers.MobileBertForQuestionAnswering(transformers.MobileBertConfig())
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            inputs = module.in_features if isinstance(module, nn.Linear) else 1
            nn.init.normal_(module.weight, std=0.5 * inputs**-0.5)
    return model


def seeded_deberta(vocabulary: int) -> Any:
    """At the sizes of DeBERTa-v3-base."""
    config = transformers.DebertaV2Config(
        vocab_size=vocabulary,
        hidden_size=768,
        num_hidden_layers=12,
        num_attention_heads=12,
        intermediate_size=3072,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
    )
    return transformers.DebertaV2Model(config)


def _with_calibrated_norms(model: Any, side: int = 224) -> Any:
    """Gives each batch norm the statistics of some images, so that no layer's values die out."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.from_numpy(synthetic.draw_images(2, seed=0, size=side)))
    return model.eval()


def seeded_mobilenet() -> Any:
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    return _with_calibrated_norms(transformers.MobileNetV2ForImageClassification(config))


def seeded_vit() -> Any:
    """At the sizes of ViT-small."""
    config = transformers.ViTConfig(
        hidden_size=384, num_attention_heads=6, intermediate_size=1536, num_labels=1000
    )
    return transformers.ViTForImageClassification(config)


def seeded(family: str, head: str, **sizes: Any) -> Any:
    """A model of transformers with seeded weights. Sizes that are not given keep their defaults."""
    config = transformers.AutoConfig.for_model(family, **sizes)
    model = getattr(transformers, f"AutoModel{head}").from_config(config)
    has_batch_norms = any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    return _with_calibrated_norms(model) if has_batch_norms else model


class Classifier(nn.Module):  # type: ignore[misc]
    """A network of torchvision, which is called as one of transformers is."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Tensor) -> tuple[Tensor]:
        return (self.model(pixel_values),)


def seeded_torchvision(name: str) -> Any:
    return _with_calibrated_norms(Classifier(torchvision.models.get_model(name)))


def seeded_vgg() -> Any:
    """VGG-11's convolutions, with one small layer in place of its three large dense ones."""
    vgg = torchvision.models.vgg
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    layers = nn.Sequential(vgg.make_layers(vgg.cfgs["A"], batch_norm=True), *head)
    return _with_calibrated_norms(Classifier(layers))


def seeded_detector(side: int) -> Any:
    return _with_calibrated_norms(Detector(side), side)


class UNet(nn.Module):  # type: ignore[misc]
    """Four levels, of 16 to 128 channels, joined by pooling and by transposed convolutions."""

    def __init__(self) -> None:
        super().__init__()
        widths = [16, 32, 64, 128]
        self.down = nn.ModuleList(map(self._level, [3, *widths[:-1]], widths))
        narrower = widths[-2::-1]
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, stride=2) for n in narrower)
        self.up = nn.ModuleList(self._level(2 * n, n) for n in narrower)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def _level(inputs: int, width: int) -> Any:
        layers = []
        for channels in inputs, width:
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
        return nn.Sequential(*layers)

    def forward(self, pixel_values: Tensor) -> tuple[Tensor]:
        maps = [self.down[0](pixel_values)]
        for level in self.down[1:]:
            maps.append(level(nn.functional.max_pool2d(maps[-1], 2)))
        x = maps.pop()
        for widen, level in zip(self.widen, self.up, strict=True):
            x = level(torch.cat([maps.pop(), widen(x)], 1))
        return (self.head(x),)


def seeded_unet() -> Any:
    return _with_calibrated_norms(UNet())


def split_heads(x: Tensor, heads: int, width: int) -> Tensor:
    return x.view(x.size(0), -1, heads, width // heads).permute(0, 2, 1, 3)


def attention_scores(q: Tensor, k: Tensor, heads: int, width: int) -> Tensor:
    keys = split_heads(k, heads, width).transpose(-1, -2)
    return torch.matmul(split_heads(q, heads, width), keys) / math.sqrt(width // heads)


def attention_context(weights: Tensor, v: Tensor, heads: int, width: int) -> Tensor:
    context = torch.matmul(weights, split_heads(v, heads, width))
    return context.permute(0, 2, 1, 3).contiguous().view(v.size(0), -1, width)


class MaskedSoftmax(nn.Module):  # type: ignore[misc]
    """A module of its own, so that a qconfig mapping can keep the mask in float."""

    def forward(self, scores: Tensor, mask: Tensor) -> Tensor:
        return torch.softmax(scores + (1.0 - mask[:, None, None, :].to(torch.float32)) * -1e4, -1)


class TraceableMobileBert(nn.Module):  # type: ignore[misc]
    """MobileBERT's own layers, under a forward that torch.fx can follow."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.embeddings, self.layers = model.mobilebert.embeddings, model.mobilebert.encoder.layer
        self.masked_softmax, self.head = MaskedSoftmax(), model.qa_outputs

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        tables = self.embeddings
        words = tables.word_embeddings(input_ids)
        following = nn.functional.pad(words[:, 1:], [0, 0, 0, 1])
        preceding = nn.functional.pad(words[:, :-1], [0, 0, 1, 0])
        x = tables.embedding_transformation(torch.cat([following, words, preceding], dim=2))
        x = tables.LayerNorm(x + tables.position_embeddings(torch.arange(x.size(1)).unsqueeze(0)))
        for layer in self.layers:
            q, k, v, narrow = layer.bottleneck(x)
            own = layer.attention.self
            shape = own.num_attention_heads, own.all_head_size
            scores = attention_scores(own.query(q), own.key(k), *shape)
            y = attention_context(self.masked_softmax(scores, attention_mask), own.value(v), *shape)
            y = layer.attention.output(y, narrow)
            for feed_forward in layer.ffn:
                y = feed_forward(y)
            x = layer.output(layer.intermediate(y), y, x)
        return self.head(x)


class Encoder(nn.Module):  # type: ignore[misc]
    """A transformers encoder with positional inputs. `stubbed` gives the ids a QuantStub."""

    def __init__(self, model: Any, stubbed: bool = False) -> None:
        super().__init__()
        self.model = model
        self.quant = quantization.QuantStub() if stubbed else None

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        if self.quant:
            input_ids = self.quant(input_ids.float()).dequantize().long()
        return self.model(input_ids, attention_mask=attention_mask)[0]


class Recognizer(nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_values: Tensor) -> Tensor:
        return self.model(input_values).logits


class AttentionBlock(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        scores = attention_scores(self.q(x), self.k(memory), 4, self.width)
        context = attention_context(torch.softmax(scores, dim=-1), self.v(memory), 4, self.width)
        x = self.norm(x + self.out(context))
        return self.norm(x + self.down(torch.relu(self.up(x))))


def _positions(count: int, rows: int) -> Tensor:
    return torch.arange(0, count).unsqueeze(0).repeat(rows, 1)


class Transcriber(nn.Module):  # type: ignore[misc]
    """Piano transcription: attention over frequency, from notes to frequency, then over time."""

    def __init__(self) -> None:
        super().__init__()
        self.bins, self.frames, self.margin, self.notes, self.width = 256, 128, 4, 88, 256
        self.quant, self.dequant = quantization.QuantStub(), quantization.DeQuantStub()
        self.conv = nn.Conv2d(1, 4, (1, 5))
        self.token = nn.Linear(4 * (2 * self.margin - 3), self.width)
        self.bin_position, self.note_position, self.frame_position = (
            nn.Embedding(count, self.width) for count in (self.bins, self.notes, self.frames)
        )
        self.over_bins, self.to_notes, self.over_time = (
            nn.ModuleList(AttentionBlock(self.width) for _ in range(3)) for _ in range(3)
        )
        self.onset, self.velocity = nn.Linear(self.width, 1), nn.Linear(self.width, 16)
        self.gain = torch.tensor([1.5])

    def forward(self, spectrogram: Tensor) -> Tensor:
        batch, window = spectrogram.size(0), 2 * self.margin + 1
        rows = batch * self.frames
        x = self.quant(spectrogram).unfold(2, window, 1).permute(0, 2, 1, 3).contiguous()
        x = self.conv(x.reshape(-1, 1, self.bins, window)).permute(0, 2, 1, 3).contiguous()
        x = self.token(x.reshape(rows, self.bins, -1))
        bins = x * self.gain + self.bin_position(_positions(self.bins, rows))
        for block in self.over_bins:
            bins = block(bins, bins)
        x = self.note_position(_positions(self.notes, rows))
        for block in self.to_notes:
            x = block(x, bins)
        x = x.reshape(batch, self.frames, self.notes, self.width).permute(0, 2, 1, 3)
        x = x.reshape(-1, self.frames, self.width)
        x = x * self.gain + self.frame_position(_positions(self.frames, batch * self.notes))
        for block in self.over_time:
            x = block(x, x)
        x = x.reshape(batch, self.notes, self.frames, self.width)
        return torch.cat(
            [self.dequant(self.onset(x)).sigmoid(), self.dequant(self.velocity(x))], -1
        )
