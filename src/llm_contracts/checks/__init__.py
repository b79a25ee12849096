"""Built-in checks. Each describes its rule to the model and, where it can, suggests valid values."""

from .._contracts.check import Check
from ._choices import one_of, unique
from ._numbers import numbers_from
from ._pii import no_pii
from ._quotes import cited_from, quoted_from
from ._text import contains, excludes, matches, parses, words

__all__ = [
    "Check",
    "cited_from",
    "contains",
    "excludes",
    "matches",
    "no_pii",
    "numbers_from",
    "one_of",
    "parses",
    "quoted_from",
    "unique",
    "words",
]
