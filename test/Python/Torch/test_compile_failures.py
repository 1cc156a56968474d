"""Whatever stops quantc.compile is a CompileError that names the module and the cause."""

import pytest
import torch
import torchao.quantization
from torch import nn
from torch.ao import quantization

import quantc

X = torch.ones(2, 4)


def failure(*arguments, **options):
    with pytest.raises(quantc.CompileError) as caught:
        quantc.compile(*arguments, **options)
    message = str(caught.value)
    assert "INTERNAL ASSERT" not in message
    assert len(message) < 600
    return message


def test_weights_with_code_of_their_own():
    model = nn.Sequential(nn.ReLU(), nn.Linear(32, 32)).eval()
    torchao.quantization.quantize_(model, torchao.quantization.Int8WeightOnlyConfig())
    assert failure(model, torch.ones(20, 31)).startswith("cannot export module '1' (Linear")


def before_a_quantized_layer(module):
    """Export would otherwise step in for the tracer."""
    return quantization.quantize_dynamic(nn.Sequential(module, nn.Linear(4, 4)))


class NeedsAPlainSize(nn.Module):
    def forward(self, x):
        if not isinstance(x.size(0), int):
            raise ValueError("no plain size")
        return x.relu()


def test_a_module_that_the_tracer_cannot_follow():
    message = failure(before_a_quantized_layer(NeedsAPlainSize()), X)
    assert message.startswith("cannot trace module '0' (NeedsAPlainSize): ValueError: no plain")
    assert "the model runs, but not under the tracer" in message


def test_example_inputs_that_do_not_fit():
    model = nn.Sequential(nn.Linear(3, 3))
    message = failure(model, X)
    assert "module '0' (Linear): RuntimeError: " in message
    assert "shapes cannot be multiplied" in message
    assert "also fails on example_inputs" in message
    assert "missing 1 required positional argument" in failure(model)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2


class CallsPython(nn.Module):
    def forward(self, x):
        return Doubled.apply(x)


def test_a_trace_that_cannot_be_saved():
    assert "Python function call 'Doubled'" in failure(before_a_quantized_layer(CallsPython()), X)


def test_export_steps_in_where_the_tracer_fails():
    assert torch.equal(quantc.compile(NeedsAPlainSize(), X)(X), X)
    assert torch.equal(quantc.compile(CallsPython(), X)(X), X * 2)


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((torch.relu, X), {}, "expected a module"),
        ((nn.Linear(4, 4).state_dict(), X), {}, "a state dict holds weights"),
        ((nn.ReLU(), X.cfloat()), {}, "not a tensor of bool"),
        ((nn.ReLU(), X, {"y": {0: "n"}}), {}, "dynamic_shapes names"),
        ((nn.ReLU(), X, ({5: "n"},)), {}, "axis 5 of 'input', which has 2"),
        ((nn.ReLU(), X), {"target": "aarch64-neon"}, "compiled for aarch64"),
    ],
)
def test_a_bad_argument(arguments, options, cause):
    with pytest.raises(quantc.CompileError, match=cause):
        quantc.compile(*arguments, **options)


def test_a_compiler_that_is_killed(tmp_path, monkeypatch):
    program = tmp_path / "quantc"
    program.write_text("#!/bin/sh\nkill -KILL $$\n")
    program.chmod(0o755)
    monkeypatch.setattr("quantc.compiler.program.find_program", lambda: program)
    assert "ended by a signal (Killed)" in failure(nn.ReLU(), X)
