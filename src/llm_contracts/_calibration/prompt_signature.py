"""Recognizing the prompt that was calibrated, from the text that the calibration rows had in common.

A prompt varies with its arguments, and the body is never run just to compare it. Only checksums are stored.
The comparison is the strictest that all calibration rows pass: the template, its words, or the common lines.
"""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from .._examples.retrieval import split_terms

_ESCAPE = re.compile(r"\\(?:u[0-9a-f]{4}|U[0-9a-f]{8}|x[0-9a-f]{2}|[nrt])|&#?\w+;")
_FORMATTING = re.compile(r"""[\s'"]+""")
_MAX_CANDIDATE_COUNT = 10
type Slots = list[tuple[int, str]]
"""For each argument in a prompt, the length of the text before it, and its parameter."""


class PromptSample(NamedTuple):
    """The prompt of one call."""

    text: str
    arguments: Mapping[str, str | None]
    """The arguments that the calibration rows supply. Any that is not a string is None."""


class PromptSignature(BaseModel, frozen=True, defer_build=True):
    parameters: list[str]
    """The parameters that the calibration rows supplied. Any other argument is part of the prompt."""
    lines: str
    """The lines that every prompt had."""
    words: tuple[str, str] | None
    """The words that the template supplies, and those that every prompt had. None if other text varied."""
    template: tuple[Slots, str] | None
    """The slots, and the checksum of the text around them. None unless the arguments were verbatim."""

    def matches(self, sample: PromptSample) -> bool:
        if self.words and None not in sample.arguments.values():
            if self.template and _contains_arguments(sample, self.template[0]):
                return _hash_template(sample, self.template[0]) == self.template[1]
            required, allowed = (set(hashes.split()) for hashes in self.words)
            words = _split_words(sample.text)
            new_words = {word for word in words if _hash_text(word) not in allowed}
            return required <= set(map(_hash_text, words)) and not any(_iter_own_words(new_words, sample))
        return set(self.lines.split()) <= set(map(_hash_text, _split_lines(sample.text)))


def build_prompt_signature(parameters: Iterable[str], samples: Sequence[PromptSample]) -> PromptSignature:
    lines = set.intersection(
        *(_split_lines(sample.text) - _split_lines(_join_arguments(sample)) for sample in samples)
    )
    words = template = None
    if not any(None in sample.arguments.values() for sample in samples):
        word_sets = [_split_words(sample.text) for sample in samples]
        common_words = set.intersection(*word_sets)
        own_words = set().union(*map(_iter_own_words, word_sets, samples, strict=True))
        if own_words <= common_words:
            words, template = (_join_hashes(own_words), _join_hashes(common_words)), _find_template(samples)
    return PromptSignature(
        parameters=sorted(parameters), lines=_join_hashes(lines), words=words, template=template
    )


def _find_template(samples: Sequence[PromptSample]) -> tuple[Slots, str] | None:
    """Return the template of all `samples`. Several are tried, as an argument may be in it by chance."""
    for candidate in samples[:_MAX_CANDIDATE_COUNT]:
        names_by_text = {_strip_formatting(text): name for name, text in candidate.arguments.items()}
        pattern = "|".join(map(re.escape, sorted(filter(None, names_by_text), key=len, reverse=True)))
        slots, end = [], 0
        for match in re.finditer(pattern, _strip_formatting(candidate.text)) if pattern else ():
            slots.append((match.start() - end, names_by_text[match[0]]))
            end = match.end()
        checksum = _hash_template(candidate, slots)
        if slots and checksum and all(_hash_template(sample, slots) == checksum for sample in samples):
            return slots, checksum
    return None


def _contains_arguments(sample: PromptSample, slots: Slots) -> bool:
    """Return whether the body has inserted each argument verbatim, and has not omitted a blank one."""
    text, arguments = (
        _strip_formatting(sample.text),
        [_strip_formatting(sample.arguments[name]) for _, name in slots],
    )
    return all(argument and argument in text for argument in arguments)


def _hash_template(sample: PromptSample, slots: Slots) -> str | None:
    """Return the checksum of the text around `slots`, or None if an argument is not in its slot."""
    text, segments, start = _strip_formatting(sample.text), [], 0
    for length, name in slots:
        argument = _strip_formatting(sample.arguments[name])
        if not text.startswith(argument, start + length):
            return None
        segments.append(text[start : start + length])
        start += length + len(argument)
    return _hash_text("".join([*segments, text[start:]]))


def _strip_formatting(text: str | None) -> str:
    return _FORMATTING.sub("", text or "")


def _join_arguments(sample: PromptSample) -> str:
    return "\n".join(filter(None, sample.arguments.values()))


def _iter_own_words(words: set[str], sample: PromptSample) -> Iterator[str]:
    """Yield the `words` that are not part of an argument. The body may have cut an argument within a word."""
    argument_words = _split_words(_join_arguments(sample))
    joined_words = " ".join(argument_words)
    return (word for word in words - argument_words if word not in joined_words)


def _split_words(text: str) -> set[str]:
    return set(split_terms(_ESCAPE.sub(" ", text)))


def _split_lines(text: str) -> set[str]:
    return {line.strip() for line in text.splitlines()} - {""}


def _hash_text(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):08x}"


def _join_hashes(texts: Iterable[str]) -> str:
    return " ".join(sorted(map(_hash_text, texts)))
