"""`inspect`, `quantize` and `compare` print one line for the layers or ports that are alike."""

import json
import re

import numpy as np
import pytest

import float_models
from float_models import WIDTH, matrix
from harness import quantc

FLOAT = "neither operand is quantized"


def save_layers(folder, weights):
    """Each dense layer, named by its key, reads the model's input and gives an output."""
    nodes = " ".join(f"{name} = MatMul(x, w_{name})" for name in weights)
    arrays = {f"w_{name}": array for name, array in weights.items()}
    return float_models.save(folder / "m.onnx", f"float[n, {WIDTH}] x", nodes, arrays, weights)


def random_weights(names):
    rng = np.random.default_rng(0)
    return {name: matrix(rng) for name in names}


def read_field(printed, label):
    return re.findall(rf"^{label} +(.*)", printed, re.MULTILINE)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([f"fc{n}" for n in range(60)], ["fc{0..59} (60 outputs)"]),
        (["fc1", "fc2", "fc3"], ["fc1", "fc2", "fc3"]),
        ([f"fc{n}" for n in (9, 0, 1, 2, 5)], ["fc{0..2,5,9} (5 outputs)"]),
        ([f"fc{n}" for n in range(3, 40, 6)], ["fc{3..39..6} (7 outputs)"]),
        ([f"fc{2**n}" for n in range(10)], ["fc{1,2,4,...,512} (10 outputs)"]),
        ([f"a{n}_b{m}" for n in range(3) for m in range(2)], ["a{0..2}_b{0,1} (6 outputs)"]),
        (
            [f"{part}{n}" for n in range(4) for part in "kv"],
            ["k{0..3} (4 outputs)", "v{0..3} (4 outputs)"],
        ),
        (
            [f"a{n}_a{n}_{m}" for n in range(3) for m in (0, 5)],
            ["a{0..2}_a{0..2}_{0,5} (6 outputs)"],
        ),
        # A group never spells a name that the model lacks, such as a0_b1 or fc1.
        ([*(f"a{n}_b0" for n in range(4)), "a3_b1"], ["a{0..3}_b0 (4 outputs)", "a3_b1"]),
        ([f"fc0{n}" for n in range(4)], ["fc00", "fc01", "fc02", "fc03"]),
        ([f"fc{10**20 + n}" for n in range(4)], [f"fc{10**20 + n}" for n in range(4)]),
    ],
)
def test_names(tmp_path, names, expected):
    printed = quantc("inspect", save_layers(tmp_path, random_weights(names))).stdout
    assert read_field(printed, "output") == [f"{name}: f32[n, {WIDTH}]" for name in expected]


def test_inspect_shows_an_unlike_layer_and_json_shows_all(tmp_path):
    weights = random_weights(f"fc{n}" for n in range(7))
    weights["fc3"] = matrix(np.random.default_rng(1), columns=4 * WIDTH)
    model = save_layers(tmp_path, weights)
    printed = quantc("inspect", model).stdout
    assert read_field(printed, "output") == [
        "fc{0..2,4..6} (6 outputs): f32[n, 32]",
        "fc3: f32[n, 128]",
    ]
    assert read_field(printed, "float") == [
        f"MatMul 'fc{{0..2,4..6}}' (6 products, 60.0% in all): {FLOAT}",
        f"MatMul 'fc3' (40.0%): {FLOAT}",
    ]
    summary = float_models.inspect(model)
    assert [port["name"] for port in summary["outputs"]] == [*weights]
    assert [each["name"] for each in summary["float_products"]] == [
        f"MatMul '{x}'" for x in weights
    ]


def test_quantize_groups_the_layers_of_each_reason(tmp_path):
    weights = random_weights(f"fc{n}" for n in range(8))
    weights["fc6"][0, 0] = np.inf
    model = save_layers(tmp_path, weights)
    _, printed = float_models.quantize(model, None, "--dynamic", "--keep-float=fc[0-35]")
    assert read_field(printed, "float") == [
        "MatMul 'fc{0..3,5}' (5 layers): --keep-float",
        "MatMul 'fc6': its weights are infinite, NaN or a mask",
    ]


def test_compare_shows_a_layer_with_an_unlike_error(tmp_path):
    weights = random_weights(f"fc{n}" for n in range(8))
    (tmp_path / "changed").mkdir()
    factors = {name: 1.5 if name == "fc2" else 1.01 + 0.001 * int(name[2]) for name in weights}
    changed = {name: factors[name] * array for name, array in weights.items()}
    sample = {"x": np.random.default_rng(1).standard_normal((4, WIDTH), np.float32)}
    command = [
        *("compare", save_layers(tmp_path / "changed", changed)),
        *("--reference", save_layers(tmp_path, weights)),
        *("--data", float_models.save_samples(tmp_path / "samples", [sample])),
    ]
    assert quantc(*command).stdout.split("\n\n")[0].splitlines()[1:] == [
        "  0.0170   0.0170    0.00%  MatMul 'fc{0,1,3..7}' (7 layers)",
        "  0.5000   0.5000    0.00%  MatMul 'fc2'",
    ]
    assert len(json.loads(quantc(*command, "--json").stdout)["layers"]) == 8
