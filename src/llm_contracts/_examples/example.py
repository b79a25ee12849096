"""A labelled example, and the cells of one that was loaded from a file."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._secrets import redact_secrets

UNLABELLED: Any = sentinel("UNLABELLED")
FAILURE_LOG_VERSION_KEY, FAILURE_LOG_VERSION = "failure_log_version", 1
_MAX_QUOTED_LENGTH = 200
_MAX_LISTED_NAME_COUNT = 30


@dataclass(frozen=True, slots=True)
class ExampleSource:
    path: str
    line_number: int
    expected_columns: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.path}, line {self.line_number}"


@dataclass(frozen=True)
class Example:
    """The arguments of one call by name, and the correct answer. `expected` may be omitted."""

    inputs: Mapping[str, Any]
    expected: Any = UNLABELLED
    source: ExampleSource | None = field(default=None, compare=False, repr=False, kw_only=True)
    """The file and line of a loaded example, whose values are cells that still need conversion."""


class PartialAnswer(dict[str, Any]):
    """The expected values of only some fields of the return type, by Python field name."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class JsonString(str):
    """A cell that was a string in a JSON Lines file."""

    __slots__ = ()


class JsonText(str):
    """A cell that was any other JSON value, as its JSON text. Null is the empty text."""

    __slots__ = ()


def fold_name(name: str) -> str:
    """Return the form in which a column name is compared with a parameter or field name."""
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def quote_value(value: object) -> str:
    """Return a bounded, escaped representation of `value` for an error message."""
    text = redact_secrets(repr(value))
    return text if len(text) <= _MAX_QUOTED_LENGTH else f"{text[:_MAX_QUOTED_LENGTH]}..."


def quote_names(names: Iterable[object]) -> str:
    all_names = list(names)
    text = ", ".join(map(quote_value, all_names[:_MAX_LISTED_NAME_COUNT])) or "none"
    return f"{text}, ..." if len(all_names) > _MAX_LISTED_NAME_COUNT else text
