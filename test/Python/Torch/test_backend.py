"""`torch.compile(backend="quantc")` gives PyTorch's results, in a library or with one warning."""

import os
import sys
import tomllib
import warnings

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional as f
from torch.testing import assert_close
from torchao import quantization as ao
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import quantc
import torch_models as m
from harness import ROOT, call, distance
from quantc.torch import graph_runner, weight_watch

pytestmark = pytest.mark.filterwarnings("error::quantc.FallbackWarning")
X = torch.linspace(-2, 2, 24).reshape(3, 8)


@pytest.fixture(autouse=True)
def loads(monkeypatch, shared_cache):
    """The threads and the compiler's result for each library that the test has loaded."""
    found, load = [], graph_runner.load_cached

    def load_and_record(source, flags, threads, **options):
        model, result = load(source, flags, threads, **options)
        found.append((threads, result))
        return model, result

    monkeypatch.setenv("QUANTC_CACHE", str(shared_cache))
    monkeypatch.setattr(graph_runner, "load_cached", load_and_record)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield found


def compiled(model, dynamic=None, **options):
    return torch.compile(model, backend="quantc", dynamic=dynamic, options=options)


def count_warnings(cause, function):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function()
    messages = [str(each.message) for each in caught if each.category is quantc.FallbackWarning]
    assert all(cause in each for each in messages), messages
    return len(messages)


def test_the_name_is_registered_and_processes_share_the_cache(tmp_path):
    """One process imports quantc before PyTorch. In the other, PyTorch finds the entry point."""
    script = """import torch
torch.manual_seed(0)
run = torch.compile(torch.nn.Linear(8, 3).requires_grad_(False), backend="quantc", dynamic=True)
run(torch.ones(5, 8))
assert "quantc" in torch.compiler.list_backends()"""
    variables = {
        "PYTHONPATH": f"{ROOT}/tools/python:{tmp_path}",
        "QUANTC_CACHE": f"{tmp_path}/cache",
    }
    start = "import quantc, sys; assert not {'torch', 'numpy'} & {*sys.modules}\n"
    call(sys.executable, "-c", start + script, env=os.environ | variables)

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["quantc"]
    (record := tmp_path / "quantc-0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: quantc\nVersion: 0\n")
    (record / "entry_points.txt").write_text(f"[torch_dynamo_backends]\nquantc = {target}\n")
    call(sys.executable, "-c", script, env=os.environ | variables)
    assert len([*tmp_path.glob("cache/*/*.so")]) == 1


def test_one_library_takes_all_sizes(loads):
    model = m.create(m.Tagger)
    run = compiled(model, dynamic=True)
    for batch, length in (2, 5), (3, 17), (7, 2):
        ids = model.draw(batch, length)
        assert_close(run(ids), model(ids))
    assert len(loads) == 1
    with pytest.raises(IndexError):
        run(ids + 20)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, scale: x * scale + x.size(0) ** 0.5,
        lambda x, scale: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
        lambda x, scale: x.new_ones(torch.sym_sum([x.size(0), x.size(1), 3])),
        lambda x, scale: f.adaptive_avg_pool1d(x.expand(2, -1, -1).contiguous().mT, 1) + 1,
    ],
    ids=["floats", "branch", "sum of sizes", "pool of a transpose"],
)
def test_what_dynamo_leaves_open_needs_no_other_library(loads, function):
    run = compiled(function, dynamic=True)
    for x, scale in (X + 1, 0.5), (-torch.rand(5, 4), 3.0):
        assert_close(run(x, scale), function(x, scale))
    assert len(loads) == 1


def test_flags_reach_the_compiler():
    model, x = nn.Linear(64, 64), torch.randn(32, 64)
    result = compiled(model, flags=["--precision", "int16"])(x)
    assert 1e-6 < distance(result.numpy(), model(x).numpy()) < 1e-3


@pytest.mark.parametrize("options", [{"flag": []}, {"flags": "-x"}, {"flags": ["--no-such-flag"]}])
def test_a_wrong_option_is_an_error(options):
    with pytest.raises(RuntimeError, match="flag"):
        compiled(nn.Linear(8, 2), **options)(X)


