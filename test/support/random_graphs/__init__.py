"""Seeded random ONNX graphs, and the checks that run them in every way that quantc has."""
