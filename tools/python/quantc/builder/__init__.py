"""Builds a folder that runs without PyTorch, from a model as transformers saves it."""
