"""Provider lookup by client, model name or response object."""

from .._types import Reply
from . import gemini
from .anthropic import AnthropicProvider
from .base import Provider
from .chat import ChatProvider
from .fields import get_field
from .replies import parse_message
from .responses import ResponsesProvider

PROVIDERS_BY_PREFIX: dict[str, type[Provider]] = {
    "openai": ChatProvider,
    "openai-responses": ResponsesProvider,
    "anthropic": AnthropicProvider,
    "google": gemini.GeminiProvider,
}
CALLABLE = "callable"


def split_model(model: str) -> tuple[str | None, str]:
    """Return the provider prefix of `model`, or None, and the model name. `smollm2:1.7b` has no prefix."""
    prefix, _, name = model.partition(":")
    return (prefix, name) if name and prefix in PROVIDERS_BY_PREFIX else (None, model)


def get_sdk_name(prefix: str) -> str:
    return prefix.partition("-")[0]


def detect_sdk(client: object) -> str:
    """Return the SDK name of `client`, detected by duck typing because a proxy may wrap it."""
    if hasattr(get_field(client, "chat"), "completions") or hasattr(get_field(client, "responses"), "create"):
        return "openai"
    if hasattr(get_field(client, "messages"), "create"):
        return "anthropic"
    if hasattr(get_field(client, "models"), "generate_content"):
        return "google"
    if callable(client) and not isinstance(client, type):
        return CALLABLE
    raise TypeError(
        f"client= takes an OpenAI, Anthropic or google.genai client, or a callable on the messages, "
        f"not a {type(client).__name__}. For a LangChain model, pass its `invoke`."
    )


def parse_response(response: object) -> Reply | None:
    """Return the reply in `response`, or None if it is not the response of a supported SDK."""
    if isinstance(response, dict):
        if response.get("type") == "message" and "stop_reason" in response:
            return AnthropicProvider.parse_response(response)
        if response.get("object") == "response" and "output" in response:
            return ResponsesProvider.parse_response(response)
        return ChatProvider.parse_response(response) if response.get("object") == "chat.completion" else None
    classes = {(base.__module__.partition(".")[0], base.__name__) for base in type(response).__mro__}
    if ("openai", "ChatCompletion") in classes or get_field(response, "object") == "chat.completion":
        return ChatProvider.parse_response(response)
    if ("openai", "ChatCompletionMessage") in classes:
        return parse_message(response, None, None, None)
    if ("openai", "Response") in classes:
        return ResponsesProvider.parse_response(response)
    if classes & {("anthropic", "Message"), ("anthropic", "BetaMessage")}:
        return AnthropicProvider.parse_response(response)
    if ("google", "GenerateContentResponse") in classes and hasattr(response, "model_dump"):
        return gemini.parse_chunks([response])
    return None
