"""Runs the `quantc` program, and keeps what it compiles in a cache."""
