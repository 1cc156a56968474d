"""Replies that follow a JSON schema or call tools. See docs/tools.md."""