def test_threads_follow_pytorch(loads):
    run = compiled(nn.Linear(8, 3))
    run(X)
    try:
        torch.set_num_threads(2)
        run(X)
    finally:
        torch.set_num_threads(1)
    assert [threads for threads, _ in loads] == [1, 2]


def quantize_with(config):
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 16))
    ao.quantize_(model, config)
    return model, torch.randn(20, 32)


def quantize_by_pt2e():
    model = m.create(m.Classifier)
    return quantize_pt2e.convert_pt2e(m.quantize_pt2e(model, quantize_pt2e, x86)), model.draw(4)


@pytest.mark.parametrize(
    "make",
    [
        quantize_by_pt2e,
        lambda: quantize_with(ao.Int8DynamicActivationInt8WeightConfig()),
        lambda: quantize_with(ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerAxis(0))),
    ],
)
def test_quantized_models_run_in_integers(loads, make):
    model, x = make()
    assert distance(compiled(model, dynamic=True)(x).numpy(), model(x).numpy()) < 5e-3
    ((_, result),) = loads
    assert result.summary["int8_share"] > 0.9 and len(result.summary["inputs"]) == 1


def test_a_change_inside_a_quantized_weight_is_seen():
    model, x = quantize_with(config := ao.Int8DynamicActivationInt8WeightConfig())
    run = compiled(model)
    run(x)
    model.load_state_dict(quantize_with(config)[0].state_dict())
    assert distance(run(x).numpy(), model(x).numpy()) < 5e-3


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "one element through data": lambda layer: layer.weight.data[1, 2].add_(1),
    "other data": lambda layer: setattr(layer.weight, "data", torch.ones(4, 8)),
    "another parameter": lambda layer: setattr(layer, "bias", nn.Parameter(torch.ones(4))),
    "state dict": lambda layer: layer.load_state_dict(nn.Linear(8, 4).state_dict()),
    "through NumPy": lambda layer: layer.weight.detach().numpy().fill(3),
    "through the storage": lambda layer: layer.weight.untyped_storage().fill_(0),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_each_change_of_a_weight_is_seen(loads, mode):
    with mode():
        layer = nn.Linear(8, 4)
        run = compiled(layer)
        for name, change in {"none": lambda _: None, **CHANGES}.items():
            change(layer)
            for _ in range(2):
                assert_close(run(X), layer(X), msg=name)
    assert len(loads) == 1 + len(CHANGES)


def test_training_between_calls_is_seen():
    """Fused optimizers and the statistics of a batch norm count no new version."""
    model = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4)).eval()
    run, optimizer = compiled(model), torch.optim.Adam(model.parameters(), 0.1, fused=True)
    assert_close(run(X), model(X))
    with torch.enable_grad():
        model(X).sum().backward()
    assert_close(run(X), model(X))
    optimizer.step()
    assert_close(run(X), model(X))
    model.train()(X)
    model.eval()
    assert_close(run(X), model(X))


def test_a_change_is_seen_by_each_graph_that_has_the_weight():
    layer = nn.Linear(8, 4)
    first, second = compiled(lambda x: layer(x) + 1), compiled(lambda x: layer(x) * 2)
    for _ in range(2):
        assert_close((first(X), second(X)), (layer(X) + 1, layer(X) * 2))
        assert_close((first(X), second(X)), (layer(X) + 1, layer(X) * 2))
        layer.weight.data.add_(1)


def test_a_checkpoint_s_weights_are_constants_and_are_read_once(loads, tmp_path, monkeypatch):
    layer = nn.Linear(8, 4)
    safetensors.torch.save_file(layer.state_dict(), tmp_path / "model.safetensors")
    layer.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"), assign=True)
    run = compiled(layer)
    run(X)
    with monkeypatch.context() as patch:
        patch.setattr(weight_watch, "identify", None)
        assert_close(run(X), layer(X))
    assert len(loads[0][1].summary["inputs"]) == 1
    layer.weight.data.neg_()
    assert_close(run(X), layer(X))


