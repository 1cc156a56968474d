"""Makes ONNX files from ONNX's own text syntax, and runs them in ONNX Runtime."""

import onnx
import onnxruntime as ort


def parse(graph, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> main {graph}')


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
    """Without fusions, whose integer products saturate on some processors too."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    exact = widen_integer_products(onnx.load(path)).SerializeToString()
    session = ort.InferenceSession(exact, options)
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))
