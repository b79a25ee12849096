"""`one_of` and `unique`."""

import json
import unicodedata
from collections.abc import Collection, Hashable, Iterable, Sequence, Set
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any

from .. import _prompt_templates as templates
from .._contracts.similarity import find_similar_indexes
from .._parsing.letter_case import is_case_significant
from .._values import to_json_data
from ._base import BuiltinCheck, Source, Verdict

_MAX_LISTED_CHOICES = 12
_MAX_LISTED_DUPLICATES = 3


def _get_equality_key(value: object) -> Hashable:
    """Return a key that is equal for equal values, even unhashable ones. True and 1 get different keys."""
    value = value.value if isinstance(value, Enum) else value
    try:
        hash(value)
    except TypeError:
        return json.dumps(to_json_data(value, fallback=repr), sort_keys=True), "as JSON"
    return value, isinstance(value, bool)


def _to_generated_value(value: object) -> Any:
    """Return the JSON data that a model generates for `value`."""
    if isinstance(value, Decimal):
        return float(value) if value.is_finite() and Decimal(str(float(value))) == value else value
    try:
        return to_json_data(value, fallback=repr)
    except ValueError:  # Bytes that are not UTF-8, or a reference cycle.
        return value


def _normalize_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


class _Choices:
    def __init__(self, choices: Iterable[Any]) -> None:
        # Set order differs between processes, and the prompt must be deterministic.
        ordered_choices = sorted(choices, key=repr) if isinstance(choices, set | frozenset) else choices
        self.by_equality_key = {
            _get_equality_key(choice): choice.value if isinstance(choice, Enum) else choice
            for choice in ordered_choices
        }
        self.values = list(self.by_equality_key.values())

    def __contains__(self, value: object) -> bool:
        return (
            _get_equality_key(value) in self.by_equality_key
            or _get_equality_key(_to_generated_value(value)) in self._generated_keys
        )

    @cached_property
    def _generated_keys(self) -> set[Hashable]:
        return {_get_equality_key(_to_generated_value(choice)) for choice in self.values}

    @cached_property
    def by_normalized_text(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for choice in map(_to_generated_value, self.values):
            if isinstance(choice, str):
                spellings.setdefault(_normalize_text(choice), []).append(choice)
        return spellings


class one_of(BuiltinCheck):
    """Check that the value, or each item of a list, is one of `choices`.

    `choices` is a collection, an enum, or a source (a parameter name, "given" or a callable) that provides
    one. For a dict, the keys are the choices. Case and whitespace are normalized to the matching choice.
    """

    looks_at = "items"
    _uses_generated_value = True

    def __init__(self, choices: Collection[Any] | type[Enum] | Source) -> None:
        self._static_choices: _Choices | None = None
        if isinstance(choices, str) or not isinstance(choices, Iterable):
            self._set_source(choices)
        else:
            self._static_choices = _Choices(choices)
            self._arguments_repr = json.dumps(
                to_json_data(self._static_choices.values, fallback=str), ensure_ascii=False
            )
            if not self._static_choices.values:
                raise ValueError(
                    "one_of() has no choices. For ones that are known later, give it a callable."
                )

    def describe(self) -> str:
        if self._static_choices and len(self._static_choices.values) <= _MAX_LISTED_CHOICES:
            return templates.format_choices_rule(self._static_choices.values)
        return templates.format_choices_rule(None)

    def prepare(self, source: Any) -> _Choices:
        if self._static_choices:
            return self._static_choices
        if isinstance(source, str | bytes) or not isinstance(source, Iterable):
            raise TypeError(
                f"The source of {self!r} is a {type(source).__name__}, and must be a collection of choices. "
                "For a passage of a text, use quoted_from()."
            )
        return _Choices(source)

    def __call__(self, result: Any, source: _Choices) -> Verdict:
        return result in source, templates.NOT_ALLOWED

    def mend(self, result: Any, source: _Choices) -> Any:
        if type(result) is not str or result in source:
            return result
        spellings = source.by_normalized_text.get(_normalize_text(result), [])
        if len(spellings) != 1 or is_case_significant(result, spellings[0]):
            return result
        return spellings[0]

    def choices(self, source: _Choices) -> Sequence[Any]:
        return source.values

    def nearest(self, result: Any, source: _Choices) -> Sequence[Any]:
        if len(source.values) <= _MAX_LISTED_CHOICES:
            return source.values
        texts = list(map(str, source.values))
        return [source.values[index] for index in find_similar_indexes(str(result), texts, full_match=False)]


class unique(BuiltinCheck):
    """Check that no list contains duplicates.

    With a selector such as `at="lines[*].id"`, check that no two selected values are equal.
    """

    looks_at = "lists"

    def describe(self) -> str:
        return templates.NO_DUPLICATES

    def __call__(self, result: Sequence[Any] | Set[Any]) -> Verdict:
        items = list(result)
        duplicates = {
            _get_equality_key(items[index]): items[index] for index in self._find_duplicate_indexes(items)
        }
        return not duplicates, templates.format_duplicates(list(duplicates.values())[:_MAX_LISTED_DUPLICATES])

    def _find_duplicate_indexes(self, result: Any) -> list[int]:
        first_indexes: dict[Hashable, int] = {}
        duplicate_indexes = []
        for index, item in enumerate(result):
            first_index = first_indexes.setdefault(_get_equality_key(item), index)
            if first_index != index:
                duplicate_indexes.append(index)
        return duplicate_indexes

    def so_far(self, result: Sequence[Any], source: None) -> Verdict:
        return self(result[:-1])
