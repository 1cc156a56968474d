"""Captures live PyTorch models for the compiler. PyTorch is imported at the first capture."""
