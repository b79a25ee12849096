"""Removing secrets from test ids, and from the text of reports."""

import hashlib
import re
from collections.abc import Collection, Iterable
from typing import Any

from llm_contracts._plugin_api import find_known_keys, redact_url_secrets

from .redaction import (
    Redactor,
    chain_hooks,
    digest_redacted_text,
    get_environment_keys,
    is_distinctive,
    make_json_aware,
    redact_values,
)

_ESCAPE = re.compile(r"\\(?:[nrt\\]|x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")


def get_hooks(hook_relay: Any) -> Redactor | None:
    """Return the `pytest_llm_redact` hooks of a node's `ihook` as one function, or None."""
    functions = [implementation.function for implementation in hook_relay.pytest_llm_redact.get_hookimpls()]
    return chain_hooks(functions) if functions else None


def redact_text(text: str, hooks: Redactor | None, secrets: Iterable[str]) -> str:
    text = redact_url_secrets(text)
    text = redact_values(text, [*filter(is_distinctive, secrets), *find_known_keys(text)])
    return make_json_aware(hooks)(text) if hooks else text


def digest_row(texts: Iterable[str], hooks: Redactor | None, secrets: Collection[str]) -> str:
    """Return a digest of `texts` without their secrets. It is slow to compute if `hooks` redact any text."""
    texts = [redact_text(text, None, secrets) for text in texts]
    content = ascii(texts)
    if hooks and list(map(make_json_aware(hooks), texts)) != texts:
        content = digest_redacted_text(content)
    return hashlib.sha256(content.encode()).hexdigest()[:16]


def unescape_id(parameter_id: str) -> str:
    """Undo pytest's escaping of non-printable and non-ASCII characters, so that patterns can match them."""
    return _ESCAPE.sub(lambda match: match[0].encode().decode("unicode_escape"), parameter_id)


def redact_id(parameter_id: str, hooks: Redactor | None) -> str:
    """Return `parameter_id` or, if it holds a secret, its redacted text and a hash that keeps it unique."""
    text = unescape_id(parameter_id)
    redacted = redact_text(text, hooks, get_environment_keys().values())
    if redacted == text:
        return parameter_id
    return f"{redacted}~{hashlib.sha256(ascii(parameter_id).encode()).hexdigest()[:8]}"
