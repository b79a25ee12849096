"""Checks on the length, content and syntax of text."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import _prompt_templates as templates
from .._effects import is_async
from .._values import walk_values
from ._base import BuiltinCheck, Verdict

_CHINESE_OR_JAPANESE = "\u3041-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_SOUTHEAST_ASIAN_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Spaces separate only phrases.
_WORD = re.compile(
    rf"[{_CHINESE_OR_JAPANESE}]|[{_SOUTHEAST_ASIAN_SCRIPTS}]{{1,4}}"
    rf"|[^\s{_CHINESE_OR_JAPANESE}{_SOUTHEAST_ASIAN_SCRIPTS}\u3000-\u303f\uff01-\uff0f\uff1f]+"
)
_INVISIBLE = re.compile("[\xad\u200b-\u200f\u2060\ufeff]")
_OPENING_FENCE = re.compile(r"(`{3,}|~{3,})(?:[ \t]*[\w+#.-]*[ \t]*\r?\n)?")
_ANSI_STYLE = re.compile(r"\x1b\[[\d;]*m")


def normalize_unicode(text: str) -> str:
    """Return `text` in NFKC form, without invisible characters."""
    return unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))


def _normalize_text(text: str) -> str:
    return re.sub(r"\s+", " ", normalize_unicode(text).casefold().replace("’", "'").replace("\u2010", "-"))


class words(BuiltinCheck):
    """Check that the word count of every string is between `at_least` and `at_most`, inclusive.

    In scripts without spaces between words, the count is derived from the number of characters.
    """

    looks_at = "strings"

    def __init__(self, *, at_least: int | None = None, at_most: int | None = None) -> None:
        bounds = {
            name: bound for name, bound in (("at_least", at_least), ("at_most", at_most)) if bound is not None
        }
        are_counts = all(type(bound) is int and bound >= 0 for bound in bounds.values())
        if not (bounds and are_counts) or (at_most is not None and (at_least or 0) > at_most):
            raise ValueError(
                "words() takes non-negative integers for at_least, at_most or both, with at_least <= at_most."
            )
        self.at_least, self.at_most = at_least, at_most
        self._arguments_repr = ", ".join(f"{name}={bound}" for name, bound in bounds.items())

    def describe(self) -> str:
        return templates.format_word_limits_rule(self.at_least, self.at_most)

    def __call__(self, result: str) -> Verdict:
        count = len(_WORD.findall(result))
        is_in_range = count >= (self.at_least or 0) and (self.at_most is None or count <= self.at_most)
        return is_in_range, templates.format_word_count(count)

    def so_far(self, result: str, source: None) -> Verdict | bool:
        if self.at_most is None or len(_WORD.findall(result)) <= self.at_most:
            return True
        return self(result)


class _SubstringCheck(BuiltinCheck):
    def __init__(self, *texts: str) -> None:
        if not texts or not all(isinstance(text, str) and text for text in texts):
            name = type(self).__name__
            raise TypeError(
                f"{name}() takes one or more texts, none empty. For a list, write {name}(*texts)."
            )
        self._texts = {
            text: _normalize_text(text) if any(char.isalpha() or char.isdecimal() for char in text) else None
            for text in texts
        }
        """The normalized form of each text. Symbols and whitespace alone have none: "™" is not "tm"."""
        self._arguments_repr = ", ".join(map(repr, texts))

    def _find_texts(self, string: str) -> list[str]:
        """Return the texts that occur in `string`."""
        normalized_string = _normalize_text(string)
        return [
            text
            for text, normalized in self._texts.items()
            if text in string or (normalized or text) in normalized_string
        ]


class contains(_SubstringCheck):
    """Check that each of `texts` occurs somewhere in the value, ignoring case."""

    def describe(self) -> str:
        return templates.format_contains_rule(list(self._texts))

    def __call__(self, result: object) -> Verdict:
        strings = (value for value in walk_values(result) if isinstance(value, str))
        present_texts = {text for string in strings for text in self._find_texts(string)}
        missing = [text for text in self._texts if text not in present_texts]
        return not missing, templates.format_missing_texts(missing)


class excludes(_SubstringCheck):
    """Check that none of `texts` occurs anywhere in the value, even inside a word, ignoring case."""

    looks_at = "everything"
    _uses_generated_value = True

    def describe(self) -> str:
        return templates.format_excludes_rule(list(self._texts))

    def __call__(self, result: object) -> Verdict:
        present_texts = self._find_texts(str(result))
        return not present_texts, templates.format_forbidden_content(
            ", ".join(map(templates.quote_value, present_texts))
        )

    def so_far(self, result: object, source: None) -> Verdict:
        return self(result)


class matches(BuiltinCheck):
    """Check that every string fully matches the regular expression `regex`."""

    looks_at = "strings"

    def __init__(self, regex: str | re.Pattern[str]) -> None:
        self._pattern = re.compile(regex)
        flags = int(self._pattern.flags & ~re.UNICODE)
        self._arguments_repr = repr(self._pattern.pattern) + (f", flags={flags}" if flags else "")

    def describe(self) -> str:
        return templates.format_pattern_rule(self._pattern.pattern)

    def __call__(self, result: str) -> Verdict:
        return self._pattern.fullmatch(result) is not None, templates.NO_MATCH


class parses(BuiltinCheck):
    """Check that `parser(text)` does not raise for any string. An enclosing code fence is removed first."""

    looks_at = "strings"

    def __init__(self, parser: Callable[[str], Any]) -> None:
        if not callable(parser) or is_async(parser):
            raise TypeError(
                f"parses() takes a plain function of the text, such as ast.parse, not {parser!r}."
            )
        self._parser = parser
        function = parser.func if isinstance(parser, partial) else parser
        name = getattr(function, "__name__", type(function).__name__)
        module = (getattr(function, "__module__", None) or "").partition(".")[0]
        self._arguments_repr = "..." if name == "<lambda>" else f"{module}.{name}".removeprefix(".")

    def describe(self) -> str:
        return templates.CODE_ONLY

    def __call__(self, result: str) -> Verdict:
        try:
            parsed = self._parser(result)
            if hasattr(parsed, "__next__"):  # A lazy parser, such as yaml.safe_load_all, must be consumed.
                list(parsed)
        except NameError, ImportError, SystemError:  # A bug in `parser`, which no answer can fix.
            raise
        except Exception as error:
            return False, templates.format_parse_error(
                _ANSI_STYLE.sub("", str(error)) or type(error).__name__
            )
        return True, ""

    def mend(self, result: str, source: None) -> str:
        text = result.strip()
        opening = _OPENING_FENCE.match(text)
        if opening is None or not text[opening.end() :].endswith(opening[1]):
            return result
        code = text[opening.end() : -len(opening[1])]
        has_several_blocks = any(line.lstrip().startswith(opening[1]) for line in code.splitlines())
        return result if has_several_blocks or not code.strip() else code.strip("\r\n").rstrip()
