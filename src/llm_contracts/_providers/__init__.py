"""Providers turn a `Request` into a `Reply`, with one module per API. They do not depend on call state."""
