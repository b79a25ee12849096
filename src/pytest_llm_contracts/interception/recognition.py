"""Distinguishing model requests from other HTTP traffic, such as requests to the application under test."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_DEPLOYMENT = r"(?:/deployments/[^/]+)?"
# Maps each API's path pattern to field groups. A request has at least one field of every group.
_FIELDS_BY_PATH: dict[str, tuple[set[str], ...]] = {
    rf"{_DEPLOYMENT}/chat/completions": ({"model"}, {"messages"}),
    rf"{_DEPLOYMENT}/(?:completions|images/(?:generations|edits))": ({"model"}, {"prompt"}),
    rf"{_DEPLOYMENT}/(?:embeddings|moderations|audio/speech)": ({"model"}, {"input"}),
    rf"{_DEPLOYMENT}/rerank": ({"model"}, {"query"}, {"documents"}),
    rf"{_DEPLOYMENT}/audio/(?:transcriptions|translations)": ({"model"}, {"file"}),
    r"(?:^|(?<=/v1)|(?<=/openai))/responses(?:/compact|/input_tokens)?": ({"model"}, {"input"}),
    r"/v1/messages(?:/count_tokens)?": ({"model"}, {"messages"}),
    r"/(?:models|tunedModels|endpoints)/[^/]+:(?:generateContent|streamGenerateContent|countTokens"
    r"|embedContent|batchEmbedContents|predict|rawPredict|streamRawPredict)": (
        {"contents", "content", "requests", "instances", "messages", "generateContentRequest"},
    ),
    r"/api/(?:chat|generate|embed)": ({"model"}, {"messages", "prompt", "input"}),
    r"/model/.+/(?:converse|converse-stream|invoke|invoke-with-response-stream)": (
        {"messages", "prompt", "inputText", "texts", "taskType", "text_prompts"},
    ),
}
_SDK_USER_AGENT = re.compile(
    r"(?i)(?:OpenAI|Anthropic\w*|Groq|Cerebras|Together)/Python|google-genai-sdk/|ollama-python/"
    r"|mistral-client-python/|cohere/|litellm/|pydantic-ai/|Botocore/"
)
_MODEL_FIELDS = {"model", "model_id", "modelId", "model_name", "agent", "agent_id", "engine"}
_PROMPT_FIELDS = {
    "messages",
    "message",
    "contents",
    "prompt",
    "input",
    "inputs",
    "instances",
    "texts",
    "documents",
}
_SAMPLING_FIELDS = {
    *("max_tokens", "max_new_tokens", "max_output_tokens", "n_predict", "temperature"),
    *("parameters", "generation_config", "sampling_params"),
}
_MIN_SUBSTRING_LENGTH = 12


def compile_endpoint_pattern(extra_patterns: Sequence[str], include_known: bool = True) -> re.Pattern[str]:
    """Compile a pattern for the path suffix that names the endpoint. The prefix is part of the base URL."""
    patterns = [*_FIELDS_BY_PATH, *extra_patterns] if include_known else list(extra_patterns)
    if not patterns:
        patterns = ["(?!)"]  # Never matches.
    return re.compile("(" + "|".join(f"(?:{pattern})" for pattern in patterns) + ")/?$")


def is_from_sdk(headers: Mapping[str, object]) -> bool:
    return any(
        name.lower() == "user-agent" and _SDK_USER_AGENT.search(str(value)) for name, value in headers.items()
    )


def parse_fields(body: bytes | None) -> dict[str, Any]:
    """Return the fields of a JSON body, or the names of those of a multipart form."""
    try:
        data = json.loads(body or b"")
    except ValueError, RecursionError:
        return dict.fromkeys(name.decode() for name in re.findall(rb'form-data; name="(\w+)"', body or b""))
    return data if isinstance(data, dict) else {}


def has_api_shape(path: str, fields: Mapping[str, object]) -> bool:
    """Return whether `path` is that of a known API, and `fields` are those of its requests."""
    names = fields.keys() | ({"model"} if "/deployments/" in path else set())
    return any(
        re.search(rf"(?:{pattern})/?$", path) and all(names & group for group in groups)
        for pattern, groups in _FIELDS_BY_PATH.items()
    )


def has_model_and_prompt(fields: Mapping[str, object]) -> bool:
    return bool(fields.keys() & _MODEL_FIELDS and fields.keys() & _PROMPT_FIELDS)


def is_generation_request(fields: dict[str, Any]) -> bool:
    """Return whether `fields` resemble a model request. This loose test is for contracted bodies only."""
    nested_objects = [value for value in fields.values() if isinstance(value, dict)]
    return has_model_and_prompt(fields) or any(map(_has_generation_fields, [fields, *nested_objects]))


def contains_text(body: bytes | None, texts: Sequence[str]) -> bool:
    """Return whether the JSON `body` contains one of `texts`, which `with_contract` added to a prompt."""
    if not texts:
        return False
    try:
        data = json.loads(body or b"")
    except ValueError, RecursionError:
        return False
    return any(
        string == text or (len(text) >= _MIN_SUBSTRING_LENGTH and text in string)
        for string in _iter_strings(data)
        for text in texts
    )


def _has_generation_fields(fields: dict[str, Any]) -> bool:
    prompts = [fields[name] for name in fields.keys() & _PROMPT_FIELDS]
    first_messages = [prompt[0] for prompt in prompts if isinstance(prompt, list) and prompt]
    if any(isinstance(message, dict) and message.keys() & {"role", "parts"} for message in first_messages):
        return True
    return "prompt" in fields or bool(prompts and fields.keys() & _SAMPLING_FIELDS)


def _iter_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_strings(item)
