"""The properties of a request that affect how its reply is parsed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
NEUTRAL_LABELS = {"value", "answer", "finalanswer", "result", "response", "output", "verdict"}
# Label words for the type or topic of an answer. They do not mark the value as a non-answer.
_GENERIC_VOCABULARY = """
    value answer result response output verdict final json data payload content body object item list array
    element entry record row reply solution prediction decision the my is of all here extracted extraction
    parsed found structured return returned argument parameter property field info information detail
    label category class classification choice selection selected chosen kind level rating grade score rank
    sentiment intent topic language priority severity difficulty tone emotion mood
    count number total sum amount quantity price cost age year date time name title text string word keyword
    tag term entity people person user member customer contact product city country location place fact
    question step task idea point sentence summary translation match finding id line integer
"""
# Label words that mark a value as a non-answer, regardless of the task text.
_NON_ANSWER_VOCABULARY = """
    error exception warning refusal example sample schema default unknown invalid wrong incorrect rejected
    reject excluded exclude not no non maybe perhaps message enum required option ruled out eliminated
    removed previous old draft alternative other confidence probability certainty min max minimum maximum
    range input original ignored skipped missing unlikely code
"""
_IRREGULAR_STEMS = {
    "people": "person",
    "children": "child",
    "men": "man",
    "women": "woman",
    "choices": "option",
}


def extract_word_stems(text: str) -> set[str]:
    """Return the stems of the words in `text`, case-folded and without plural suffixes."""
    words = (word.casefold() for word in _WORD.findall(text))
    return {
        _IRREGULAR_STEMS.get(word) or re.sub(r"(?<=..)(?:ies|y|es|e|s)$", "", word).rstrip("s")
        for word in words
    }


_GENERIC_WORDS, _NON_ANSWER_WORDS = (
    extract_word_stems(_GENERIC_VOCABULARY),
    extract_word_stems(_NON_ANSWER_VOCABULARY),
)


@dataclass
class ParseContext:
    validation_context: Any = None
    """Pydantic's validation context."""
    is_null_default: bool = False
    """Whether the request schema allows null in place of a field's default."""
    function_name: str = ""
    """The name of the decorated function."""
    get_task_text: Callable[[], str] = str
    is_tool_call: bool = False

    @cached_property
    def _task_words(self) -> set[str]:
        return extract_word_stems(self.get_task_text())

    def has_word(self, word: str) -> bool:
        return extract_word_stems(word) <= self._task_words

    def has_exact_word(self, word: str) -> bool:
        """Return whether the task text contains `word` in exactly this spelling."""
        return re.search(rf"\b{word}\b", self.get_task_text()) is not None

    def is_answer_label(self, label: str, type_names: str) -> bool:
        """Return whether the value under `label` is the answer. In `{"ruled_out": "safe"}` it is not."""
        words = extract_word_stems(label)
        extra_words = words - extract_word_stems(f"{self.function_name} {type_names}")
        if not words or extra_words & _NON_ANSWER_WORDS:
            return False
        return extra_words <= _GENERIC_WORDS or extra_words <= _GENERIC_WORDS | self._task_words
