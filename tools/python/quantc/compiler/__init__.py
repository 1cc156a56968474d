"""Runs the `quantc` program, through the interface of docs/interface.md."""
