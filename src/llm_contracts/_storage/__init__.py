"""The files that a service keeps: the answer cache and the failure log."""
