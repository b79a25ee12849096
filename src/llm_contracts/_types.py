"""The data classes that describe a call: usage, replies, violations, verdicts, attempts and the outcome."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

from ._redaction import to_redacted_data
from ._secrets import redact_secrets
from ._values import to_json_data

__tracebackhide__ = True
type Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Usage:
    """Token usage. A count is None if any of the requests that it covers did not report it."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cache_read_tokens: int = field(default=0, compare=False, repr=False)
    """The number of `input_tokens` that were read from the provider's cache."""
    cache_write_tokens: int = field(default=0, compare=False, repr=False)

    @staticmethod
    def from_sum(usages: Iterable[Usage]) -> Usage:
        """Return the field-wise sum of `usages`."""
        usages = list(usages)
        if len(usages) == 1:
            return usages[0]
        rows = [(0, 0, 0, 0, 0), *(tuple(vars(usage).values()) for usage in usages)]
        sums: list[Any] = [None if None in column else sum(column) for column in zip(*rows, strict=True)]
        return Usage(*sums)


@dataclass(frozen=True)
class ToolRequest:
    """A model's request to call a tool."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Reply:
    """One model response in a provider-independent format. `llm_contracts_read` hooks return it."""

    text: str = ""
    usage: Usage = Usage()
    model: str | None = None
    is_truncated: bool = False
    refusal: str | None = None
    has_tool_call: bool = False
    has_reasoning: bool = False
    finish_reason: str | None = None
    """The provider's finish reason if it was abnormal, else None. Such a reply is never accepted."""
    tool_requests: tuple[ToolRequest, ...] = ()
    native_message: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    """A tool call message in its API's native format. It may contain reasoning that must be sent back."""
    logprobs: tuple[tuple[str, float], ...] = field(default=(), repr=False)
    """The text and log probability of each token, if the response has them."""


@dataclass(frozen=True)
class Violation:
    """One violated rule. `rule` is its description or source code, and `reason` says why it failed."""

    rule: str
    reason: str = ""
    kind: Literal["type", "check", "judge", "incomplete", "error"] = "check"
    name: str = ""
    """The rule as declared, without argument values substituted."""
    location: str = ""
    hidden: bool = False
    soft: bool = False
    repairable: bool = True
    paths: tuple[Path, ...] = ()
    """The paths of the invalid values in the answer, if known."""
    duplicate_paths: tuple[Path, ...] = field(default=(), repr=False, compare=False)
    """For `unique`, the paths of items that duplicate an earlier one. A revision may remove only these."""
    rule_is_source: bool = False
    check_id: int | None = field(default=None, repr=False, compare=False)
    """The `id()` of the failed check, because two checks may share a name and a location."""
    may_be_hallucinated: bool = field(default=False, repr=False, compare=False)
    """Whether the values at `paths` are absent from a source, so the correct answer may omit them."""
    stable_rule: str = field(default="", repr=False, compare=False)
    """The text that represents the rule in a recording."""
    redacted_name: str = field(default="", repr=False, compare=False)
    """For a hidden check, a name that contains none of its values."""
    confidential: bool = field(default=False, repr=False, compare=False)
    """Whether the answer may contain text that must not appear in a request, span or error message."""

    @property
    def public_name(self) -> str:
        """The name for logs and spans."""
        return self.redacted_name or self.name

    @property
    def is_shadow(self) -> bool:
        """Whether the check is only monitored (`soft=True, repair=False`) and must not affect the call."""
        return self.soft and not self.repairable

    def __str__(self) -> str:
        return f"{self.rule} ({self.reason})" if self.reason else self.rule


@dataclass(frozen=True)
class Verdict:
    """The judge's decision on one condition. `rule` is its text, with argument values substituted."""

    rule: str
    holds: bool
    reason: str
    hidden: bool = False
    """Whether the condition is hidden, so that `rule` and `reason` must not be logged."""

    def __repr__(self) -> str:
        if self.hidden:
            return f"Verdict(holds={self.holds}, hidden=True)"
        return f"Verdict(rule={self.rule!r}, holds={self.holds}, reason={self.reason!r})"


@dataclass(frozen=True)
class ToolCall:
    """A tool call made by a model. If `violations` is not empty, it was rejected and did not run."""

    name: str
    arguments: dict[str, Any]
    result: Any = None
    violations: tuple[Violation, ...] = ()


@dataclass(frozen=True)
class Attempt:
    """One generation. `value` is None if the reply could not be parsed as the output type."""

    reply: str
    value: Any = None
    violations: tuple[Violation, ...] = ()
    usage: Usage = Usage()
    model: str | None = None
    recoveries: tuple[str, ...] = ()
    """The steps that were applied to adapt a rejected request, or to parse or fix the reply."""
    answer: str = field(default="", repr=False)
    """The complete answer as text, without reasoning and with patched fields merged in."""
    messages: tuple[dict[str, Any], ...] = field(default=(), repr=False)
    approach: str = "fresh"
    done: bool = False
    """Whether the model declared this answer final in a `Reflect` review."""
    original_answer: str = field(default="", repr=False)
    """`answer` before any `fix` was applied. Only this version is sent back to the model."""
    verdicts: tuple[Verdict, ...] = field(default=(), repr=False)
    """The verdict on `answer` of each condition that was judged, passes included, in declaration order."""

    @property
    def acceptable(self) -> bool:
        """Whether every violation, if any, is from a soft check."""
        return all(violation.soft for violation in self.violations)


