"""Runs built folders on texts and recordings. Nothing here imports PyTorch."""
