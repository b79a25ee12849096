"""Adjusting a request plan: restricting the model to values that can pass, and varying a repeat."""

from dataclasses import replace

from .. import _prompt_templates as templates
from .._contracts.strategies import Repair
from .._effects import Steps
from .._parsing.narrowing import MAX_CHOICE_COUNT, Narrowing, narrow_schema
from .._parsing.schema import ENVELOPE_KEY
from .._types import is_confidential
from .attempt_state import AttemptState
from .check_contexts import build_answer_context, get_model_inputs
from .request_plan import RequestPlan


def narrow_request_plan(attempt_state: AttemptState, plan: RequestPlan) -> Steps[RequestPlan]:
    contract = attempt_state.call.contract
    narrowings: list[Narrowing] = []
    recorded_choices: dict[str, list[object]] = {}
    lines = []
    for condition in contract.builtin_conditions:
        if not condition.can_narrow:
            continue
        with attempt_state.call.limits.enter_scope():
            choices = condition.check.choices(
                (yield from condition.prepare_source(build_answer_context(attempt_state, None)))
            )
        if not choices or len(choices) > MAX_CHOICE_COUNT:
            continue
        steps = condition.selector.resolve_type(contract.answer_type_node)[1]
        is_enveloped = contract.output.response_schema is not plan.response_schema
        narrowings.append(((ENVELOPE_KEY, *steps) if is_enveloped else steps, tuple(choices)))
        if condition.source is not None:  # The choices may differ between calls with the same task.
            recorded_choices[condition.stable_form] = recorded_choices.get(
                condition.stable_form, []
            ) + templates.to_prompt_data(choices)
        # A schema only prevents an invalid choice. To choose correctly, the model needs them in the prompt.
        input_text = "\n".join([*get_model_inputs(attempt_state), *plan.additions.texts])
        if not all(
            str(choice) in input_text or templates.quote_value(choice) in input_text for choice in choices
        ):
            lines.append(
                templates.prefix_with_path(condition.selector.text, templates.format_choices_rule(choices))
            )
    if not narrowings:
        return plan
    additions = replace(
        plan.additions,
        suffix="\n".join(filter(None, [plan.additions.suffix, *lines])),
        stable_form=plan.additions.stable_form | ({"choices": recorded_choices} if recorded_choices else {}),
    )
    if plan.response_schema is None or plan.approach in ("patch", "review"):
        return replace(plan, additions=additions)
    return replace(plan, additions=additions, narrowed_schema=narrow_schema(plan.response_schema, narrowings))


def vary_repeated_request(attempt_state: AttemptState, plan: RequestPlan) -> RequestPlan:
    """Return `plan`, changed if it repeats a request at temperature 0, which would repeat the reply."""
    call, policy = attempt_state.call, attempt_state.call.contract.policy
    assert call.prompt
    if not call.stage_attempts or attempt_state.is_for_confidence:
        return plan
    if call.prompt.params.get("temperature") != 0 or call.transcript.turns:
        return plan
    is_new_model = attempt_state.number <= len(policy.models) and not call.escalation
    if type(policy.strategy) is not Repair or is_new_model:
        return plan
    messages = tuple(plan.additions.apply_to(attempt_state.task))
    if all(attempt.messages != messages for attempt in call.attempts):
        return plan
    replies = list(
        dict.fromkeys(
            attempt.original_answer
            for attempt in call.attempts
            if attempt.original_answer and not is_confidential(attempt)
        )
    )
    if not any(attempt.original_answer for attempt in call.attempts):
        return plan
    suffix = "\n".join(
        filter(
            None,
            [plan.additions.suffix, templates.format_different_answer_request(replies, len(call.attempts))],
        )
    )
    return replace(plan, additions=replace(plan.additions, suffix=suffix))
