"""The base class of the built-in checks."""

from collections.abc import Callable, Iterator, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from .._contracts.check import Check
from .._values import is_record, walk_values

type Source = str | Callable[..., Any]
type Verdict = tuple[bool, str]
_CONTAINERS = (dict, frozendict, list, tuple, set, frozenset)
_STRINGIFIED_TYPES = (int, float, Decimal, date, time, UUID)


class BuiltinCheck(Check):
    _arguments_repr = ""
    """The constructor arguments as source text. Recordings store this, so its format must never change."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._arguments_repr})"

    def stable_form(self) -> str:
        return repr(self)

    def _set_source(self, source: Source) -> None:
        if not (callable(source) or (isinstance(source, str) and source.isidentifier())):
            raise TypeError(
                f'The source of {type(self).__name__}() is a parameter\'s name, "given", or a callable. '
                "For a fixed text, write `lambda: TEXT`."
            )
        self.source = source
        self._arguments_repr = repr(source) if isinstance(source, str) else "..."

    def _iter_texts(self, source: Any) -> Iterator[str]:
        """Yield the texts in `source`, a string or any nested structure.

        Dict keys are skipped, except in tool results, which the model receives whole as JSON.
        """
        if isinstance(source, type({}.values()) | type({}.keys())):
            source = list(source)
        elif isinstance(source, Mapping):
            source = dict(source)
        for value in reversed(list(walk_values(source))):
            value = value.value if isinstance(value, Enum) else value
            if self.source == "tool_calls" and isinstance(value, dict | frozendict):
                yield from self._iter_texts([key for key in value if isinstance(key, str | int | date)])
            elif isinstance(value, str):
                yield value
            elif isinstance(value, _STRINGIFIED_TYPES) and not isinstance(value, bool):
                yield str(value)
            elif not (value is None or isinstance(value, (*_CONTAINERS, bool)) or is_record(value)):
                raise TypeError(
                    f"The source of {self!r} contains a {type(value).__name__}, which is not text. "
                    "Give it a callable that returns the text, such as `lambda path: path.read_text()`."
                )
