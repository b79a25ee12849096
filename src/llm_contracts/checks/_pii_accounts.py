"""Finds e-mail addresses, IBANs and card numbers. A value may contain one line break."""

import re
from collections.abc import Iterator, Sequence

lazy import regex
lazy from stdnum import iban, luhn
lazy from stdnum.iso7064 import mod_97_10

from .._contracts.quote_tokens import UNSPACED_SCRIPTS

type Span = tuple[int, int]

_LABEL = r"[\w-]{1,63}"
_TOP_LEVEL_DOMAIN = r"(?!png|jpe?g|svg|webp|gif)[^\W\d_]{2,63}"
_DOMAIN = rf"(?:{_LABEL}\.){{1,9}}{_TOP_LEVEL_DOMAIN}"
# A capital letter after a full stop and a line break starts a sentence.
_WRAPPED_DOMAIN = (
    rf"(?:{_LABEL}-)?\n{_DOMAIN}|{_LABEL}(?:\.\n(?=[a-z])|\n\.)(?:{_DOMAIN}|{_TOP_LEVEL_DOMAIN})"
)
EMAIL = re.compile(rf"(?<![\w.'+-])[\w.'+-]*[\w\"+-]@(?:{_DOMAIN}|{_WRAPPED_DOMAIN})")
_URL_BEFORE_USER = re.compile(r"(?<!mailto)://(?:[\w-]*:[^\s/@,]*)?\Z")
_URL_PASSWORD = re.compile(r"[^\s/,]{0,64}@")
_SCP_PATH = re.compile(r":(?:~?/|[^\W\d][\w.-]{0,99}(?:/|\.git\b))")
_MAX_USER_INFO_LENGTH = 128

_IBAN_START = re.compile(
    r"(?<!\d)(?=([A-Z]{2} ?\d\d(?:(?:-\n|[ .\n-])?[A-Z\d]){11,30}[A-Z\d]?))", re.IGNORECASE | re.ASCII
)
_IBAN_GROUP = re.compile(r"[A-Za-z\d]+")
# Morocco and other countries issue IBANs that are absent from the registry.
_UNREGISTERED_IBAN = re.compile(r"[A-Z]{2}\d\d[A-Z]{0,2}\d{18,24}")

_CARD_START = re.compile(r"(?<!\d)(?<!\d\.)(?!20)(?=([2-6](?:(?:-\n|[ .\n-])?\d){12,19}))")
_CARD_LAYOUT = re.compile(r"\d+|(?:\d{4}|\d{6}|\d{8})(?:[ -]\d{3,})*[ -]\d+|\d{4}(?:\.\d{4}){3}")
_DIGITS = re.compile(r"\d+")
_MAX_PHONE_DIGIT_COUNT = 14


def find_emails(text: str) -> Iterator[Span]:
    """Yield the span of each e-mail address. The `user@host` of a URL or an scp path is not one."""
    for match in EMAIL.finditer(text):
        start, end = match.span()
        is_in_url = _URL_BEFORE_USER.search(text, max(0, start - _MAX_USER_INFO_LENGTH), start)
        if (is_in_url and not _URL_PASSWORD.match(text, end)) or _SCP_PATH.match(text, end):
            continue
        yield end - len(match[0].lstrip("_.'-")), end


def separate_emails(text: str, addresses: Sequence[str]) -> str:
    """Return `text` with a space between each of `addresses` and adjacent text in a script without spaces."""
    if not addresses or text.isascii():
        return text
    unspaced = f"[{UNSPACED_SCRIPTS}ー]"
    # The start is matched without the domain, which may be incomplete in a stream.
    pattern = rf"(?i)(?<={unspaced})(?!{unspaced})(?=\L<users>@)|(?={unspaced})(?<!{unspaced})(?<=\L<emails>)"
    users = [address.partition("@")[0] for address in addresses]
    return str(regex.sub(pattern, " ", text, users=users, emails=addresses))


def find_ibans(text: str) -> Iterator[Span]:
    """Yield the span of each IBAN. A candidate may include the next word, so each group end is tried."""
    for match in _IBAN_START.finditer(text):
        code = ""
        previous = text[match.start() - 1 : match.start()]
        follows_label = previous.isascii() and previous.isalpha()
        for group in _IBAN_GROUP.finditer(match[1]):
            code += group[0]
            if len(code) >= 15 and _is_iban(code, follows_label):
                yield match.start(), match.start() + group.end()
                break


def _is_iban(code: str, follows_label: bool) -> bool:
    """Return whether `code` is an IBAN. Directly after a letter, only a registered format is one."""
    if not follows_label and _UNREGISTERED_IBAN.fullmatch(code):
        return mod_97_10.is_valid(code[4:] + code[:4])
    return iban.is_valid(code, check_country=False)


def find_cards(text: str) -> Iterator[Span]:
    """Yield the span of each card number. Another number may be adjacent, so each group end is tried."""
    end = 0
    for match in _CARD_START.finditer(text):
        start = match.start()
        if start < end:
            continue
        min_digit_count = _MAX_PHONE_DIGIT_COUNT + 1 if text[start - 1 : start] == "+" else 13
        digits = ""
        for group in _DIGITS.finditer(match[1]):
            digits += group[0]
            if (
                min_digit_count <= len(digits) <= 19
                and _has_card_layout(match[1][: group.end()])
                and luhn.is_valid(digits)
            ):
                end = start + group.end()
                yield start, end
                break


def _has_card_layout(candidate: str) -> bool:
    lines = re.split("-?\n", candidate)
    return len(lines) <= 2 and any(_CARD_LAYOUT.fullmatch(joiner.join(lines)) for joiner in ("", " "))
