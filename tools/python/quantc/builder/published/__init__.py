"""Loads GGUF files, and GPTQ and AWQ checkpoints, with their weights exactly as they are packed."""
