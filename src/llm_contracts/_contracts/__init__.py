"""The immutable declarations of a function: its conditions, its output type and its policy."""
