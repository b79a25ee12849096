"""The public entry points (the decorators, `run`, `stream` and `batch`) and the built-in plugins."""
