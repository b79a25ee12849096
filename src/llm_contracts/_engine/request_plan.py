"""The request plan of one attempt: what is added to the task, and how the reply is parsed."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile
from typing import Any

from pydantic import create_model

from .. import _prompt_templates as templates
from .._contracts.strategies import Turn, get_disclosed_violations
from .._messages import Additions
from .._parsing.content_loss import DROPPED_CONTENT_NAME
from .._parsing.context import ParseContext
from .._parsing.errors import ParseError
from .._parsing.output_type import OutputType, ResponseSchema
from .._parsing.parser import ParseResult
from .._parsing.patch import Patch
from .._parsing.paths import format_path
from .._parsing.schema import format_annotations
from .._parsing.syntax import parse_strict_json
from .._types import Attempt, Violation, is_confidential
from .._values import to_text
from .state import CallState
from .text_tool_calls import CALL_IN_TEXT_NAME

_QUOTED_VALUE = re.compile(r"""['"]|\d{7}""")
_NO_CHANGE = re.compile(r"(?i)(?:|n/a|null|unchanged|same|no (?:changes?|revisions?)(?: \w+){0,2})\.?")


@dataclass
class RequestPlan:
    approach: str
    additions: Additions
    output: OutputType
    """The type that the reply is parsed as: the function's output type, or a review of it."""
    response_schema: ResponseSchema | None = None
    """The form to negotiate with the provider, if the runtime sends the request."""
    narrowed_schema: ResponseSchema | None = None
    """`form` with fewer allowed values. It is sent instead of `form`, unless the provider rejects it."""
    patch: Patch | None = None
    baseline: Attempt | None = None
    """The answer whose valid content the reply has to keep."""

    def parse_reply(self, reply: str, context: ParseContext) -> ParseResult:
        if self.patch:
            return self.patch.parse_reply(reply, self.output.build_parser(context))
        if self.response_schema is self.output.response_schema:
            return self.output.parse_reply(reply, context)
        return replace(self.output.build_parser(context), is_enveloped=True).parse_reply(reply)


def build_request_plan(call: CallState, turn: Turn, is_sent_by_runtime: bool) -> RequestPlan:
    output = call.contract.output
    violations = _get_feedback_violations(turn.previous) if turn.previous else []
    stable: dict[str, Any] = {}
    if output.schema not in (None, {"type": "string"}):
        stable["schema"] = output.schema
    if rules := call.rules:
        has_builtin_checks = bool(call.contract.builtin_conditions)
        stable["rules"] = (
            call.contract.format_rules(call.arguments, use_stable_form=True) if has_builtin_checks else rules
        )
    if output.schema and not output.response_schema and (remarks := format_annotations(output.schema)):
        rules = [templates.format_text_constraints(remarks), *rules]
    form = output.response_schema
    if form and is_sent_by_runtime:
        form = form.object_rooted
    schema_text = form.prompt_text if form else None
    suffix = templates.format_instructions(rules, schema_text)
    has_tools = is_sent_by_runtime and call.prompt is not None and bool(call.prompt.tools)
    if has_tools and schema_text:
        suffix = templates.format_final_answer_instructions(suffix)
    previous = turn.previous
    is_discarded = (
        previous is not None
        and any(violation.name == DROPPED_CONTENT_NAME for violation in previous.violations)
        and any(attempt.answer for attempt in call.attempts)
    )
    is_call_in_text = any(violation.name == CALL_IN_TEXT_NAME for violation in violations)
    if previous is not None and is_call_in_text and call.transcript.turns:  # A model would copy the call.
        exchange = (templates.WITHHELD_ANSWER, templates.CALL_IN_TEXT)
        additions = Additions(suffix, exchange, stable | {"repairing": previous.reply})
        return RequestPlan("stress", additions, output, form)
    # After a tool turn, a library message can only follow an answer.
    if previous is None or (call.transcript.turns and not (previous.original_answer or is_discarded)):
        return RequestPlan(turn.approach, Additions(suffix, (), stable), output, form)

    if turn.approach == "review":
        review = _build_review_output(output)
        assert review.response_schema
        stable |= {"criteria": turn.criteria, "reviewing": previous.reply}
        request = templates.format_review_request(
            turn.criteria, violations, review.response_schema.prompt_text, _is_nullable(output)
        )
        return RequestPlan(
            "review",
            Additions(suffix, (previous.original_answer, request), stable),
            review,
            review.response_schema,
        )

    stable["repairing"] = previous.reply
    unparsed_attempts = list(takewhile(lambda attempt: not attempt.answer, reversed(call.attempts)))
    is_patch_lost = any(attempt.approach == "patch" for attempt in unparsed_attempts)
    if is_patch_lost or is_discarded:
        # The violations of the last parsable answer remain. Request the whole answer again.
        last_parsed_attempt = call.attempts[-len(unparsed_attempts) - 1]
        feedback = _get_feedback_violations(last_parsed_attempt) + (violations if is_discarded else [])
        if call.transcript.turns:
            request = _join_lines(
                templates.format_revision_request(feedback, rules),
                templates.format_instructions([], schema_text),
            )
            additions = Additions(suffix, (templates.WITHHELD_ANSWER, request), stable, repaired_answer="")
        else:
            additions = Additions(templates.format_emphasized_instructions(suffix, feedback), (), stable)
        return RequestPlan(
            "stress", additions, output, form, baseline=last_parsed_attempt if is_patch_lost else None
        )
    # A body that calls its own client may parse the reply itself, and would take a patch for the answer.
    can_patch = (
        is_sent_by_runtime
        and not has_tools
        and not call.is_streaming
        and not is_confidential(previous)
        and len(violations) == sum(not violation.is_shadow for violation in previous.violations)
    )
    if (
        can_patch
        and output.response_schema
        and (patch := Patch.build_if_applicable(output.response_schema, previous, violations))
    ):
        stable["fields"] = list(map(format_path, patch.paths))
        # The rules that passed are listed too, since repairing one may violate another.
        suffix = templates.format_patch_request(
            patch.response_schema.prompt_text, patch.ambiguous_items, bool(patch.removable_paths)
        )
        violated_rules = {violation.rule for violation in violations}
        suffix = "\n".join([suffix, *(rule for rule in rules if rule not in violated_rules)])
        if previous.approach == "patch":
            exchange = (
                templates.quote_value(patch.invalid_values),
                templates.format_revision_request(violations, []),
            )
            additions = Additions(suffix, exchange, stable)
        else:
            stripped_violations = [_strip_optional_reason(violation) for violation in violations]
            additions = Additions(
                templates.format_emphasized_instructions(suffix, stripped_violations), (), stable
            )
        return RequestPlan("patch", additions, output, patch.response_schema, patch=patch)
    # The task's suffix must not change, since tool turns follow it.
    if previous.original_answer and (has_tools or call.transcript.turns):
        request = _join_lines(
            templates.format_revision_request(violations, rules),
            templates.format_instructions([], schema_text),
        )
        is_withheld = is_confidential(previous)
        exchange = (templates.WITHHELD_ANSWER if is_withheld else previous.original_answer, request)
        additions = Additions(suffix, exchange, stable, repaired_answer=previous.original_answer)
        return RequestPlan("revise", additions, output, form, baseline=None if is_withheld else previous)
    if turn.approach == "stress" or is_confidential(previous):
        return RequestPlan(
            "stress",
            Additions(templates.format_emphasized_instructions(suffix, violations), (), stable),
            output,
            form,
        )
    # The violated rules move to the end. If an invalid answer follows them, a model infers that it is valid.
    request = templates.format_revision_request(violations, rules)
    suffix = templates.format_instructions([], schema_text)
    if suffix and any(violation.kind == "type" for violation in violations):
        suffix, request = "", f"{request}\n{suffix}"
    elif suffix:
        request = f"{request} {templates.JSON_ONLY}"
    exchange = (previous.original_answer, request)
    return RequestPlan("revise", Additions(suffix, exchange, stable), output, form, baseline=previous)


def _get_feedback_violations(attempt: Attempt) -> list[Violation]:
    """Return the violations disclosed to the model, with no reason that quotes a confidential answer."""
    violations = get_disclosed_violations(attempt)
    if not is_confidential(attempt):
        return violations
    # A reason starts with its path, which may be a key of the answer.
    return [
        replace(violation, reason="")
        if any(violation.paths) or _QUOTED_VALUE.search(violation.reason)
        else violation
        for violation in violations
    ]


def _join_lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))


