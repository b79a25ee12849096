"""`no_pii`."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Literal
from urllib.parse import unquote

from .. import _prompt_templates as templates
from ._base import BuiltinCheck, Verdict
from ._pii_accounts import EMAIL, Span, find_cards, find_emails, find_ibans, separate_emails
from ._pii_identifiers import MASK, mask_identifiers
from ._pii_phones import find_phones, is_region, list_notations
from ._text import normalize_unicode

type Kind = Literal["email", "phone", "card", "iban"]

# In search order. Each value is masked once it is found, so the digits of an IBAN are not a phone number.
_KIND_NAMES = {
    "email": "an e-mail address",
    "iban": "an IBAN",
    "card": "a card number",
    "phone": "a phone number",
}
# A number without a country code is parsed for each of these regions. Most others share a format with one.
_DEFAULT_REGIONS = ("US", "GB", "DE", "FR", "IN", "JP", "AU")
_DASHES = str.maketrans(dict.fromkeys("‐‑‒–—−", "-"))
_NON_ASCII_DIGIT = re.compile(r"[^\D0-9]")
_LINE_BREAK = re.compile(r"(?<![ \t])[ \t]*\r?\n[ \t>]*")
_QUERY_VALUE = re.compile(r"=[^\s&]+")
_ENCODED_SPACE = re.compile(r"(?<!=)\+(?![\w.-]{0,64}(?:@|%40))")  # Not in "=+49" or "name+tag@".
_ENTITY = re.compile(r"&(?:amp;)?(#?\w{1,32};?)", re.ASCII)
_ESCAPE = re.compile(r"(?<!\\)\\+(?:u\{([\da-fA-F]{1,5})\}|(?:u|U0000)([\da-fA-F]{4})|x([\da-fA-F]{2}))")
_PADDED_DASH = re.compile(r"(?<=\w)[ \t]++-[ \t]++(?=\w)")
_PADDING = re.compile(r"[ \t]+")
_INCOMPLETE_UUID = re.compile(r"\b[\da-f]{8}-[\da-f]{4}(?:-[\da-f-]{0,22})?\Z", re.IGNORECASE)


class no_pii(BuiltinCheck):
    """Check that the value contains no e-mail address, phone number, card number or IBAN.

    Args:
        kinds: The kinds to detect, of "email", "phone", "card" and "iban". The default is all of them.
        regions: The ISO 3166 codes of the regions whose phone numbers are detected without a country code.
        allow: Values that may appear, in any letter case or digit grouping.
    """

    looks_at = "everything"
    _is_confidential = True

    def __init__(
        self,
        *,
        kinds: Kind | Iterable[Kind] | None = None,
        regions: str | Iterable[str] | None = None,
        allow: str | Iterable[str] = (),
    ) -> None:
        self._kinds = _to_sorted_list("kinds", _KIND_NAMES if kinds is None else kinds)
        self._regions = _to_sorted_list("regions", _DEFAULT_REGIONS if regions is None else regions)
        self._allow = _to_sorted_list("allow", allow)
        if not self._kinds or not _KIND_NAMES.keys() >= set(self._kinds):
            raise ValueError(f"no_pii() takes one or more kinds of {list(_KIND_NAMES)}, not {self._kinds}.")
        if regions is not None and (unknown := [code for code in self._regions if not is_region(code)]):
            raise ValueError(f"no_pii() takes regions as ISO 3166 codes, such as 'GB', not {unknown}.")
        self._allowed_keys = {key for value in self._allow for key in self._iter_keys(_normalize(value))}
        self._allowed_emails = [_normalize(value).strip() for value in self._allow if "@" in value]
        arguments = {
            "kinds": None if kinds is None else self._kinds,
            "regions": None if regions is None else self._regions,
            "allow": self._allow or None,
        }
        self._arguments_repr = ", ".join(
            f"{name}={values}" for name, values in arguments.items() if values is not None
        )

    def describe(self) -> str:
        return templates.format_personal_data_rule(self._kinds, self._allow)

    def __call__(self, result: object) -> Verdict:
        return self._check_text(str(result), is_partial=False)

    def so_far(self, result: object, source: None) -> Verdict:
        return self._check_text(_INCOMPLETE_UUID.sub("", str(result)), is_partial=True)

    def _iter_keys(self, value: str) -> Iterator[str]:
        """Yield the comparison key of each notation of `value`, an item of `allow`."""
        value = value.strip()
        if not (EMAIL.fullmatch(value) or sum(map(str.isdecimal, value)) >= 7):
            raise ValueError(
                f"no_pii() takes whole e-mail addresses, phone numbers, card numbers or IBANs in allow, "
                f"not {value!r}."
            )
        yield _build_key(value)
        if "@" not in value:
            yield from list_notations(value, self._regions)

    def _check_text(self, text: str, is_partial: bool) -> Verdict:
        # Decoding can destroy a value that follows a literal "%" or "+", so both forms are searched.
        decoded = _decode_url(_decode_url(_decode_escapes(text)))
        forms = {_normalize(text), _normalize(decoded)}
        # Padding may separate two values, or the digit groups of one.
        forms |= {_PADDING.sub(" ", _PADDED_DASH.sub("-", form)) for form in forms}
        kinds = {kind for form in forms for kind in self._find_kinds(form, is_partial)}
        # The reason is logged, so it names only the kind and never the value.
        names = [name for kind, name in _KIND_NAMES.items() if kind in kinds]
        return not names, templates.format_forbidden_content(" and ".join(names))

    def _find_kinds(self, text: str, is_partial: bool) -> Iterator[str]:
        """Yield each selected kind of which `text` contains a value that is not allowed."""
        text = separate_emails(text, self._allowed_emails)
        for kind, find_spans in (("email", find_emails), ("iban", find_ibans), ("card", find_cards)):
            if kind == "card":  # After the IBANs, since a German one is also a hexadecimal string.
                text = mask_identifiers(text)
            spans = list(find_spans(text))
            if kind in self._kinds and not self._are_allowed(text, spans, is_partial):
                yield kind
            text = _mask_spans(text, spans)
        if "phone" in self._kinds and not self._are_allowed(
            text, find_phones(text, self._regions), is_partial
        ):
            yield "phone"

    def _are_allowed(self, text: str, spans: Iterable[Span], is_partial: bool) -> bool:
        for start, end in spans:
            key = _build_key(text[start:end])
            is_incomplete = is_partial and text[end : end + 3] in ("", " ", ".", "-")
            if key not in self._allowed_keys and not (
                is_incomplete and any(allowed.startswith(key) for allowed in self._allowed_keys)
            ):
                return False
        return True


def _to_sorted_list(parameter: str, values: str | Iterable[str]) -> list[str]:
    """Return the distinct `values` in sorted order, so that a set has a stable form."""
    items = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if not all(isinstance(item, str) for item in items):
        raise TypeError(f"no_pii() takes a list of strings for {parameter}, not {values!r}.")
    return sorted(set(items))


def _decode_escapes(text: str) -> str:
    """Return `text` with its HTML entities and hexadecimal backslash escapes decoded."""
    text = _ESCAPE.sub(lambda match: chr(int(match[1] or match[2] or match[3], 16)), text)
    return _ENTITY.sub(lambda match: html.unescape(f"&{match[1]}"), text)


def _decode_url(text: str) -> str:
    return unquote(_QUERY_VALUE.sub(lambda match: _ENCODED_SPACE.sub(" ", match[0]), text))


def _normalize(text: str) -> str:
    """Return `text` with ASCII digits and dashes, and without indentation around its line breaks."""
    text = normalize_unicode(text).translate(_DASHES)
    text = _NON_ASCII_DIGIT.sub(lambda match: str(unicodedata.decimal(match[0])), text)
    return _LINE_BREAK.sub("\n", text)


def _build_key(value: str) -> str:
    return re.sub(r"\s" if "@" in value else r"\W", "", value).casefold()


def _mask_spans(text: str, spans: Iterable[Span]) -> str:
    parts, index = [], 0
    for start, end in spans:
        parts.append(text[index:start])
        index = max(index, end)
    return MASK.join([*parts, text[index:]])
