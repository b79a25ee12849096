"""Redacting secrets and attachments from requests and responses before they are stored."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from llm_contracts._plugin_api import (
    REDACTED,
    find_known_keys,
    find_url_secrets,
    is_secret_name,
    redact_url_secrets,
)

type Redactor = Callable[[str], str]
type Secrets = dict[str, str]
"""The secrets of a request, keyed by the name of the header, field or parameter that contains each."""

# In these fields, a name such as "key" or "token" is prompt content, so only unambiguous names are redacted.
_CONVERSATION_FIELDS = {"messages", "contents", "input", "prompt", "system", "instructions", "contract"}
_SCHEMA_FIELDS = {"properties", "$defs", "definitions"}
_UNAMBIGUOUS_SECRET_NAME = re.compile(
    r"(?i)(?:x-)?api[-_]?key|authorization(?:_token)?|access_token|.*(?:password|secret(?:_access)?(?:_key)?)"
)
_ATTACHMENT_FIELDS = {"data", "images", "bytes", "file_data"}
_ENCODED_FIELDS = {"embedding", "b64_json", "data", "signature", "thoughtSignature", "encrypted_content"}
_ACCOUNT_HEADER = re.compile(r"(?i)auth|key|token|secret|organization|project|cookie|connection_string")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{16,}={0,2}")
_DATA_URL = re.compile(r"data:[\w.+/-]+;base64,[A-Za-z0-9+/=]+")
_ACCOUNT_IDS = re.compile(r"\b(?:sk-|org[-_]|proj_|gsk_)[\w*-]{6,}")
_ORDINARY_WORDS = re.compile(r"(?=.{,19}$)(?:[A-Za-z]+|[a-z]+(?:[-_ ][a-z]+)+)")
_JSON_TOKEN = re.compile(
    r'("(?:[^"\\\n]++|\\.)*+"|(?<=[:,\[] )-?\d[\d.]*+(?=\s*[,\]}])|(?<=[:,\[])-?\d[\d.]*+(?=\s*[,\]}]))'
)
_MIN_SECRET_LENGTH = 8


def compute_digest(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def get_environment_keys() -> Secrets:
    return {name: os.environ[name] for name in os.environ if name.endswith("_API_KEY")}


def extract_credentials(url: str, headers: Mapping[str, object]) -> Secrets:
    secrets = {}
    for name, value in headers.items():
        if is_secret_name(name):
            text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
            aws_key = re.search(r"Credential=([^/]+)", text)
            secrets[name.lower()] = aws_key[1] if aws_key else text.rpartition(" ")[2]
    if "?" in url or "@" in url:
        parts = urlsplit(url)
        secrets |= {name: value for name, value in parse_qsl(parts.query) if is_secret_name(name)}
        if parts.password:
            secrets["password"] = unquote(parts.password)
    return secrets


def extract_account_names(headers: Mapping[str, object]) -> list[str]:
    """Return the organization and project values of `headers`, which are redacted only in errors."""
    return [str(value) for name, value in headers.items() if "organization" in name or "project" in name]


def is_distinctive(secret: str) -> bool:
    """Return whether `secret` is unlikely to occur in ordinary text.

    Local servers accept any word as a key, and that word may also occur in a prompt or a reply.
    """
    return len(secret) >= _MIN_SECRET_LENGTH and not _ORDINARY_WORDS.fullmatch(secret)


def redact_values(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, REDACTED)
    return text


def digest_redacted_text(text: str) -> str:
    """Return a hash that is slow to compute, since a redacted value may be short enough to guess."""
    key = hashlib.scrypt(
        text.encode(errors="surrogatepass"), salt=b"llm-contracts", n=2**12, r=8, p=1, dklen=12
    )
    return f"scrypt:{key.hex()}"


def redact_request(
    request: Any, credentials: Secrets, redact: Redactor, keep_conversation: bool = False
) -> tuple[Any, Secrets]:
    """Return the redacted `request`, and all the secrets that it contains.

    With `keep_conversation`, only `credentials` are removed from the prompt, so the result must not be
    stored.
    """
    secrets = dict(credentials)
    known_secrets = [secret for secret in secrets.values() if is_distinctive(secret)]

    def add_secret(name: str, secret: str) -> None:
        if secret != REDACTED:
            secrets[f"{name} {len(secrets)}" if name in secrets else name] = secret

    def redact_node(value: Any, key: str, parent: str, is_prompt_content: bool, is_secret: bool) -> Any:
        if type(value) is dict:
            is_prompt_content = (
                is_prompt_content
                or key in _SCHEMA_FIELDS
                or (key in _CONVERSATION_FIELDS and parent in ("", "body"))
            )
            return {
                redact(name): redact_node(
                    item,
                    name,
                    key,
                    is_prompt_content,
                    is_secret or _is_secret_field(name, key, is_prompt_content, item),
                )
                for name, item in value.items()
            }
        if type(value) in (list, tuple):
            return [redact_node(item, key, parent, is_prompt_content, is_secret) for item in value]
        if type(value) is not str:
            return value
        is_kept = keep_conversation and (is_prompt_content or key in _CONVERSATION_FIELDS)
        if is_secret and not is_kept:
            add_secret(key, value.removeprefix("Bearer "))
            return REDACTED
        if key in _ATTACHMENT_FIELDS and _BASE64.fullmatch(value):
            return compute_digest(value.encode())
        if ";base64," in value:
            value = _DATA_URL.sub(lambda match: compute_digest(match[0].encode()), value)
        if not is_kept:
            for name, secret in find_url_secrets(value):
                add_secret(name, secret)
            value = redact_url_secrets(value)
        value = redact_values(value, known_secrets)
        for api_key in find_known_keys(value):  # Hashed, since a different key is a different request.
            add_secret("key", api_key)
            value = value.replace(api_key, f"[redacted {compute_digest(api_key.encode())[:19]}]")
        return redact(value)

    redacted = redact_node(request, "", "", False, False)
    discovered_secrets = [
        secret for secret in secrets.values() if secret not in known_secrets and is_distinctive(secret)
    ]
    if discovered_secrets:
        redacted = map_strings(redacted, lambda text: redact_values(text, discovered_secrets))
    return redacted, secrets


def _is_secret_field(name: str, parent: str, is_prompt_content: bool, value: object) -> bool:
    if parent in ("headers", "authentication") and _ACCOUNT_HEADER.search(name):
        return type(value) is str
    if is_prompt_content:
        return type(value) is str and _UNAMBIGUOUS_SECRET_NAME.fullmatch(name) is not None
    return is_secret_name(name)


def map_strings(value: Any, transform: Redactor) -> Any:
    if type(value) is dict:
        return {
            transform(name): item if _is_encoded(name, item) else map_strings(item, transform)
            for name, item in value.items()
        }
    if type(value) is list:
        return [map_strings(item, transform) for item in value]
    return transform(value) if type(value) is str else value


def _is_encoded(name: str, value: object) -> bool:
    """Return whether the field holds base64 data, which a chance pattern match would corrupt."""
    return name in _ENCODED_FIELDS and type(value) is str and _BASE64.fullmatch(value) is not None


def build_response_redactor(secrets: Secrets) -> Redactor:
    """Return a function that replaces each of `secrets` in a response with a marker of its name.

    `build_secret_restorer` reverses that in replay. A secret that occurs only in the response is redacted
    irreversibly.
    """
    # A secret's last name comes from the request, so it is also available in replay.
    named_secrets = [(name, secret) for name, secret in reversed(secrets.items()) if is_distinctive(secret)]

    def redact_response(text: str) -> str:
        for name, secret in named_secrets:
            text = text.replace(secret, _format_marker(name))
        url_secrets = [
            secret for _, secret in find_url_secrets(text) if is_distinctive(secret) and secret[0] != "["
        ]
        return redact_values(text, [*find_known_keys(text), *url_secrets])

    return redact_response


def build_secret_restorer(secrets: Secrets) -> Redactor:
    def restore_secrets(text: str) -> str:
        for name, secret in secrets.items():
            text = text.replace(_format_marker(name), secret)
        return text

    return restore_secrets


def _format_marker(name: str) -> str:
    return f"[redacted {name}]"


def build_error_redactor(values: Iterable[str]) -> Redactor:
    """Return a function that redacts `values` and account ids, which provider errors often quote."""
    secret_values = [value for value in values if len(value) >= _MIN_SECRET_LENGTH]
    return lambda text: _ACCOUNT_IDS.sub(REDACTED, redact_values(redact_url_secrets(text), secret_values))


def chain_hooks(hooks: Sequence[Callable[[str], str | None]]) -> Redactor:
    def redact(text: str) -> str:
        for hook in hooks:
            replacement = hook(text)
            if replacement is not None:
                text = replacement
        return text

    return redact


def make_json_aware(redact: Redactor) -> Redactor:
    r"""Wrap `redact` so that JSON in the text stays valid.

    A pattern could otherwise match the `n` of the escape `\n` as part of a word.
    """

    def redact_token(token: str) -> str:
        try:
            value = json.loads(token)
        except ValueError:
            return redact(token)
        text = value if isinstance(value, str) else token
        replacement = redact(text)
        if replacement == text:
            return token
        is_still_number = text is token and re.fullmatch(r"0|[1-9]\d*", replacement)
        return replacement if is_still_number else json.dumps(replacement, ensure_ascii=False)

    def redact_text(text: str) -> str:
        if not re.search(r'[{\[]\s*"', text):
            return redact(text)
        tokens = _JSON_TOKEN.split(text)
        tokens[::2], tokens[1::2] = map(redact, tokens[::2]), map(redact_token, tokens[1::2])
        if (redacted_text := "".join(tokens)) != text:
            return redacted_text
        # A pattern may also span a key and its value.
        return "".join(
            segment if index % 2 else redact(segment)
            for index, segment in enumerate(re.split(r"(\\.)", text))
        )

    return redact_text
