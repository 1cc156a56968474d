"""A folder that is put on PYTHONPATH, so that child processes patch ONNX Runtime too."""