def _strip_optional_reason(violation: Violation) -> Violation:
    """Return `violation` without its reason, unless the repair needs it.

    In a long answer, a model copies the invalid value that it is shown, or aims just within the limit.
    """
    is_needed = violation.kind == "type" or violation.rule_is_source or violation.may_be_hallucinated
    return violation if is_needed else replace(violation, reason="")


def _is_nullable(output: OutputType) -> bool:
    return output.response_schema is not None and output.root_node.is_nullable


def _is_no_change_text(revision: object) -> bool:
    return isinstance(revision, str) and _NO_CHANGE.fullmatch(revision.strip()) is not None


def extract_revision(review: ParseResult, output: OutputType) -> ParseResult | None:
    """Return the revised answer in `review`, or None if the answer is unchanged."""
    revision = review.value.revision
    means_none = _is_nullable(output) and "revision" in review.value.model_fields_set
    if (revision is None and not means_none) or (review.value.done and _is_no_change_text(revision)):
        if not review.value.done:
            raise ParseError(templates.NEITHER_DONE_NOR_REVISED)
        return None
    raw_revision = parse_strict_json(review.answer)["revision"]
    return replace(
        review,
        value=revision,
        needs_compaction=False,
        answer_text=to_text(raw_revision)
        if type(raw_revision) is str
        else templates.quote_value(raw_revision),
    )


@lru_cache(maxsize=128)
def _build_review_output(output: OutputType) -> OutputType:
    if output.is_sdk_response:
        raise TypeError("Reflect revises an answer, not an SDK's response. Declare one with @ensures(Type).")
    answer: Any = str if output.is_any else output.type
    return OutputType(
        create_model("Review", review=(str, ...), done=(bool, ...), revision=(answer | None, None))
    )
