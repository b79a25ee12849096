"""The loop that enforces a contract. It does no I/O, and holds the only mutable state of a call."""