def is_confidential(attempt: Attempt) -> bool:
    """Return whether a hidden check or `no_pii` rejected the answer, which is then never sent back."""
    return any(violation.confidential and not violation.is_shadow for violation in attempt.violations)


def get_violation_rank(attempt: Attempt) -> tuple[bool, int, int]:
    """Return a sort key, lowest best: (failed before the checks, hard violation count, violation count)."""
    violations = [
        violation for violation in attempt.violations if not (violation.is_shadow and violation.check_id)
    ]
    is_unparsed = any(violation.kind not in ("check", "judge") for violation in attempt.violations)
    return is_unparsed, sum(not violation.soft for violation in violations), len(violations)


@dataclass(frozen=True)
class Span:
    """The location in a source of the value at `path`: it is `text[start:end]`."""

    path: Path
    source: Any
    """The key or index of `text` in the source, or None if the source is a single text."""
    start: int
    end: int


@dataclass
class Outcome[T]:
    """The result of a call, with every attempt. `usage` includes failed attempts and judges."""

    attempts: tuple[Attempt, ...] = ()
    usage: Usage = Usage(0, 0, 0)
    accepted: Attempt | None = field(default=None, repr=False)
    error: BaseException | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    """The tool calls that ran, in order."""
    refused_tool_calls: tuple[ToolCall, ...] = ()
    confidence: float | None = None
    """Under `max_error_rate`, 0 to 1 for the last answer. It ranks answers, and is not a probability."""
    _is_confidential: bool = field(default=False, repr=False, compare=False, kw_only=True)

    @cached_property
    def spans(self) -> tuple[Span, ...]:
        """The location of each accepted value that `quoted_from` or `cited_from` found in its source."""
        find_spans: Callable[[], tuple[Span, ...]] = vars(self).get("_find_spans", tuple)
        return find_spans()

    def _defer_spans(self, find_spans: Callable[[], tuple[Span, ...]]) -> None:
        """Set the function that computes `spans`. It is not a field, so `asdict` exposes no source."""
        vars(self)["_find_spans"] = find_spans

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes with `spans` computed, so that a pickle contains no source."""
        state = {**vars(self), "spans": self.spans}
        state.pop("_find_spans", None)
        return state

    @property
    def ok(self) -> bool:
        """Whether an answer satisfied the contract."""
        return self.accepted is not None

    @property
    def value(self) -> T:
        """The accepted value. Raises `error` if `ok` is False."""
        if self.accepted is None:
            raise self.error or ValueError("This outcome holds no accepted answer.")
        value: T = self.accepted.value
        return value

    @property
    def repaired(self) -> bool:
        """Whether the contract was satisfied after a first attempt that had violations."""
        return self.ok and len(self.attempts) > 1 and bool(self.attempts[0].violations)

    @property
    def best(self) -> Attempt | None:
        """The accepted attempt, else the earliest attempt with the least severe violations."""
        return self.accepted or min(self.attempts, key=get_violation_rank, default=None)

    def to_dict(self) -> dict[str, Any]:
        """Return plain JSON data. Credentials are redacted everywhere but in `value`.

        It omits the prompts, the text of hidden checks, and the replies of a function with those or `no_pii`.
        """
        error = self.error and {"type": type(self.error).__name__, "message": redact_secrets(str(self.error))}
        return {
            "ok": self.ok,
            "value": to_json_data(self.value, bytes_mode="base64", inf_nan_mode="strings")
            if self.ok
            else None,
            "error": error,
            "confidence": self.confidence,
            "usage": asdict(self.usage),
            "attempts": [_serialize_attempt(attempt, self._is_confidential) for attempt in self.attempts],
            "tool_calls": list(map(_serialize_tool_call, self.tool_calls)),
            "refused_tool_calls": list(map(_serialize_tool_call, self.refused_tool_calls)),
            "spans": [to_json_data(span, str) for span in self.spans],
        }


def _serialize_attempt(attempt: Attempt, is_withheld: bool) -> dict[str, Any]:
    return {
        "reply": None if is_withheld else redact_secrets(attempt.reply),
        "model": attempt.model,
        "approach": attempt.approach,
        "violations": [_serialize_violation(violation, is_withheld) for violation in attempt.violations],
        "usage": asdict(attempt.usage),
    }


def _serialize_violation(violation: Violation, is_withheld: bool = False) -> dict[str, Any]:
    return {
        "rule": redact_secrets(violation.redacted_name or violation.rule),
        "reason": "" if is_withheld or violation.hidden else redact_secrets(violation.reason),
        "kind": violation.kind,
        "soft": violation.soft,
    }


def _serialize_tool_call(tool_call: ToolCall) -> dict[str, Any]:
    return {
        "name": tool_call.name,
        "arguments": to_redacted_data(tool_call.arguments),
        "result": to_redacted_data(tool_call.result),
        "violations": list(map(_serialize_violation, tool_call.violations)),
    }
