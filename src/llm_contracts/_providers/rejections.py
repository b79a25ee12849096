"""Classification of providers' HTTP errors, whose wording and nesting differ by provider."""

import contextlib
import json
import re

from .._errors import ProviderError

_FORMAT_PATTERN = re.compile(
    r"(?:response|output|text).?format|output_config|mime.?type|json.?(?:object|mode)|schema"
    r"|structured.?output|grammar",
    re.I,
)
_CONTEXT_LENGTH_PATTERN = re.compile(r"context.?(?:length|window)", re.I)
_FEATURE = r"(?:(?:response|output|text).?format|json.?(?:schema|object|mode)|structured.?outputs?)"
_UNSUPPORTED_FEATURE_PATTERN = re.compile(
    rf"{_FEATURE}\W*(?:(?:of|type|json_schema|json_object|is|are|currently)\W+)*"
    r"(?:not (?:\w+ )?(?:supported|available|enabled)|unsupported|unavailable)"
    rf"|(?:not support|unsupported parameter|unknown (?:parameter|field|variant))\W*{_FEATURE}"
    rf"|{_FEATURE}(?:\.type)?\W* must be\W*(?:one of\W*)?(?:text|json_object)",
    re.I,
)
_INVALID_SCHEMA_PATTERN = re.compile(
    r"invalid (?:json )?schema|keyword|pattern|\$ref|\$defs|anyOf|oneOf|enum|propert|recurs|nest|this schema",
    re.I,
)
_CONTENT_FILTER_PATTERN = re.compile(r'"(?:content_filter|ResponsibleAIPolicyViolation)"')
_INVALID_KEY_PATTERN = re.compile(
    r"API_KEY_INVALID|API key (?:not valid|expired)|(?:incorrect|invalid|valid) API key", re.I
)
# What precedes or follows the name of a parameter that a model does not take. A range error matches neither.
_UNSUPPORTED_PREFIX = (
    r"(?:unsupported|unknown|unrecognized|unexpected|extraneous|deprecated"
    r"|(?:not|n\W{1,3}t) (?:support|accept))"
    r"(?:\W{1,8}(?:the|request|keyword|parameters?|arguments?|value|field|name|key|property|supplied)){0,3}"
)
_UNSUPPORTED_SUFFIX = (
    r"(?:(?:parameter|field|is|are|msg)\W{1,8}){0,2}"
    r"(?:(?:not|no longer) (?:\w+ )?(?:supported|permitted|allowed|enabled)|unsupported|deprecated"
    r"|does not support|extra (?:inputs|fields)|(?:may|can) only be set|only [\d.]+ is allowed)"
)
_OPTIONAL_PARAM_PATTERNS = {
    "stream_options": "stream_options|include_usage",
    "include": r"encrypted.content|\binclude\b",
    "default_max_tokens": r"max.?(?:\w+_)?tokens|maximum tokens",
}
_RANGE_PHRASE = r"(?:out of range|(?:must|should) be (?:[<>]|less|greater|between|at least|at most|in ))"
_PREFILL_PATTERN = re.compile(
    r"(?:not support|unsupported).{0,40}prefill|prefill.{0,60}(?:not (?:supported|allowed)|unsupported"
    r"|incompatible)|ending with an? (?:model|assistant) (?:turn|message)|expected last role"
    r"|(?:must|should) end with an? user|ends? with a user role"
    r"|(?:last|final) (?:message|turn|role).{0,30}(?:must|should).{0,30}user",
    re.I,
)
_QUOTA_PATTERN = re.compile(
    r"insufficient.(?:quota|credits|balance)|billing_hard_limit|credit balance is too low"
    r"|reached your specified .{0,20}usage limits|spending limit|budget.exceeded|per.?day",
    re.I,
)
_CLIENT_PACKAGES = ("openai", "anthropic", "google", "httpx", "httpx2")
_REASONING_WITH_TOOLS_PATTERN = re.compile(r"tools.{0,40}reasoning.effort|reasoning.effort.{0,60}tools", re.I)


def get_status_code(error: BaseException) -> object:
    return getattr(error, "status_code", None) or getattr(error, "code", None)


def is_rejected(error: BaseException) -> bool:
    """Return whether `error` is an HTTP error other than a timeout, after which the model may have run."""
    status = get_status_code(error)
    return status in range(400, 600) and status not in (408, 504, 524)


