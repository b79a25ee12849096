"""Building the `Request` for one round of an attempt."""

import re
from dataclasses import asdict, replace

from .. import _prompt_templates as templates
from .._messages import Additions
from .._providers.base import Request
from .._providers.gemini import strip_calling_config
from .attempt_state import AttemptState
from .prompt_spec import PromptSpec
from .request_plan import RequestPlan
from .routes import Route
from .tools import can_run_tools


def add_logprobs(attempt_state: AttemptState, plan: RequestPlan) -> RequestPlan:
    """Return `plan` marked as a request for log probabilities, if they may be the confidence signal."""
    escalation = attempt_state.call.escalation
    if not escalation or escalation.signal not in (None, "logprobs") or attempt_state.is_for_confidence:
        return plan
    return replace(
        plan, additions=replace(plan.additions, stable_form=plan.additions.stable_form | {"logprobs": True})
    )


def add_tool_specs(additions: Additions, prompt: PromptSpec, route: Route) -> Additions:
    if not prompt.tools:
        return additions
    specs = [asdict(tool.spec) for tool in prompt.tools.values()]
    recorded_specs = [asdict(tool.recorded_spec) for tool in prompt.tools.values()]
    suffix = additions.suffix
    if not route.provider.supports_tools:
        suffix = "\n".join(filter(None, [templates.format_text_tool_instructions(specs), suffix]))
    return replace(
        additions,
        suffix=suffix,
        stable_form=additions.stable_form | {"tools": [*recorded_specs, *prompt.params.get("tools", ())]},
    )


def build_request(attempt_state: AttemptState, route: Route, plan: RequestPlan) -> Request:
    call, prompt = attempt_state.call, attempt_state.call.prompt
    assert prompt
    # An answer must not be shown before its confidence is known.
    is_streamed = call.is_streaming and plan.approach != "review" and not call.escalation
    params, logprobs = route.params, "logprobs" in plan.additions.stable_form
    if attempt_state.is_for_confidence and params.get("temperature") == 0:  # All samples would agree.
        params = {name: value for name, value in params.items() if name != "temperature"}
    if not prompt.tools:
        return Request(
            route.model,
            attempt_state.messages,
            params,
            plan.response_schema,
            is_streamed,
            narrowed_schema=plan.narrowed_schema,
            logprobs=logprobs,
        )
    if call.transcript.round_count:  # A forced `tool_choice` would force a call in every round.
        params = {name: value for name, value in params.items() if not _is_forced_tool_choice(name, value)}
        if "tool_config" not in params and (config := strip_calling_config(route.params.get("tool_config"))):
            params["tool_config"] = config
    specs = tuple(tool.spec for tool in prompt.tools.values())
    # Many servers cannot call a tool when the request has a response format.
    can_call_tools = can_run_tools(attempt_state)
    return Request(
        route.model,
        attempt_state.messages,
        params,
        None if can_call_tools else plan.response_schema,
        is_streamed,
        specs,
        can_call_tools,
        logprobs=logprobs,
    )


def _is_forced_tool_choice(name: str, value: object) -> bool:
    is_choice = name in ("tool_choice", "tool_config")
    return is_choice and not re.search(r"""(?i)['"](?:auto|none)['"]""", repr(value))