def test_instances_share_a_graph_and_beyond_the_limit_a_library(loads):
    layers = [nn.Linear(8, 4) for _ in range(4)]
    run = compiled(lambda layer, x: layer(x))

    def check(count):
        for layer in 2 * layers[:count]:
            assert_close(run(layer, X), layer(X))

    with torch._dynamo.config.patch(recompile_limit=2):
        check(2)
        assert len(loads) == 2
        assert count_warnings("more than 2 sets", lambda: check(4)) == 1
    assert len(loads) == 3


@pytest.mark.parametrize("way", ["lent", "lent later", "borrowed", "shared"])
def test_a_weight_that_others_can_write_to_is_an_input(way):
    layer, array = nn.Linear(8, 4), np.ones((4, 8), np.float32)
    run = compiled(layer)
    if way == "lent later":
        run(X)
    if way == "borrowed":
        layer.weight.data = torch.from_numpy(array)
    elif way == "shared":
        array = torch.from_dlpack(layer.weight.share_memory_().detach())
    else:
        array = layer.weight.detach().numpy()
    assert count_warnings("share their memory", lambda: run(X)) == 1
    array[1, 2] += 1
    assert_close(run(X), layer(X))


def test_weights_need_not_be_constants(loads):
    layer = nn.Linear(8, 4)
    array, run = np.from_dlpack(layer.weight.detach()), compiled(layer, constant_weights=False)
    for _ in range(2):
        assert_close(run(X), layer(X))
        array += 1
    assert len(loads) == 1


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.zeros(8))

    def forward(self, x):
        self.total.add_(x.sum(0))
        x[0].mul_(2)
        return x + self.total


def test_inputs_and_buffers_change_in_place(loads):
    ours, theirs, x, y = Counter(), Counter(), X.clone(), X.clone()
    run = compiled(ours)
    for _ in range(3):
        assert_close((run(x), x, ours.total), (theirs(y), y, theirs.total))
    assert len(loads) == 1


def test_outputs_have_pytorch_s_strides_and_aliases(loads):
    def function(x, count):
        y = x.relu()
        return y, y[1:, ::2], y.split(2, 1)[1], x[1], x.permute(2, 0, 1) * count, x.size(0) + count

    run = compiled(function, dynamic=True)
    for shape, count in ((3, 4, 5), 6), ((2, 4, 7), -7):
        x = torch.randn(shape).permute(2, 1, 0)
        results = run(x, count)
        assert_close(results, function(x, count), check_stride=True)
        results[0].fill_(9), x.fill_(7)
        assert results[1].eq(9).all() and results[2].eq(9).all() and results[3].eq(7).all()
    assert loads


def test_autocast_keeps_its_types(loads):
    layer = nn.Linear(8, 4)
    with torch.autocast("cpu"):
        assert_close(compiled(layer)(X), layer(X), atol=0.02, rtol=0.02)
    assert len(loads) == 1


def twice(function):
    """Two graphs, which have one cause to stay with PyTorch."""

    def call_twice(x):
        y = function(x)
        torch._dynamo.graph_break()
        return function(y)

    return call_twice


@pytest.mark.parametrize(
    ("cause", "function"),
    [
        ("random generator", twice(lambda x: f.dropout(x))),
        ("random generator", lambda x: (torch.rand(3), x + 1)[1]),
        ("lacks aten.cummax", twice(lambda x: x.cummax(0)[0])),
        ("complex", lambda x: torch.fft.fft(x).abs()),
        ("aten::view", lambda x: (x + 1).view(torch.int32) + 1),
    ],
)
def test_a_refused_graph_stays_with_pytorch(cause, function):
    def follow(run):
        torch.manual_seed(1)
        return run(X), run(X), torch.rand(1)

    def check():
        assert_close(follow(compiled(function)), follow(function), rtol=0, atol=0)

    assert count_warnings(cause, check) == 1


def test_other_devices_stay_with_pytorch():
    run = compiled(lambda x: x + 1)
    assert count_warnings("device 'meta'", lambda: run(X.to("meta"))) == 1


def test_gradients_stay_with_pytorch(loads):
    layer = nn.Linear(8, 4)
    run = compiled(layer)
    with torch.enable_grad():
        assert count_warnings("gradients", lambda: run(X).sum().backward()) == 1
    assert_close(layer.bias.grad, torch.full((4,), 3.0))
    assert not loads
    assert_close(run(X), layer(X))
    assert len(loads) == 1
