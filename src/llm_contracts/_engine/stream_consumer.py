"""Consuming a streamed reply, and yielding an update for each chunk.

Invariants: text is yielded only after the early checks have run on it. The connection is closed on every exit
path. A stream that ends without a finish reason is a truncated reply.
"""

from .._effects import Steps
from .._errors import ContractError
from .._parsing.context import ParseContext
from .._parsing.partials import (
    ItemSplitter,
    StreamedText,
    Update,
    add_attribute_access,
    get_item_output_type,
    parse_partial_structure,
)
from .._parsing.reasoning import ReasoningFilter
from .._providers.base import Stream
from .._types import Reply, Violation
from .attempt_state import AttemptState
from .check_contexts import build_answer_context

# Early checks see the whole text so far. Running them only when it has grown by this fraction keeps
# the total cost linear.
_GROWTH_BETWEEN_CHECKS = 1 / 32
_MAX_LENGTH_CHECKED_PER_CHUNK = 500
_MAX_UNMARKED_REASONING_LENGTH = 8000


class EarlyViolationError(Exception):
    def __init__(self, text: str, violations: list[Violation]) -> None:
        self.text, self.violations = text, violations


class _Publisher:
    """Converts a reply's text to updates: without reasoning, and only after the early checks."""

    def __init__(self, attempt: AttemptState, context: ParseContext) -> None:
        self._attempt, self._output = attempt, attempt.call.contract.output
        self._context = context
        # An answer that may still be fixed or tolerated must be read to its end.
        checks = attempt.call.contract.code_conditions
        self._early_checks = [check for check in checks if check.early and not check.is_waivable]
        self._reasoning = ReasoningFilter(keeps_xml=self._output.response_schema is None)
        self._reset_state()

    def _reset_state(self) -> None:
        item = get_item_output_type(self._output)
        self._splitter = ItemSplitter(item, self._context) if item else None
        self._attempt.set_streamed_item_count(0)
        self._text = StreamedText()
        self._buffer = ""
        self._length = 0
        self._early_error: EarlyViolationError | None = None

    def publish_chunk(self, text: str, is_last: bool = False) -> Steps[None]:
        restart_count = self._reasoning.restart_count
        visible_text = self._reasoning.feed(text, is_last)
        if self._reasoning.restart_count > restart_count:
            self._reset_state()
        if self._early_error:
            self._length += len(visible_text)
        else:
            try:
                yield from self._publish_visible_text(visible_text, is_last)
            except EarlyViolationError as error:
                self._early_error = error
        if self._early_error and (is_last or not self._can_be_reasoning(self._early_error)):
            raise self._early_error

    def _can_be_reasoning(self, error: EarlyViolationError) -> bool:
        """Return whether the final attempt waits for a closing tag, the only sign of unmarked reasoning."""
        is_final = self._attempt.number >= self._attempt.call.contract.policy.attempts
        is_final = is_final or not all(violation.repairable for violation in error.violations)
        return (
            is_final and not self._reasoning.has_reasoning and self._length < _MAX_UNMARKED_REASONING_LENGTH
        )

    def _publish_visible_text(self, text: str, is_last: bool) -> Steps[None]:
        attempt = self._attempt
        delta = self._buffer + text
        if self._early_checks and delta:
            is_long = self._length > _MAX_LENGTH_CHECKED_PER_CHUNK
            if is_long and not is_last and len(delta) < self._length * _GROWTH_BETWEEN_CHECKS:
                self._buffer = delta
                return
            yield from self._run_early_checks("".join([*self._text.chunks, delta]))
        if delta:
            self._text.chunks.append(delta)
            self._buffer, self._length = "", self._length + len(delta)
            items = self._splitter.feed(delta) if self._splitter else ()
            if items:
                attempt.set_streamed_item_count(attempt.streamed_item_count + len(items))
            yield Update(attempt.number, delta, self._text, self._output, items)

    def _run_early_checks(self, text: str) -> Steps[None]:
        attempt = self._attempt
        # Trailing space is not part of an answer, and a number at the very end may still grow.
        stable_text = (
            text.rstrip() if self._output.response_schema is None else _strip_incomplete_number(text)
        )
        partial_value = add_attribute_access(parse_partial_structure(stable_text, self._output))
        if partial_value is None:
            return
        for check in self._early_checks:
            try:
                violation = yield from check.find_violation(
                    build_answer_context(attempt, partial_value, is_partial=True)
                )
            except ContractError:
                raise
            except Exception:
                continue  # The check's input has not arrived. It runs again on the whole answer.
            if violation:
                attempt.record_check_result(check, passed=False)
                raise EarlyViolationError(text, [violation])


def _strip_incomplete_number(text: str) -> str:
    is_in_string = text.replace("\\\\", "").replace('\\"', "").count('"') % 2
    return text if is_in_string else text.rstrip("0123456789.-+eE")


def consume_stream(attempt: AttemptState, open_steps: Steps[Stream], context: ParseContext) -> Steps[Reply]:
    stream = yield from open_steps
    publisher = _Publisher(attempt, context)
    try:
        while (chunks := (yield from stream.receive_text())) is not None:
            for text in chunks:
                yield from publisher.publish_chunk(text)
        yield from publisher.publish_chunk("", is_last=True)
    except GeneratorExit:
        raise  # A closing generator cannot yield. The response closes when it is garbage-collected.
    except BaseException:
        yield from stream.close()
        raise
    yield from stream.close()
    return stream.build_reply()
