"""The commands that are written in Python. The quantc program hands them to `python -m quantc`."""

NAMES = "build", "embed", "chat", "transcribe", "serve"
