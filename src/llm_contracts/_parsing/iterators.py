"""Handle single-pass iterators. A check that consumed one would leave it empty for the next check."""

import inspect
import operator
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from .._values import get_fields, is_record, walk_values


class _IteratorGuard:
    """A proxy that lets a check access an iterator's attributes, but not consume it."""

    def __init__(self, name: str, iterator: Any) -> None:
        self._name, self._iterator, self._is_rewound = name, iterator, False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._iterator)

    def __getattr__(self, name: str) -> Any:
        self._is_rewound |= name == "seek"
        if name.startswith("read") and name != "readable":
            return getattr(self._get_readable_iterator(), name)
        return getattr(self._iterator, name)

    def __iter__(self) -> Any:
        return iter(self._get_readable_iterator())

    def __next__(self) -> Any:
        return next(self._get_readable_iterator())

    def _get_readable_iterator(self) -> Any:
        if self._is_rewound:
            return self._iterator
        raise TypeError(
            f"A check reads `{self._name}`, which is a {type(self._iterator).__name__} and can be read only "
            "once. Make it a list, or for a file, pass its text."
        )


def guard_iterator(name: str, value: Any) -> Any:
    value_class: Any = type(value)
    return _IteratorGuard(name, value) if _is_iterator_class(value_class) else value


@lru_cache(maxsize=256)  # Looking up an absent attribute of a Pydantic model class is slow.
def _is_iterator_class(value_class: Any) -> bool:
    return hasattr(value_class, "__next__")


def is_exhausted(value: object) -> bool:
    """Return whether `value` is an iterator that is known to be exhausted."""
    if inspect.isgenerator(value):
        return inspect.getgeneratorstate(value) == inspect.GEN_CLOSED
    return isinstance(value, Iterator) and operator.length_hint(value, 1) == 0


def materialize_iterables(value: Any) -> Any:
    """Convert each lazy `Iterable` in `value` to a list, since Pydantic validates it only on iteration."""
    if _is_lazy(value):
        value = list(value)
    if type(value) is tuple:
        return tuple(map(materialize_iterables, value))
    for container in walk_values(value):
        if isinstance(container, list | dict):
            for key, child in list(
                container.items() if isinstance(container, dict) else enumerate(container)
            ):
                if _is_lazy(child) or type(child) is tuple:
                    container[key] = materialize_iterables(child)
        elif is_record(container):
            for name, child in get_fields(container).items():
                if _is_lazy(child) or type(child) is tuple:
                    object.__setattr__(container, name, materialize_iterables(child))
    return value


def _is_lazy(value: object) -> bool:
    return type(value).__name__ == "ValidatorIterator"
