"""Cassettes: the file format, request matching, redaction and pruning."""
