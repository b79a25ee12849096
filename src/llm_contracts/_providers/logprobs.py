"""The log probabilities of a reply's tokens."""

from collections.abc import Iterable
from typing import Any

from .fields import get_field


def read_logprobs(
    entries: Iterable[Any] | None, field_name: str = "logprob"
) -> tuple[tuple[str, float], ...]:
    """Return the text and log probability of each of `entries`, or () unless they all have both."""
    pairs = tuple((get_field(entry, "token"), get_field(entry, field_name)) for entry in entries or ())
    is_complete = all(isinstance(token, str) and isinstance(logprob, int | float) for token, logprob in pairs)
    return pairs if is_complete else ()
