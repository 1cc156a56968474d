"""ONNX Runtime's session API, and the patch that gives it to unedited programs."""
