"""Classification of finish reasons. A reply can be an answer only if its reason is a known success."""

import re
from typing import Any

_SUCCESS_REASONS = (
    "stop",  # OpenAI and compatible servers, Gemini, Ollama
    "completed",  # OpenAI Responses
    "end_turn",  # Anthropic, Bedrock
    "stop_sequence",  # Anthropic, Bedrock, Cohere, Text Generation Inference
    "eos",  # Together, llama.cpp
    "eos_token",  # Text Generation Inference, watsonx
    "complete",  # Cohere
    "finish",  # Amazon Titan
    "finished",
    "stop_criteria_met",
    "endoftext",  # AI21
    "normal",  # Baidu
)
# LangChain concatenates the finish reasons of a stream's chunks, which gives "stopstop".
_SUCCESS_PATTERN = re.compile(f"({'|'.join(_SUCCESS_REASONS)})\\1*")
_TRUNCATION_REASONS = {
    *("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    *("incomplete", "pause_turn", "abort", "insufficient_system_resource", "repetition", "token_limit"),
    *("compaction", "continuation", "too_many_tool_calls"),
}
# Searched for, because Gemini's Chat Completions endpoint adds a prefix.
_INVALID_TOOL_CALL_PATTERN = re.compile(r"(?i)malformed_(?:function_call|tool_use)|unexpected_tool_call")
_INVALID_OUTPUT_PATTERN = re.compile(r"(?i)schema_enforcement_failed|malformed_(?:model_output|response)")
_CONTENT_FILTER_PATTERN = re.compile(
    r"content_filter|refusal|safety|sensitive|prohibited_content|guardrail|recitation|blocklist|spii|model_armor"
)
_TOOL_CALL_REASONS = {"tool_calls", "tool_call", "tool_use", "function_call"}


def is_invalid_tool_call(finish_reason: object) -> bool:
    """Return whether `finish_reason` reports a malformed or undeclared tool call."""
    return _INVALID_TOOL_CALL_PATTERN.search(str(finish_reason)) is not None


def is_invalid_output(finish_reason: object) -> bool:
    """Return whether `finish_reason` reports output that the provider could not parse or validate."""
    return _INVALID_OUTPUT_PATTERN.search(str(finish_reason)) is not None


def parse_finish_reason(finish_reason: object) -> dict[str, Any]:
    """Return the `Reply` fields that `finish_reason` implies. A missing reason counts as success."""
    if finish_reason in _SUCCESS_REASONS or finish_reason in (None, "", "null"):
        return {}
    reason_name = str(getattr(finish_reason, "name", finish_reason))  # Some SDKs give an enum.
    normalized = reason_name.lower()
    if _SUCCESS_PATTERN.fullmatch(normalized):
        return {}
    if normalized in _TRUNCATION_REASONS:
        return {"is_truncated": True, "finish_reason": reason_name}
    if normalized in _TOOL_CALL_REASONS:
        return {"has_tool_call": True}
    if _CONTENT_FILTER_PATTERN.search(normalized):
        return {"refusal": f"the provider stopped the reply ({reason_name})"}
    return {"finish_reason": reason_name}
