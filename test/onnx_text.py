"""Makes ONNX files from ONNX's own text syntax, and runs them in ONNX Runtime."""

import onnx
import onnxruntime as ort


def parse(graph, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> main {graph}')


def save(folder, graph, opset=21):
    onnx.save(parse(graph, opset), folder / "model.onnx")
    return folder / "model.onnx"


def run_reference(path, *inputs):
    """Without fusions, whose integer products saturate on some processors."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = ort.InferenceSession(path, options)
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))
