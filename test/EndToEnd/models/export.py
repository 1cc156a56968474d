"""Writes the ONNX files beside this script: tiny encoders with seeded weights, in float."""

from pathlib import Path

import onnx
import torch
import transformers

COMMON = {"vocab_size": 40, "max_position_embeddings": 24}
BERT = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 40}
CONFIGS = {
    "bert": transformers.BertConfig(num_hidden_layers=1, **BERT, **COMMON),
    "distilbert": transformers.DistilBertConfig(
        n_layers=1, dim=32, n_heads=2, hidden_dim=40, **COMMON
    ),
    "mobilebert": transformers.MobileBertConfig(
        num_hidden_layers=1,
        embedding_size=8,
        intra_bottleneck_size=16,
        num_feedforward_networks=2,
        **BERT,
        **COMMON,
    ),
}
INPUTS = ["input_ids", "attention_mask"]


class Encoder(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.model = transformers.AutoModel.from_config(config)
        # The default initialization is so small that attention would be uniform.
        for name, weight in self.model.named_parameters():
            is_gain = weight.ndim == 1 and name.endswith("weight")
            torch.nn.init.normal_(weight, mean=float(is_gain), std=0.2)

    def forward(self, input_ids, attention_mask):
        return tuple(self.model(input_ids=input_ids, attention_mask=attention_mask).values())


def export(name, dynamo):
    torch.manual_seed(0)
    path = Path(__file__).with_name(f"{name}-{'dynamo' if dynamo else 'legacy'}.onnx")
    example = torch.randint(40, (2, 7)), torch.tensor([[1] * 7, [1] * 4 + [0] * 3])
    sizes = {each: {0: "batch", 1: "sequence"} for each in INPUTS}
    # Before opset 17 layer norm is spelled out, as in published MiniLM files.
    options = {"dynamic_shapes": sizes} if dynamo else {"dynamic_axes": sizes, "opset_version": 14}
    encoder = Encoder(CONFIGS[name]).eval()
    torch.onnx.export(
        encoder, example, path, input_names=INPUTS, dynamo=dynamo, external_data=False, **options
    )

    # The exporters record stack traces, with their paths.
    model = onnx.load(path)
    graph = model.graph
    del graph.value_info[:]
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    onnx.save(model, path)


if __name__ == "__main__":
    for model_name in CONFIGS:
        export(model_name, dynamo=False)
        export(model_name, dynamo=True)
