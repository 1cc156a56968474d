"""Makes ONNX files from ONNX's own text syntax, and runs them in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime as ort

from harness import assert_same_bits, compiled, interpreted, quantc


def parse(graph, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    return onnx.parser.parse_model(f"{header} main {graph}")


def save(folder, graph, opset=21):
    onnx.save(parse(graph, opset), folder / "model.onnx")
    return folder / "model.onnx"


def widen_integer_products(model):
    """Without VNNI, ONNX Runtime's MatMulInteger saturates. Its MatMul on int32 is exact."""
    nodes = []
    for node in model.graph.node:
        if node.op_type != "MatMulInteger":
            nodes.append(node)
            continue
        operands = []
        for side in range(2):
            names = [name for name in node.input[side::2] if name]
            wide = [f"{node.output[0]}/{side}/{step}" for step in range(2 * len(names) - 1)]
            for name, cast in zip(names, wide, strict=False):
                nodes.append(
                    onnx.helper.make_node("Cast", [name], [cast], to=onnx.TensorProto.INT32)
                )
            if len(names) == 2:
                nodes.append(onnx.helper.make_node("Sub", wide[:2], wide[2:]))
            operands.append(wide[-1])
        nodes.append(onnx.helper.make_node("MatMul", operands, node.output))
    model.graph.CopyFrom(
        onnx.helper.make_graph(
            nodes, "exact", model.graph.input, model.graph.output, model.graph.initializer
        )
    )
    return model


def run_reference(path, *inputs):
    """Runs ONNX Runtime unoptimized, since its fused integer products can saturate."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    exact = widen_integer_products(onnx.load(path)).SerializeToString()
    session = ort.InferenceSession(exact, options)
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def build(folder, inputs, initializers, nodes, opset=21):
    """Names that start with "out" are the outputs."""
    model = parse(
        f"({inputs}) => () {f'<{initializers}>' if initializers else ''} {{{nodes}}}", opset
    )
    names = [name for node in model.graph.node for name in node.output if name.startswith("out")]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def random_inputs(path, n):
    rng, arrays = np.random.default_rng(n), []
    for port in onnx.load(path).graph.input:
        tensor = port.type.tensor_type
        shape = [dim.dim_value or n for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        # An input named like "ids_below_5" stays in that range.
        bounds = (int(port.name.split("_below_")[1]),) if "_below_" in port.name else (-128, 128)
        is_float = dtype.kind == "f"
        values = rng.standard_normal(shape) if is_float else rng.integers(*bounds, size=shape)
        arrays.append(values.astype(dtype))
    return arrays


def check(path, sizes, steps=0):
    """Compares with ONNX Runtime. Integers may differ by `steps`, for values near a tie."""
    programs = interpreted(path), compiled(path)
    for n in sizes:
        inputs = random_inputs(path, n)
        expected = run_reference(path, *inputs)
        for program in programs:
            for index, (got, want) in enumerate(zip(program(*inputs), expected, strict=True)):
                where = f"output {index} at n={n}"
                tolerances = (2e-5, 2e-5) if want.dtype.kind == "f" else (0, steps)
                np.testing.assert_allclose(got, want, *tolerances, True, where, strict=True)


def with_weights(path, **arrays):
    model = onnx.load(path)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in arrays.items())
    onnx.save(model, path)
    return path


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def check_on(path, *cases, tolerance=2e-5, targets=("native",)):
    """On each case, the interpreter must be near ONNX Runtime, and compiled code give its bits."""
    optimized = path.with_suffix(".mlirbc")
    quantc("compile", path, "--emit", "qc", "-o", optimized)
    programs = [compiled(optimized, target, checked=True) for target in targets]
    for inputs in cases:
        results = interpreted(optimized)(*inputs)
        for got, want in zip(results, run_reference(path, *inputs), strict=True):
            allowed = tolerance * (want.dtype.kind == "f")
            np.testing.assert_allclose(got, want, allowed, allowed, strict=True)
        for program in programs:
            assert_same_bits(program(*inputs), results)
