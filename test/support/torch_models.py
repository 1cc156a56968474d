"""Small PyTorch models, and the flows that quantize them."""

import copy

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx

import harness
from quantc.torch import capture

torch.set_num_threads(1)


class Tagger(nn.Module):
    """One transformer layer. At 8 tokens its tensors are square, so no shape shows a wrong axis."""

    def __init__(self):
        super().__init__()
        self.words, self.norm = nn.Embedding(20, 8), nn.LayerNorm(8)
        self.q, self.k, self.v, self.up, self.down = (nn.Linear(8, 8) for _ in range(5))

    def forward(self, ids):
        x = self.norm(self.words(ids))
        weights = torch.softmax(torch.matmul(self.q(x), self.k(x).transpose(1, 2)) * 0.5, -1)
        x = x + torch.matmul(weights, self.v(x))
        return self.down(torch.relu(self.up(x)))

    @staticmethod
    def draw(batch, length=8):
        return torch.randint(0, 20, (batch, length))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.dequant = quantization.QuantStub(), quantization.DeQuantStub()
        self.conv, self.norm, self.relu = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU()
        self.pool, self.depthwise = nn.MaxPool2d(3, 1, 1), nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.line, self.head = nn.Conv1d(8, 6, 2, dilation=2, groups=2), nn.Linear(6, 12)
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, image):
        x = self.depthwise(self.pool(self.relu(self.norm(self.conv(self.quant(image))))))
        x = self.line(nn.functional.adaptive_avg_pool2d(x, (3, 1)).flatten(2))
        return self.dequant(self.head(x.flatten(1)))

    @staticmethod
    def draw(batch, length=8):
        return torch.randn(batch, 3, length, 8) + torch.randn(batch, 3, 1, 1)


def create(kind):
    torch.manual_seed(0)
    return kind().eval()


@torch.no_grad()
def calibrate(prepared, model):
    for _ in range(4):
        prepared(model.draw(16))
    return prepared


def prepare_eager(model):
    model = copy.deepcopy(model)
    model.qconfig = quantization.get_default_qconfig("x86")
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            module.qconfig = quantization.float_qparams_weight_only_qconfig
    return quantization.prepare(model)


def fuse(model):
    if isinstance(model, Tagger):
        return model
    return quantization.fuse_modules(model, [["conv", "norm", "relu"]])


def quantize_eager(model):
    return quantization.convert(calibrate(prepare_eager(fuse(model)), model))


def quantize_fx_graph(model):
    mapping = quantization.get_default_qconfig_mapping("x86")
    prepared = quantize_fx.prepare_fx(copy.deepcopy(model), mapping, (model.draw(2),))
    return quantize_fx.convert_fx(calibrate(prepared, model))


def export(module, model, strict=False):
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    return torch.export.export(module, (model.draw(2),), dynamic_shapes=shapes, strict=strict)


def quantize_pt2e(model, api, x86, **options):
    """`api` and `x86` are the modules of torchao or of torch.ao."""
    config = x86.get_default_x86_inductor_quantization_config(**options)
    graph = export(copy.deepcopy(model), model, strict=True).module()
    prepare = api.prepare_qat_pt2e if options.get("is_qat") else api.prepare_pt2e
    return calibrate(prepare(graph, x86.X86InductorQuantizer().set_global(config)), model)


class Function(nn.Module):
    """Calls a function with the inputs, and then the layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def interpret(folder, model, example, dynamic_shapes=None):
    """Captures a model as quantc.compile does, and returns a function that runs `quantc eval`."""
    path = folder / "model.pt"
    program = harness.interpreted(path, *capture.save(model, example, dynamic_shapes, path))
    return lambda *inputs: [torch.from_numpy(y) for y in program(*(x.numpy() for x in inputs))]
