"""Labelled examples: their files, and their conversion to a function's types."""
