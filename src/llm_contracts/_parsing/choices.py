"""Match a value against the choices of a `Literal` or an enum."""

import re
from typing import Any

from .letter_case import is_case_significant


def find_matching_choices(value: object, choices: list[Any]) -> list[Any]:
    exact_matches = [
        candidate
        for candidate in choices
        if candidate == value and isinstance(candidate, bool) == isinstance(value, bool)
    ]
    if exact_matches or not isinstance(value, str | int) or isinstance(value, bool):
        return exact_matches[:1]
    text, folded_text = str(value), _fold_choice(str(value))
    matches = [choice for choice in choices if _fold_choice(str(choice)) == folded_text]
    return [] if any(is_case_significant(text, str(choice)) for choice in matches) else matches


def _fold_choice(text: str) -> str:
    """Fold the case of `text`, and normalize separators between words only: "A-" differs from "A"."""
    return re.sub(r"(?<=[^\W_])[\s_-]++(?=[^\W_])", " ", text.strip()).casefold()
