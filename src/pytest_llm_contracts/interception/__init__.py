"""Intercepting model calls: HTTP transports, child processes and placeholder keys."""
