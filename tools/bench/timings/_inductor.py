"""PyTorch's Inductor as a peer of `bench speed`. It is compiled for one input shape."""

import torch
from torch._inductor import config as inductor
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from common.measure import Array, Feed
from models.onnx_export import FirstOutput
from models.speed_suite import Model


def _tensors(feed: Feed) -> tuple[torch.Tensor, ...]:
    return tuple(map(torch.from_numpy, feed.values()))


class Inductor:
    """PyTorch runs no ONNX file, so it quantizes the same float network in its own way."""

    def __init__(self, model: Model, example: Feed) -> None:
        torch.set_num_threads(1)
        torch.compiler.reset()
        inductor.freezing = inductor.cpp_wrapper = True
        network = FirstOutput(model.load(), [*example])
        graph = torch.export.export(network, _tensors(example)).module()
        # The quantizer fails on a layer whose result is not used.
        graph.graph.eliminate_dead_code()
        is_dynamic = model.form == "dynamic"
        config = x86.get_default_x86_inductor_quantization_config(is_dynamic=is_dynamic)
        quantizer = x86.X86InductorQuantizer().set_global(config)
        with torch.no_grad():
            prepared = quantize_pt2e.prepare_pt2e(graph, quantizer)
            for feed in model.calibration()[-2:]:
                prepared(*_tensors(feed))
            self._compiled = torch.compile(quantize_pt2e.convert_pt2e(prepared))

    def run(self, feed: Feed) -> Array:
        with torch.no_grad():
            output: Array = self._compiled(*_tensors(feed)).numpy()
        return output
