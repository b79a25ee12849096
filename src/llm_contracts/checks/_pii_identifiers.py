"""Machine-generated values whose digits can resemble a card or phone number."""

import re

MASK = "\0"

_UUID = r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}"
# A label such as "cc" before a card number is also hexadecimal.
_HASH = r"(?![a-f]{2,}\d{13,19}\b)(?:0x[\da-f]+|(?=\d*[a-f])[\da-f]{7,})"
_HEXADECIMAL = re.compile(rf"(?<![\da-z])(?:{_UUID}|{_HASH})(?![\da-z])", re.IGNORECASE | re.ASCII)

_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_DAY_OR_MONTH, _HOUR, _MINUTE = r"(?:[0-2]?\d|3[01])", r"(?:[01]\d|2[0-3])", r"[0-5]\d"
_UTC_OFFSET = r"(?: ?[+-](?:0\d|1[0-4]):?(?:00|30|45)(?! ?\d{3}))?"
_TIME_SUFFIX = (
    rf"[T_ -]{_HOUR}[.:-]?{_MINUTE}(?:[.:-]?{_MINUTE}(?:\.\d{{1,9}})?)?{_UTC_OFFSET}(?![.-]\d| \d{{3}})"
)
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_DEGREES = r"(?:\+\d{1,3}\.\d{1,7}|-?\d{1,3}(?:\.\d+|,\d{4,8}))"
_NUMERIC_FORMATS = {
    "date": rf"{_YEAR}(?:[./-]{_DAY_OR_MONTH}){{2}}(?:{_TIME_SUFFIX})?",
    "date with the year last": rf"(?<!\d[/-])(?:{_DAY_OR_MONTH}[./-]){{2}}(?:{_YEAR}|\d\d(?![/-]\d))",
    "compact date and time": rf"{_YEAR}{_MONTH}{_DAY}{_TIME_SUFFIX}",
    "compact time": rf"{_YEAR}{_MONTH}{_DAY}{_HOUR}{_MINUTE}(?:{_MINUTE}(?:\.?\d{{3,9}})?)?{_UTC_OFFSET}",
    "time": rf"[0-2]?\d:{_MINUTE}(?::{_MINUTE}(?:\.\d{{1,9}}|,\d{{3}})?)?{_UTC_OFFSET}",
    "Unix time": r"1\d{9}(?:\d{3}){0,3}(?:\.\d+)?",
    "IPv4 address": rf"{_OCTET}(?:\.{_OCTET}){{3}}",
    "coordinates": rf"{_DEGREES}(?:(?:[,;/]\s{{0,3}}|\s{{1,3}}|(?=[+-])){_DEGREES})+",
    "decimal fraction": r"(?:0|[1-9]\d{0,2})\.\d{5,}|(?<![\d)][ .-])(?!0\d)\d+\.\d+(?![ -]\d)",
}
_NOT_AFTER_COUNTRY_CODE = (
    r"(?<!\+)(?<!\+\d[ -])(?<!\+\d\d[ -])(?<!\+\d{3}[ -])(?<!\b00\d\d[ -])(?<!\(0\))(?<!\(0\) )"
)
_NUMERIC = re.compile(
    rf"(?=[\d+-])(?<!\d)(?<!\d\.){_NOT_AFTER_COUNTRY_CODE}(?:{'|'.join(_NUMERIC_FORMATS.values())})(?!\.?\d)"
)


def mask_identifiers(text: str) -> str:
    """Return `text` with each UUID, hash, timestamp, IP address and coordinate replaced by `MASK`."""
    return _NUMERIC.sub(MASK, _HEXADECIMAL.sub(MASK, text))
