"""Detection and redaction of credentials, by name or by format."""

import re
from collections.abc import Iterator
from functools import lru_cache

REDACTED = "[redacted]"
_MIN_KEY_LENGTH = 12

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORDS = re.compile(
    r"(?:access|auth|api|refresh|session|bearer)tokens|secret|passw(?:or)?d|passphrase|credential|authorization|cookie|connectionstring"
    r"|(?:api|access|private|subscription|master|license|signing|account|app|session|functions)key"
)
_SECRET_SUFFIXES = ("auth", "bearer", "jwt", "pwd", "pass", "creds", "sig", "signature", "dsn", "pat")
# Tokenizer and pagination tokens, and database or cache keys, are not secrets.
_NON_SECRET_TOKEN = re.compile(
    r"(?:max|min|num|per|eos|bos|pad|unk|sep|mask|stop|start|end|page|first|last|next)token"
)
_NON_SECRET_KEY = re.compile(
    r"(?:cache|sort|primary|foreign|partition|idempotency|routing|answer|public|object|required|extra)keys?"
)
_URL_CREDENTIAL = re.compile(
    r"(?<=://)(?P<user>[^\s/:@]*:|(?=[\w-]{16,}@))(?P<password>[^\s/\"'<>]{1,500})(?=@)"
    r"|(?<=[?&])(?P<name>[\w.-]{1,60})=(?P<value>[^\s&#\"'<>\\]*[^\s&#\"'<>\\.,)])"
)
_KEY_PREFIXES = (
    "sk-",
    "sk_",
    "xai-",
    "hf_",
    "ghp_",
    "gho_",
    "pplx-",
    "xox",
    "AIza",
    "AKIA",
    "ASIA",
    "eyJ",
    "Bearer ",
)
_KNOWN_KEY_FORMATS = re.compile(
    r"\b(?:(?:sk|gsk|xai|hf|ghp|gho|pplx|xox[abp])[-_](?=[\w-]*\d)[\w-]{16,}|AIza[\w-]{30,}|A[KS]IA[A-Z0-9]{16}"
    r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+)|(?<=Bearer )(?=[\w.~+/-]*\d)[\w.~+/=-]{8,}"
)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Return whether `name`, a parameter, field or header name in any case style, denotes a credential."""
    words = [word.lower() for word in _WORD.findall(name)]
    normalized_name = "".join(words)
    if (
        not words
        or _NON_SECRET_TOKEN.search("".join(words[-2:]))
        or _NON_SECRET_KEY.fullmatch("".join(words[-2:]))
    ):
        return False
    if "secretary" in words:
        return False
    has_secret_suffix = (
        words[-1] in _SECRET_SUFFIXES
        or words[-1] == "key"
        or (len(words) > 1 and words[-1] == "keys")
        or normalized_name.endswith("token")
    )
    return has_secret_suffix or _SECRET_WORDS.search(normalized_name) is not None


def find_url_secrets(text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each URL password and secret query parameter in `text`."""
    if "://" not in text:
        return
    for match in _URL_CREDENTIAL.finditer(text):
        if secret := _get_url_secret(match):
            yield match["name"] or "password", secret


def _get_url_secret(match: re.Match[str]) -> str | None:
    name, value = match["name"], match["value"]
    if name is None:
        return match["password"]
    # `?key=colour` and `?issueKey=PROJ-1` are ordinary query parameters, not credentials.
    if (
        name.lower().endswith("key")
        and len(value) < _MIN_KEY_LENGTH
        and not _SECRET_WORDS.search(name.lower().replace("_", "").replace("-", ""))
    ):
        return None
    return value if is_secret_name(name) else None


def redact_url_secrets(text: str) -> str:
    def redact_match(match: re.Match[str]) -> str:
        secret = _get_url_secret(match)
        return match[0].removesuffix(secret) + REDACTED if secret else match[0]

    return _URL_CREDENTIAL.sub(redact_match, text) if "://" in text else text


def find_known_keys(text: str) -> list[str]:
    """Return the substrings of `text` that match the API key format of a known provider."""
    has_key_prefix = len(text) >= _MIN_KEY_LENGTH and any(map(text.__contains__, _KEY_PREFIXES))
    return _KNOWN_KEY_FORMATS.findall(text) if has_key_prefix else []


def redact_secrets(text: str) -> str:
    """Return `text` with URL secrets and API keys of known formats replaced by `REDACTED`."""
    return _KNOWN_KEY_FORMATS.sub(REDACTED, redact_url_secrets(text))
