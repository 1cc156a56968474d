"""Loads and runs compiled models. It imports no other part of quantc."""