def _get_error_text(error: BaseException) -> str:
    """Return the message and body of `error` if its status is 400 or 422, else an empty string."""
    if get_status_code(error) not in (400, 422):
        return ""
    body = getattr(error, "body", None) or getattr(error, "details", None)
    return f"{error} {json.dumps(body, default=str)}"


def is_format_rejected(error: BaseException) -> bool:
    text = _get_error_text(error)
    has_other_cause = (
        _CONTEXT_LENGTH_PATTERN.search(text) or is_filtered(error) or get_failed_generation(error) is not None
    )
    return not has_other_cause and _FORMAT_PATTERN.search(text) is not None


def is_format_unsupported(error: BaseException) -> bool:
    """Return whether the model supports no schema in this format, as opposed to rejecting one schema."""
    text = _get_error_text(error)
    return _UNSUPPORTED_FEATURE_PATTERN.search(text) is not None and not _INVALID_SCHEMA_PATTERN.search(text)


def is_optional_param_rejected(error: BaseException, name: str) -> bool:
    """Return whether `error` mentions the parameter `name`, or the value that the library gives it."""
    return re.search(_OPTIONAL_PARAM_PATTERNS.get(name, name), _get_error_text(error), re.I) is not None


def is_logprobs_rejected(error: BaseException) -> bool:
    """Return whether `error` is about log probabilities. OpenAI uses status 403 for reasoning models."""
    text = str(error) if get_status_code(error) == 403 else _get_error_text(error)
    return re.search(r"(?i)log.?prob", text) is not None


def is_param_unsupported(error: BaseException, name: str) -> bool:
    """Return whether `error` says that the model does not take the parameter `name`, or only its default."""
    name_pattern = rf"\b{name.replace('_', '_?')}\b"  # Some APIs report it in camel case.
    pattern = rf"{_UNSUPPORTED_PREFIX}\W{{1,8}}{name_pattern}|{name_pattern}\W{{1,12}}{_UNSUPPORTED_SUFFIX}"
    text = _get_error_text(error)
    is_out_of_range = re.search(rf"{name_pattern}.{{0,40}}{_RANGE_PHRASE}", text, re.I)
    return not is_out_of_range and re.search(pattern, text, re.I) is not None


def is_prefill_rejected(error: BaseException) -> bool:
    return _PREFILL_PATTERN.search(_get_error_text(error)) is not None


def is_reasoning_with_tools_rejected(error: BaseException) -> bool:
    return _REASONING_WITH_TOOLS_PATTERN.search(_get_error_text(error)) is not None


def is_reasoning_effort_rejected(error: BaseException) -> bool:
    return is_reasoning_with_tools_rejected(error) or is_param_unsupported(error, "reasoning_effort")


def is_filtered(error: BaseException) -> bool:
    """Return whether a content filter caused `error`: Azure's 400, or the error of the SDK's `.parse()`."""
    return type(error).__name__ == "ContentFilterFinishReasonError" or bool(
        _CONTENT_FILTER_PATTERN.search(_get_error_text(error))
    )


def is_truncated(error: BaseException) -> bool:
    """Return whether the SDK's `.parse()` raised `error` for a reply that reached the token limit."""
    return type(error).__name__ == "LengthFinishReasonError"


def get_failed_generation(error: BaseException) -> str | None:
    """Return the reply that Groq rejected with a 400 for violating the schema, or None for other errors."""
    if "json_validate_failed" not in _get_error_text(error):
        return None
    with contextlib.suppress(AttributeError, LookupError, TypeError):
        return str(error.body["failed_generation"])  # type: ignore[attr-defined]
    return ""


def is_key_rejected(error: BaseException) -> bool:
    """Return whether `error` reports an invalid API key. Gemini and xAI use status 400 for that."""
    if 401 in (getattr(error, "status_code", None), getattr(error, "code", None)):
        return True
    return _INVALID_KEY_PATTERN.search(_get_error_text(error)) is not None


def is_quota_exhausted(error: BaseException) -> bool:
    """Return whether `error` reports a lack of credit or of daily quota, as opposed to a rate limit."""
    status = get_status_code(error)
    if status not in (400, 403, 429):
        return status == 402
    body = getattr(error, "body", None) or getattr(error, "details", None)
    return _QUOTA_PATTERN.search(f"{error} {body}") is not None


def is_provider_error(error: BaseException) -> bool:
    """Return whether `error` comes from a provider or the network, and not from the user's code."""
    package = type(error).__module__.partition(".")[0]
    return (
        bool(get_status_code(error))
        or isinstance(error, OSError | ProviderError)
        or package in _CLIENT_PACKAGES
    )
