"""Mutation testing of checks, for `--llm-mutate`."""
