"""Random steps, copies and rewinds of many sequences. docs/testing.md describes the check."""
