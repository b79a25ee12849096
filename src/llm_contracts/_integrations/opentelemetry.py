"""OpenTelemetry spans. They include no prompts or replies unless `trace_content` is set."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, override

from .._contracts.conditions import Condition
from .._engine.attempt_state import AttemptState
from .._engine.state import CallState
from .._hooks import Call, Trial, hookimpl
from .._integration_registry import Integration, register_integration
from .._messages import Message, get_content_parts
from .._providers.attachments import is_text, parse_attachment
from .._secrets import REDACTED
from .._types import Attempt, Outcome, Usage, is_confidential

# Each platform's name in the GenAI conventions, with patterns for its client classes and its hosts.
_PLATFORMS = (
    ("azure.ai.openai", r"AzureOpenAI|AzureModuleClient", r"\.(?:openai|cognitiveservices)\.azure\.\w+$"),
    ("azure.ai.inference", r"Foundry", r"\.ai\.azure\.\w+$"),
    ("aws.bedrock", r"Bedrock", r"^bedrock-[\w.-]+\.(?:amazonaws\.com|api\.aws)$"),
    ("gcp.vertex_ai", r"Vertex", r"aiplatform\.(?:[\w.-]+\.)?googleapis\.com$"),
)


@register_integration
class OpenTelemetryIntegration(Integration):
    package = "opentelemetry"

    @override
    def create_plugin(self) -> OpenTelemetryPlugin:
        return OpenTelemetryPlugin()


class OpenTelemetryPlugin:
    """Creates a span per call and a child span per attempt, once the application sets a tracer provider."""

    def __init__(self) -> None:
        self._spans: dict[Call | Trial, Any] = {}

    @property
    def _trace(self) -> Any:
        return sys.modules.get("opentelemetry.trace")

    def _llm_contracts_is_idle(self) -> bool:
        trace = self._trace
        return not hasattr(trace, "use_span") or isinstance(
            trace.get_tracer_provider(), trace.ProxyTracerProvider
        )

    @hookimpl
    def llm_contracts_call_started(self, call: Call) -> None:
        if not self._llm_contracts_is_idle():
            self._start_span(call, f"contract {call.name}", None, {"code.function.name": call.name})

    @hookimpl
    def llm_contracts_attempt_started(self, trial: Trial) -> None:
        if parent := self._spans.get(trial.call):
            context = self._trace.set_span_in_context(parent)
            self._start_span(
                trial, f"attempt {trial.number}", context, {"llm_contracts.attempt": trial.number}
            )

    @hookimpl
    def llm_contracts_around(self, trial: Trial) -> AbstractContextManager[Any] | None:
        # The span is current only while the body or a request runs, never in a stream consumer's code.
        span = self._get_span(trial)
        if not span:
            return None
        context: AbstractContextManager[Any] = self._trace.use_span(
            span, record_exception=False, set_status_on_exception=False
        )
        return context

    @hookimpl
    def llm_contracts_around_tool(self, trial: Trial, name: str) -> AbstractContextManager[Any] | None:
        parent = self._get_span(trial)
        return self._open_tool_span(parent, name) if parent else None

    @contextmanager
    def _open_tool_span(self, parent: Any, name: str) -> Iterator[None]:
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        with self._trace.get_tracer("llm_contracts").start_as_current_span(
            f"execute_tool {name}",
            self._trace.set_span_in_context(parent),
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except Exception as error:
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(self._trace.StatusCode.ERROR)
                raise

    @hookimpl
    def llm_contracts_checked(self, trial: Trial, check: Condition, passed: bool) -> None:
        if span := self._get_span(trial):
            _add_evaluation_event(span, check.public_name, passed)

    @hookimpl
    def llm_contracts_attempt_finished(self, trial: Trial, attempt: Attempt | None) -> None:
        span = self._spans.pop(trial, None)
        if span and attempt:
            for name in dict.fromkeys(v.name for v in attempt.violations if v.kind not in ("check", "judge")):
                _add_evaluation_event(span, name, False)
            span.set_attributes(
                _drop_none_values(
                    _build_usage_attributes("gen_ai", attempt.usage)
                    | _build_request_attributes(trial._state, attempt)
                )
            )
        if span:
            span.end()

    @hookimpl
    def llm_contracts_call_finished(self, call: Call, outcome: Outcome[Any]) -> None:
        if span := self._spans.pop(call, None):
            # Backends sum `gen_ai.usage` over spans, so the call span reports only usage outside attempts.
            state: CallState = call._state
            attempt_usage_ids = {
                id(usage) for attempt_state in state.attempt_states for usage in attempt_state.usage
            }
            other_usages = [usage for _, usage in state.usage_records if id(usage) not in attempt_usage_ids]
            totals = _build_usage_attributes("llm_contracts", outcome.usage)
            if other_usages:
                totals |= _build_usage_attributes("gen_ai", Usage.from_sum(other_usages))
            span.set_attributes(_drop_none_values(totals | {"llm_contracts.attempts": len(outcome.attempts)}))
            if isinstance(outcome.error, Exception):  # Only the type, as the message quotes replies.
                span.set_attribute("error.type", type(outcome.error).__name__)
                span.set_status(self._trace.StatusCode.ERROR)
            span.end()

    def _start_span(self, owner: Call | Trial, name: str, context: Any, attributes: dict[str, Any]) -> None:
        self._spans[owner] = self._trace.get_tracer("llm_contracts").start_span(
            name, context, attributes=attributes
        )

    def _get_span(self, trial: Trial) -> Any:
        return self._spans.get(trial) or self._spans.get(trial.call)


def _add_evaluation_event(span: Any, name: str, passed: bool) -> None:
    result = {
        "gen_ai.evaluation.name": name,
        "gen_ai.evaluation.score.label": "pass" if passed else "fail",
        "gen_ai.evaluation.score.value": float(passed),
    }
    span.add_event("gen_ai.evaluation.result", result)


def _drop_none_values(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _build_usage_attributes(namespace: str, usage: Usage) -> dict[str, Any]:
    return {
        f"{namespace}.usage.input_tokens": usage.input_tokens,
        f"{namespace}.usage.output_tokens": usage.output_tokens,
        f"{namespace}.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
        f"{namespace}.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
    }


def _build_request_attributes(state: AttemptState, attempt: Attempt) -> dict[str, Any]:
    provider, model = state.provider_and_model or (None, None)
    is_truncated = any(violation.name == "reply cut off" for violation in attempt.violations)
    finish_reason = "length" if is_truncated else "stop"
    attributes: dict[str, Any] = {"gen_ai.response.model": attempt.model}
    if provider:
        attributes |= {
            "gen_ai.operation.name": "generate_content" if provider == "gcp.gemini" else "chat",
            "gen_ai.provider.name": _find_platform(state.client) or provider,
            "gen_ai.request.model": model or None,
            "gen_ai.response.finish_reasons": [finish_reason],
        }
    if state.call.settings.get("trace_content"):
        is_withheld = state.call.contract.is_confidential and not attempt.acceptable
        text = REDACTED if is_withheld or is_confidential(attempt) else attempt.reply
        reply = _to_otel_message({"role": "assistant", "content": text}) | {"finish_reason": finish_reason}
        attributes["gen_ai.input.messages"] = json.dumps(
            list(map(_to_otel_message, attempt.messages)), default=str
        )
        attributes["gen_ai.output.messages"] = json.dumps([reply])
    return attributes


def _find_platform(client: object) -> str | None:
    """Return the name of the cloud platform that `client` sends to, or None if it is not one."""
    if getattr(getattr(client, "_api_client", None), "vertexai", None) is True:
        return "gcp.vertex_ai"
    class_names = " ".join(base.__name__ for base in client.__class__.__mro__)
    host = str(getattr(getattr(client, "base_url", None), "host", ""))
    for name, class_pattern, host_pattern in _PLATFORMS:
        if re.search(class_pattern, class_names) or re.search(host_pattern, host):
            return name
    return None


def _to_otel_message(message: Message) -> dict[str, Any]:
    """Convert `message` to the format of OpenTelemetry's GenAI conventions, without attachment bytes."""
    role = message.get("role", "tool")
    if role == "tool":
        response = message.get("content") or message.get("output")
        return {
            "role": role,
            "parts": [
                {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": response}
            ],
        }
    parts: list[dict[str, Any]] = []
    for part in get_content_parts(message):
        if is_text(part):
            parts.append({"type": "text", "content": part["text"]})
        elif attachment := parse_attachment(part):
            location = (
                {"type": "uri", "uri": attachment.url} if attachment.url else {"type": "blob", "content": ""}
            )
            parts.append(
                {
                    **location,
                    "mime_type": attachment.media_type,
                    "modality": attachment.media_type.partition("/")[0],
                }
            )
    for call in message.get("tool_calls") or ():
        parts.append({"type": "tool_call", "id": call["id"], **call["function"]})
    return {"role": "assistant" if role == "model" else role, "parts": parts}
