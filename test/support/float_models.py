"""Small float ONNX models, samples for them, and the commands that take both."""

import json
import re

import numpy as np
import onnx

import onnx_text
from harness import compiled, distance, quantc

WIDTH, VOCABULARY = 32, 1024


def save(path, inputs, nodes, weights, outputs=()):
    """Each node is named after its result. Those that start with "out" are outputs too."""
    model = onnx_text.parse(f"({inputs}) => () {{{nodes}}}")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    for node in model.graph.node:
        node.name = node.output[0]
        if node.name.startswith("out"):
            model.graph.output.add(name=node.name)
    for name, value in weights.items():
        array = np.asarray(value)
        narrow = array.astype(np.float32) if array.dtype.kind == "f" else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(narrow, name))
    onnx.save(model, path)
    return path


def matrix(rng, rows=WIDTH, columns=WIDTH):
    return rng.standard_normal((rows, columns)) / np.sqrt(rows)


def dense(path, weights=None):
    weights = matrix(np.random.default_rng(0)) if weights is None else weights
    return save(path, f"float[n, {len(weights)}] x", "out = MatMul(x, w)", {"w": weights})


def encoder(path, layers=2):
    rng = np.random.default_rng(0)
    weights = {
        "words": rng.standard_normal((VOCABULARY, WIDTH)),
        "zero": 0.0,
        "hidden": float(np.finfo(np.float32).min),
        "root": np.sqrt(WIDTH),
        "second": [1],
    }
    nodes = """x0 = Gather(words, ids)
        visible = Cast<to=9>(mask)
        fill = Where(visible, zero, hidden)
        offsets = Unsqueeze(fill, second)"""
    for i in range(layers):
        weights |= {f"w{name}{i}": matrix(rng) for name in ("q", "k", "v", "up", "down")}
        weights |= {
            f"{name}{i}": rng.uniform(0.5, 1.5, WIDTH) for name in ("gain", "shift", "bias")
        }
        nodes += f"""
            n{i} = LayerNormalization(x{i}, gain{i}, shift{i})
            q{i} = MatMul(n{i}, wq{i})
            k{i} = MatMul(n{i}, wk{i})
            v{i} = MatMul(n{i}, wv{i})
            keys{i} = Transpose<perm=[0, 2, 1]>(k{i})
            scores{i} = MatMul(q{i}, keys{i})
            scaled{i} = Div(scores{i}, root)
            masked{i} = Add(scaled{i}, offsets)
            odds{i} = Softmax(masked{i})
            mixed{i} = MatMul(odds{i}, v{i})
            sum{i} = Add(x{i}, mixed{i})
            up{i} = MatMul(sum{i}, wup{i})
            biased{i} = Add(up{i}, bias{i})
            active{i} = Gelu(biased{i})
            down{i} = MatMul(active{i}, wdown{i})
            x{i + 1} = Add(sum{i}, down{i})"""
    inputs = "int64[batch, length] ids, int64[batch, length] mask"
    return save(path, inputs, f"{nodes} out = Identity(x{layers})", weights)


def sentences(seed, lengths=(5, 20, 12, 9, 16, 7, 14, 11)):
    rng = np.random.default_rng(seed)
    return [
        {
            "ids": rng.integers(0, VOCABULARY, (4, length)),
            "mask": (np.arange(length) < rng.integers(1, length + 1, (4, 1))).astype(np.int64),
        }
        for length in lengths
    ]


def save_samples(folder, samples):
    folder.mkdir(exist_ok=True)
    for earlier in folder.glob("*.npz"):
        earlier.unlink()
    for index, sample in enumerate(samples):
        np.savez(folder / f"{index}.npz", **sample)
    return folder


def quantize(model, samples, *flags, warning=None):
    """Returns the file and the command's output. `warning` matches the one warning it must give."""
    output = model.with_name("int8.mlirbc")
    folder = ["--calibration", save_samples(model.with_name("samples"), samples)] if samples else []
    done = quantc("quantize", model, *folder, *flags, "-o", output)
    assert re.fullmatch(f".*: warning: .*{warning}.*\n" if warning else "", done.stderr), (
        done.stderr
    )
    return output, done.stdout


def refusal(model, folder, *flags, status=1):
    """Returns the one line with which `quantize` fails. It must leave the output as it was."""
    output = model.with_name("kept.mlirbc")
    output.write_text("earlier")
    done = quantc("quantize", model, "--calibration", folder, *flags, "-o", output, status=status)
    assert output.read_text() == "earlier"
    (line,) = done.stderr.splitlines()
    return line


def error(quantized, model, samples):
    """The distance of the compiled quantized model from the float one on ONNX Runtime."""
    program = compiled(quantized)
    actual = [program(*sample.values())[0].ravel() for sample in samples]
    expected = [onnx_text.run_reference(model, *sample.values())[0].ravel() for sample in samples]
    return distance(np.concatenate(actual), np.concatenate(expected))


def inspect(model):
    return json.loads(quantc("inspect", "--json", model).stdout)
