"""Token usage, for live responses and for the plugin's recordings.

`read_usage` builds the `Usage`. The other functions only translate their input into its field names.
"""

from collections.abc import Iterable
from typing import Any

from .._types import Usage
from .fields import bind_getter, get_field

_CHARACTERS_PER_TOKEN = 4
_FIELD_ALIASES = {
    # Gemini
    "promptTokenCount": "prompt_token_count",
    "toolUsePromptTokenCount": "tool_use_prompt_token_count",
    "candidatesTokenCount": "candidates_token_count",
    "thoughtsTokenCount": "thoughts_token_count",
    "totalTokenCount": "total_token_count",
    "cachedContentTokenCount": "cached_content_token_count",
    # Bedrock
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "totalTokens": "total_tokens",
    "cacheReadInputTokens": "cache_read_input_tokens",
    "cacheWriteInputTokens": "cache_creation_input_tokens",
    # Ollama
    "prompt_eval_count": "prompt_tokens",
    "eval_count": "output_tokens",
}
# Anthropic's top-level counts exclude iterations of these types.
_EXCLUDED_ITERATION_TYPES = ("compaction", "advisor_message")


def read_usage(usage: object) -> Usage:
    """Return the token counts in `usage`, which has OpenAI's, Anthropic's or LangChain's field names."""
    field = bind_getter(usage)
    input_tokens = _select_count(field("prompt_tokens"), field("input_tokens"))
    output_tokens = _select_count(field("completion_tokens"), field("output_tokens"))
    total_tokens = _select_count(field("total_tokens"))
    if input_tokens is None or output_tokens is None:
        return Usage(input_tokens, output_tokens, total_tokens)
    details = field("prompt_tokens_details") or field("input_tokens_details") or field("input_token_details")
    cache_read = _select_count(field("cache_read_input_tokens")) or 0
    cache_write = _select_count(field("cache_creation_input_tokens")) or 0
    if details is not None:
        cache_read = get_field(details, "cached_tokens") or get_field(details, "cache_read") or cache_read
        cache_write = (
            get_field(details, "cache_write_tokens") or get_field(details, "cache_creation") or cache_write
        )
    elif field("prompt_tokens") is None:  # Anthropic's `input_tokens` excludes cached tokens.
        input_tokens += cache_read + cache_write
    total_tokens = total_tokens or input_tokens + output_tokens
    # Gemini's and xAI's Chat Completions endpoints count reasoning only in the total.
    output_tokens = max(output_tokens, total_tokens - input_tokens)
    counts = Usage(input_tokens, output_tokens, total_tokens, cache_read, cache_write)
    if not isinstance(iterations := field("iterations"), list):
        return counts
    excluded = [item for item in iterations if get_field(item, "type") in _EXCLUDED_ITERATION_TYPES]
    return Usage.from_sum([counts, *map(read_usage, excluded)])


def read_gemini_usage(metadata: Any) -> Usage:
    """Return the token counts in Gemini's `usage_metadata`, which may be None."""
    field = bind_getter(metadata)
    if field("prompt_token_count") is None:
        return Usage()
    counts = {
        "prompt_tokens": field("prompt_token_count") + (field("tool_use_prompt_token_count") or 0),
        "output_tokens": (field("candidates_token_count") or 0) + (field("thoughts_token_count") or 0),
        "total_tokens": field("total_token_count"),
        "cache_read_input_tokens": field("cached_content_token_count"),
    }
    return read_usage(counts)


def read_event_usage(events: Iterable[dict[str, Any]]) -> tuple[str | None, Usage]:
    """Return the model name and token counts in the JSON `events` of any API. The last value of each wins."""
    model = None
    counts: dict[str, Any] = {}
    for event in events:
        for body in (event, event.get("message"), event.get("response"), event.get("x_groq")):
            if isinstance(body, dict):
                model = body.get("model") or body.get("modelVersion") or model
                counts |= _extract_counts(body)
    if "total_tokens" in counts and "prompt_tokens" in counts and "completion_tokens" not in counts:
        # An embedding has no output count.
        counts["output_tokens"] = counts["total_tokens"] - counts["prompt_tokens"]
    usage = read_gemini_usage(counts) if "prompt_token_count" in counts else read_usage(counts)
    return model if isinstance(model, str) else None, usage


def _extract_counts(body: dict[str, Any]) -> dict[str, Any]:
    """Return the usage fields of `body`, under the names that `read_usage` or `read_gemini_usage` accepts."""
    usage = body.get("usage") or body.get("usageMetadata")
    if not usage and "eval_count" in body:  # Ollama's counts are top-level fields.
        usage = body
    if not isinstance(usage, dict):
        return {}
    counts: dict[str, Any] = usage
    return {_FIELD_ALIASES.get(name, name): count for name, count in counts.items() if count is not None}


def _select_count(value: object, fallback: object = None) -> int | None:
    """Return the first of `value` and `fallback` that is an int, or None."""
    if type(value) is int:
        return value
    return fallback if type(fallback) is int else None


def estimate_token_count(text: str) -> int:
    return 1 + len(text) // _CHARACTERS_PER_TOKEN
