"""The models that the commands fetch, export or build."""
