"""An example as a request shows it."""

from typing import Any, NamedTuple


class Shot(NamedTuple):
    inputs: dict[str, Any]
    """The arguments as JSON data, without credentials."""
    answer: str
    """The expected value, as a model would write it."""
    expected: Any
