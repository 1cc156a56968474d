"""Recurrent layers and cells against PyTorch, in float and dynamically quantized."""

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.jit._script import script
from torch.utils._pytree import tree_leaves

import quantc
import torch_models as m

LAYERS = {
    "lstm": lambda: nn.LSTM(4, 6, 2, bidirectional=True, batch_first=True),
    "lstm-projected": lambda: nn.LSTM(4, 6, 2, bias=False, batch_first=True, proj_size=3),
    "gru": lambda: nn.GRU(4, 6, 2, bidirectional=True, batch_first=True),
    "tanh": lambda: nn.RNN(4, 6, batch_first=True),
    "relu": lambda: nn.RNN(4, 6, nonlinearity="relu", batch_first=True),
    "lstm-cell": lambda: nn.LSTMCell(4, 6),
    "gru-cell": lambda: nn.GRUCell(4, 6),
    "relu-cell": lambda: nn.RNNCell(4, 6, nonlinearity="relu"),
}
BATCH = ({0: torch.export.Dim.DYNAMIC},)


def run_layer(x, layer):
    if hasattr(layer, "num_layers"):
        return tuple(tree_leaves(layer(x)))
    return tuple(tree_leaves(layer(x[:, 1], layer(x[:, 0]))))


@pytest.mark.parametrize(
    ("name", "flow"),
    [
        *((name, "float") for name in LAYERS),
        *((name, "int8") for name in ("lstm", "gru", "lstm-cell", "gru-cell", "relu-cell")),
        ("lstm", "float16"),
        ("gru", "exported"),
    ],
)
def test_layers(tmp_path, name, flow):
    torch.manual_seed(0)
    module, example = m.Function(run_layer, LAYERS[name]()).eval(), (torch.randn(2, 5, 4),)
    if flow in ("int8", "float16"):
        dtype = torch.qint8 if flow == "int8" else torch.float16
        module = quantization.quantize_dynamic(module, dtype=dtype)
    source = module
    if flow == "exported":
        source = torch.export.export(module, example, dynamic_shapes=BATCH)
    x = torch.randn(3, 5, 4)
    got = m.interpret(tmp_path, source, example, BATCH)(x)
    torch.testing.assert_close(got, list(module(x)))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 6)

    def forward(self, x):
        return self.lstm(x)[0]


@pytest.mark.parametrize("quantizes", [False, True])
def test_a_scripted_layer(quantizes):
    torch.manual_seed(0)
    module, x = Tagger().eval(), torch.randn(5, 2, 4)
    module = quantization.quantize_dynamic(module) if quantizes else module
    torch.testing.assert_close(quantc.compile(script(module), x)(x), module(x))
